//! The MCP state machine of mcp-receipt: a message goes in; a decision and entries come out.
//!
//! It touches no file, socket, process or clock, and knows every revision from 2024-11-05 to
//! 2026-07-28 without being told which is spoken. Hosts use it through `mcp-receipt-host`.
//!
//! ```
//! use mcp_receipt_core::{Hash, body::{Body, Side}};
//! use mcp_receipt_recorder::{Forward, Journal, Packet, Recorder};
//!
//! struct Kinds(Vec<&'static str>);
//! impl Journal for Kinds {
//!     fn append<B: Body>(&mut self, _: impl FnOnce(&dyn mcp_receipt_recorder::Seal) -> B) -> Result<u64, String> {
//!         self.0.push(B::KIND);
//!         Ok(self.0.len() as u64)
//!     }
//! }
//!
//! let (mut recorder, mut journal) = (Recorder::new(0, Hash::of(b"code")), Kinds(Vec::new()));
//! let request = Packet::parse(Side::Host, br#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#);
//! assert_eq!(recorder.step(&request, &mut journal).action.forward, Forward::Unchanged);
//! assert_eq!(journal.0, ["call"]);
//! ```

#![forbid(unsafe_code)]

mod envelope;
mod json;
mod mcp;
mod recent;
mod recorder;
mod reply;

pub use envelope::Packet;
use mcp_receipt_core::{Hash, body::Body};
pub use recorder::{Recorder, Step};

/// Where a recorder's entries go.
pub trait Journal {
    /// Writes the entry that `body` builds and returns its `seq`, or says in words why it can't.
    fn append<B: Body>(&mut self, body: impl FnOnce(&dyn Seal) -> B) -> Result<u64, String>;
}

/// Hides digests that could be guessed, for the entry that is being written.
pub trait Seal {
    /// The salted commitment to the message with this SHA-256.
    fn commit_to(&self, message: &Hash) -> Hash;

    /// A stand-in for the value with this SHA-256, the same throughout the log.
    fn tag(&self, value: &Hash) -> Hash;
}

/// What to do with a message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Action {
    /// What the receiver gets.
    pub forward: Forward,
    /// What the sender gets back.
    pub reply: Option<Vec<u8>>,
    /// Why something was held back, for the operator. It may quote the peers: treat it as untrusted.
    pub complaint: Option<String>,
}

/// What the receiver of a message gets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Forward {
    /// The bytes as they came.
    Unchanged,
    /// These bytes instead.
    Replaced(Vec<u8>),
    /// Nothing.
    Nothing,
    /// Nothing, since the server printed something other than a message. Show it as its stderr.
    Stray,
}
