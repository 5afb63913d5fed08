//! How a session ends, once there is one.

use std::{
    io::{self, IsTerminal},
    process::ExitStatus,
};

use mcp_receipt_host::{Session, Side};
use mcp_receipt_proxy::{Error, answer_without_server};

use crate::output::{Failure, warn};

pub(crate) enum Ended {
    /// A local server exited.
    Exited(ExitStatus),
    /// Serving is over, and the server has no exit status.
    Finished,
    Failed(Failure),
}

impl Ended {
    /// For a server that has no exit status.
    pub(super) fn after(served: Result<(), Error>) -> Self {
        match served {
            Ok(()) => Self::Finished,
            Err(error) => Self::Failed(error.into()),
        }
    }
}

/// If the server must not start, answers the host with receipted refusals until it leaves, and fails.
pub(super) fn refuse_if_blocked(session: &Session) -> Result<(), Failure> {
    let Some(obstacle) = session.obstacle() else {
        return Ok(());
    };
    warn(&format!("the server was not started: {obstacle}"));
    // Someone at a terminal has read the reason already.
    if !io::stdin().is_terminal() {
        answer_without_server(|message| session.record(Side::Host, message));
    }
    session.close("the server was blocked")?;
    Err(Failure::Usage("every request was refused".to_owned()))
}
