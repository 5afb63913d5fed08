//! Goes through a log, a bundle or a proof that has been verified.

mod bundle;
mod erase;
mod payload;
mod plan;
mod proof;
mod repeats;
mod replay;
mod seal;

use std::{collections::BTreeSet, fs::File, io::Read, path::Path};

use mcp_receipt_core::{
    Disclosure, Form, Peers, ReadError, Report, VerifiedEntry,
    body::{Body, Close, Erasure, Session},
    bundle::Visitor,
};
use mcp_receipt_ledger::{Payloads, Secret};
use mcp_receipt_text::saved::{self, Excerpt};

use crate::{Error, Home, Row, Rows, Source, VerifyOptions, reading::read_options};

pub use bundle::{Bundled, Choice};
pub use erase::PendingErasure;
pub use payload::Payload;
pub use replay::{Check, Replay, Replayed};

/// A file that was verified, and can be read as far as it holds.
#[derive(Debug)]
pub struct Evidence {
    home: Home,
    path: Source,
    report: Report,
    /// The time of the last entry that is no checkpoint.
    last_news: Option<u64>,
    /// Sorted, and none overlaps another.
    erased: Vec<ErasedRun>,
    store: Option<Payloads>,
    secret: Option<Secret>,
}

/// One verified entry, with the way to its messages.
#[derive(Debug)]
#[non_exhaustive]
pub struct Exhibit<'a> {
    /// The entry.
    pub entry: VerifiedEntry<'a>,
    /// The same, with its server and call.
    pub row: Row<'a>,
    evidence: &'a Evidence,
    disclosed: &'a [Disclosure],
    was_never_kept: bool,
}

/// A run of entries whose messages were erased.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ErasedRun {
    first: u64,
    last: u64,
    /// The entry that says so.
    by: u64,
}

/// What the first pass over a file gathers for its [`Evidence`].
#[derive(Default)]
struct FirstPass {
    last_news: Option<u64>,
    erased: Vec<ErasedRun>,
}

impl FirstPass {
    fn add(&mut self, entry: &VerifiedEntry<'_>) {
        if entry.kind() != "checkpoint" {
            self.last_news = Some(entry.time());
        }
        if entry.kind() == Erasure::KIND
            && let Some(erasure) = entry.body().decode::<Erasure>()
        {
            let by = entry.seq();
            for (first, last) in erasure.entries {
                let last = last.min(by);
                self.erased.push(ErasedRun { first, last, by });
            }
        }
    }
}

/// Sorts the runs, and trims them so that none overlaps another.
fn without_overlaps(mut runs: Vec<ErasedRun>) -> Vec<ErasedRun> {
    runs.sort_unstable();
    let mut next = 0;
    runs.retain_mut(|run| {
        run.first = next.max(run.first);
        next = next.max(run.last + 1);
        run.first <= run.last
    });
    runs
}

impl Home {
    /// Verifies a log, a bundle or a proof, in order to go through it afterwards.
    /// A file must be a regular one.
    pub fn examine(
        &self,
        path: impl Into<Source>,
        options: &VerifyOptions,
    ) -> Result<Evidence, Error> {
        let path = &path.into();
        insist_on_regular(path)?;
        let mut pass = FirstPass::default();
        let alone = Peers::default();
        let excerpt =
            self.verify_excerpt(path, options, &alone, Some(&mut |entry, _| pass.add(entry)))?;
        let report = match excerpt {
            Some(report) => report,
            None => self.verify_log(path, options, &alone, |entry| pass.add(entry))?,
        };
        Ok(Evidence {
            home: self.clone(),
            path: path.clone(),
            store: self.store_for(path, &report)?,
            secret: Secret::existing(self.folder())?,
            report,
            last_news: pass.last_news,
            erased: without_overlaps(pass.erased),
        })
    }

