//! The mcp-receipt log format and its verifier.
//!
//! This crate touches no file, clock or network: bytes and times come in as arguments.
//! `spec/log.md` is the normative text.
//!
//! ```
//! use mcp_receipt_core::{Draft, ReadOptions, SecretKey, Status, Trust, verify};
//!
//! let key = SecretKey::from_seed("example.com/gateway", &[7; 32])?;
//! let mut draft = Draft::genesis(&key, "example.com/gateway/1", None, 1_700_000_000_000_000)?;
//! draft.checkpoint()?;
//!
//! let trust = Trust::Only(vec![key.public().clone()]);
//! let report = verify(draft.bytes(), &trust, &ReadOptions::default(), |entry| {
//!     println!("{} {}", entry.seq(), entry.kind());
//! })?;
//! assert_eq!((report.status, report.entries), (Status::Intact, 2));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod acceptance;
pub mod body;
pub mod bundle;
mod cbor;
mod chain;
mod context;
mod decoded;
mod disclosure;
mod draft;
pub mod drift;
mod entry;
mod fault;
mod flaw;
mod grant_use;
mod hash;
mod key;
mod key_table;
mod legacy;
mod manifest;
mod meaning;
mod note;
mod observation;
mod open_sessions;
mod period;
mod proof;
mod question;
mod read;
mod receipt;
mod record;
mod release;
mod repeats;
mod report;
pub mod segments;
mod seq_map;
mod session;
mod state;
mod statement;
mod store;
mod succession;
mod taint;
mod tainting;
mod tally;
mod times;
pub mod tree;
mod value;
mod verdict;
mod verify;
mod vouching;
mod witness;
mod workers;

pub use cbor::{MAX_ENTRY_BYTES, Malformed};
pub use chain::Landmark;
pub use disclosure::Disclosure;
pub use draft::{Draft, DraftError};
pub use entry::VerifiedEntry;
pub use fault::{Fault, Problem};
pub use flaw::Warning;
pub use grant_use::GrantUse;
pub use hash::Hash;
pub use key::{KeyError, SecretKey, SignError, Signer, VerifierKey};
pub use manifest::{Manifest, Part, PartKind};
pub use note::{Checkpoint, NoteError};
pub use period::Period;
pub use proof::Proof;
pub use question::{Peers, Trust, Verifier};
pub use read::{Bookmark, Ending, Growth, Held, ReadError, ReadOptions};
pub use report::{Form, Gap, Predecessor, Report, Status, Together};
pub use state::State;
pub use statement::{Approvers, NoStatement, Statement};
pub use store::{Memo, Store};
pub use taint::{Tainted, Taints};
pub use value::Value;
pub use verdict::{Files, Objection, SetReport, Verdict, verify_set};
pub use verify::verify;
pub use vouching::{RefutedTime, Witnessed};
pub use witness::{WitnessKey, WitnessKeyError};
