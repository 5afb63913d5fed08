//! Files of one line that only their owner may read.

use std::{io::Read, path::Path};

use zeroize::Zeroizing;

use crate::{Error, disk};

const MAX_KEY_FILE_BYTES: usize = 4096;

pub(crate) fn read_or_create_private(
    path: &Path,
    make: impl FnOnce() -> Result<Zeroizing<String>, Error>,
) -> Result<Zeroizing<String>, Error> {
    if let Some(text) = read_private(path)? {
        return Ok(text);
    }
    disk::create(path, make()?.as_bytes().chain(&b"\n"[..]))?;
    read_private(path)?.ok_or_else(|| unusable(path, "it vanished"))
}

/// The one line of a secret file, however an editor saved it.
pub(super) fn read_private(path: &Path) -> Result<Option<Zeroizing<String>>, Error> {
    let Some(file) = disk::optional(disk::open(path))? else {
        return Ok(None);
    };
    mcp_receipt_platform::insist_on_private(path).map_err(|error| Error::Key {
        path: path.to_owned(),
        reason: error.to_string(),
    })?;
    // Sized beforehand: a buffer that grows leaves copies behind.
    let mut text = Zeroizing::new(String::with_capacity(2 * MAX_KEY_FILE_BYTES));
    disk::step("read", path, || {
        file.take(MAX_KEY_FILE_BYTES as u64)
            .read_to_string(&mut text)
    })?;
    let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let line = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
    Ok(Some(Zeroizing::new(line.unwrap_or_default().to_owned())))
}

pub(crate) fn unusable(path: &Path, why: impl std::fmt::Display) -> Error {
    let reason = format!("{why}; restore it from a backup, or move it away to get a new one");
    Error::Key {
        path: path.to_owned(),
        reason,
    }
}
