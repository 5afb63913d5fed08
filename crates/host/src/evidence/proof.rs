//! Makes proofs.

use std::path::Path;

use mcp_receipt_core::{Checkpoint, Proof, tree::Prover};

use super::plan;
use crate::{Error, Home, Log, Receipt, Source};

impl Log {
    /// Proves that an entry which an [`Action`](crate::Action) named is in this log, or in an archive
    /// beside it. It adds a checkpoint and reads the whole log, so keep it off the path of a call.
    pub fn prove(&self, receipt: &Receipt) -> Result<Proof, Error> {
        self.checkpoint()?;
        let home = self.home();
        let archives = self
            .path()
            .map(|path| home.archives(path))
            .unwrap_or_default();
        let mut logs = archives.into_iter().map(Source::from);
        let has_it = |log: &Source| home.origin(log).as_ref() == Some(&receipt.origin);
        let proof = home.prove_in(&logs.find(has_it).unwrap_or(self.source()), receipt.seq)?;
        if proof.checkpoint.origin() != receipt.origin {
            let why = format!(
                "the receipt is of the log {}, which is not here",
                receipt.origin
            );
            return Err(Error::Request(why));
        }
        Ok(proof)
    }
}

impl Home {
    /// Proves that entry `seq` is in `log`: under a cosigned checkpoint if there is one, and
    /// else under the latest.
    pub fn prove(&self, log: &Path, seq: u64) -> Result<Proof, Error> {
        self.prove_in(&log.into(), seq)
    }

    fn prove_in(&self, log: &Source, seq: u64) -> Result<Proof, Error> {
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
        let unproved = |error| Error::file(log, error);
        let mut prover = Prover::inclusion(seq, checkpoint.size()).map_err(unproved)?;
        let mut entry = Vec::new();
        evidence.walk(|exhibit| {
            prover.push(exhibit.entry.leaf_hash());
            if exhibit.row.seq == seq {
                entry.extend(exhibit.entry.bytes());
            }
            Ok::<(), Error>(())
        })?;
        let hashes = prover.finish().map_err(unproved)?;
        Ok(Proof {
            entry,
            index: seq,
            hashes,
            checkpoint,
        })
    }
}
