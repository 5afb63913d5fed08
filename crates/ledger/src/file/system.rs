//! What each append asks of the system, in as few calls as that allows.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use same_file::Handle;

use crate::disk;

/// Tells whether a file is still what it was, or is still missing.
pub(super) struct Stamp {
    path: PathBuf,
    /// None if that is unknown. The file is held open, so that no other can get its number.
    was: Option<Option<(Handle, u64, SystemTime)>>,
}

impl Stamp {
    pub(super) fn unknown(path: PathBuf) -> Self {
        Self { path, was: None }
    }

    pub(super) fn again(&self) -> Self {
        let look = || {
            let handle = Handle::from_path(&self.path)?;
            let metadata = handle.as_file().metadata()?;
            Ok((handle, metadata.len(), metadata.modified()?))
        };
        // On Windows, a file that is open may not be replaced.
        Self {
            path: self.path.clone(),
            was: cfg!(unix).then(|| disk::optional(look()).ok()).flatten(),
        }
    }

    pub(super) fn holds(&self) -> bool {
        match (&self.was, disk::optional(fs::metadata(&self.path))) {
            (Some(None), Ok(None)) => true,
            (Some(Some((handle, length, time))), Ok(Some(now))) => {
                (now.len(), now.modified().ok()) == (*length, Some(*time))
                    && is_same(handle, &self.path, &now)
            }
            _ => false,
        }
    }
}

/// The length of the file at `path`, if that is the one behind `handle`.
pub(super) fn length_at(handle: &Handle, path: &Path) -> io::Result<Option<u64>> {
    let now = disk::optional(disk::step("inspect", path, || fs::metadata(path)))?;
    Ok(now
        .filter(|now| is_same(handle, path, now))
        .map(|now| now.len()))
}

#[cfg(unix)]
fn is_same(handle: &Handle, _: &Path, now: &fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    (now.dev(), now.ino()) == (handle.dev(), handle.ino())
}

#[cfg(windows)]
fn is_same(handle: &Handle, path: &Path, _: &fs::Metadata) -> bool {
    Handle::from_path(path).is_ok_and(|now| now == *handle)
}

#[cfg(unix)]
pub(super) fn read_at(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
    std::os::unix::fs::FileExt::read_at(file, buffer, offset)
}

#[cfg(windows)]
pub(super) fn read_at(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
    std::os::windows::fs::FileExt::seek_read(file, buffer, offset)
}

#[cfg(unix)]
pub(super) fn write_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

#[cfg(windows)]
pub(super) fn write_at(mut file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    io::Seek::seek(&mut file, io::SeekFrom::Start(offset))?;
    io::Write::write_all(&mut file, bytes)
}
