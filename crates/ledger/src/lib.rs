//! Writes mcp-receipt logs: many processes, one file, and no acknowledged entry lost.
//!
//! This crate is internal: only what `mcp-receipt-host` exports of it is stable.
//!
//! ```
//! use std::sync::Arc;
//! use mcp_receipt_core::body::Session;
//! use mcp_receipt_ledger::{KeyRing, Ledger, LogFile, Secret, SyncMode};
//!
//! # let folder = tempfile::tempdir()?;
//! # let home = folder.path();
//! let file = LogFile::locate(&home.join("log.cbor"), &home.join("logs"))?;
//! let keys = Arc::new(KeyRing::at(home));
//! let ledger = Ledger::open(file.store()?, keys, Secret::at(home)?, SyncMode::Always)?;
//! ledger.write(|page| page.push(&Session { name: "files".into(), ..Session::default() }))?;
//! ledger.checkpoint()?;
//! assert_eq!(file.remembered()?.map(|checkpoint| checkpoint.size()), Some(3));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod disk;
mod error;
mod file;
mod keys;
mod payloads;
mod recovery;
mod secret;
#[cfg(test)]
mod tests;
mod texts;
mod writer;

use std::path::{Path, PathBuf};

pub use error::Error;
pub use file::{Archived, LogFile, Snapshot};
pub use keys::{KeyRing, Rotation};
use mcp_receipt_core::Hash;
pub use payloads::Payloads;
pub use recovery::Recovered;
pub use secret::Secret;
pub use writer::{FirstState, Ledger, Page, SyncMode};

/// Puts `contents` at `path`, durably, all at once, and for the owner alone.
pub fn save_private(path: &Path, contents: impl std::io::Read) -> Result<(), Error> {
    Ok(disk::replace(path, contents)?)
}

/// Where a program keeps its own state about `key`, in the folder `shelf` of the home folder.
pub fn private_file(home: &Path, shelf: &str, key: &str) -> PathBuf {
    let name = &Hash::of(key.as_bytes()).to_string()[..32];
    home.join(shelf).join(name).with_extension("json")
}

/// The folder `shelf` of the home folder, which is made for its owner alone.
pub fn private_folder(home: &Path, shelf: &str) -> Result<PathBuf, Error> {
    let folder = home.join(shelf);
    if !folder.exists() {
        save_private(&folder.join(".keep"), std::io::empty())?;
    }
    Ok(folder)
}

/// Microseconds since 1970.
pub fn now() -> u64 {
    let elapsed = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_micros().try_into().unwrap_or(u64::MAX)
}

fn random<const N: usize>() -> std::io::Result<zeroize::Zeroizing<[u8; N]>> {
    let mut bytes = zeroize::Zeroizing::new([0; N]);
    getrandom::fill(bytes.as_mut_slice())
        .map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(bytes)
}
