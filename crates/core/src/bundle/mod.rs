//! Part of a log in one file, with the hashes of the rest. `spec/evidence.md` is the normative text.
//!
//! ```
//! use std::io::Cursor;
//! use mcp_receipt_core::{Draft, ReadOptions, SecretKey, Status, Trust, bundle, verify};
//!
//! let key = SecretKey::from_seed("example.com/gateway", &[7; 32])?;
//! let mut log = Draft::genesis(&key, "example.com/gateway/1", None, 0)?;
//! log.checkpoint()?;
//! let trust = Trust::Only(vec![key.public().clone()]);
//! let options = ReadOptions::default();
//! let checkpoint = verify(log.bytes(), &trust, &options, |_| {})?.checkpoint.ok_or("none")?;
//!
//! let mut writer = bundle::Writer::new(Vec::new(), &checkpoint, Some(0..=0))?;
//! verify(log.bytes(), &trust, &options, |entry| writer.add(entry, writer.needs(entry), &[]))?;
//! let report = bundle::verify(Cursor::new(writer.finish()?), &trust, &options, None)?;
//! assert_eq!((report.status, report.entries), (Status::Intact, 1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod item;
mod read;
mod sieve;
mod write;

pub use read::{Visitor, verify};
pub use sieve::Sieve;
pub use write::Writer;

/// The first bytes of every bundle: one CBOR text string.
pub const MAGIC: &[u8] = b"\x72mcp-receipt/bundle";

/// Of a bundle with every context entry before its range, and of one that may lack repeats. The test
/// vectors have 2 as a version that nobody knows.
const WHOLE: u64 = 1;
const SIEVED: u64 = 3;
