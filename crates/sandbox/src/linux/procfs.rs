//! Keeps `/proc` readable, for which Landlock's rules alone are not enough.

use std::{
    ffi::OsString,
    fs::File,
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Mode, OFlags},
    process::Pid,
};

use super::{kernel::Answer, process::Caller};

/// What runtimes read of their own process. None is a link.
const OWN_FILES: [&str; 14] = [
    "auxv",
    "cgroup",
    "cmdline",
    "comm",
    "fd",
    "limits",
    "maps",
    "mountinfo",
    "mounts",
    "smaps",
    "stat",
    "statm",
    "status",
    "task",
];

/// A rule is bound to an inode, and `/proc` makes a new one for a name that the kernel has dropped
/// from its cache. It drops none that is open, so keep these for as long as `server` runs.
pub(super) fn pin(rules: &[(OsString, u8)], server: Pid) -> Vec<OwnedFd> {
    let own = PathBuf::from(format!("/proc/{}", server.as_raw_nonzero()));
    rules
        .iter()
        .map(|(path, _)| Path::new(path))
        .filter(|path| path.starts_with("/proc"))
        .map(|path| {
            if path == Path::new("/proc/self") {
                &own
            } else {
                path
            }
        })
        .flat_map(|path| rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()))
        .collect()
}

/// The name of the file in `/proc/self` that `path` is, if we open that for the caller.
pub(super) fn own_file(path: &Path) -> Option<&'static str> {
    let name = path.strip_prefix("/proc/self").ok()?;
    OWN_FILES.into_iter().find(|own| name == Path::new(own))
}

/// The rule for `/proc/self` covers only the first process, so we open these files for each.
pub(super) fn open_own(caller: &Caller, name: &str, flags: i32) -> io::Result<Answer> {
    let process = caller.process()?.as_raw_nonzero();
    let file = File::open(format!("/proc/{process}/{name}"))?;
    Ok(Answer::opened(file, flags))
}
