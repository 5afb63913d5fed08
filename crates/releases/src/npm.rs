//! Has npm resolve, download and install, as three steps of which only the last runs a package's code.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha512};

use crate::{
    copy::{Package, Site},
    error::{At, Error},
    files,
    frozen::{Choice, Frozen, NpmPackages},
    order::{Aim, Order, Target, timestamp},
    pattern,
    process::{QUESTION_LIMIT, capture, run},
};

const LOCKFILE: &str = "package-lock.json";
/// The hash of no file. npm fetches no package that is truly bundled, so one that only claims to be then fails.
const NO_DOWNLOAD: &str = "sha512-AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA==";
const SCRIPTS: [&str; 3] = ["preinstall", "install", "postinstall"];

/// Whatever the user's own settings say, these come last and so hold.
const WITHOUT_RUNNING: [&str; 6] = [
    "--ignore-scripts",
    "--install-links=false",
    "--package-lock",
    "--save",
    "--global=false",
    "--dry-run=false",
];

#[derive(Deserialize)]
struct Lockfile {
    #[serde(default)]
    packages: BTreeMap<String, Locked>,
}

#[derive(Deserialize)]
struct Locked {
    /// Only if it is installed under another.
    name: Option<String>,
    #[serde(default)]
    version: String,
    #[serde(default)]
    resolved: String,
    integrity: Option<String>,
    #[serde(default)]
    link: bool,
}

/// Writes a lockfile into the tree of `site`, and returns its packages.
pub(crate) fn resolve(
    order: &Order,
    aim: &Aim<'_>,
    site: &Site,
) -> Result<BTreeSet<Package>, Error> {
    let root = site.tree();
    fs::create_dir(&root).at(&root)?;
    files::write_json(&root.join("package.json"), &serde_json::json!({}))?;
    lend_settings(order, &root)?;
    let mut command = npm(order, &root, "install");
    match aim.target {
        Target::Frozen(frozen) => {
            thaw(frozen, &root)?;
            return Ok(locked_packages(&root)?.into_values().collect());
        }
        Target::Earlier {
            remains: Some(remains),
            ..
        } if remains.join(LOCKFILE).is_file() => {
            for file in ["package.json", LOCKFILE] {
                fs::copy(remains.join(file), root.join(file)).at(&root)?;
            }
        }
        Target::Earlier { versions, time, .. } => {
            command.arg(format!("--before={}", timestamp(time)));
            command.args(
                order
                    .spec
                    .packages
                    .iter()
                    .map(|package| pinned(order, package, versions)),
            );
        }
        Target::PublishedBy(time) => {
            check_registry(order, aim, site)?;
            command
                .arg(format!("--before={}", timestamp(time)))
                .args(&order.spec.packages);
        }
        Target::Newest => {
            check_registry(order, aim, site)?;
            command.args(&order.spec.packages);
        }
        Target::Usual => _ = command.args(&order.spec.packages),
    }
    command.args([
        "--package-lock-only",
        "--prefer-online",
        "--lockfile-version=3",
    ]);
    run(command.args(WITHOUT_RUNNING), aim.limit)?;
    Ok(locked_packages(&root)?.into_values().collect())
}

pub(crate) fn download(
    order: &Order,
    root: &Path,
    subcommand: &str,
    limit: Duration,
) -> Result<(), Error> {
    refuse_what_npm_would_build(root)?;
    let mut command = npm(order, root, subcommand);
    command.args(["--allow-git=none", "--loglevel=warn"]);
    let printed = capture(command.args(WITHOUT_RUNNING), limit)?;
    refuse_what_was_cut_short(&printed.stderr)?;
    take_settings_back(root)
}

/// The lockfile of the tree at `root`, without the registry's address and what npm only displays.
pub(crate) fn freeze(root: &Path) -> Result<Choice, Error> {
    let path = root.join(LOCKFILE);
    let mut lockfile: Value = serde_json::from_slice(&fs::read(&path).at(&path)?).at(&path)?;
    let mut packages: NpmPackages =
        serde_json::from_value(lockfile["packages"].take()).at(&path)?;
    let ranges = packages.values().flat_map(|fields| {
        let lists = ["dependencies", "optionalDependencies"].map(|list| fields.get(list));
        let lists = lists.into_iter().flatten().filter_map(Value::as_object);
        lists.flat_map(|list| list.values().cloned())
    });
    let ranges = Vec::from_iter(ranges);
    for (folder, fields) in &mut packages {
        fields.retain(|name, value| match name.as_str() {
            // A package may itself name a dependency by its URL.
            "resolved" => ranges.contains(value),
            "name" => !folder.is_empty(),
            "integrity" => value != NO_DOWNLOAD,
            "deprecated" | "funding" | "license" => false,
            _ => !value.is_null(),
        });
    }
    Ok(Choice::Npm(packages))
}

