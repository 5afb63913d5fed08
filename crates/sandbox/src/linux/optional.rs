//! Attempts that a server does without when it is confined, so that a grant need not allow them.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;

use super::process::Caller;

/// They save a fresher index if they can lock it, and answer the same if they can't.
const GIT_READERS: [&str; 3] = ["status", "diff", "describe"];
/// Git's own options whose value is the next word.
const GIT_OPTIONS: [&str; 5] = ["-C", "-c", "--git-dir", "--work-tree", "--namespace"];
const MAX_ENTRIES: usize = 100_000;

/// What an observed server made for itself in the shared temporary folder, as `mkstemp` and `mkdtemp`
/// do. Confined, it would make that in its own.
pub(super) struct TemporaryFiles {
    /// None if the server would use this folder even then.
    shared: Option<PathBuf>,
    entries: Mutex<HashSet<PathBuf>>,
}

impl TemporaryFiles {
    pub(super) fn within(shared: Option<PathBuf>) -> Self {
        Self {
            shared,
            entries: Mutex::default(),
        }
    }

    /// The server makes `path` anew, with `mode`. Returns whether that is such a file or folder.
    pub(super) fn claim(&self, path: &Path, mode: i32) -> bool {
        let is_private = mode & 0o077 == 0;
        let is_in_shared = path
            .parent()
            .is_some_and(|folder| self.is_shared_folder(folder));
        let mut entries = self.entries.lock();
        if is_private && is_in_shared && entries.len() < MAX_ENTRIES {
            entries.insert(path.to_owned());
        }
        entries.contains(path)
    }

    pub(super) fn is_shared_folder(&self, folder: &Path) -> bool {
        self.shared.as_deref() == Some(folder)
    }

    pub(super) fn holds(&self, path: &Path) -> bool {
        let entries = self.entries.lock();
        !entries.is_empty() && path.ancestors().any(|place| entries.contains(place))
    }
}

/// A shell looks for its terminal at every start, and goes on without one.
pub(super) fn is_terminal(path: &Path) -> bool {
    path == Path::new("/dev/tty")
}

/// Whether a write to `path` is only git's upkeep of its index.
pub(super) fn is_index_refresh(caller: &Caller, path: &Path) -> bool {
    (path.ends_with("index.lock") || path.ends_with("index")) && is_git_reading(caller)
}

fn is_git_reading(caller: &Caller) -> bool {
    let is_git = fs::read_link(caller.own("exe"))
        .is_ok_and(|program| program.file_name() == Some(OsStr::new("git")));
    let words = fs::read(caller.own("cmdline")).unwrap_or_default();
    is_git
        && git_command(&String::from_utf8_lossy(&words))
            .is_some_and(|command| GIT_READERS.contains(&command))
}

fn git_command(words: &str) -> Option<&str> {
    let mut words = words.split('\0').skip(1);
    loop {
        match words.next()? {
            option if GIT_OPTIONS.contains(&option) => _ = words.next(),
            option if option.starts_with('-') => {}
            command => return Some(command),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gits_command_follows_its_own_options() {
        for (words, command) in [
            ("git status -s", Some("status")),
            ("git -C status --no-pager -c a=b add diff", Some("add")),
            ("git --version", None),
        ] {
            assert_eq!(git_command(&words.replace(' ', "\0")), command);
        }
    }
}
