//! Code that a container may run and that its image doesn't hold.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::flags::Flag;
use crate::{pattern, survey};

/// A mount with more entries than this is not searched to its end.
const MAX_ENTRIES: usize = 20_000;

/// What is mounted into a container, from the least doubt to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mounted {
    Data,
    /// A volume, or a folder that can't be searched.
    Unknown,
    Code,
}

/// Whether this command line runs a program that downloads code.
pub(super) fn fetches(command: &str) -> bool {
    let always =
        pattern!(r#"(?:^|[\s/"';&|(`])(?:bunx|curl|npx|pipx|pnpx|pnx|uvx|wget)(?:$|[\s"'])"#);
    let by_subcommand = pattern!(
        r"(?x) (?:^|[\s/\x22';&|(`])
        (?: (?:npm|pnpm|yarn|bun) \s (?:.*\s)? (?:add|ci|dlx|exec|i|install|update|x)
          | (?:uv|deno|go|cargo) \s (?:.*\s)? (?:add|install|run|sync|x)
          | (?:pip[\d.]*|apk|apt|apt-get|gem) \s (?:.*\s)? (?:add|install)
          | git \s (?:.*\s)? (?:clone|pull)
        ) (?:$|[\s;&\x22'])"
    );
    always.is_match(command.as_bytes()) || by_subcommand.is_match(command.as_bytes())
}

/// Whether this command line hands code to an interpreter as an argument.
pub(super) fn has_inline_code(command: &str) -> bool {
    pattern!(
        r"(?:^|[\s/])(?:node|python[\d.]*|(?:ba|da|a|z)?sh) +(?:-\S+ +)*(?:-[a-z]*[cep]|--eval)\s"
    )
    .is_match(command.as_bytes())
}

/// The most doubtful of what these flags of `run` mount. `folder` is where the engine is run.
pub(super) fn mounted(flags: &[Flag], folder: &Path) -> Mounted {
    let of_flag = |flag: &Flag| match (flag.name.as_str(), &flag.value) {
        ("-v" | "--volume", Some(volume)) => in_volume(volume, folder),
        ("--mount", Some(mount)) => in_mount(mount, folder),
        ("--volumes-from", _) => Mounted::Unknown,
        _ => Mounted::Data,
    };
    flags.iter().map(of_flag).max().unwrap_or(Mounted::Data)
}

/// Reads `SOURCE:TARGET[:OPTIONS]`. A target alone is a new, empty volume.
fn in_volume(volume: &str, folder: &Path) -> Mounted {
    let Some(found) = pattern!(r"\A((?:[A-Za-z]:\\)?[^:]*):").captures(volume.as_bytes()) else {
        return Mounted::Data;
    };
    let source = &volume[..found[1].len()];
    if source.starts_with('.') || source.contains(['/', '\\']) {
        search(folder.join(source))
    } else {
        Mounted::Unknown
    }
}

/// Reads `type=bind,source=SOURCE,…`.
fn in_mount(mount: &str, folder: &Path) -> Mounted {
    let field = |names: &[&str]| {
        let mut fields = mount.split(',').filter_map(|field| field.split_once('='));
        fields.find_map(|(name, value)| names.contains(&name).then_some(value))
    };
    match (field(&["type"]), field(&["source", "src"])) {
        (Some("bind"), Some(source)) => search(folder.join(source)),
        (Some("devpts" | "ramfs" | "tmpfs"), _) => Mounted::Data,
        _ => Mounted::Unknown,
    }
}

/// Looks for a file of code at or under `top`.
fn search(top: PathBuf) -> Mounted {
    let mut unread = vec![top];
    for _ in 0..MAX_ENTRIES {
        let Some(path) = unread.pop() else {
            return Mounted::Data;
        };
        if path.is_dir() {
            let Ok(entries) = fs::read_dir(&path) else {
                return Mounted::Unknown;
            };
            let paths = entries.flatten().map(|entry| entry.path());
            // Every repository has sample hooks.
            unread.extend(paths.filter(|path| !path.ends_with(".git")));
        } else if path.is_file() && survey::is_code(&path) {
            return Mounted::Code;
        } else if !path.exists() {
            return Mounted::Unknown;
        }
    }
    Mounted::Unknown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_download_is_told_from_a_servers_own_arguments() {
        for command in [
            "npx -y a",
            "/usr/bin/uvx a",
            "sh -c cd /a&&npm --silent i a",
            "python -m pip install a",
            "uv --directory /a run b",
        ] {
            assert!(fetches(command), "{command}");
        }
        for command in [
            "node dist/index.js",
            "npm start",
            "serve --tools git run",
            "npx-docs",
        ] {
            assert!(!fetches(command), "{command}");
        }
    }
}
