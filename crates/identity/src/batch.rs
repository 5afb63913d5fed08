//! Batch files. We go around npm's own, since `cmd` would read their arguments as a command line,
//! and ending it would leave npm running.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::file_name;

/// The command that starts `program`, or what it would start if it is one of npm's batch files.
pub fn command_for(program: &Path) -> Command {
    behind_batch_file(program).unwrap_or_else(|| Command::new(program))
}

pub(crate) fn is_batch_file(program: &Path) -> bool {
    let extension = program.extension().unwrap_or_default();
    extension.eq_ignore_ascii_case("cmd") || extension.eq_ignore_ascii_case("bat")
}

fn behind_batch_file(program: &Path) -> Option<Command> {
    let script = match file_name(program).to_ascii_lowercase().as_str() {
        "npm.cmd" => "npm-cli.js",
        "npx.cmd" => "npx-cli.js",
        _ => return None,
    };
    let program = which::which(program).ok()?;
    let folder = program.parent()?;
    let beside = Some(folder.join("node.exe")).filter(|node| node.is_file());
    let node = beside.unwrap_or("node".into());
    // An npm that the user has installed comes before the one that came with Node.
    let prefix = global_prefix(&node, &script_in(folder, "npm-prefix.js")?)?;
    let script = script_in(&prefix, script).or_else(|| script_in(folder, script))?;
    let mut command = Command::new(node);
    command.arg(script);
    Some(command)
}

fn script_in(folder: &Path, name: &str) -> Option<PathBuf> {
    let mut script = folder.to_owned();
    script.extend(["node_modules", "npm", "bin", name]);
    script.is_file().then_some(script)
}

fn global_prefix(node: &Path, script: &Path) -> Option<PathBuf> {
    let asked = Command::new(node).arg(script).stdin(Stdio::null()).output();
    let printed = String::from_utf8(asked.ok()?.stdout).ok()?;
    Some(printed.trim().into()).filter(|prefix: &PathBuf| prefix.is_absolute())
}
