//! The running hash by which a bundle shows that it left out none of the entries that give receipts
//! their meaning. Without it, dropping a server's first session would make changed code a baseline.

use serde::{Deserialize, Serialize};

use crate::{
    Hash,
    body::{Body, CHECKPOINT, Call, CallResult, Cosignature, Erasure, Notice, Refusal, Tape},
};

/// The field of a `checkpoint` that holds it.
pub(crate) const FIELD: &str = "context";

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Context(pub(crate) Hash);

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

impl Context {
    pub(crate) fn add(&mut self, kind: &str, leaf: &Hash) {
        if is_context(kind) {
            self.0 = Hash::of_parts(&[b"mcp-receipt/v1 context\0", &self.0.0, &leaf.0]);
        }
    }
}
