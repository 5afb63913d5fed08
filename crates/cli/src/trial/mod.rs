//! Runs code that nobody has approved, in the sandbox: for `audit`, and for `review`.

mod client;
pub(crate) mod install;
pub(crate) mod listing;
mod visit;

pub(crate) use client::{Client, ClientError, Manner, Visit};
pub(crate) use visit::{attempts_of_last_session, visit};
