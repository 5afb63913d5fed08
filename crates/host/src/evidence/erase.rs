//! Destroys kept messages, on the record.

use std::{collections::BTreeSet, path::Path};

use mcp_receipt_ledger::Payloads;

use mcp_receipt_core::{Hash, body::Erasure};

use super::{Exhibit, plan::Chosen};
use crate::{Error, Home, Row, SyncMode};

/// So many fit an entry.
const MAX_RUNS: usize = 20_000;

/// The messages that an erasure would destroy.
#[derive(Debug)]
#[must_use = "nothing is erased until `carry_out`"]
pub struct PendingErasure {
    evidence: super::Evidence,
    files: Vec<(u64, Hash)>,
    /// Those that no `erasure` entry covers yet.
    runs: Vec<(u64, u64)>,
    unanswered: BTreeSet<u64>,
}

impl Home {
    /// Finds the kept messages of the entries that `wanted` accepts. A call and its result go together.
    pub fn erase(
        &self,
        log: &Path,
        wanted: &dyn Fn(&Row<'_>) -> bool,
    ) -> Result<PendingErasure, Error> {
        let evidence = self.whole_log(log)?;
        self.insist_on_own(log)?;
        let mut unanswered = BTreeSet::new();
        let chosen = Chosen::among(&evidence, wanted)?;
        let (mut files, mut runs, mut is_in_run) = (Vec::new(), Vec::<(u64, u64)>::new(), false);
        evidence.walk(
            |Exhibit {
                 entry,
                 row,
                 was_never_kept,
                 ..
             }| {
                match (row.call, row.outcome) {
                    (Some(call), None) if chosen.has(row) && !was_never_kept => {
                        _ = unanswered.insert(call)
                    }
                    (Some(call), _) => _ = unanswered.remove(&call),
                    _ => {}
                }
                let kept = evidence.store.as_ref().filter(|_| !was_never_kept);
                let Some(store) = kept.filter(|_| entry.commitments().next().is_some()) else {
                    return Ok(());
                };
                let is_new = chosen.has(row) && evidence.erasure_of(row.seq).is_none();
                match runs.last_mut() {
                    Some((_, last)) if is_new && is_in_run => *last = row.seq,
                    _ => runs.extend(is_new.then_some((row.seq, row.seq))),
                }
                is_in_run = is_new;
                // An erasure that was interrupted has its entry, and files still.
                let doomed = entry
                    .commitments()
                    .filter(|(_, hash)| chosen.has(row) && (is_new || store.has(row.seq, hash)));
                files.extend(doomed.map(|(_, hash)| (row.seq, hash)));
                Ok::<(), Error>(())
            },
        )?;
        Ok(PendingErasure {
            evidence,
            files,
            runs,
            unanswered,
        })
    }
}

impl PendingErasure {
    /// How many there are.
    pub fn count(&self) -> u64 {
        self.files.len() as u64
    }

    /// Fails if the log has seen no such server, so that a misspelt name doesn't pass for success.
    pub fn check_server(&self, name: &str) -> Result<(), Error> {
        let seen = &self.evidence.report.servers;
        seen.servers()
            .get(name)
            .map(drop)
            .ok_or_else(|| Error::unknown_server(name, seen))
    }

    /// What it won't reach, in words.
    pub fn caveats(&self) -> Vec<String> {
        let super::Evidence { home, report, .. } = &self.evidence;
        let open = self.unanswered.first().map(|seq| {
            format!("the call at entry {seq} has no result yet; if one comes, it is kept until you erase again")
        });
        let earlier = report
            .follows
            .as_ref()
            .map(|note| Payloads::at(home.folder(), note.origin()));
        let earlier = earlier.filter(Payloads::exists).map(|store| {
            format!("the messages of the log that this one succeeds stay in {}; to be rid of them, delete that folder", store.folder().display())
        });
        open.into_iter().chain(earlier).collect()
    }

    /// Records the erasure, and only then deletes the messages.
    pub fn carry_out(self, by: &str, reason: Option<&str>) -> Result<(), Error> {
        let Some(store) = self.evidence.store.as_ref().filter(|_| self.count() > 0) else {
            return Ok(());
        };
        let log = self
            .evidence
            .home
            .open(&self.evidence.path, SyncMode::Always)?;
        for runs in self.runs.chunks(MAX_RUNS) {
            let erasure = Erasure {
                entries: runs.to_vec(),
                by: by.to_owned(),
                reason: reason.map(str::to_owned),
            };
            log.write(|page| page.push(&erasure))?;
        }
        log.checkpoint()?;
        Ok(self
            .files
            .iter()
            .try_for_each(|(seq, commitment)| store.remove(*seq, commitment))?)
    }
}