/// Writes the files that `npm ci` goes by.
fn thaw(frozen: &Frozen, root: &Path) -> Result<(), Error> {
    let Choice::Npm(packages) = &frozen.resolution else {
        return Ok(());
    };
    let mut packages = packages.clone();
    for (_, fields) in packages.iter_mut().filter(|(folder, _)| !folder.is_empty()) {
        fields.entry("integrity").or_insert(NO_DOWNLOAD.into());
    }
    let dependencies = packages.get("").and_then(|top| top.get("dependencies"));
    let project = serde_json::json!({"dependencies": dependencies});
    files::write_json(&root.join("package.json"), &project)?;
    let lockfile =
        serde_json::json!({"lockfileVersion": 3, "requires": true, "packages": packages});
    files::write_json(&root.join(LOCKFILE), &lockfile)
}

/// Runs the install scripts of the tree at `root`.
pub(crate) fn run_scripts(order: &Order, root: &Path, limit: Duration) -> Result<(), Error> {
    lend_settings(order, root)?;
    run(npm(order, root, "rebuild").arg("--global=false"), limit)?;
    take_settings_back(root)
}

/// The packages in a tree's lockfile, by their folders.
pub(crate) fn locked_packages(root: &Path) -> Result<BTreeMap<String, Package>, Error> {
    let mut packages = BTreeMap::new();
    for (folder, locked) in read_lockfile(root)? {
        let Some((_, name)) = folder.rsplit_once("node_modules/") else {
            continue;
        };
        let package = Package {
            name: locked.name.unwrap_or(name.to_owned()),
            version: locked.version,
            fingerprint: locked
                .integrity
                .filter(|own| own != NO_DOWNLOAD)
                .unwrap_or(locked.resolved),
        };
        packages.insert(folder, package);
    }
    Ok(packages)
}

/// The folder of the package that a file belongs to.
pub(crate) fn package_folder(file: &str) -> Option<&str> {
    let mut end = None;
    let mut rest = file;
    while let Some(inner) = rest.strip_prefix("node_modules/") {
        let depth = if inner.starts_with('@') { 2 } else { 1 };
        let Some((slash, _)) = inner.match_indices('/').nth(depth - 1) else {
            break;
        };
        if inner.starts_with('.') {
            break;
        }
        rest = &inner[slash + 1..];
        end = Some(file.len() - rest.len() - 1);
    }
    Some(&file[..end?])
}

/// The folders of the packages in a tree, by what is on the disk. A registry may say otherwise.
pub(crate) fn package_folders(root: &Path) -> Result<BTreeSet<String>, Error> {
    let names = files::walk(root)?.into_iter();
    Ok(names
        .filter_map(|(name, _)| package_folder(&name).map(str::to_owned))
        .collect())
}

/// Each script that npm runs to install the package in `folder`, with its event.
pub(crate) fn install_scripts(folder: &Path) -> Vec<(&'static str, String)> {
    let fields = package_json(folder);
    let script = |event| Some((event, fields["scripts"][event].as_str()?.to_owned()));
    let mut scripts = Vec::from_iter(SCRIPTS.into_iter().filter_map(script));
    let builds_by_itself = scripts.iter().any(|(event, _)| *event != "postinstall");
    if !builds_by_itself && fields["gypfile"] != false && folder.join("binding.gyp").exists() {
        scripts.insert(0, ("install", "node-gyp rebuild".to_owned()));
    }
    scripts
}

pub(crate) fn package_json(folder: &Path) -> Value {
    let bytes = fs::read(folder.join("package.json")).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default()
}

/// Whether npx would start the server without installing anything.
pub(crate) fn npx_has(order: &Order) -> bool {
    let mut command = order.manager_in(&order.folder_or_any());
    command.arg("exec").args(retries()).args(&order.spec.flags);
    for package in &order.spec.packages {
        command.arg(format!("--package={package}"));
    }
    run(
        command.args(["--yes=false", "--call=exit 0"]),
        QUESTION_LIMIT,
    )
    .is_ok()
}

/// Where npx has installed this order, if it has. npm names the folder by the packages' digest.
pub(crate) fn npx_folder(order: &Order) -> Option<PathBuf> {
    let mut packages = order.spec.packages.clone();
    packages.sort_by_key(|package| package.to_lowercase());
    let digest = hex::encode(Sha512::digest(packages.join("\n")));
    let folder = setting(order, "cache")?.join("_npx").join(&digest[..16]);
    folder.join("node_modules").is_dir().then_some(folder)
}

/// Given a bare name, npx takes the project's own program, or a local or global one.
pub(crate) fn is_installed_elsewhere(order: &Order) -> bool {
    let name = order.spec.name();
    let is_local = order.folder.ancestors().any(|folder| {
        let modules = folder.join("node_modules");
        let project = package_json(folder);
        modules.join(&name).exists()
            || modules.join(".bin").join(&name).exists()
            || project["name"] == name
            || project["bin"].get(&name).is_some()
    });
    let global_bin = if cfg!(windows) { "" } else { "bin" };
    is_local
        || setting(order, "prefix")
            .is_some_and(|prefix| prefix.join(global_bin).join(&name).exists())
}

