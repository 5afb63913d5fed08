//! uv's command lines, and the requirements that may stand in them.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    copy::Site,
    error::Error,
    order::{Aim, Order},
    pattern,
    process::run,
};

const BASE_INTERPRETER: &str = "import os, sys; base = sys._base_executable; \
    print(os.path.realpath(base) if base == sys.executable else base)";
/// The flags for installing that `uv tool run python` and `uv venv` need too.
const GENERAL_FLAGS: [&str; 6] = [
    "--offline",
    "--cache-dir",
    "--config-file",
    "--no-config",
    "--native-tls",
    "--system-certs",
];

pub(super) fn names_a_python(flags: &[String]) -> bool {
    flags
        .iter()
        .any(|flag| flag == "-p" || flag.starts_with("--python="))
}

/// The interpreter that uvx would make an environment from.
pub(super) fn choose_python(
    order: &Order,
    aim: &Aim<'_>,
    site: &Site,
    flags: &[String],
) -> Result<PathBuf, Error> {
    let mut command = order.manager_in(&site.scratch());
    command
        .args(["tool", "run"])
        .args(general_flags(order))
        .args(flags);
    command.args(["python", "-I", "-S", "-c", BASE_INTERPRETER]);
    Ok(run(&mut command, aim.download_limit())?.trim().into())
}

pub(super) fn pip_install(order: &Order, site: &Site, python: &Path) -> Command {
    let mut command = order.manager_in(&site.scratch());
    command.args(["pip", "install"]).args(&order.spec.flags);
    // Compiling would start the environment's interpreter.
    command
        .args(["--no-compile-bytecode", "--color=never", "--python"])
        .arg(python);
    command
}

pub(super) fn general_flags(order: &Order) -> impl Iterator<Item = &String> {
    let is_general =
        |flag: &&String| GENERAL_FLAGS.contains(&flag.split('=').next().unwrap_or_default());
    order.spec.flags.iter().filter(is_general)
}

/// Each package in a site folder, as `name==version`.
pub(super) fn installed_pins(site: &Path) -> Vec<String> {
    let pin = |entry: fs::DirEntry| {
        let folder = entry.file_name().into_string().ok()?;
        let (name, version) = folder.strip_suffix(".dist-info")?.rsplit_once('-')?;
        Some(format!("{name}=={version}")).filter(|pin| is_plain_requirement(pin))
    };
    let entries = fs::read_dir(site).into_iter().flatten().flatten();
    entries.filter_map(pin).collect()
}

/// A package says these itself, so one must be no flag, path or URL.
pub(super) fn is_plain_requirement(line: &str) -> bool {
    pattern!(r#"\A[A-Za-z0-9][\w .,;<>=!~*+()\[\]'"-]*\z"#).is_match(line.as_bytes())
}
