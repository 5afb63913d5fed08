//! The RFC 6962 Merkle tree over a log's entries, and its two kinds of proof.
//!
//! ```
//! use mcp_receipt_core::tree::{self, Frontier, Prover};
//!
//! let leaves = [b"a", b"b", b"c"].map(|entry| tree::leaf_hash(entry));
//! let mut frontier = Frontier::default();
//! let mut prover = Prover::inclusion(1, 3)?;
//! for leaf in leaves {
//!     frontier.push(leaf);
//!     prover.push(leaf);
//! }
//! tree::check_inclusion(&prover.finish()?, 1, leaves[1], 3, frontier.root())?;
//! # Ok::<(), tree::ProofError>(())
//! ```

mod check;
mod prove;
#[cfg(test)]
mod tests;

pub use check::{check_consistency, check_inclusion};
pub use prove::Prover;
use serde::{Deserialize, Serialize};

use crate::Hash;

/// Why a proof can't be made, or is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProofError {
    /// The index or the older size lies outside the tree.
    #[error("an entry or hash is placed where the tree has none")]
    Range,
    /// The prover was given fewer leaves than the tree has.
    #[error("the log is shorter than the tree")]
    MissingLeaves,
    /// The proof has too few or too many hashes.
    #[error("the proof has the wrong number of hashes")]
    Length,
    /// The proof leads to another root.
    #[error("the proof doesn't lead to the root")]
    Root,
}

/// SHA-256 of a zero byte and the entry.
pub fn leaf_hash(entry: &[u8]) -> Hash {
    Hash::of_parts(&[&[0], entry])
}

pub(crate) fn node_hash(left: &Hash, right: &Hash) -> Hash {
    // In one piece, which spares the hasher's buffer.
    let mut node = [1; 65];
    node[1..33].copy_from_slice(&left.0);
    node[33..].copy_from_slice(&right.0);
    Hash::of(&node)
}

/// The right edge of a growing tree: all that its root needs, in at most 64 hashes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frontier {
    size: u64,
    /// Roots of the complete subtrees, largest first.
    peaks: Vec<Hash>,
}

/// A complete subtree.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Peak {
    pub(crate) height: u8,
    pub(crate) root: Hash,
}

impl Frontier {
    /// Adds the next leaf.
    pub fn push(&mut self, leaf: Hash) {
        self.push_subtree(0, leaf);
    }

    /// Adds the last leaf of `peak`, whose other leaves must be the latest.
    #[inline]
    pub(crate) fn push_last_of(&mut self, Peak { height, root }: Peak) {
        // Those leaves make one smaller peak of each height.
        self.peaks
            .truncate(self.peaks.len().saturating_sub(height.into()));
        self.size -= (1 << height) - 1;
        self.push_subtree(height, root);
    }

    /// Adds two to the power of `height` leaves, a number that must divide the size.
    #[inline]
    pub(crate) fn push_subtree(&mut self, height: u8, root: Hash) {
        let mut peak = root;
        for _ in 0..(self.size >> height).trailing_ones() {
            peak = node_hash(&self.peaks.pop().unwrap_or_default(), &peak);
        }
        self.peaks.push(peak);
        self.size += 1 << height;
    }

    /// The number of leaves.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The root over all leaves.
    pub fn root(&self) -> Hash {
        let peaks = self.peaks.iter().rev().copied();
        peaks
            .reduce(|right, left| node_hash(&left, &right))
            .unwrap_or_else(|| Hash::of(&[]))
    }
}

/// The leaves under one hash of a proof.
type Span = std::ops::Range<u64>;

/// Walks from the root toward leaf `index` until `arrived` accepts a subtree.
/// Returns that subtree and the siblings passed on the way, lowest first.
fn descend(index: u64, size: u64, arrived: impl Fn(&Span) -> bool) -> (Span, Vec<Span>) {
    let mut subtree = 0..size;
    let mut siblings = Vec::new();
    while subtree.end - subtree.start > 1 && !arrived(&subtree) {
        let middle = subtree.start + (1 << (subtree.end - subtree.start - 1).ilog2());
        if index < middle {
            siblings.push(middle..subtree.end);
            subtree.end = middle;
        } else {
            siblings.push(subtree.start..middle);
            subtree.start = middle;
        }
    }
    siblings.reverse();
    (subtree, siblings)
}

/// The spans of an inclusion proof, in its order.
fn inclusion_spans(index: u64, size: u64) -> Result<Vec<Span>, ProofError> {
    if index >= size {
        return Err(ProofError::Range);
    }
    Ok(descend(index, size, |_| false).1)
}

/// The spans of a consistency proof, in its order.
fn consistency_spans(old_size: u64, size: u64) -> Result<Vec<Span>, ProofError> {
    if old_size > size {
        return Err(ProofError::Range);
    }
    let Some(last) = old_size.checked_sub(1) else {
        return Ok(Vec::new());
    };
    let (shared, mut spans) = descend(last, size, |subtree| subtree.end == old_size);
    // A shared subtree that is the whole old tree is left out: the checker has its root.
    if shared.start > 0 {
        spans.insert(0, shared);
    }
    Ok(spans)
}
