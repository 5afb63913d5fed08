//! Operations on files and folders.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use serde::{Serialize, de::DeserializeOwned};
use walkdir::WalkDir;

use crate::error::{At, Error};

/// The files and links under `root`, each by its path from there with `/` between folders.
/// No link is followed.
pub(crate) fn walk(root: &Path) -> Result<Vec<(String, PathBuf)>, Error> {
    let entries = WalkDir::new(root).sort_by_file_name().into_iter();
    let mut found = Vec::new();
    for entry in entries {
        let entry = entry.at(root)?;
        if entry.file_type().is_file() || entry.file_type().is_symlink() {
            found.push((name_in(root, entry.path()), entry.into_path()));
        }
    }
    Ok(found)
}

pub(crate) fn name_in(root: &Path, path: &Path) -> String {
    let parts = path.strip_prefix(root).unwrap_or(path).iter();
    Vec::from_iter(parts.map(|part| part.to_string_lossy())).join("/")
}

/// What a file holds, or where a link leads.
pub(crate) fn contents(path: &Path) -> Result<Vec<u8>, Error> {
    match fs::read_link(path) {
        Ok(target) => Ok(format!("a link to {}\n", target.display()).into_bytes()),
        Err(_) => fs::read(path).at(path),
    }
}

/// The copy shares no writable file with the original.
pub(crate) fn copy_folder(from: &Path, to: &Path) -> Result<(), Error> {
    for entry in WalkDir::new(from) {
        let entry = entry.at(from)?;
        let target = to.join(entry.path().strip_prefix(from).unwrap_or(entry.path()));
        if entry.file_type().is_dir() {
            fs::create_dir_all(&target).at(&target)?;
        } else if entry.file_type().is_symlink() {
            copy_link(entry.path(), &target).at(&target)?;
        } else if entry.file_type().is_file() {
            reflink_copy::reflink_or_copy(entry.path(), &target).at(&target)?;
        }
    }
    Ok(())
}

#[cfg(unix)]
fn copy_link(from: &Path, to: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(fs::read_link(from)?, to)
}

/// Package managers make no links on Windows, where that takes a privilege.
#[cfg(not(unix))]
fn copy_link(from: &Path, to: &Path) -> io::Result<()> {
    fs::copy(from, to).map(drop)
}

pub(crate) fn remove_folder(folder: &Path) -> Result<(), Error> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.at(folder),
    }
}

pub(crate) fn create_private_folder(folder: &Path) -> Result<(), Error> {
    mcp_receipt_platform::create_private_folder(folder).at(folder)
}

pub(crate) fn open_lock(path: &Path) -> Result<File, Error> {
    let mut options = File::options();
    options.read(true).write(true).create(true).truncate(false);
    options.open(path).at(path)
}

/// None if there is no such file.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => serde_json::from_slice(&bytes.at(path)?).map(Some).at(path),
    }
}

/// Durably, all at once, and for the owner alone.
pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<(), Error> {
    let folder = path.parent().unwrap_or(path);
    let mut staged = mcp_receipt_platform::private_temporary(folder).at(path)?;
    let text = serde_json::to_vec_pretty(value).at(path)?;
    staged.write_all(&text).at(path)?;
    staged.as_file().sync_all().at(path)?;
    mcp_receipt_platform::put_in_place(staged.into_temp_path(), path).at(path)?;
    mcp_receipt_platform::sync_folder(folder).at(folder)
}

/// The folder of a virtual environment that holds its packages.
pub(crate) fn site_packages(root: &Path) -> PathBuf {
    let versions = fs::read_dir(root.join("lib"))
        .into_iter()
        .flatten()
        .flatten();
    let sites = versions.map(|version| version.path().join("site-packages"));
    sites
        .filter(|site| site.is_dir())
        .min()
        .unwrap_or(root.join("Lib/site-packages"))
}
