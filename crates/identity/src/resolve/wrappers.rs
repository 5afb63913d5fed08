//! Layers that only pass a command on: `env`, `#!` lines, package managers' shims,
//! and an interpreter that runs a launcher.

use std::{
    ffi::OsString,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use super::{
    Layer,
    flag_tables::NODE,
    flags::{self, Short, among},
    is_python,
};
use crate::{
    Error,
    batch::is_batch_file,
    canonical, file_name,
    launch::{Interpreted, Launch},
    pattern,
    survey::{self, PackageJson},
};

/// Holds a `#!` line, or a whole shim.
const HEAD_BYTES: u64 = 32_768;

/// npm packages that are launchers, and the names that their scripts go by.
const MANAGERS: &str = "corepack npm npx pnpm pnpx yarn";

pub(super) fn env(launch: &mut Launch) -> Layer {
    const WITH_VALUE: &str = "-u --unset -C --chdir -S --split-string";
    let (flags, mut rest) = flags::split(
        &launch.args,
        Short::Clustered,
        |name| among(WITH_VALUE, name),
        "-S --split-string",
    );
    let mut peeled = launch.clone();
    for flag in &flags {
        match (flag.name.as_str(), &flag.value) {
            ("-i" | "--ignore-environment", _) => peeled.environment.clear(),
            ("-u" | "--unset", Some(name)) => peeled.unset(name),
            ("-C" | "--chdir", Some(folder)) => peeled.folder.push(folder),
            ("-S" | "--split-string", Some(text))
                if !text.contains(['"', '\'', '\\', '$', '#']) =>
            {
                peeled.args = text
                    .split_whitespace()
                    .map(OsString::from)
                    .chain(rest.iter().cloned())
                    .collect();
                *launch = peeled;
                return Layer::Peeled;
            }
            _ => return Layer::Opaque,
        }
    }
    while let Some((name, value)) = rest.first().and_then(|word| word.to_str()?.split_once('=')) {
        peeled.set(name, value);
        rest = &rest[1..];
    }
    if rest.is_empty() {
        return Layer::Opaque;
    }
    peeled.become_command(rest.to_vec());
    *launch = peeled;
    Layer::Peeled
}

/// If a shell is only asked to run a launcher with plain words, makes that the launch and returns true.
pub(super) fn plain_shell(launch: &mut Launch) -> bool {
    let [flag, line] = launch.args.as_slice() else {
        return false;
    };
    if flag != "-c" {
        return false;
    }
    let plain = pattern!(
        r"\A *(?:exec +)?((?:npx|bunx|pnpm|pnpx|pipx|uvx|uv|node|python[\d.]*|docker|podman)(?: [-\w@/.:=+, ]*)?)\z"
    );
    let Some(found) = plain.captures(line.as_encoded_bytes()) else {
        return false;
    };
    launch.become_command(
        String::from_utf8_lossy(&found[1])
            .split_whitespace()
            .map(OsString::from)
            .collect(),
    );
    true
}

/// If the program is an interpreter that is asked to run a launcher, makes the launch that
/// launcher's, and returns true.
pub(super) fn interpreted_launcher(launch: &mut Launch) -> bool {
    let found = match launch.stem().as_str() {
        "node" | "nodejs" => launcher_under_node(launch),
        stem if is_python(stem) => launcher_under_python(&launch.args),
        _ => None,
    };
    let Some(launcher) = found else {
        return false;
    };
    launch.args.drain(..launcher.words.len());
    launch.interpreted = Some(launcher);
    true
}

fn launcher_under_node(launch: &Launch) -> Option<Interpreted> {
    let (_, rest) = flags::split(
        &launch.args,
        NODE.short,
        |name| among(NODE.with_value, name),
        "",
    );
    let (script, own_args) = rest.split_first()?;
    let script = survey::node_file(&launch.folder.join(script))?;
    Some(Interpreted {
        name: manager_of(&script)?,
        words: launch.args[..launch.args.len() - own_args.len()].to_vec(),
    })
}

/// The launcher that `script` is, such as `npx` for npm's `bin/npx-cli.js`.
fn manager_of(script: &Path) -> Option<String> {
    if script.parent()?.ends_with(".yarn/releases") {
        return Some("yarn".to_owned());
    }
    let mut names = script
        .ancestors()
        .map(|folder| PackageJson::read(folder).name);
    let package = names.find(|name| !name.is_empty())?;
    if !among(MANAGERS, &package) {
        return None;
    }
    let file = file_name(script);
    let name = file.split(['-', '.']).next()?;
    Some(if among(MANAGERS, name) {
        name.to_owned()
    } else {
        package
    })
}

fn launcher_under_python(args: &[OsString]) -> Option<Interpreted> {
    let words @ [flag, module] = args.first_chunk()?;
    let name = module.to_str()?;
    (flag == "-m" && among("pipx uv", name)).then(|| Interpreted {
        name: name.to_owned(),
        words: words.to_vec(),
    })
}

/// If the program is a script, makes the launch that of its interpreter, and returns true.
pub(super) fn script(launch: &mut Launch) -> Result<bool, Error> {
    let mut script = launch.program.clone();
    let mut head = read_head(&script)?;
    // The shim holds this machine's paths, so it can't be hashed. It isn't run either.
    let target = shim_target(&script, &head);
    if let Some(target) = &target {
        script = target.clone();
        head = read_head(target)?;
    }
    let mut words: Vec<OsString> =
        match head.lines().next().and_then(|line| line.strip_prefix("#!")) {
            Some(line) => match relocatable_python(&script, &head)? {
                Some(python) => vec![python.into()],
                None => line
                    .trim()
                    .splitn(2, [' ', '\t'])
                    .map(|word| word.trim().into())
                    .collect(),
            },
            None if target.is_some() => Vec::new(),
            None => return Ok(false),
        };
    words.push(script.into());
    words.append(&mut launch.args);
    launch.become_command(words);
    Ok(true)
}

fn read_head(path: &Path) -> Result<String, Error> {
    let mut head = Vec::new();
    let read = File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
    read.map_err(|error| Error::Read(path.to_owned(), error))?;
    Ok(String::from_utf8_lossy(&head).into_owned())
}

/// The file that a shim by npm or pnpm starts.
fn shim_target(shim: &Path, text: &str) -> Option<PathBuf> {
    let in_one_quote = pattern!(r#""(?:\$basedir/|%~?dp0%?\\)([^"]+)" +(?:"\$@"|%\*)"#);
    let quoted_apart = pattern!(r#""\$basedir\w*"/'([^']+)' +"\$@""#);
    let mention = [in_one_quote, quoted_apart]
        .iter()
        .find_map(|form| form.captures(text.as_bytes()))?;
    let target = shim
        .parent()?
        .join(String::from_utf8_lossy(&mention[1]).replace('\\', "/"));
    // People write batch files of that form too, and those do more than start a file.
    let is_generated = !is_batch_file(shim) || target.iter().any(|name| name == "node_modules");
    (is_generated && target.is_file() && text.len() < HEAD_BYTES as usize).then_some(target)
}

/// The interpreter of a console script that pip or uv gave a `/bin/sh` header.
fn relocatable_python(script: &Path, head: &str) -> Result<Option<PathBuf>, Error> {
    let header = pattern!(
        r#"\A#!/bin/sh\n'''exec' (?:"\$\(dirname .*\)"/)?['"]?([^'"\n]+)['"]? "\$0" "\$@"\n"#
    );
    let Some(python) = header.captures(head.as_bytes()) else {
        return Ok(None);
    };
    Ok(canonical(script)?
        .parent()
        .map(|folder| folder.join(&*String::from_utf8_lossy(&python[1]))))
}
