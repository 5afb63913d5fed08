//! The running hashes by which a bundle shows that it left out none of the entries that give receipts
//! their meaning. Without them, dropping a server's first session would make changed code a baseline.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Hash, Value,
    body::{Body, CHECKPOINT, Call, CallResult, Cosignature, Erasure, Notice, Refusal, Tape},
    entry::Entry,
    repeats::Memory,
};

/// The fields of a `checkpoint` that hold them.
pub(crate) const ALL: &str = "context";
pub(crate) const NEWS: &str = "news";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Context {
    /// Of every context entry.
    pub(crate) all: Hash,
    /// Of those that are no repeats.
    pub(crate) news: Hash,
    memory: Arc<Memory>,
}

/// Whether later entries may depend on one of this kind. Unknown kinds count.
pub(crate) fn is_context(kind: &str) -> bool {
    !matches!(
        kind,
        Call::KIND
            | CallResult::KIND
            | Notice::KIND
            | Refusal::KIND
            | CHECKPOINT
            | Cosignature::KIND
            | Erasure::KIND
            | Tape::KIND
    )
}

/// The running hash after one more entry.
pub(crate) fn extended(running: &Hash, leaf: &Hash) -> Hash {
    Hash::of_parts(&[b"mcp-receipt/v1 context\0", &running.0, &leaf.0])
}

impl Context {
    /// Returns whether the entry is a repeat.
    #[inline]
    pub(crate) fn add(&mut self, entry: &Entry<'_>, leaf: &Hash) -> bool {
        if !is_context(entry.kind) {
            return false;
        }
        self.all = extended(&self.all, leaf);
        let is_repeat = Arc::make_mut(&mut self.memory).is_repeat(entry);
        if !is_repeat {
            self.news = extended(&self.news, leaf);
        }
        is_repeat
    }

    /// A field of the wrong type is a wrong one.
    pub(crate) fn is_misstated_in(&self, checkpoint: Value<'_>) -> bool {
        let is_wrong = |(field, own)| {
            let stated = checkpoint.get(field);
            stated.is_some_and(|stated| stated.hash() != Some(own))
        };
        [(ALL, self.all), (NEWS, self.news)]
            .into_iter()
            .any(is_wrong)
    }
}
