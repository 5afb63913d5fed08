//! What a pass over a log is told, and how it can end.

use std::io;

use crate::{Checkpoint, Hash, Period, Problem, WitnessKey};

/// How to read a log.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// Checkpoints from outside the log, which it must agree with.
    pub held: Vec<Held>,
    /// Check every entry's signature, not only those that vouch for the rest.
    pub every_signature: bool,
    /// How many threads may scan and hash; 0 and 1 start none. It changes no result.
    pub threads: usize,
    /// For a report: the period whose calls and drift it is about.
    pub period: Period,
    /// For a report: if there are any, no other server digest may have served a call.
    pub expected: Vec<Hash>,
    /// For a report: each of these must have cosigned.
    pub witnesses: Vec<WitnessKey>,
}

/// A checkpoint from outside the log, and where it came from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Held {
    /// The user brought it.
    Given(Checkpoint),
    /// The log's own writer kept it, after the checkpoint's entry was synced.
    Remembered(Checkpoint),
}

impl Held {
    /// The checkpoint itself.
    pub fn checkpoint(&self) -> &Checkpoint {
        match self {
            Self::Given(checkpoint) | Self::Remembered(checkpoint) => checkpoint,
        }
    }
}

/// Why a log got no verdict.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The source failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The log is in a format that this release can't judge.
    #[error(
        "it states format version {0}, which this release doesn't know; \
         upgrade mcp-receipt, unless that byte is damaged"
    )]
    Version(u64),
    /// A period or its code was asked about, and the file can't show that it has all of that.
    #[error(
        "it doesn't hold all the entries that this asks about; ask for a bundle that was made \
         with only --since and --until and reaches as far, or ask with --since and --until about \
         the days that this one holds"
    )]
    Period,
    /// The file had to be held against another, and can't be read a second time.
    #[error("a pipe can't be compared with the other files; save it to a file first")]
    Pipe,
    /// A proof was held against a checkpoint of another size.
    #[error("a proof can be compared only with its own checkpoint; ask for a bundle")]
    Incomparable,
}

/// What follows the verified entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Nothing.
    Complete,
    /// This many bytes of a write that never finished.
    Unfinished(u64),
    /// Damage that starts with a run of zeros, past all held checkpoints, as a power cut leaves.
    Hole(Problem),
    /// Any other damage, or a contradiction of a held checkpoint.
    Damaged(Problem),
}
