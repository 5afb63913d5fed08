use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, fchown},
    path::Path,
    process::Command,
};

use tempfile::NamedTempFile;

/// Creates a folder and its parents, for the owner alone.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    builder.mode(0o700).recursive(true).create(path)
}

/// An empty file in `folder` that only its owner may open.
pub fn private_temporary(folder: &Path) -> io::Result<NamedTempFile> {
    NamedTempFile::new_in(folder)
}

/// Fails, and says what to do, if other users have access to the file.
pub fn insist_on_private(path: &Path) -> io::Result<()> {
    if path.metadata()?.mode() & 0o077 != 0 {
        let why = "other users have access to it; run `chmod 600` on it";
        return Err(io::Error::other(why));
    }
    Ok(())
}

/// Gives `to` the owner and the permissions of `from`.
pub fn copy_access(from: &Path, to: &NamedTempFile) -> io::Result<()> {
    let old = from.metadata()?;
    // It matters under `sudo`, and only there can it work.
    let _ = fchown(to.as_file(), Some(old.uid()), Some(old.gid()));
    to.as_file().set_permissions(old.permissions())
}

/// Renames `from` to `to`, even if a file of that name is open or running.
pub fn rename_over(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)
}

/// Makes the names in a folder durable.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// The command that has the system's shell run `line`.
pub fn shell(line: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", line]);
    command
}

/// One spelling for all names that mean the same environment variable.
pub fn variable_name(name: impl AsRef<OsStr>) -> OsString {
    name.as_ref().to_owned()
}
