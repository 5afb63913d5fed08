//! `bunx` and `bun x`: bun runs a program that is there already, or else installs into its cache.

use std::path::PathBuf;

use super::{
    Layer, Plan,
    flag_tables::BUNX,
    flags::{self, Unread},
    node_modules::{self, Exec, default_bin, local_program, package_in},
    package_command::npm_name,
};
use crate::{Error, launch::Launch};

/// Where bunx takes the program from.
enum Origin {
    Present(PathBuf),
    Cache,
    /// The versions of bun differ on it.
    Uncertain,
}

pub(super) fn peel(plan: &mut Plan) -> Result<Layer, Error> {
    let exec = match read(&plan.launch) {
        Ok(exec) => exec,
        Err(unread) => return Ok(plan.leave(unread)),
    };
    match origin(&plan.launch, &exec) {
        Origin::Present(program) => start_present(plan, &exec, program),
        Origin::Cache => start_from_cache(plan, &exec),
        Origin::Uncertain => Ok(Layer::Opaque),
    }
}

fn read(launch: &Launch) -> Result<Exec, Unread> {
    let subcommand = (launch.stem() == "bun").then_some("x");
    let (flags, command) = BUNX.split_around(subcommand.as_slice(), &launch.args)?;
    let exec = Exec::new(subcommand, flags, command)?;
    // On Windows bun's links are programs of its own, which hide what they start.
    if cfg!(windows) || exec.packages().len() > 1 {
        return Err(Unread::OtherUse);
    }
    Ok(exec)
}

/// Only for a package without a version does bunx look at what is installed, and on PATH.
fn origin(launch: &Launch, exec: &Exec) -> Origin {
    let package = exec.packages()[0];
    if npm_name(package) != Some(package) {
        return Origin::Cache;
    }
    let folder = flags::value_of(&exec.flags, "--cwd").unwrap_or_default();
    let folder = launch.folder.join(folder);
    let local_bin = folder
        .ancestors()
        .find_map(|folder| default_bin(&package_in(&folder.join("node_modules"), package)?));
    let unscoped = package.rsplit('/').next().unwrap_or(package);
    let name = exec.program().or(local_bin.as_deref()).unwrap_or(unscoped);
    match local_program(launch, &folder, name).or_else(|| launch.which(name).ok()) {
        None => Origin::Cache,
        Some(program) if name == package || local_bin.is_some() => Origin::Present(program),
        Some(_) => Origin::Uncertain,
    }
}

fn start_present(plan: &mut Plan, exec: &Exec, program: PathBuf) -> Result<Layer, Error> {
    let mut args: Vec<_> = exec.subcommand.into_iter().map(Into::into).collect();
    for flag in exec.flags.iter().filter(|flag| !flag.is("-p --package")) {
        args.extend(flag.words());
    }
    // Or bunx might fetch the package called `node`.
    args.push("--no-install".into());
    plan.launch = node_modules::enter_by_command(&plan.launch, args)?;
    plan.launch.set("npm_lifecycle_script", exec.packages()[0]);
    Ok(exec.start(plan, program, None))
}

fn start_from_cache(plan: &mut Plan, exec: &Exec) -> Result<Layer, Error> {
    let entered = match node_modules::enter_by_command(&plan.launch, exec.installing_args()) {
        // An older bunx runs nothing but the package's own programs.
        Err(Error::Unresolved { reason, .. })
            if reason.contains("could not determine executable") =>
        {
            return Ok(Layer::Opaque);
        }
        entered => entered?,
    };
    let Some((modules, program)) = cached_program(&entered, exec) else {
        return Ok(Layer::Opaque);
    };
    plan.launch = entered;
    Ok(exec.start(plan, program, Some(modules)))
}

/// The `node_modules` that bunx installed into, and the program to run.
fn cached_program(entered: &Launch, exec: &Exec) -> Option<(PathBuf, PathBuf)> {
    let modules = node_modules::on_path(entered).next()?;
    let package = package_in(&modules, exec.packages()[0])?;
    let name = match exec.program() {
        Some(name) => name.to_owned(),
        None => default_bin(&package)?,
    };
    Some((modules, entered.which(name).ok()?))
}
