//! Files that lie directly in a granted folder which also holds our home folder or the log.
//!
//! Landlock has a rule only for each entry that was there at the start, so a file could not be made
//! there, nor saved by way of another. We do that for the server, on the very path that we checked.
//! It can't make a link or a folder there, or move the folder, so it can't change where the path leads.

use std::{io, path::Path};

use rustix::{
    fs::{CWD, Mode, OFlags, RenameFlags},
    io::Errno,
};

use super::{
    kernel::Answer,
    process::Caller,
    rights::{Rights, WRITE},
};

/// `path` must be one that [`Rights::is_beside_protected`] for these `flags`.
pub(super) fn open(caller: &Caller, path: &Path, flags: i32, mode: i32) -> io::Result<Answer> {
    let own_flags = OFlags::from_bits_retain(flags as u32)
        | OFlags::NOFOLLOW
        | OFlags::NOCTTY
        | OFlags::CLOEXEC;
    let mode = Mode::from_raw_mode(mode as u32 & 0o777 & !caller.umask()?);
    Ok(match rustix::fs::open(path, own_flags, mode) {
        Ok(file) => Answer::opened(file, flags),
        Err(error) => Answer::Done(Err(error)),
    })
}

pub(super) fn remove(rights: &Rights, path: &Path) -> Answer {
    if rights.is_beside_protected(path, WRITE) {
        Answer::Done(rustix::fs::unlink(path))
    } else {
        Answer::Proceed
    }
}

pub(super) fn rename(rights: &Rights, from: &Path, to: &Path, flags: i32) -> Answer {
    let flags = RenameFlags::from_bits_retain(flags as u32);
    match [from, to].map(|path| rights.is_beside_protected(path, WRITE)) {
        [false, false] => Answer::Proceed,
        [true, true] if flags.contains(RenameFlags::WHITEOUT) => Answer::Done(Err(Errno::INVAL)),
        [true, true] => Answer::Done(rustix::fs::renameat_with(CWD, from, CWD, to, flags)),
        // The server could swap the other path under us. On this error, `mv` and its like copy instead.
        _ => Answer::Done(Err(Errno::XDEV)),
    }
}
