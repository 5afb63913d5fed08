//! Writes into a successor log what must outlast the log before it.

use crate::{Draft, DraftError, State, body::Definition, drift::Legacy};

impl State {
    /// Writes into a successor log what must outlast this one: baselines, revocations, counts and taint.
    pub fn carry_over(&self, successor: &mut Draft<'_>) -> Result<(), DraftError> {
        for entry in self.drift.legacy() {
            match entry {
                Legacy::Manifest(manifest) => successor.push(&Definition::Code(manifest.clone())),
                Legacy::Baseline(baseline) => successor.push(&baseline),
                Legacy::Shown(shown) => successor.push(&shown),
                Legacy::Variance(variance) => successor.push(&variance),
                Legacy::Release(release) => successor.push(&release),
            }?;
        }
        // Without these, `recover` would bring revoked and spent grants back to life.
        for revocation in self.grants().revocations() {
            successor.push(&revocation)?;
        }
        for spent in self.grants().spent() {
            successor.push(&spent)?;
        }
        for taint in self.grants().taints().legacy() {
            successor.push(&taint)?;
        }
        Ok(())
    }
}
