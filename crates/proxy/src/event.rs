//! What a session's threads tell the one that supervises them.

use std::{io, process::ExitStatus};

use mcp_receipt_host::Side;

pub(crate) enum Event {
    Stopped(Side, Stop),
    /// The server was sent a signal that asks it to end.
    #[cfg_attr(windows, expect(dead_code))]
    Interrupted,
    Exited(io::Result<ExitStatus>),
}

pub(crate) enum Stop {
    End,
    TooLong,
}
