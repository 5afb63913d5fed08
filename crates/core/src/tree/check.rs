use super::{Frontier, ProofError, consistency_spans, inclusion_spans, node_hash};
use crate::Hash;

/// Checks that `leaf` stands at `index` in the tree of `size` leaves with this `root`.
pub fn check_inclusion(
    proof: &[Hash],
    index: u64,
    leaf: Hash,
    size: u64,
    root: Hash,
) -> Result<(), ProofError> {
    let spans = inclusion_spans(index, size)?;
    if proof.len() != spans.len() {
        return Err(ProofError::Length);
    }
    let reached = spans.iter().zip(proof).fold(leaf, |node, (span, sibling)| {
        if span.start > index {
            node_hash(&node, sibling)
        } else {
            node_hash(sibling, &node)
        }
    });
    if reached == root {
        Ok(())
    } else {
        Err(ProofError::Root)
    }
}

/// Checks that the tree of `size` leaves begins with the tree of `old_size` leaves.
pub fn check_consistency(
    proof: &[Hash],
    old_size: u64,
    old_root: Hash,
    size: u64,
    root: Hash,
) -> Result<(), ProofError> {
    let spans = consistency_spans(old_size, size)?;
    if proof.len() != spans.len() {
        return Err(ProofError::Length);
    }
    let mut old = old_root;
    let mut new = old_root;
    if old_size == 0 {
        old = Frontier::default().root();
        new = if size == 0 { old } else { root };
    }
    for (span, hash) in spans.iter().zip(proof) {
        (old, new) = match span.end.cmp(&old_size) {
            std::cmp::Ordering::Equal => (*hash, *hash),
            std::cmp::Ordering::Less => (node_hash(hash, &old), node_hash(hash, &new)),
            std::cmp::Ordering::Greater => (old, node_hash(&new, hash)),
        };
    }
    if (old, new) == (old_root, root) {
        Ok(())
    } else {
        Err(ProofError::Root)
    }
}
