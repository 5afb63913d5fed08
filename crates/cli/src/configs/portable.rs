//! Takes this machine's paths out of what `install` writes into a config that a team shares.

use std::{env, path::Path};

use mcp_receipt_platform::RealPath;

use super::{
    hosts::Host,
    places::{Owner, Place},
    server::{PROGRAM, Server},
    variables::Syntax,
    wrapping::Invocation,
};

/// By these, a `wrap` without `--home` finds its home folder.
pub(crate) const HOME_VARIABLES: [&str; 2] = ["MCP_RECEIPT_HOME", "XDG_DATA_HOME"];
/// The flags whose values are files that the team shares.
const SHARED_FILES: [&str; 3] = ["--lock", "--approver", "--grant"];

/// Why an entry without paths would not work on this machine, if it wouldn't.
pub(super) fn check_works_here(host: &Host, binary: &Path) -> Result<(), String> {
    let shared = "git shares this file, so it can hold no path of this machine";
    let on_path = which::which(PROGRAM)
        .ok()
        .and_then(|found| found.real_path().ok());
    if on_path != binary.real_path().ok() {
        return Err(format!(
            "{shared}; put this `{PROGRAM}` on your PATH, or have git ignore the file"
        ));
    }
    match HOME_VARIABLES
        .iter()
        .find(|name| env::var_os(name).is_some())
    {
        Some(name) if !host.passes(name) => Err(format!(
            "{shared}, and {} doesn't pass {name} on; move the entry to your own config",
            host.name
        )),
        _ => Ok(()),
    }
}

impl Invocation {
    /// As it can be committed, if the config is a project's. A user's own config keeps its full paths.
    pub(super) fn for_committing(mut self, server: &Server, place: &Place) -> Result<Self, String> {
        let Owner::Project(project) = &place.owner else {
            return Ok(self);
        };
        let uncommittable = |why: &str| format!("it could not be committed: {why}");
        for flag in ["--log", "--notify"] {
            let mut words = self.flags.value(flag).unwrap_or_default().split(' ');
            if words.any(|word| Path::new(word).is_absolute()) {
                return Err(uncommittable(&format!(
                    "{flag} names a file of this machine; leave it out, and if the entry has it, add --reset"
                )));
            }
        }
        // The other hosts start a server in the project.
        let prefix = if place.host.variables == Syntax::Prefixed {
            "${workspaceFolder}/"
        } else {
            ""
        };
        for file in self.flags.values_mut(&SHARED_FILES) {
            if Path::new(file).is_absolute() {
                if prefix.is_empty() && server.entry.get("cwd").is_some() {
                    return Err(uncommittable(&format!(
                        "from its `cwd`, {file} would not be found; wrap it by hand"
                    )));
                }
                let inside = from_project(project, Path::new(file)).ok_or_else(|| {
                    uncommittable(&format!("{file} is outside its project; move it there"))
                })?;
                *file = format!("{prefix}{inside}");
            }
        }
        self.flags.remove(&["--home"]);
        self.binary = PROGRAM.to_owned();
        Ok(self)
    }
}

/// With `/` between folders, which every platform takes.
fn from_project(project: &Path, file: &Path) -> Option<String> {
    let real = file.parent()?.real_path().ok()?.join(file.file_name()?);
    let parts = real.strip_prefix(project).ok()?.iter();
    Some(Vec::from_iter(parts.map(|part| part.to_string_lossy())).join("/"))
}
