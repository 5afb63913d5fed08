//! Ends a log, and writes into its successor what must outlast it.

use crate::{
    Checkpoint, Draft, DraftError, Fault, GrantUse, Hash, Malformed, Signer, State,
    body::{Approval, ApprovalOfCodes, CodeWithEcosystems, Definition, Revocation, Spent},
    drift::Legacy,
    legacy::{Closing, Tasks},
};

impl State {
    /// Starts a log that goes on from this one, whose last good checkpoint is `follows`. It keeps this
    /// one's [`series`](Self::series). [`carry_over`](Self::carry_over) comes next.
    pub fn begin_successor<'a>(
        &self,
        signer: &'a dyn Signer,
        origin: &str,
        follows: Option<&Checkpoint>,
        time: u64,
    ) -> Result<Draft<'a>, DraftError> {
        let series = Some(self.series()).filter(|series| !series.is_empty());
        Draft::begin(signer, origin, follows, series, time)
    }

    /// Writes into a successor log what must outlast this one: standings, decisions, the changes that
    /// await one, revocations, counts and taint.
    pub fn carry_over(&self, successor: &mut Draft<'_>) -> Result<(), DraftError> {
        self.carry_over_with(successor, |_| None)
    }

    /// The same, with the definitions that later changes will be compared with, as far as `text_of` has them.
    pub fn carry_over_with(
        &self,
        successor: &mut Draft<'_>,
        mut text_of: impl FnMut(&Hash) -> Option<String>,
    ) -> Result<(), DraftError> {
        for digest in self.drift.defined_codes() {
            self.define(digest, successor)?;
        }
        for entry in self.drift.legacy() {
            push(successor, entry)?;
        }
        // After the variances, by whose pointers a reader makes their templates.
        for text in self
            .drift
            .current_definitions()
            .iter()
            .filter_map(&mut text_of)
        {
            successor.push(&Definition::Json(text))?;
        }
        for pending in self.drift.pending() {
            successor.push(&pending)?;
        }
        carry_over_grants(self.grants(), successor)
    }

    /// What a reader who has verified this log knows before the first entry of its successor. Under
    /// [approvers](Self::under), what a successor itself says of its predecessor counts for nothing.
    #[must_use]
    pub fn for_successor(&self) -> Self {
        let mut successor = Self::default();
        successor.drift = self.drift.for_successor();
        successor
    }

    fn define(&self, digest: &Hash, successor: &mut Draft<'_>) -> Result<(), DraftError> {
        let Some(code) = self.drift.manifest(digest) else {
            return Ok(());
        };
        let pushed = match self.drift.ecosystems(digest) {
            Some(known) => successor.push(&CodeWithEcosystems {
                code,
                ecosystems: known.iter().map(String::as_str).collect(),
            }),
            None => successor.push(&Definition::Code(code.clone())),
        };
        match pushed {
            // It had filled its entry to the last bytes, and is then known by its digest alone.
            Err(DraftError::Invalid(Fault::Encoding(Malformed::TooLarge))) => Ok(()),
            other => other.map(drop),
        }
    }
}

impl Draft<'_> {
    /// Says that the log with the origin `successor` takes this one's place, and adds a checkpoint.
    pub fn close(&mut self, successor: &str) -> Result<(), DraftError> {
        self.push(&Closing {
            successor: successor.to_owned(),
        })?;
        self.checkpoint()
    }
}

/// Without this, a successor log would bring revoked and spent grants back to life.
fn carry_over_grants(used: &GrantUse, successor: &mut Draft<'_>) -> Result<(), DraftError> {
    for &grant in &used.revoked {
        successor.push(&Revocation {
            grant,
            by: None,
            reason: None,
        })?;
    }
    for (&grant, &calls) in &used.calls {
        successor.push(&Spent { grant, calls })?;
    }
    if !used.tasks.is_empty() {
        let started = used.tasks.iter().copied().collect();
        successor.push(&Tasks { started })?;
    }
    for taint in used.taints.legacy() {
        successor.push(&taint)?;
    }
    Ok(())
}

fn push(successor: &mut Draft<'_>, entry: Legacy) -> Result<u64, DraftError> {
    match entry {
        Legacy::Release(release) => successor.push(&release),
        Legacy::Approved(inherited) | Legacy::Baseline(inherited) => successor.push(&inherited),
        Legacy::Approval(restated) => successor.push(&ApprovalOfCodes {
            approval: Approval {
                through: successor.next_seq(),
                ..restated.approval
            },
            ..restated
        }),
        Legacy::Shown(shown) => successor.push(&shown),
        Legacy::Variance(variance) => successor.push(&variance),
    }
}
