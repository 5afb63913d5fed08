use std::path::{Path, PathBuf};

use mcp_receipt_core::{Problem, drift::Drift};
use mcp_receipt_ledger::Error as LedgerError;
use mcp_receipt_text::{saved, shell_word};

/// What went wrong. Each message names the cause and, where there is one, the next step.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The platform names no folder for a user's data.
    #[error("can't find a folder for the key and the log; set MCP_RECEIPT_HOME")]
    NoHome,
    /// Writers refuse the log until it has been recovered.
    #[error("{reason}; run `mcp-receipt recover {}`", shell_word(&log.to_string_lossy()))]
    NeedsRecovery {
        /// The log.
        log: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A log that was to be read is damaged.
    #[error("{} is damaged at {problem}", log.display())]
    Damaged {
        /// The log.
        log: PathBuf,
        /// The first place that can't be trusted.
        problem: Problem,
    },
    /// An archive's copy of a log is not the start of that log.
    #[error("{} holds A DIFFERENT HISTORY of this log: {reason}; nothing was overwritten. Keep both, and compare them with `mcp-receipt verify` and `show`", location.display())]
    Diverged {
        /// Where the copy is.
        location: PathBuf,
        /// How it differs.
        reason: String,
    },
    /// A file, a key or a store failed.
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    /// The server's code could not be identified.
    #[error(transparent)]
    Identity(#[from] mcp_receipt_identity::Error),
    /// A release could not be fetched, installed or kept.
    #[error(transparent)]
    Release(#[from] mcp_receipt_releases::Error),
    /// A grant is unusable.
    #[error(transparent)]
    Grant(#[from] mcp_receipt_grant::Error),
    /// The server can't be observed or confined.
    #[error(transparent)]
    Sandbox(#[from] mcp_receipt_sandbox::Error),
    /// A file of keys or a checkpoint is unusable.
    #[error("can't use {}: {reason}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// The log doesn't allow what was asked.
    #[error("{0}")]
    Request(String),
}

impl From<saved::Error> for Error {
    fn from(error: saved::Error) -> Self {
        match error {
            saved::Error::File { path, reason } => Self::File { path, reason },
            saved::Error::Argument(reason) => Self::Request(reason),
        }
    }
}

impl Error {
    /// Adds the log's path to an error that sends the user to `recover`.
    pub(crate) fn in_log(log: &Path) -> impl Fn(LedgerError) -> Self {
        move |error| match error {
            LedgerError::NeedsRecovery(reason) => Self::NeedsRecovery {
                log: log.to_owned(),
                reason,
            },
            LedgerError::NotALog => Self::file(log, error),
            other => Self::Ledger(other),
        }
    }

    pub(crate) fn is_full_disk(&self) -> bool {
        use std::io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Ledger(LedgerError::Io(error)) if matches!(error.kind(), StorageFull | QuotaExceeded))
    }

    pub(crate) fn unknown_server(name: &str, seen: &Drift) -> Self {
        let known: Vec<&str> = seen.servers().keys().map(String::as_str).collect();
        Self::Request(format!(
            "the log has seen no server named `{name}`; it knows: {}",
            known.join(", ")
        ))
    }

    pub(crate) fn no_thread(error: std::io::Error) -> Self {
        Self::Request(format!("can't start a thread: {error}"))
    }

    pub(crate) fn only_part(path: &Path) -> Self {
        Self::file(path, "it is only part of a log; name the log itself")
    }

    pub(crate) fn file(path: &Path, reason: impl ToString) -> Self {
        Self::File {
            path: path.to_owned(),
            reason: reason.to_string(),
        }
    }
}
