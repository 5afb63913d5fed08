//! `npx` and `npm exec`: npm installs, and tells us the environment that it would start the server in.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use super::{
    Layer, Plan,
    flags::{self, Flag, Short, among},
    package_command::{Asked, Registry, Spec, absolute_if_there, npm_name},
};
use crate::{
    Error,
    launch::{ANSWER, Launch},
    survey::{PackageJson, Root},
};

const PACKAGE: &str = "-p --package";
const WITH_VALUE: &str = "-p --package -c --call -C --prefix -w --workspace --allow-scripts --before --cache \
    --cafile --globalconfig --https-proxy --include --loglevel --min-release-age --node-options --noproxy --omit \
    --proxy --registry --script-shell --shell --tag --userconfig";

/// With these, npx doesn't just install and start, so a tree of ours can't stand in for it.
const NOT_ONLY_INSTALLING: &str =
    "-C --prefix -g --global -n --no --no-install --no-yes --node-options";
/// These are npx's own, and mean nothing to `npm install`.
const FOR_NPX: &str = "-p --package -y --yes --shell";

/// The arguments of `npx` or `npm exec`.
struct Exec {
    /// `exec`, where npm needs that.
    subcommand: Vec<OsString>,
    flags: Vec<Flag>,
    target: String,
    server_args: Vec<OsString>,
}

impl Exec {
    fn read(launch: &Launch) -> Option<Self> {
        let mut args = launch.args.clone();
        let mut subcommand = Vec::new();
        if launch.stem() == "npm" {
            if !is_plain_exec(&args) {
                return None;
            }
            if let Some(separator) = args.iter().position(|word| word == "--") {
                args.remove(separator);
            }
            subcommand.push(args.remove(0));
        }
        let (flags, rest) = flags::split(
            &args,
            Short::Whole,
            |name| among(WITH_VALUE, name) || name.ends_with(":registry"),
            "",
        );
        let changes_meaning = flags
            .iter()
            .any(|flag| flag.is("-c --call -w --workspace --workspaces"));
        if changes_meaning {
            return None;
        }
        let (target, server_args) = rest.split_first()?;
        Some(Self {
            subcommand,
            flags,
            target: target.to_string_lossy().into_owned(),
            server_args: server_args.to_vec(),
        })
    }

    /// Those that `--package` names.
    fn packages(&self) -> Vec<&str> {
        let flags = self.flags.iter().filter(|flag| flag.is(PACKAGE));
        flags.filter_map(|flag| flag.value.as_deref()).collect()
    }
}

pub(super) fn spec(launch: &Launch) -> Option<Asked> {
    let exec = Exec::read(launch)?;
    let (packages, program) = match exec.packages() {
        named if named.is_empty() => (vec![exec.target.as_str()], None),
        named => (named, Some(exec.target.clone())),
    };
    let is_from_registry = |spec: &&str| {
        npm_name(spec).is_some_and(|name| !spec[name.len()..].contains([':', '/', '\\']))
    };
    let is_unusual = exec.flags.iter().any(|flag| flag.is(NOT_ONLY_INSTALLING));
    if is_unusual || !packages.iter().all(is_from_registry) {
        return None;
    }
    let mut flags = exec.flags.clone();
    flags.retain(|flag| !flag.is(FOR_NPX));
    for flag in &mut flags {
        if flag.is("--cache --cafile --globalconfig --userconfig") {
            let path = flag.value.as_ref();
            flag.value = path.map(|path| absolute_if_there(&launch.folder, path));
        }
    }
    let spec = Spec {
        registry: Registry::Npm,
        packages: packages.into_iter().map(str::to_owned).collect(),
        program,
        flags: flags::texts(&flags),
        runtime_flags: Vec::new(),
    };
    Some((spec, exec.server_args))
}

pub(super) fn peel(plan: &mut Plan) -> Result<Layer, Error> {
    let launch = &mut plan.launch;
    let Some(exec) = Exec::read(launch) else {
        return Ok(Layer::Opaque);
    };
    let own = [exec.subcommand.clone(), flags::words(&exec.flags)].concat();
    let target = &exec.target;
    let packages = exec.packages();
    let program = if packages.is_empty() {
        let program = program_of_target(launch, own, target)?;
        launch.unset("npm_config_package");
        program
    } else {
        enter_environment(launch, own)?;
        launch.which(target)?
    };
    launch.set("npm_lifecycle_script", crate::file_name(&program));

    plan.roots
        .extend(package_roots(launch, &packages, &program));
    let mut command = vec![program.into()];
    command.extend_from_slice(&exec.server_args);
    launch.become_command(command);
    Ok(Layer::Peeled)
}

/// Whether these arguments of `npm` are an `exec` that reads as `npx` would.
fn is_plain_exec(args: &[OsString]) -> bool {
    let is_exec = |word: &OsString| word == "exec" || word == "x";
    // Without `--`, npm takes every flag for itself, wherever it stands.
    let has_separator = args.iter().any(|word| word == "--");
    let has_late_flag = args
        .iter()
        .skip_while(|word| is_flag(word) || is_exec(word))
        .any(is_flag);
    args.first().is_some_and(is_exec) && (has_separator || !has_late_flag)
}