fn npm(order: &Order, root: &Path, subcommand: &str) -> Command {
    let mut command = order.manager_in(root);
    command
        .arg(subcommand)
        .args(retries())
        .args(&order.spec.flags);
    command.args([
        "--no-audit",
        "--no-fund",
        "--no-update-notifier",
        "--loglevel=error",
        // It keeps npm in `root`. So would `--prefix`, but that hides the global settings and their registry.
        "--workspaces=false",
    ]);
    command
}

/// By default npm waits over a minute for a registry that refuses every connection.
fn retries() -> [&'static str; 2] {
    [
        "--fetch-retry-mintimeout=500",
        "--fetch-retry-maxtimeout=2000",
    ]
}

/// npm falls back on its cache without a word, so that a registry which is down would seem to have nothing new.
fn check_registry(order: &Order, aim: &Aim<'_>, site: &Site) -> Result<(), Error> {
    let mut command = npm(order, &site.tree(), "view");
    command
        .args([&order.spec.name(), "name", "--cache"])
        .arg(site.scratch());
    run(&mut command, aim.limit).map(drop)
}

fn pinned(order: &Order, package: &str, versions: &[(String, String)]) -> String {
    let name = order.spec.name_of(package);
    match versions.iter().find(|(own, _)| *own == name) {
        Some((_, version)) => format!("{name}@{version}"),
        None => package.to_owned(),
    }
}

/// Even with `--ignore-scripts`, some releases of npm prepare a repository, and heed its settings.
fn refuse_what_npm_would_build(root: &Path) -> Result<(), Error> {
    let is_built = |locked: &Locked| locked.link || locked.resolved.starts_with("git");
    match read_lockfile(root)?.into_values().find(is_built) {
        Some(locked) => Err(Error::Unstageable(locked.resolved)),
        None => Ok(()),
    }
}

/// npm only warns of a file that it could not write whole.
fn refuse_what_was_cut_short(warnings: &str) -> Result<(), Error> {
    let failed_write = pattern!(r"TAR_ENTRY_ERROR (E(?:NOSPC|DQUOT|FBIG|IO|[MN]FILE|NOMEM)\b.*)");
    match failed_write.captures(warnings.as_bytes()) {
        Some(found) => Err(Error::Failed {
            program: "npm".to_owned(),
            said: String::from_utf8_lossy(&found[1]).into_owned(),
        }),
        None => Ok(()),
    }
}

fn read_lockfile(root: &Path) -> Result<BTreeMap<String, Locked>, Error> {
    let path = root.join(LOCKFILE);
    let lockfile: Lockfile = serde_json::from_slice(&fs::read(&path).at(&path)?).at(&path)?;
    Ok(lockfile.packages)
}

/// npx heeds the `.npmrc` of the project that it runs in.
fn lend_settings(order: &Order, root: &Path) -> Result<(), Error> {
    let is_project = |folder: &&Path| {
        folder.join("package.json").is_file() || folder.join("node_modules").is_dir()
    };
    let project = order.folder.ancestors().find(is_project);
    let settings = project.unwrap_or(&order.folder).join(".npmrc");
    if settings.is_file() {
        fs::copy(&settings, root.join(".npmrc")).at(&settings)?;
    }
    Ok(())
}

/// They may hold a token.
fn take_settings_back(root: &Path) -> Result<(), Error> {
    let settings = root.join(".npmrc");
    if settings.exists() {
        fs::remove_file(&settings).at(&settings)?;
    }
    Ok(())
}

fn setting(order: &Order, name: &str) -> Option<PathBuf> {
    let mut command = order.manager_in(&order.folder_or_any());
    command
        .args(["config", "get", name])
        .args(&order.spec.flags);
    Some(run(&mut command, QUESTION_LIMIT).ok()?.trim().into())
}

#[cfg(test)]
mod tests {
    use super::package_folder;

    #[test]
    fn a_file_belongs_to_the_innermost_package_that_npm_would_see() {
        for (file, folder) in [
            ("node_modules/a/lib/x.js", Some("node_modules/a")),
            (
                "node_modules/@s/a/node_modules/b/x.js",
                Some("node_modules/@s/a/node_modules/b"),
            ),
            (
                "node_modules/a/test/node_modules/b/x.js",
                Some("node_modules/a"),
            ),
            ("node_modules/a/node_modules/b.js", Some("node_modules/a")),
            ("node_modules/.bin/a", None),
            ("package.json", None),
        ] {
            assert_eq!(package_folder(file), folder);
        }
    }
}
