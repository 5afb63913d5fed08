//! Runs a server's accepted copy, and keeps a new release from running until it is approved.
//!
//! The store says which copy is started, and the log whether that may run: each session is still
//! blocked or let through by its digest. So a store that is wrong can only keep a server from starting.

mod codes;
mod decision;
mod keeper;
mod locked;
mod start;
mod update;

pub(crate) use codes::codes_around;
pub use decision::{RejectOptions, Rejected};
pub(crate) use decision::{Subject, finish_elsewhere};
pub(crate) use keeper::{Keeper, intact_running_copy, note_unheld, withheld};
pub use update::{Offer, UpdateOptions, Updated};
