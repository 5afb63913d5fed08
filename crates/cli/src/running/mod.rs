//! Runs a session between a host and a server. It takes plain settings, and knows no command line.
//!
//! [`stand_between`] tries to start the server, and gives the exit code. Each try is the `serve` of
//! [`local`], [`remote`] or [`webassembly`], which opens the log, starts a session, and hands that
//! to the proxy.

mod ending;
pub(crate) mod local;
mod notify;
mod opening;
pub(crate) mod remote;
mod starting;
mod submitter;
pub(crate) mod unapproved;
pub(crate) mod webassembly;

pub(crate) use opening::SessionSettings;
pub(crate) use starting::{HostTransport, stand_between};
