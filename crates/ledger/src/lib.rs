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
mod secret;
#[cfg(test)]
mod tests;
mod writer;

pub use error::Error;
pub use file::{LogFile, Recovered, Snapshot};
pub use keys::{KeyRing, Rotation};
pub use payloads::Payloads;
pub use secret::Secret;
pub use writer::{Ledger, Page, SyncMode};

/// Puts `contents` at `path`, durably, all at once, and for the owner alone.
pub fn save_private(path: &std::path::Path, contents: impl std::io::Read) -> Result<(), Error> {
    Ok(disk::replace(path, contents)?)
}

/// Microseconds since 1970.
fn now() -> u64 {
    let elapsed = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_micros().try_into().unwrap_or(u64::MAX)
}

fn random<const N: usize>() -> std::io::Result<zeroize::Zeroizing<[u8; N]>> {
    let mut bytes = zeroize::Zeroizing::new([0; N]);
    getrandom::fill(bytes.as_mut_slice())
        .map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(bytes)
}
