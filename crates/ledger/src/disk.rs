//! File operations. Each goes through [`step`], where tests make it fail.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use mcp_receipt_platform as platform;
use tempfile::TempPath;

/// Runs one operation on `path`, and names both in its error.
pub(crate) fn step<T>(
    verb: &'static str,
    path: &Path,
    run: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    #[cfg(test)]
    let run = || crate::tests::faults::intercept(verb, path, run);
    run().map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("can't {verb} {}: {error}", path.display()),
        )
    })
}

/// Turns "not found" into `None`.
pub(crate) fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn open(path: &Path) -> io::Result<File> {
    step("read", path, || File::open(path))
}

pub(crate) fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    optional(step("read", path, || fs::read(path)))
}

/// Opens or creates a file that is there only to be locked.
pub(crate) fn open_lock(path: &Path) -> io::Result<File> {
    step("open", path, || {
        File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
    })
}

/// Creates a folder and its parents, durably and for the owner alone.
pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    if path.as_os_str().is_empty() || path.is_dir() {
        return Ok(());
    }
    create_folder(parent(path))?;
    step("create", path, || platform::create_private_folder(path))?;
    sync_parent(path)
}

/// Puts `contents` at `path`, durably and all at once, for the owner alone.
pub(crate) fn replace(path: &Path, contents: impl Read) -> io::Result<()> {
    let staged = stage(path, contents)?;
    step("replace", path, || platform::put_in_place(staged, path))?;
    sync_parent(path)
}

/// As [`replace`], but a file that is already there wins.
pub(crate) fn create(path: &Path, contents: impl Read) -> io::Result<()> {
    let staged = stage(path, contents)?;
    match step("create", path, || {
        staged
            .persist_noclobber(path)
            .map_err(|failed| failed.error)
    }) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => sync_parent(path),
    }
}

pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    step("rename", from, || fs::rename(from, to))?;
    sync_parent(to)
}

/// Gives a file a second name, which must be free.
pub(crate) fn link(from: &Path, to: &Path) -> io::Result<()> {
    step("make a hard link at", to, || fs::hard_link(from, to))?;
    sync_parent(to)
}

pub(crate) fn remove(path: &Path) -> io::Result<()> {
    step("remove", path, || fs::remove_file(path))?;
    sync_parent(path)
}

/// `path` with `suffix` added to its name.
pub(crate) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

fn stage(path: &Path, mut contents: impl Read) -> io::Result<TempPath> {
    create_folder(parent(path))?;
    let mut staged = step("create", path, || platform::private_temporary(parent(path)))?;
    step("write", path, || {
        io::copy(&mut contents, staged.as_file_mut())
    })?;
    step("flush", path, || staged.as_file().sync_all())?;
    Ok(staged.into_temp_path())
}

fn sync_parent(path: &Path) -> io::Result<()> {
    let folder = parent(path);
    step("flush", folder, || platform::sync_folder(folder))
}
