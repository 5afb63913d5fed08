//! Installs a release one step at a time, so that a caller can confine and watch each.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use mcp_receipt_identity::Registry;
use serde::Deserialize;

use crate::{
    copy::Copy,
    error::{At, Error},
    fetch::resolve,
    npm,
    order::{Aim, Order},
    store::Store,
    uv,
};

/// Calls a build backend as PEP 517 says. Its arguments are the wheel's folder, the backend, and module paths.
const BUILD_WHEEL: &str = "
import functools, importlib, site, sys
wheels, backend, tools, *paths = sys.argv[1:]
site.addsitedir(tools)
sys.path[:0] = paths
module, _, inner = backend.partition(':')
functools.reduce(getattr, filter(None, inner.split('.')), importlib.import_module(module)).build_wheel(wheels)
";

/// One install script or build.
#[derive(Debug)]
pub struct InstallStep {
    /// Its package, and what it is. That is untrusted text.
    pub label: String,
    /// It runs the release's code.
    pub command: Command,
    /// All that it needs to change.
    pub folder: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Project {
    build_system: Option<BuildSystem>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct BuildSystem {
    #[serde(default)]
    requires: Vec<String>,
    build_backend: Option<String>,
    #[serde(default)]
    backend_path: Vec<String>,
}

/// Hands each step of installing `copy` to `run`, and runs nothing of the release itself.
/// Returns the copy as it is then, which is good for a trial and is not to be kept.
pub fn install_on_trial(
    store: &Store,
    order: &Order,
    aim: &Aim<'_>,
    copy: Copy,
    run: &mut dyn FnMut(InstallStep),
) -> Result<Copy, Error> {
    if order.spec.registry == Registry::Npm {
        run_scripts(&copy, order, run)?;
        let mut copy = copy;
        copy.seal(order, &[])?;
        return Ok(copy);
    }
    if !copy.is_source() {
        return Ok(copy);
    }
    let wheels = copy.site.scratch().join("wheels");
    fs::create_dir_all(&wheels).at(&wheels)?;
    for (name, version) in &copy.record.resolution.sources {
        run(InstallStep {
            label: format!("{name} {version}, built from source"),
            command: build_command(&copy, order, aim, name, &wheels)?,
            folder: copy.site.folder.clone(),
        });
    }
    let mut with_wheels = order.clone();
    let built = format!("--find-links={}", wheels.display());
    with_wheels.spec.flags.push(built);
    resolve(store, &with_wheels, aim)?.fetch()
}

/// The server's own package comes last, since its scripts may need what the others make.
fn run_scripts(copy: &Copy, order: &Order, run: &mut dyn FnMut(InstallStep)) -> Result<(), Error> {
    let root = copy.tree();
    let mut folders = Vec::from_iter(npm::package_folders(&root)?);
    let main = format!("node_modules/{}", order.spec.name());
    folders.sort_by_key(|folder| *folder == main);
    for folder in folders {
        let package = root.join(&folder);
        let name = folder.rsplit("node_modules/").next().unwrap_or_default();
        for (event, script) in npm::install_scripts(&package) {
            let bins = [&package, &root].map(|folder| folder.join("node_modules/.bin"));
            let mut command = command_in(Path::new("/bin/sh"), &package, order, &bins);
            command.args(["-c", &script]);
            run(InstallStep {
                label: format!("{name}, {event}: {script}"),
                command,
                folder: root.clone(),
            });
        }
    }
    Ok(())
}

fn build_command(
    copy: &Copy,
    order: &Order,
    aim: &Aim<'_>,
    name: &str,
    wheels: &Path,
) -> Result<Command, Error> {
    let source = copy.site.source(name);
    let text = fs::read(source.join("pyproject.toml")).unwrap_or_default();
    let project: Project = toml::from_slice(&text).unwrap_or_default();
    let system = project.build_system.unwrap_or(BuildSystem {
        requires: vec!["setuptools".to_owned()],
        build_backend: None,
        backend_path: Vec::new(),
    });
    let python = copy.python().unwrap_or(Path::new("python3"));
    let tools = copy.site.scratch().join("tools").join(name);
    if !system.requires.is_empty() {
        uv::fetch_wheels(
            order,
            &copy.site,
            python,
            &system.requires,
            &tools,
            aim.download_limit(),
        )?;
    }
    let backend = system.build_backend.as_deref();
    let mut command = command_in(python, &source, order, &[tools.join("bin")]);
    command.args(["-c", BUILD_WHEEL]).arg(wheels);
    command.arg(backend.unwrap_or("setuptools.build_meta:__legacy__"));
    command.arg(tools).args(system.backend_path);
    command.env("TMPDIR", copy.site.scratch());
    Ok(command)
}

fn command_in(program: &Path, folder: &Path, order: &Order, bins: &[PathBuf]) -> Command {
    let mut environment: BTreeMap<OsString, OsString> =
        order.options().environment.unwrap_or_default();
    let path = environment.entry("PATH".into()).or_default();
    let folders = bins.iter().cloned().chain(env::split_paths(path));
    *path = env::join_paths(folders).unwrap_or(path.clone());
    let mut command = Command::new(program);
    command.current_dir(folder).envs(environment);
    command
}
