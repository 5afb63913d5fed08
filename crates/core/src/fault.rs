use serde::{Serialize, ser::SerializeStruct};

use crate::{KeyError, Malformed, NoteError, tree::ProofError};

/// The first place at which a log can't be trusted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("entry {seq} (byte {offset}): {fault}")]
#[non_exhaustive]
pub struct Problem {
    /// The place in the log, whatever the bytes there claim.
    pub seq: u64,
    /// The same place in bytes.
    pub offset: u64,
    /// What is wrong.
    pub fault: Fault,
}

impl Serialize for Problem {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut problem = serializer.serialize_struct("Problem", 3)?;
        problem.serialize_field("seq", &self.seq)?;
        problem.serialize_field("offset", &self.offset)?;
        problem.serialize_field("reason", &self.fault.to_string())?;
        problem.end()
    }
}

/// A way in which a log, a bundle or a proof is damaged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Fault {
    #[error("the bytes here are not an entry: {0}")]
    Encoding(#[from] Malformed),
    #[error(
        "the file doesn't start with a signed genesis entry, so it is no log or has lost its start"
    )]
    NoGenesis,
    #[error("a second genesis entry stands here")]
    SecondGenesis,
    #[error("the entry here is number {found}: entries were dropped, repeated or moved")]
    Seq { found: u64 },
    #[error("the entry doesn't continue the one before it")]
    Prev,
    #[error("the signature doesn't match: the entry was changed, or signed by another key")]
    Signature,
    #[error("the field `{0}` is missing or has the wrong type")]
    Field(&'static str),
    #[error("the key is unusable: {0}")]
    Key(#[from] KeyError),
    #[error("the origin or note is unusable: {0}")]
    Note(#[from] NoteError),
    #[error("the checkpoint has the wrong {0}")]
    Checkpoint(&'static str),
    #[error("the new key didn't sign this rotation")]
    RotationProof,
    #[error("the log was cut: it has {entries} entries, but a checkpoint was signed after {size}")]
    Cut { entries: u64, size: u64 },
    #[error(
        "the log was rewritten: its first {size} entries are not those that a checkpoint was signed for"
    )]
    Fork { size: u64 },
    #[error("this is another log: the checkpoint is for {expected}")]
    Swapped { expected: String },
    #[error("the checkpoint of {size} entries was signed by none of this log's keys")]
    ForeignCheckpoint { size: u64 },
    #[error("the log was signed by none of the given keys")]
    WrongSigner,
    #[error("the witness {witness} cosigned no checkpoint that covers these receipts")]
    NotCosigned { witness: String },
    #[error("the file's {0} is missing or malformed")]
    Part(&'static str),
    #[error("the bundle was cut short")]
    Short,
    #[error(transparent)]
    Proof(#[from] ProofError),
    #[error("the bundle has a gap: this entry of its range is left out")]
    Gap,
    #[error("the bundle leaves out earlier entries that its range depends on")]
    Context,
    #[error("the disclosed message is not the one that the receipt commits to")]
    Payload,
    #[error(
        "the bundle ends before the held checkpoint of {size} entries, or skips it, \
         so a cut or a rewrite can't be ruled out; ask for a new bundle"
    )]
    Unmet { size: u64 },
    #[error("a segment is missing here, or was cut or padded")]
    Segment,
    #[error("these segments are of another log than their folder is named for")]
    Misplaced,
    #[error(
        "there are two histories: the log that this one follows went on, and has an approval at \
         entry {seq}; ask which of the two was in use"
    )]
    Outlived { seq: u64 },
    #[error("the log has format version {0}, which this release doesn't know")]
    Version(u64),
}

impl Problem {
    /// For a fault that only the caller can see, as in the place where a log is kept.
    pub fn new(seq: u64, offset: u64, fault: Fault) -> Self {
        Self { seq, offset, fault }
    }
}
