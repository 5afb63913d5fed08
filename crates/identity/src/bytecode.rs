//! A private Python bytecode cache for each digest.
//!
//! Python trusts a cached file whose source has the same size and time, which anyone can arrange.

use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use mcp_receipt_core::Hash;

use crate::{file_name, launch::Launch};

/// Each takes some ten megabytes. Losing one only makes a start slower.
const KEPT: usize = 32;
const USED: &str = "used";

pub(crate) fn claim(cache: &Path, digest: &Hash) -> io::Result<PathBuf> {
    let folder = std::path::absolute(cache)?.join(digest.to_string());
    fs::create_dir_all(&folder)?;
    fs::File::create(folder.join(USED))?.set_modified(std::time::SystemTime::now())?;
    let mut others: Vec<PathBuf> = fs::read_dir(cache)?
        .flatten()
        .map(|entry| entry.path())
        .collect();
    others.retain(|other| {
        file_name(other)
            .parse()
            .is_ok_and(|other: Hash| other != *digest)
    });
    others.sort_by_cached_key(|other| {
        other
            .join(USED)
            .metadata()
            .and_then(|used| used.modified())
            .ok()
    });
    for other in others.iter().rev().skip(KEPT - 1) {
        discard(other);
    }
    Ok(folder)
}

/// For when files changed under a running server, which may have compiled them into this cache.
pub(crate) fn discard(folder: &Path) {
    // It fails only while a server is writing there, and is tried again at the next change.
    let _ = fs::remove_dir_all(folder);
}

pub(crate) fn redirect(launch: &mut Launch, folder: &Path) {
    // The variable is for child processes, and the flag for an interpreter that ignores variables.
    launch.set("PYTHONPYCACHEPREFIX", folder);
    if launch.stem().starts_with("python") {
        let mut flag = OsString::from("-Xpycache_prefix=");
        flag.push(folder);
        launch.args.insert(0, flag);
    }
    // It is meant to keep the sources' folders clean, and here would make every start a cold one.
    launch.unset("PYTHONDONTWRITEBYTECODE");
}
