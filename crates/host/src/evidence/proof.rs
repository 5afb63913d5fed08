//! Makes proofs.

use std::path::Path;

use mcp_receipt_core::{
    Checkpoint, Hash, Proof,
    tree::{ProofError, Prover},
};

use super::{Evidence, Exhibit, plan};
use crate::{Error, Home};

impl Home {
    /// Proves that entry `seq` is in `log`: under a cosigned checkpoint if there is one, and
    /// else under the latest.
    pub fn prove(&self, log: &Path, seq: u64) -> Result<Proof, Error> {
        let (evidence, latest) = self.sealed(log, None)?;
        if seq >= latest.size() {
            return Err(Error::Request(format!(
                "the log's checkpoints cover only entries 0 to {}; `mcp-receipt show` lists them",
                latest.size() - 1
            )));
        }
        let key = evidence.report.keys.last();
        let fits =
            |note: &Checkpoint| note.size() > seq && key.is_some_and(|key| note.is_signed_by(key));
        let checkpoint = plan::best_cosigned(&evidence, fits)?.unwrap_or(latest);
        let mut entry = Vec::new();
        let hashes = evidence.hashes(Prover::inclusion(seq, checkpoint.size()), |exhibit| {
            if exhibit.row.seq == seq {
                entry.extend(exhibit.entry.bytes());
            }
        })?;
        Ok(Proof {
            entry,
            index: seq,
            hashes,
            checkpoint,
        })
    }
}

impl Evidence {
    /// Feeds the log to `prover`.
    pub(crate) fn hashes(
        &self,
        prover: Result<Prover, ProofError>,
        mut visit: impl FnMut(&Exhibit<'_>),
    ) -> Result<Vec<Hash>, Error> {
        let unproved = |error| Error::file(&self.path, error);
        let mut prover = prover.map_err(unproved)?;
        self.walk(|exhibit| {
            prover.push(exhibit.entry.leaf_hash());
            visit(exhibit);
            Ok::<(), Error>(())
        })?;
        prover.finish().map_err(unproved)
    }
}
