use std::{io, path::PathBuf};

use mcp_receipt_core::{DraftError, ReadError, SignError};

/// Why a log or a key could not be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store failed. Unless a sync failed, a later try may work.
    #[error(transparent)]
    Io(io::Error),
    /// The log must not be extended until it has been recovered.
    #[error("{0}")]
    NeedsRecovery(String),
    /// The file is something else, which must not be touched.
    #[error(
        "it is not a log, and none is remembered at its path; name another file, or move this one away"
    )]
    NotALog,
    /// The log is in a format that this release doesn't know.
    #[error(transparent)]
    Unreadable(ReadError),
    /// An entry could not be made.
    #[error(transparent)]
    Draft(#[from] DraftError),
    /// The agent that holds the key gave no signature. A later try may work.
    #[error("the ssh-agent for the signing key {0}")]
    Agent(#[from] mcp_receipt_ssh::AgentError),
    /// Nothing says where the agent is.
    #[error(
        "no ssh-agent is known, as SSH_AUTH_SOCK is not set; start one, add the key with `ssh-add`, and run `mcp-receipt key rotate --agent KEY.pub` in that shell"
    )]
    NoAgent,
    /// A key file is unusable.
    #[error("can't use the key file {path}: {reason}")]
    Key {
        /// The file.
        path: PathBuf,
        /// What is wrong, and what to do.
        reason: String,
    },
}

/// A [`Store`](mcp_receipt_core::Store) speaks `io::Error`; this carries our own through it.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::Io)
    }
}

impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Io(error) => error.into(),
            other => Self::Unreadable(other),
        }
    }
}

impl From<SignError> for Error {
    fn from(error: SignError) -> Self {
        match error {
            SignError::Failed(error) => match error.downcast() {
                Ok(own) => *own,
                Err(other) => Self::Draft(SignError::Failed(other).into()),
            },
            refused => Self::NeedsRecovery(format!("the log can't be signed: {refused}")),
        }
    }
}
