//! Takes this machine's paths out of what `install` writes into a project's config.

use std::path::Path;

use super::hosts;
use crate::output::Failure;

/// The flags whose values are files that the team shares.
const SHARED_FILES: [&str; 3] = ["--lock", "--approver", "--grant"];
/// The folders of the hosts that know this variable. The others start a server in the project.
const WITH_VARIABLE: [&str; 2] = [".vscode", ".cursor"];
const WORKSPACE: &str = "${workspaceFolder}/";

/// The program, and its flags before a server's own command.
pub(super) struct Invocation {
    pub(super) binary: String,
    pub(super) flags: Vec<String>,
}

impl Invocation {
    /// As it can be committed, if `config` is a project's. A user's own config keeps its full paths.
    pub(super) fn for_committing(self, config: &Path) -> Result<Self, Failure> {
        let Some(project) = hosts::project_of(config) else {
            return Ok(self);
        };
        let has_variable = config
            .iter()
            .any(|part| WITH_VARIABLE.iter().any(|own| part == *own));
        let prefix = if has_variable { WORKSPACE } else { "" };
        let mut flags = Vec::new();
        let mut words = self.flags.into_iter();
        while let Some(word) = words.next() {
            match word.as_str() {
                "--home" => _ = words.next(),
                "--log" => {
                    return Err(uncommittable(
                        config,
                        "--log names a file of this machine; leave it out",
                    ));
                }
                "--notify" => flags.extend([word].into_iter().chain(words.next())),
                flag if SHARED_FILES.contains(&flag) => {
                    let file = words.next().unwrap_or_default();
                    let inside = from_project(&project, Path::new(&file)).ok_or_else(|| {
                        uncommittable(
                            config,
                            &format!("{file} is outside its project; move it there"),
                        )
                    })?;
                    flags.extend([word, format!("{prefix}{inside}")]);
                }
                _ => flags.push(word),
            }
        }
        Ok(Self {
            binary: "mcp-receipt".to_owned(),
            flags,
        })
    }
}

/// With `/` between folders, which every platform takes.
fn from_project(project: &Path, file: &Path) -> Option<String> {
    let real = file.parent()?.canonicalize().ok()?.join(file.file_name()?);
    let parts = real.strip_prefix(project).ok()?.iter();
    Some(Vec::from_iter(parts.map(|part| part.to_string_lossy())).join("/"))
}

fn uncommittable(config: &Path, why: &str) -> Failure {
    Failure::Usage(format!(
        "{} is left alone, since it could not be committed: {why}",
        config.display()
    ))
}
