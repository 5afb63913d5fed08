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
    was: FileState,
}

enum FileState {
    Unknown,
    Missing,
    Present {
        /// The file is held open, so that no other can get its number.
        handle: Handle,
        length: u64,
        modified: SystemTime,
    },
}

impl FileState {
    fn at(path: &Path) -> Self {
        // On Windows, a file that is open may not be replaced.
        if !cfg!(unix) {
            return Self::Unknown;
        }
        match Self::open(path) {
            Ok(present) => present,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::Missing,
            Err(_) => Self::Unknown,
        }
    }

    fn open(path: &Path) -> io::Result<Self> {
        let handle = Handle::from_path(path)?;
        let metadata = handle.as_file().metadata()?;
        Ok(Self::Present {
            handle,
            length: metadata.len(),
            modified: metadata.modified()?,
        })
    }
}

impl Stamp {
    pub(super) fn unknown(path: PathBuf) -> Self {
        Self {
            path,
            was: FileState::Unknown,
        }
    }

    pub(super) fn again(&self) -> Self {
        Self {
            path: self.path.clone(),
            was: FileState::at(&self.path),
        }
    }

    pub(super) fn holds(&self) -> bool {
        match (&self.was, disk::optional(fs::metadata(&self.path))) {
            (FileState::Missing, Ok(None)) => true,
            (
                FileState::Present {
                    handle,
                    length,
                    modified,
                },
                Ok(Some(now)),
            ) => {
                now.len() == *length
                    && now.modified().ok() == Some(*modified)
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
