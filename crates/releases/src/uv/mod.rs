//! Has uv fetch, lock and build a virtual environment.

mod commands;
mod installer;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use commands::{general_flags, installed_pins, is_plain_requirement, pip_install};
use installer::Installer;

use crate::{
    copy::{Copy, Resolution, Site},
    error::{At, Error},
    files,
    frozen::Choice,
    order::{Aim, Order},
    process::run,
};

const MINOR_VERSION: &str = "import sys; print(*sys.version_info[:2], sep='.')";

/// Fills the tree of `site`. The caller adds the packages, since their fingerprints are their digests.
pub(crate) fn fetch(order: &Order, aim: &Aim<'_>, site: &Site) -> Result<Resolution, Error> {
    let mut installer = Installer::new(order, aim, site)?;
    let pins = installer.rehearse_with_any_python()?;
    installer.install(&pins)?;
    Ok(Resolution {
        python: Some(installer.python),
        sources: installer.sources,
        ..Resolution::default()
    })
}

/// The packages of `copy` with the hashes of all their files, and those that other platforms need
/// besides. `site` is empty. Also returns what that can't promise.
pub(crate) fn freeze(
    order: &Order,
    aim: &Aim<'_>,
    site: &Site,
    copy: &Copy,
) -> Result<(Choice, Option<String>), Error> {
    let installer = Installer::new(order, aim, site)?;
    installer.make_environment()?;
    let pins = installed_pins(&files::site_packages(&copy.tree()));
    let pins = installer.list("pins.txt", pins.into_iter())?;
    let wanted = installer.list("wanted.txt", copy.spec().packages.iter().cloned())?;
    let mut doubt = None;
    let requirements = match installer.compile(&["--universal", "--constraint", pins, wanted]) {
        Err(Error::Failed { .. }) => {
            let why = "uv can't say what it needs on other platforms without building it, so the lock has this one's packages";
            doubt = Some(why.to_owned());
            installer.compile(&["--no-deps", pins])?
        }
        compiled => compiled?,
    };
    let mut question = Command::new(&installer.python);
    question.args(["-I", "-S", "-c", MINOR_VERSION]);
    let version = run(&mut question, aim.limit)?.trim().to_owned();
    Ok((
        Choice::Python {
            version,
            requirements,
        },
        doubt,
    ))
}

/// Builds the sources of `site` into its environment. That runs their code.
pub(crate) fn build(
    order: &Order,
    site: &Site,
    staged: &Copy,
    limit: Duration,
) -> Result<(), Error> {
    fs::create_dir_all(site.scratch()).at(&site.scratch())?;
    let constraints = site.scratch().join("pins.txt");
    let pins = installed_pins(&files::site_packages(&site.tree()));
    fs::write(&constraints, pins.join("\n")).at(&constraints)?;
    let mut command = pip_install(order, site, &site.tree());
    command.args(["--link-mode=copy", "--constraint=pins.txt"]);
    for (name, _) in &staged.record.resolution.sources {
        // A build writes into its source, which later reviews compare with.
        let duplicate = site.scratch().join("sources").join(name);
        files::copy_folder(&site.source(name), &duplicate)?;
        command.arg(duplicate);
    }
    // A lock has all that is needed, and nothing may come that it doesn't pin.
    if staged.is_from_a_lock() {
        command.arg("--no-deps");
    } else {
        command.args(&staged.spec().packages);
    }
    run(&mut command, limit).map(drop)
}

/// Puts wheels for these requirements into `target`, by way of the interpreter `python`.
pub(crate) fn fetch_wheels(
    order: &Order,
    site: &Site,
    python: &Path,
    requirements: &[String],
    target: &Path,
    limit: Duration,
) -> Result<(), Error> {
    let mut command = pip_install(order, site, python);
    command
        .args(["--link-mode=copy", "--no-build", "--target"])
        .arg(target);
    let requirements = requirements
        .iter()
        .filter(|line| is_plain_requirement(line));
    run(command.args(requirements), limit).map(drop)
}

/// uvx takes a tool that `uv tool install` has installed.
pub(crate) fn is_installed_elsewhere(order: &Order, limit: Duration) -> bool {
    let mut command = order.manager_in(&order.folder_or_any());
    run(command.args(["tool", "dir"]), limit)
        .is_ok_and(|tools| Path::new(tools.trim()).join(order.spec.name()).is_dir())
}

/// The environments with this package that uvx keeps in its cache.
pub(crate) fn uvx_folders(order: &Order, limit: Duration) -> Vec<PathBuf> {
    let mut command = order.manager_in(&order.folder_or_any());
    command.args(["cache", "dir"]).args(general_flags(order));
    let cache = run(&mut command, limit).unwrap_or_default();
    let has_package = |root: &PathBuf| {
        let pins = installed_pins(&files::site_packages(root));
        pins.iter()
            .any(|pin| order.spec.name_of(pin) == order.spec.name())
    };
    let archives = fs::read_dir(Path::new(cache.trim()).join("archive-v0"));
    let folders = archives.into_iter().flatten().flatten();
    folders
        .map(|entry| entry.path())
        .filter(has_package)
        .collect()
}
