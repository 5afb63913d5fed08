//! `npx` and `npm exec`: npm installs, and tells us the environment that it would start the server in.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use mcp_receipt_platform::RealPath;

use super::{
    Layer, Plan,
    flags::{self, Unread},
    node_modules::{self, Exec, default_bin, local_program, package_in},
    npm_flags,
    package_command::{Asked, Registry, Spec, absolute_if_there, is_from_npm_registry, npm_name},
};
use crate::{Error, file_name, launch::Launch, survey::PackageJson};

/// With these, npx doesn't just install and start, or `npm install` wouldn't leave the same tree
/// with no script run. So a tree of ours can't stand in for it.
const NOT_ONLY_INSTALLING: &str = "--dry-run --global --location --no-bin-links --no-ignore-scripts \
    --no-package-lock --no-save --no-shrinkwrap --no-yes --node-options --package-lock-only --prefix";
/// These are npx's own, and mean nothing to `npm install`.
const FOR_NPX: &str = "--package --script-shell --yes";
const WITH_PATH: &str = "--cache --cafile --globalconfig --logs-dir --userconfig";

pub(super) fn spec(launch: &Launch) -> Option<Asked> {
    let exec = read(launch).ok()?;
    let packages = exec.packages();
    let is_unusual = exec.flags.iter().any(|flag| flag.is(NOT_ONLY_INSTALLING));
    let is_local = exec.program().is_none() && program_of_project(launch, &exec).is_some();
    if is_unusual || is_local || !packages.iter().copied().all(is_from_npm_registry) {
        return None;
    }
    let mut flags = exec.flags.clone();
    flags.retain(|flag| !flag.is(FOR_NPX));
    for flag in flags.iter_mut().filter(|flag| flag.is(WITH_PATH)) {
        let path = flag.value.as_ref();
        flag.value = path.map(|path| absolute_if_there(&launch.folder, path));
    }
    let takes_installed = packages
        .first()
        .is_some_and(|main| npm_name(main) == Some(main));
    let spec = Spec {
        registry: Registry::Npm,
        packages: packages.into_iter().map(str::to_owned).collect(),
        program: exec.program().map(str::to_owned),
        flags: flags::texts(&flags),
        runtime_flags: Vec::new(),
        takes_installed,
    };
    Some((spec, exec.server_args))
}

pub(super) fn peel(plan: &mut Plan) -> Result<Layer, Error> {
    let exec = match read(&plan.launch) {
        Ok(exec) => exec,
        Err(unread) => return Ok(plan.leave(unread)),
    };
    let found = match already_installed(&plan.launch, &exec)? {
        Some(found) => Some(found),
        None => install(&plan.launch, &exec)?,
    };
    let Some((entered, program)) = found else {
        return Ok(Layer::Opaque);
    };
    plan.launch = entered;
    plan.launch.set("npm_lifecycle_script", file_name(&program));
    let installed = npx_folder(&plan.launch);
    Ok(exec.start(plan, program, installed))
}

fn read(launch: &Launch) -> Result<Exec, Unread> {
    let exec = if launch.stem() == "npx" {
        let (flags, command) = npm_flags::read_npx(&launch.args)?;
        Exec::new(None, flags, &command)?
    } else {
        let (flags, words) = npm_flags::read_npm(&launch.args)?;
        match words.split_first() {
            Some((word, command)) if word == "exec" || word == "x" => {
                Exec::new(Some("exec"), flags, command)?
            }
            _ => return Err(Unread::OtherUse),
        }
    };
    let mut flags = exec.flags.iter();
    if flags.any(|flag| flag.is("--call --workspace --workspaces")) {
        return Err(Unread::OtherUse);
    }
    Ok(exec)
}

/// Has npm install the packages. Returns the server's launch and program, unless the package is not to be found.
fn install(launch: &Launch, exec: &Exec) -> Result<Option<(Launch, PathBuf)>, Error> {
    let mut entered = enter(launch, exec.installing_args())?;
    if let Some(name) = exec.program() {
        let program = entered.which(name)?;
        return Ok(Some((entered, program)));
    }
    entered.unset("npm_config_package");
    let target = &exec.target;
    let package = match npm_name(target) {
        Some(_) => node_modules::on_path(&entered).find_map(|modules| package_in(&modules, target)),
        None => npx_folder(&entered).and_then(|modules| package_in(&modules, target)),
    };
    let Some(package) = package else {
        return Ok(None);
    };
    let Some(bin) = default_bin(&package) else {
        return Err(launch.unresolved(format!(
            "{target} has no one program to run; name one after `-p {target}`"
        )));
    };
    let program = entered.which(bin)?;
    Ok(Some((entered, program)))
}

