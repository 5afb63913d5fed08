//! Destroys kept messages, on the record.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use mcp_receipt_core::{Hash, body::Erasure};
use mcp_receipt_ledger::Payloads;

use super::{Evidence, Exhibit, plan::Chosen};
use crate::{Error, Home, Row};

/// So many fit an entry.
const MAX_RUNS: usize = 20_000;

/// The messages that an erasure would destroy.
#[derive(Debug)]
#[must_use = "nothing is erased until `carry_out`"]
pub struct PendingErasure {
    evidence: Evidence,
    targets: Targets,
}

/// What one pass over the log finds to erase.
#[derive(Debug, Default)]
struct Targets {
    files: Vec<(u64, Hash)>,
    /// Those that no `erasure` entry covers yet.
    runs: Vec<(u64, u64)>,
    unanswered: BTreeSet<u64>,
    /// Whether the last entry with kept messages ends the last of `runs`.
    is_in_run: bool,
}

impl Home {
    /// Finds the kept messages of the entries that `wanted` accepts. A call and its result go together.
    pub fn erase(
        &self,
        log: &Path,
        wanted: &dyn Fn(&Row<'_>) -> bool,
    ) -> Result<PendingErasure, Error> {
        let evidence = self.whole_log(&log.into())?;
        self.insist_on_own(log)?;
        let chosen = Chosen::among(&evidence, wanted)?;
        let mut targets = Targets::default();
        evidence.walk(|exhibit| {
            let is_chosen = chosen.has(&exhibit.row);
            targets.follow_call(exhibit, is_chosen);
            targets.add_messages(exhibit, is_chosen);
            Ok::<(), Error>(())
        })?;
        Ok(PendingErasure { evidence, targets })
    }
}

impl Targets {
    fn follow_call(&mut self, exhibit: &Exhibit<'_>, is_chosen: bool) {
        let Some(call) = exhibit.row.call else {
            return;
        };
        if exhibit.row.outcome.is_none() && is_chosen && !exhibit.was_never_kept {
            self.unanswered.insert(call);
        } else {
            self.unanswered.remove(&call);
        }
    }

    fn add_messages(&mut self, exhibit: &Exhibit<'_>, is_chosen: bool) {
        let Some(store) = &exhibit.evidence.store else {
            return;
        };
        if exhibit.was_never_kept || exhibit.entry.commitments().next().is_none() {
            return;
        }
        let seq = exhibit.row.seq;
        let is_new = is_chosen && exhibit.evidence.erasure_of(seq).is_none();
        if is_new {
            match self.runs.last_mut() {
                Some((_, last)) if self.is_in_run => *last = seq,
                _ => self.runs.push((seq, seq)),
            }
        }
        self.is_in_run = is_new;
        for (_, hash) in exhibit.entry.commitments() {
            // An erasure that was interrupted has its entry, and files still.
            if is_new || (is_chosen && store.has(seq, &hash)) {
                self.files.push((seq, hash));
            }
        }
    }
}

impl PendingErasure {
    /// How many there are.
    pub fn count(&self) -> u64 {
        self.targets.files.len() as u64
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
        let Evidence {
            home, path, report, ..
        } = &self.evidence;
        let mut caveats = Vec::new();
        if let Some(seq) = self.targets.unanswered.first() {
            caveats.push(format!(
                "the call at entry {seq} has no result yet; \
                 if one comes, it is kept until you erase again"
            ));
        }
        if let Some(note) = &report.follows {
            let store = Payloads::at(home.folder(), note.origin());
            let is_there =
                |archive: &PathBuf| home.origin(archive).as_deref() == Some(note.origin());
            let has_archive =
                report.successor.is_some() || home.archives(path).iter().any(is_there);
            if store.exists() && !has_archive {
                caveats.push(format!(
                    "the messages of the log that this one succeeds stay in {}; \
                     to be rid of them, delete that folder",
                    store.folder().display()
                ));
            }
        }
        caveats
    }

    /// Records the erasure, and only then deletes the messages. On a full disk it first deletes
    /// as many as make room for the record.
    pub fn carry_out(self, by: &str, reason: Option<&str>) -> Result<(), Error> {
        let Some(store) = &self.evidence.store else {
            return Ok(());
        };
        if self.count() == 0 {
            return Ok(());
        }
        let Evidence {
            home, path, report, ..
        } = &self.evidence;
        let has_retired_key = report.keys.last().is_some_and(|key| home.has_retired(key));
        if has_retired_key && home.locate(path)?.is_archive() {
            let why = format!(
                "the key of this archive is retired, so no erasure can be recorded in it; \
                 to be rid of all its messages, delete {}",
                store.folder().display()
            );
            return Err(Error::file(path, why));
        }
        let mut erasures =
            Vec::from_iter(self.targets.runs.rchunks(MAX_RUNS).map(|runs| Erasure {
                entries: runs.to_vec(),
                by: by.to_owned(),
                reason: reason.map(str::to_owned),
            }));
        let remove = |(seq, commitment): &(u64, Hash)| store.remove(*seq, commitment);
        let mut files = self.targets.files.iter();
        let mut batch = 1;
        while let Err(error) = self.record(&mut erasures) {
            if !error.is_full_disk() {
                return Err(error);
            }
            if files.len() == 0 {
                return Err(Error::Request(format!(
                    "the messages are deleted, but that is NOT ON RECORD: {error}; \
                     free more space, and give the same command again"
                )));
            }
            files.by_ref().take(batch).try_for_each(remove)?;
            batch *= 2;
        }
        Ok(files.try_for_each(remove)?)
    }

    /// Takes out those that it has written, from the last.
    fn record(&self, erasures: &mut Vec<Erasure>) -> Result<(), Error> {
        let Evidence {
            home, path, report, ..
        } = &self.evidence;
        let origin = report.origin.as_deref().unwrap_or_default();
        let log = home.open_to_annotate(path)?;
        while let Some(erasure) = erasures.last() {
            log.write_in(origin, |page| page.push(erasure))?;
            erasures.pop();
        }
        log.checkpoint()
    }
}
