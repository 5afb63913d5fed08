//! The MCP state machine of mcp-receipt: a message goes in; entries and an action come out.
//!
//! This crate is internal: only what `mcp-receipt-host` exports of it is stable.
//!
//! It touches no file, socket, process or clock, and calls nothing that does. It knows every
//! revision from 2024-11-05 to 2026-07-28 without being told which is spoken.
//!
//! Its caller writes the log. For each message that needs entries, the caller locks the log, has
//! [`Recorder::step`] decide, writes that step's entries, and says how that went:
//!
//! ```
//! use mcp_receipt_core::{Hash, State, body::Side};
//! use mcp_receipt_recorder::{Entry, Forward, Packet, Recorder, Rules, View};
//!
//! let mut recorder = Recorder::new(1, Hash::default(), Rules::default());
//! let log = State::default();
//! let tag = |value: &Hash| *value;
//! let view = View { time: 0, drift: log.drift(), grants: log.grants(), tag: &tag };
//!
//! let packet = Packet::parse(Side::Host, br#"{"id":1,"method":"tools/call","params":{"name":"a"}}"#);
//! let mut turn = recorder.begin(&packet);
//! while let Some(message) = recorder.next(&mut turn) {
//!     let step = recorder.step(&message, &view);
//!     assert!(matches!(step.entries[..], [Entry::Call(_)]));
//!     recorder.committed(&mut turn, step, 2); // or `failed`, if the entries can't be written
//! }
//! assert!(turn.has_opened_a_call());
//! assert_eq!(turn.action().forward, Forward::Unchanged);
//! ```

#![forbid(unsafe_code)]

mod action;
mod entry;
mod envelope;
mod hidden;
mod listener;
mod mcp;
mod page;
mod permission;
mod recent;
mod recorder;
mod reply;
mod review;
mod rules;
mod shown;
mod surface;

pub use action::{Action, Forward, Receipt, Refused, Ticket};
pub use entry::{Entry, Payload, View};
pub use envelope::{Envelope, Packet};
pub use mcp::recordable;
pub use permission::term_for;
pub use recorder::{Inquiry, OWN_ID_PREFIX, Pending, Recorder, Step, Turn};
pub use review::{decide_again, describes, outcome_of};
pub use rules::{LogPlace, Objection, Rules};
