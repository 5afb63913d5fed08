//! The MCP state machine of mcp-receipt: a message goes in; a decision and entries come out.
//!
//! This crate is internal: only what `mcp-receipt-host` exports of it is stable.
//!
//! It touches no file, socket, process or clock, and knows every revision from 2024-11-05 to
//! 2026-07-28 without being told which is spoken.
//!
//! ```
//! use mcp_receipt_core::body::Side;
//! use mcp_receipt_recorder::{Action, Journal, Packet, Recorder};
//!
//! fn on_message(recorder: &mut Recorder, journal: &mut impl Journal, from: Side, line: &[u8]) -> Action {
//!     let step = recorder.step(&Packet::parse(from, line), journal);
//!     // If `step.needs_sync()`, make the journal durable here.
//!     step.action
//! }
//! ```

#![forbid(unsafe_code)]

mod envelope;
mod mcp;
mod page;
mod permission;
mod recent;
mod recorder;
mod reply;
mod review;
mod surface;

pub use envelope::{Envelope, Packet};
use mcp_receipt_core::{
    GrantUse, Hash,
    body::{Body, Definition},
    drift::Drift,
};
pub use permission::term_for;
pub use recorder::{Inquiry, Objection, Recorder, Rules, Step, Ticket};
pub use review::{decide_again, describes, outcome_of};

/// Where a recorder's entries go. Errors are in words.
pub trait Journal {
    /// Writes the entry that `body` builds, of one kind or the other, and returns its `seq`.
    /// No other entry may come between what `body` is shown and its own.
    fn append_either<A: Body, B: Body>(
        &mut self,
        body: impl FnOnce(&dyn View) -> Result<A, B>,
    ) -> Result<u64, String>;

    /// Writes the entry that `body` builds, and returns its `seq`.
    fn append<B: Body>(&mut self, body: impl FnOnce(&dyn View) -> B) -> Result<u64, String> {
        self.append_either::<B, B>(|view| Ok(body(view)))
    }

    /// Writes `definition`, which has this digest, unless the log holds it already.
    fn define(&mut self, digest: &Hash, definition: &Definition) -> Result<(), String>;

    /// Looks at the log as it is now.
    fn consult<T>(&mut self, question: impl FnOnce(&dyn View) -> T) -> Result<T, String>;
}

/// The log just before its next entry, with what other processes wrote.
pub trait View {
    /// That entry's salted commitment to `message`, whose SHA-256 is `digest`.
    fn commit_to(&self, message: &[u8], digest: &Hash) -> Hash;

    /// A stand-in for the value with this SHA-256, the same throughout the log.
    fn tag(&self, value: &Hash) -> Hash;

    /// That entry's time, in microseconds since 1970.
    fn time(&self) -> u64;

    /// What the log shows of each server.
    fn drift(&self) -> &Drift;

    /// What it shows of grants.
    fn grants(&self) -> &GrantUse;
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
    /// Stands for the requests that go on, should their responses fail to come.
    pub ticket: Ticket,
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
