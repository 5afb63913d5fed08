//! Passes over bytes whose root is known. The root vouches for them, so they need no other check.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};

use super::{CHUNK_BYTES, scan};
use crate::{
    Checkpoint, Hash, Malformed, Report, VerifiedEntry,
    body::{Body, CHECKPOINT, Cosignature},
    tree::{Frontier, Prover},
    workers::Workers,
};

/// A place in a log, from which a consistency proof needs none of the earlier entries.
/// The default is the log's start. It need not be trusted: a wrong one gives no proof.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bookmark {
    offset: u64,
    tree: Frontier,
}

/// How a log has grown from one size to a checkpoint.
#[derive(Debug)]
#[non_exhaustive]
pub struct Growth {
    /// The consistency proof.
    pub proof: Vec<Hash>,
    /// Whether it has gained more than checkpoints and cosignatures.
    pub has_news: bool,
    /// Where the checkpoint's entries end.
    pub end: Bookmark,
}

impl Report {
    /// Reads the log that this is about once more, and much sooner, on so many `threads`.
    /// Returns whether it had the same entries. If not, nothing that `visit` got may be used.
    pub fn reread(
        &self,
        source: impl Read,
        threads: usize,
        mut visit: impl FnMut(&VerifiedEntry<'_>),
    ) -> io::Result<bool> {
        let mut place = Bookmark::default();
        place.advance(source, self.entries, threads, &mut visit)?;
        Ok(place.tree.root() == self.root)
    }
}

impl Bookmark {
    /// How many bytes lie before it.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Reads `source`, which starts at this place, to prove that `checkpoint` extends the log's
    /// first `old` entries. None if `old` lies before this place, or the entries have another root.
    pub fn growth(
        mut self,
        source: impl Read,
        old: u64,
        checkpoint: &Checkpoint,
    ) -> io::Result<Option<Growth>> {
        let Some(mut prover) = Prover::consistency_after(&self.tree, old, checkpoint.size()) else {
            return Ok(None);
        };
        let mut has_news = false;
        self.advance(source, checkpoint.size(), 1, &mut |entry| {
            prover.push(entry.leaf_hash());
            has_news |=
                entry.seq() >= old && !matches!(entry.kind(), CHECKPOINT | Cosignature::KIND);
        })?;
        let proof = prover
            .finish()
            .ok()
            .filter(|_| self.tree.root() == checkpoint.root());
        Ok(proof.map(|proof| Growth {
            proof,
            has_news,
            end: self,
        }))
    }

    /// Goes on until it has `size` entries, or to bytes that are not the next.
    fn advance(
        &mut self,
        mut source: impl Read,
        size: u64,
        threads: usize,
        visit: &mut dyn FnMut(&VerifiedEntry<'_>),
    ) -> io::Result<()> {
        let workers = Workers::new(threads);
        let mut bytes = Vec::new();
        while self.tree.size() < size
            && source.by_ref().take(CHUNK_BYTES).read_to_end(&mut bytes)? > 0
        {
            let (chunk, ()) = scan::scan(&bytes, None, &workers, || ());
            for scanned in chunk.entries.iter().flatten() {
                if self.tree.size() == size || self.tree.size() != scanned.entry.seq {
                    return Ok(());
                }
                visit(&VerifiedEntry {
                    entry: scanned.entry,
                    leaf: scanned.leaf,
                    offset: self.offset,
                });
                self.tree.push_last_of(scanned.peak);
                self.offset += scanned.entry.bytes.len() as u64;
            }
            if chunk.stop != Malformed::Truncated.into() {
                break;
            }
            let used = chunk.length;
            bytes.drain(..used);
        }
        Ok(())
    }
}
