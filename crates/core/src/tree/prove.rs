use rs_merkle::MerkleTree;

use super::{Frontier, ProofError, Span, consistency_spans, inclusion_spans, leaf_hash, node_hash};
use crate::Hash;

/// The most leaves that a prover holds. A power of two, so that a tile is a subtree.
pub(super) const TILE: u64 = 256;

/// Builds a proof from leaf hashes as they stream past, in bounded memory.
#[derive(Debug)]
pub struct Prover {
    size: u64,
    seen: u64,
    tile: Option<Tile>,
    /// The proof's hashes above the tile, each growing from its own leaves.
    subtrees: Vec<(Span, Frontier)>,
}

/// The leaves around the one whose inclusion is to be proved.
#[derive(Debug)]
struct Tile {
    span: Span,
    position: usize,
    leaves: Vec<[u8; 32]>,
}

impl Prover {
    /// Will prove that leaf `index` is in the tree of `size` leaves.
    pub fn inclusion(index: u64, size: u64) -> Result<Self, ProofError> {
        let start = index - index % TILE;
        let span = start..size.min(start.saturating_add(TILE));
        let mut above = inclusion_spans(index, size)?;
        above.retain(|sibling| !span.contains(&sibling.start));
        let tile = Tile {
            span,
            position: (index % TILE) as usize,
            leaves: Vec::new(),
        };
        Ok(Self::new(size, Some(tile), above))
    }

    /// Will prove that the tree of `size` leaves begins with the tree of `old_size` leaves.
    pub fn consistency(old_size: u64, size: u64) -> Result<Self, ProofError> {
        Ok(Self::new(size, None, consistency_spans(old_size, size)?))
    }

    /// The same, where the next leaf is the one after those of `known`. None if `old_size` lies before that.
    pub(crate) fn consistency_after(known: &Frontier, old_size: u64, size: u64) -> Option<Self> {
        if known.size() > old_size || known.peaks.len() != known.size().count_ones() as usize {
            return None;
        }
        let mut prover = Self::consistency(old_size, size).ok()?;
        // Each peak lies within a peak of the old tree, and so within one span or none.
        for peak in &known.peaks {
            let height = (known.size() - prover.seen).ilog2();
            let mut subtrees = prover.subtrees.iter_mut();
            if let Some((_, tree)) = subtrees.find(|(span, _)| span.contains(&prover.seen)) {
                tree.push_subtree(height as u8, *peak);
            }
            prover.seen += 1 << height;
        }
        Some(prover)
    }

    /// Takes the next leaf hash, from the first on. Leaves past the tree's size are ignored.
    pub fn push(&mut self, leaf: Hash) {
        let at = self.seen;
        self.seen += 1;
        if let Some(tile) = self.tile.as_mut().filter(|tile| tile.span.contains(&at)) {
            tile.leaves.push(leaf.0);
        } else if let Some((_, tree)) = self
            .subtrees
            .iter_mut()
            .find(|(span, _)| span.contains(&at))
        {
            tree.push(leaf);
        }
    }

    /// The proof, in RFC 6962's order.
    pub fn finish(self) -> Result<Vec<Hash>, ProofError> {
        if self.seen < self.size {
            return Err(ProofError::MissingLeaves);
        }
        let mut proof = Vec::new();
        if let Some(tile) = self.tile {
            let path = MerkleTree::<Rfc6962>::from_leaves(&tile.leaves).proof(&[tile.position]);
            proof.extend(path.proof_hashes().iter().copied().map(Hash));
        }
        proof.extend(self.subtrees.iter().map(|(_, tree)| tree.root()));
        Ok(proof)
    }

    fn new(size: u64, tile: Option<Tile>, spans: Vec<Span>) -> Self {
        let subtrees = spans
            .into_iter()
            .map(|span| (span, Frontier::default()))
            .collect();
        Self {
            size,
            seen: 0,
            tile,
            subtrees,
        }
    }
}

#[derive(Clone)]
pub(super) struct Rfc6962;

impl rs_merkle::Hasher for Rfc6962 {
    type Hash = [u8; 32];

    fn hash(entry: &[u8]) -> [u8; 32] {
        leaf_hash(entry).0
    }

    fn concat_and_hash(left: &[u8; 32], right: Option<&[u8; 32]>) -> [u8; 32] {
        right.map_or(*left, |right| node_hash(&Hash(*left), &Hash(*right)).0)
    }
}