/// Without `--package`, the target is a program that is installed, or else a package to install.
fn program_of_target(
    launch: &mut Launch,
    mut own: Vec<OsString>,
    target: &str,
) -> Result<PathBuf, Error> {
    if let Some(installed) = already_installed(launch, &own, target)? {
        return Ok(installed);
    }
    own.push(format!("--package={target}").into());
    enter_environment(launch, own)?;
    let Some(bin) = default_bin(launch, target) else {
        return Err(launch.unresolved(format!(
            "{target} has no one program to run; name one after `-p {target}`"
        )));
    };
    launch.which(bin)
}

/// All that npx installed, and the packages that `--package` names.
fn package_roots(launch: &Launch, packages: &[&str], program: &Path) -> Vec<Root> {
    let mut roots = Vec::new();
    if let Some(modules) = npx_folder(launch) {
        roots.push(Root::NodeTree(modules));
    }
    for name in packages.iter().filter_map(|spec| npm_name(spec)) {
        roots.push(Root::NodeImport(
            program.with_file_name(""),
            name.to_owned(),
        ));
    }
    roots
}

fn is_flag(word: &OsString) -> bool {
    word.as_encoded_bytes().starts_with(b"-")
}

fn enter_environment(launch: &mut Launch, mut args: Vec<OsString>) -> Result<(), Error> {
    args.push(format!(r#"--call=node -p "'{ANSWER}'+JSON.stringify(process.env)""#).into());
    let (environment, _) = launch.ask::<BTreeMap<String, String>>(&args)?;
    launch.adopt(environment);
    // An `npx` that the server runs would take it as its own.
    launch.unset("npm_config_call");
    Ok(())
}

/// Given a bare name, npx first tries the project's own programs, then local ones, then global ones.
fn already_installed(
    launch: &mut Launch,
    own: &[OsString],
    name: &str,
) -> Result<Option<PathBuf>, Error> {
    if name.contains(['/', '\\', '@', ':']) {
        return Ok(None);
    }
    let found = project_program(launch, name).or_else(|| local_program(launch, name));
    if found.is_none() && launch.which(name).is_err() {
        return Ok(None);
    }
    let mut entered = launch.clone();
    enter_environment(&mut entered, own.to_vec())?;
    let found = found.or_else(|| global_program(&entered, name));
    if found.is_some() {
        *launch = entered;
    }
    Ok(found)
}

fn project_program(launch: &Launch, name: &str) -> Option<PathBuf> {
    let project = launch
        .folder
        .ancestors()
        .find(|folder| folder.join("package.json").is_file())?;
    Some(project.join(PackageJson::read(project).bins().remove(name)?))
}

fn local_program(launch: &Launch, name: &str) -> Option<PathBuf> {
    launch
        .folder
        .ancestors()
        .map(|folder| folder.join("node_modules/.bin").join(name))
        .find_map(|program| launch.which(program).ok())
}

fn global_program(entered: &Launch, name: &str) -> Option<PathBuf> {
    let prefix = entered.var(if cfg!(windows) {
        "NPM_CONFIG_GLOBAL_PREFIX"
    } else {
        "npm_config_global_prefix"
    })?;
    let bin = Path::new(prefix).join(if cfg!(windows) { "" } else { "bin" });
    entered.which(bin.join(name)).ok()
}

/// npm's rule: the package's only program, or else the one that is named as the package is.
pub(super) fn default_bin(launch: &Launch, spec: &str) -> Option<String> {
    let only_dependency = || {
        PackageJson::read(npx_folder(launch)?.parent()?)
            .dependencies
            .into_keys()
            .next()
    };
    let name = npm_name(spec).map(str::to_owned).or_else(only_dependency)?;
    let folder = module_folders(launch)
        .map(|modules| modules.join(&name))
        .find(|folder| folder.is_dir())?;
    let package = PackageJson::read(&folder);
    let bins = package.bins();
    let unscoped = package.name.rsplit('/').next()?;
    let is_alias = bins.values().all(|file| Some(file) == bins.values().next());
    if bins.contains_key(unscoped) {
        Some(unscoped.to_owned())
    } else if is_alias {
        bins.into_keys().next()
    } else {
        None
    }
}

/// The `node_modules` folders whose programs npm put on PATH, nearest first.
fn module_folders(launch: &Launch) -> impl Iterator<Item = PathBuf> + '_ {
    let path = launch.var("PATH").into_iter().flat_map(env::split_paths);
    path.take_while(|bin| bin.ends_with("node_modules/.bin"))
        .filter_map(|bin| bin.parent().map(Path::to_owned))
}

/// The folder that npx installed into, unless all was installed already.
fn npx_folder(launch: &Launch) -> Option<PathBuf> {
    module_folders(launch).next().filter(|modules| {
        modules
            .ancestors()
            .nth(2)
            .is_some_and(|cache| cache.ends_with("_npx"))
    })
}
