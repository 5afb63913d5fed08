//! Runs a stdio MCP server behind a [`Session`], on this process's own stdin and stdout.
//! The `http` feature does the same for a remote one.
//!
//! This crate is internal to the `mcp-receipt` program, and may change in any release.
//!
//! It takes over the process's signals and standard streams, so it is for a program that does
//! nothing else. A host with its own transport links `mcp-receipt-host` instead.
//!
//! ```no_run
//! // First of all, since the program starts itself again to watch over the server.
//! mcp_receipt_proxy::init()?;
//! let session = mcp_receipt_host::Config::command(["my-server"]).start()?;
//! mcp_receipt_proxy::exit_as(mcp_receipt_proxy::run(session)?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod announce;
mod blocking_io;
mod detached;
mod event;
#[cfg(feature = "http")]
pub mod http;
mod inside;
mod lines;
mod outlet;
mod pump;
mod supervise;
#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::{
    io::{self, Write},
    thread,
};

use mcp_receipt_host::Side;
use mcp_receipt_text::visible;

pub use inside::run_inside;
pub use lines::MAX_MESSAGE_BYTES;
#[cfg(doc)]
use mcp_receipt_host::Session;
pub use pump::{answer_without_server, refuse_one, wait_for_host};
pub use supervise::{run, run_for, run_keeping_detached};
pub use system::{exit_as, init};

/// Why a session ended other than by the server's own exit.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system refused a process, a thread or a signal handler.
    #[error("can't run the server: {0}")]
    System(#[from] io::Error),
    /// The session has no command to give.
    #[error(transparent)]
    Session(#[from] mcp_receipt_host::Error),
    /// A remote server, its URL or a login to it is unusable.
    #[error("{0}")]
    Remote(String),
    /// A line was longer than [`MAX_MESSAGE_BYTES`].
    #[error(
        "the {0} sent a message of over 256 MiB, or more than fits in memory, so the session was ended"
    )]
    TooLong(&'static str),
}

impl Error {
    fn too_long(sender: Side) -> Self {
        Self::TooLong(if sender == Side::Host {
            "host"
        } else {
            "server"
        })
    }
}

/// Writes a line to stderr, as text. A host that closed stderr doesn't stop the session.
fn say(text: &str) {
    let _ = io::stderr().write_all(format!("{}\n", visible(text)).as_bytes());
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().spawn(work).map(drop)
}
