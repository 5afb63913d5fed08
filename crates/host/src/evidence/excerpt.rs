//! Makes proofs and bundles.

use std::{collections::HashSet, io::Write, path::Path};

use mcp_receipt_core::{
    Checkpoint, Disclosure, Form, Manifest, Period, Proof, Value,
    body::{Approval, Body, Definition, Erasure, Mark, Revocation},
    bundle::Writer,
    tree::{ProofError, Prover},
};

use super::{
    Evidence, Exhibit, Payload,
    plan::{self, Chosen, Run},
};
use crate::{Error, Home, Row, SyncMode, VerifyOptions};

/// What goes into a bundle.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Choice<'a> {
    /// Every entry of this period, with the earlier ones that are needed to read them.
    Period(Period),
    /// The calls, refusals and notices that this accepts. A call and its result go together.
    Calls(&'a dyn Fn(&Row<'_>) -> bool),
}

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
            entry.extend(if exhibit.row.seq == seq {
                exhibit.entry.bytes()
            } else {
                &[]
            });
        })?;
        Ok(Proof {
            entry,
            index: seq,
            hashes,
            checkpoint,
        })
    }

    /// Writes part of `log` to `sink` as a bundle, with the messages that are kept of the chosen
    /// entries if they are to be disclosed. Returns how many it disclosed.
    pub fn bundle(
        &self,
        log: &Path,
        choice: Choice<'_>,
        disclose: bool,
        sink: impl Write,
    ) -> Result<u64, Error> {
        let reach = if let Choice::Period(period) = choice {
            period.until.or(period.since)
        } else {
            None
        };
        let (evidence, checkpoint) = self.sealed(log, reach)?;
        let size = checkpoint.size();
        let (run, chosen) = match choice {
            Choice::Period(period) => {
                let chosen =
                    Chosen::among(&evidence, &|row| disclose && period.contains(row.time))?;
                (Some(Run::over(&evidence, period, size)?), chosen)
            }
            Choice::Calls(wanted) => (None, Chosen::among(&evidence, wanted)?),
        };
        let last = match (&run, chosen.last) {
            (Some(run), _) => *run.range.end(),
            (None, Some(last)) if last < size => last,
            (None, Some(_)) => {
                return Err(Error::file(
                    log,
                    "no checkpoint covers the last of those calls yet",
                ));
            }
            (None, None) => {
                return Err(Error::file(
                    log,
                    "no call matches; try the same filters with `mcp-receipt show`",
                ));
            }
        };
        let cosignatures = plan::cosignatures(&evidence, last)?;
        let first_calls = plan::first_calls(&evidence, last);

        let unwritten = |error| Error::Request(format!("can't write the bundle: {error}"));
        let range = run.as_ref().map(|run| run.range.clone());
        let mut writer = Writer::new(sink, &checkpoint, range).map_err(unwritten)?;
        let (mut servers, mut erasures, mut count) = (HashSet::new(), HashSet::new(), 0);
        evidence.walk(|exhibit @ Exhibit { entry, row, .. }| {
            let explains = match (&run, row.kind) {
                (_, Erasure::KIND) => erasures.contains(&row.seq),
                (Some(_), Approval::KIND) => servers.contains(&row.server),
                (Some(run), _) => {
                    run.partners.contains(&row.seq)
                        || first_calls.iter().any(|seqs| seqs.contains(&row.seq))
                }
                (None, Revocation::KIND) => row.seq < last,
                (None, Definition::KIND) => {
                    (row.body.get("code").and_then(Value::decode::<Manifest>))
                        .is_some_and(|code| chosen.digests.contains(&code.digest()))
                }
                (None, _) => chosen.sessions.contains(&row.seq),
            };
            let include = writer.needs(entry)
                || chosen.has(row)
                || explains
                || cosignatures.contains(&row.seq);
            servers.extend(include.then(|| row.server.clone()));
            let has_messages = include && entry.commitments().next().is_some();
            erasures.extend(evidence.erasure_of(row.seq).filter(|_| has_messages));
            let is_disclosed = disclose && chosen.has(row) && row.seq < size;
            let disclosed = if is_disclosed {
                exhibit.disclosures()?
            } else {
                Vec::new()
            };
            count += disclosed.len() as u64;
            writer.add(entry, include, &disclosed);
            Ok::<(), Error>(())
        })?;
        writer.finish().map(|_| count).map_err(unwritten)
    }

    /// A sound log and its latest checkpoint, which is added first if the log is ours and needs one.
    /// If it has no entry after the time `reach`, it gets a mark too.
    pub(crate) fn sealed(
        &self,
        log: &Path,
        reach: Option<u64>,
    ) -> Result<(Evidence, Checkpoint), Error> {
        let mut evidence = self.whole_log(log)?;
        let covered = evidence
            .report
            .checkpoint
            .as_ref()
            .map(|latest| latest.size() + 1);
        let is_quiet = reach.is_some() && evidence.last_news <= reach;
        if (is_quiet || covered != Some(evidence.report.entries)) && self.has_written(log)? {
            let writer = self.open(log, SyncMode::Always)?;
            writer.write(|page| is_quiet.then(|| page.push(&Mark {})).transpose())?;
            writer.checkpoint()?;
            evidence = self.whole_log(log)?;
        }
        let latest = evidence.report.checkpoint.clone();
        Ok((
            evidence,
            latest.ok_or_else(|| Error::file(log, "it has no checkpoint yet"))?,
        ))
    }

    pub(super) fn whole_log(&self, log: &Path) -> Result<Evidence, Error> {
        let evidence = self.examine(log, &VerifyOptions::default())?;
        match (evidence.report.form, evidence.report.problem.clone()) {
            (Form::Log, None) => Ok(evidence),
            (Form::Log, Some(problem)) => Err(Error::Damaged {
                log: log.to_owned(),
                problem,
            }),
            _ => Err(Error::only_part(log)),
        }
    }
}

impl Evidence {
    /// Feeds the log to `prover`.
    pub(crate) fn hashes(
        &self,
        prover: Result<Prover, ProofError>,
        mut visit: impl FnMut(&Exhibit<'_>),
    ) -> Result<Vec<mcp_receipt_core::Hash>, Error> {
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

impl Exhibit<'_> {
    fn disclosures(&self) -> Result<Vec<Disclosure>, Error> {
        let disclose = |(field, commitment)| match self.payload(&commitment) {
            Ok(Payload::Disclosed(disclosure)) => Some(Ok(disclosure)),
            Ok(Payload::Altered) => Some(Err(Error::Request(format!(
                "the kept {field} of entry {0} is not what the log commits to; \
                 restore it, or run `mcp-receipt erase --entry {0}`",
                self.row.seq
            )))),
            other => other.err().map(Err),
        };
        self.entry.commitments().filter_map(disclose).collect()
    }
}
