//! The team's lock: a file that says which code each server runs, on every machine.
//!
//! `spec/lock.md` is the normative text.

mod adopt;
mod check;
mod file;
mod write;

pub use check::{Disagreement, LockDifference};
pub use file::Lock;
pub(crate) use file::LockedServer;
pub use write::{LockChange, LockOutcome};