    /// Passes on the entries that `report` stands behind, much sooner than they were verified. It fails
    /// if the file has others by now, and nothing that `visit` got may then be used.
    pub fn reread(
        &self,
        file: impl Into<Source>,
        report: &Report,
        mut visit: impl FnMut(&VerifiedEntry<'_>),
    ) -> Result<(), Error> {
        let file = file.into();
        insist_on_regular(&file)?;
        self.reread_with_messages(&file, report, &mut |entry, _| visit(entry))
    }

    /// A log is synced first, since its entries hold notes.
    fn reread_with_messages(
        &self,
        file: &Source,
        report: &Report,
        visit: Visitor<'_>,
    ) -> Result<(), Error> {
        if report.entries == 0
            || report
                .problem
                .as_ref()
                .is_some_and(|problem| problem.seq == 0)
        {
            return Ok(());
        }
        let is_same = if report.form == Form::Log {
            self.reread_log(file, report, visit)?
        } else {
            let again =
                self.verify_excerpt(file, &Default::default(), &Peers::default(), Some(visit))?;
            again.is_some_and(|again| again.root == report.root)
        };
        if !is_same {
            return Err(Error::file(file, "it changed while it was being read"));
        }
        Ok(())
    }

    /// Returns whether it had the same entries.
    fn reread_log(&self, log: &Source, report: &Report, visit: Visitor<'_>) -> Result<bool, Error> {
        let unread = |error| Error::file(log, error);
        let snapshot;
        let source: Box<dyn Read> = match &log.stored {
            Some(stored) => stored.bytes(),
            None => {
                snapshot = self.locate(log)?.snapshot().map_err(Error::in_log(log))?;
                snapshot.make_durable().map_err(Error::in_log(log))?;
                Box::new(snapshot.read_from(0).map_err(unread)?)
            }
        };
        let threads = read_options(&VerifyOptions::default()).threads;
        report
            .reread(source, threads, |entry| visit(entry, &[]))
            .map_err(unread)
    }

    /// Where this home keeps the file's messages, if it does.
    fn store_for(&self, path: &Source, report: &Report) -> Result<Option<Payloads>, Error> {
        let is_ours = !path.is_stored() && self.has_written(path)?;
        // What a bundle discloses must not depend on where it is read.
        if report.form != Form::Log {
            return Ok(None);
        }
        let Some(origin) = &report.origin else {
            return Ok(None);
        };
        let store = Payloads::at(self.folder(), origin);
        Ok((is_ours || store.exists()).then_some(store))
    }

    /// Whether the file is to be read as a bundle or a proof, and not as a log.
    pub fn is_excerpt(&self, path: &Path) -> bool {
        self.excerpt(path).is_some()
    }

    /// Where a log is remembered, only a log will do.
    fn excerpt(&self, path: &Path) -> Option<Excerpt> {
        let excerpt = saved::excerpt(path)?;
        matches!(self.has_written(path), Ok(false)).then_some(excerpt)
    }

    /// Verifies the file if it is a bundle or a proof.
    pub(crate) fn verify_excerpt(
        &self,
        path: &Path,
        options: &VerifyOptions,
        peers: &Peers,
        visit: Option<Visitor<'_>>,
    ) -> Result<Option<Report>, Error> {
        let Some(excerpt) = self.excerpt(path) else {
            return Ok(None);
        };
        let trust = self.trust_of(options)?;
        let verifier = options.verifier(&trust, &read_options(options), peers);
        let report = match excerpt {
            Excerpt::Bundle => File::open(path)
                .map_err(ReadError::Io)
                .and_then(|file| verifier.bundle(file, visit)),
            Excerpt::Proof(text) => verifier.proof(&text, |entry| {
                if let Some(visit) = visit {
                    visit(entry, &[]);
                }
            }),
        };
        report.map(Some).map_err(|error| Error::file(path, error))
    }
}

fn insist_on_regular(file: &Source) -> Result<(), Error> {
    if !file.is_stored() && file.exists() && !file.is_file() {
        return Err(Error::file(
            file,
            "it is read twice, so it must be a regular file",
        ));
    }
    Ok(())
}

impl Evidence {
    /// The verdict.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Reads the file again, and passes on each entry that the report stands behind.
    /// A log is synced first, since its entries hold notes.
    pub fn walk<E: From<Error>>(
        &self,
        mut visit: impl FnMut(&Exhibit<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut rows = Rows::default();
        // The open sessions that keep no messages.
        let mut unkept = BTreeSet::new();
        let mut outcome = Ok(());
        self.home
            .reread_with_messages(&self.path, &self.report, &mut |entry, disclosed| {
                let row = rows.next(entry);
                match (entry.kind(), row.session) {
                    (Session::KIND, Some(seq)) if entry.body().get("kept").is_none() => {
                        _ = unkept.insert(seq)
                    }
                    (Close::KIND, Some(seq)) => _ = unkept.remove(&seq),
                    _ => {}
                }
                let was_never_kept = row.session.is_some_and(|session| unkept.contains(&session));
                if outcome.is_ok() {
                    outcome = visit(&Exhibit {
                        entry: *entry,
                        row,
                        evidence: self,
                        disclosed,
                        was_never_kept,
                    });
                }
            })?;
        outcome
    }

    fn erasure_of(&self, seq: u64) -> Option<u64> {
        let at = self.erased.partition_point(|run| run.last < seq);
        let run = self.erased.get(at)?;
        (run.first <= seq).then_some(run.by)
    }
}