fn enter(launch: &Launch, mut args: Vec<OsString>) -> Result<Launch, Error> {
    args.push(format!(r#"--call=node -p "{}""#, node_modules::question()).into());
    let mut entered = node_modules::enter(launch, &args)?;
    // An `npx` that the server runs would take it as its own.
    entered.unset("npm_config_call");
    Ok(entered)
}

/// Before it takes its target for a package, npx tries the project's programs, and then the global ones.
fn already_installed(launch: &Launch, exec: &Exec) -> Result<Option<(Launch, PathBuf)>, Error> {
    if exec.program().is_some() {
        return Ok(None);
    }
    let name = exec.target.as_str();
    let local = program_of_project(launch, exec);
    if local.is_none() && name.contains(['/', '\\', '@', ':']) {
        return Ok(None);
    }
    let mut entered = enter(launch, exec.own_args())?;
    let found = local
        .or_else(|| declared_program(npm_path(&entered, "local_prefix")?, name))
        .or_else(|| global_program(&entered, name));
    let Some(program) = found else {
        return Ok(None);
    };
    if entered.which(&program).is_err() {
        link_project(launch, exec, &program)?;
    }
    if prefix(exec).is_some()
        && let Some(bin) = program.parent().filter(|bin| bin.ends_with(".bin"))
    {
        entered.put_first_on_path(bin.to_owned())?;
    }
    Ok(Some((entered, program)))
}

/// npx links the project that declares `program`, and that is what makes the file executable.
fn link_project(launch: &Launch, exec: &Exec, program: &Path) -> Result<(), Error> {
    let mut folders = program.ancestors();
    if let Some(project) = folders.find(|folder| declared_program(folder, &exec.target).is_some()) {
        let linking = [
            "--yes".into(),
            "--no-install-links".into(),
            "--package".into(),
            project.into(),
        ];
        enter(launch, [exec.own_args(), linking.into()].concat())?;
    }
    Ok(())
}

/// The target, if the project declares or has installed a program of that name, or if it is a program's full path.
fn program_of_project(launch: &Launch, exec: &Exec) -> Option<PathBuf> {
    let is_project = |folder: &&Path| {
        folder.join("package.json").is_file() || folder.join("node_modules").is_dir()
    };
    let project = match prefix(exec) {
        Some(prefix) => folder_of_prefix(launch, prefix),
        None => {
            let nearest = launch.folder.ancestors().find(is_project);
            nearest.unwrap_or(&launch.folder).to_owned()
        }
    };
    declared_program(&project, &exec.target)
        .or_else(|| local_program(launch, &project, &exec.target))
}

fn prefix(exec: &Exec) -> Option<&str> {
    flags::value_of(&exec.flags, "--prefix")
}

/// Hosts start no shell, but npm expands a `~` itself.
fn folder_of_prefix(launch: &Launch, prefix: &str) -> PathBuf {
    let home = launch.var("HOME").or_else(|| launch.var("USERPROFILE"));
    let folder = match (prefix.strip_prefix("~/"), home) {
        (Some(rest), Some(home)) => Path::new(home).join(rest),
        _ => launch.folder.join(prefix),
    };
    folder.real_path().unwrap_or(folder)
}

fn declared_program(project: &Path, name: &str) -> Option<PathBuf> {
    PackageJson::read(project).bins(project).remove(name)
}

fn global_program(entered: &Launch, name: &str) -> Option<PathBuf> {
    let prefix = npm_path(entered, "global_prefix")?;
    // So it is under `--prefix`, and npx then looks for nothing global.
    if Some(prefix) == npm_path(entered, "local_prefix") {
        return None;
    }
    let bin = prefix.join(if cfg!(windows) { "" } else { "bin" });
    entered.which(bin.join(name)).ok()
}

fn npm_path<'a>(entered: &'a Launch, setting: &str) -> Option<&'a Path> {
    entered.var(&format!("npm_config_{setting}")).map(Path::new)
}

/// The folder that npx installed into, unless all was installed already.
fn npx_folder(launch: &Launch) -> Option<PathBuf> {
    node_modules::on_path(launch).next().filter(|modules| {
        modules
            .ancestors()
            .nth(2)
            .is_some_and(|cache| cache.ends_with("_npx"))
    })
}
