//! Makes bundles.

use std::{
    collections::{BTreeSet, HashSet},
    io::{self, Write},
    ops::Range,
    path::Path,
    sync::Arc,
};

use mcp_receipt_core::{
    Checkpoint, Disclosure, Hash, Manifest, Period, Value,
    body::{Approval, Body, Definition, Erasure, Mark, NarrowApproval, Release, Revocation},
    bundle::Writer,
};

use super::{
    Evidence, Exhibit, Payload,
    plan::{self, Chosen, Run},
};
use crate::{Error, Home, Log, Row, Source};

/// What goes into a bundle.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Choice<'a> {
    /// Every entry of this period, with the earlier ones that are needed to read them.
    Period(Period),
    /// The calls, refusals and notices that this accepts. A call and its result go together.
    Calls(&'a dyn Fn(&Row<'_>) -> bool),
}

/// What [`Home::write_bundle`] did.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Bundled {
    /// How many messages it disclosed.
    pub disclosed: u64,
    /// The length of the earlier sessions that only repeat others, if that is much and it had to include
    /// them. It must if the first release wrote the checkpoint that its range starts at.
    pub repeated_bytes: u64,
}

/// Decides which entries a bundle holds, as they go by in order.
struct Contents {
    /// None for a selection.
    run: Option<Run>,
    chosen: Chosen,
    is_of_archive: bool,
    /// The last entry that was asked for.
    last: u64,
    cosignatures: BTreeSet<u64>,
    first_calls: Vec<Range<u64>>,
    /// The servers of the entries that are included so far, whose approvals a range needs.
    servers: HashSet<Option<Arc<str>>>,
    /// Their server digests.
    digests: HashSet<Hash>,
    /// The entries that record an erasure of included messages.
    erasures: HashSet<u64>,
}

impl Log {
    /// As [`Home::write_bundle`], with all that this log has so far, in whatever store.
    pub fn bundle(
        &self,
        choice: Choice<'_>,
        disclose: bool,
        sink: impl Write,
    ) -> Result<Bundled, Error> {
        // A range shows that it holds a period by an entry that is later. A file gets one as it is sealed.
        if self.path().is_none() && matches!(choice, Choice::Period(period) if period.is_bounded())
        {
            self.write(|page| page.push(&Mark {}))?;
        }
        self.checkpoint()?;
        self.home()
            .write_bundle(self.source(), choice, disclose, sink)
    }
}

impl Home {
    /// Writes part of `log` to `sink` as a bundle, with the messages that are kept of the chosen
    /// entries if they are to be disclosed. Returns how many it disclosed.
    pub fn bundle(
        &self,
        log: &Path,
        choice: Choice<'_>,
        disclose: bool,
        sink: impl Write,
    ) -> Result<u64, Error> {
        Ok(self.write_bundle(log, choice, disclose, sink)?.disclosed)
    }

    /// The same, with more of what it did. Of a log [in a store](Source::in_store) it has what the
    /// latest checkpoint covers.
    pub fn write_bundle(
        &self,
        log: impl Into<Source>,
        choice: Choice<'_>,
        disclose: bool,
        sink: impl Write,
    ) -> Result<Bundled, Error> {
        let reach = match choice {
            Choice::Period(period) => period.until.or(period.since),
            Choice::Calls(_) => None,
        };
        let (evidence, checkpoint) = self.sealed(&log.into(), reach)?;
        let size = checkpoint.size();
        let mut contents = Contents::plan(&evidence, choice, disclose, size)?;

        let unwritten = |error| Error::Request(format!("can't write the bundle: {error}"));
        let mut writer = contents.writer(sink, &checkpoint).map_err(unwritten)?;
        let mut count = 0;
        evidence.walk(|exhibit @ Exhibit { entry, row, .. }| {
            let include = writer.needs(entry) || contents.wants(row);
            if include {
                contents.note_included(exhibit);
            }
            let is_disclosed = disclose && contents.chosen.has(row) && row.seq < size;
            let disclosed = if is_disclosed {
                exhibit.disclosures()?
            } else {
                Vec::new()
            };
            count += disclosed.len() as u64;
            writer.add(entry, include, &disclosed);
            Ok::<(), Error>(())
        })?;
        writer.finish().map_err(unwritten)?;
        Ok(Bundled {
            disclosed: count,
            repeated_bytes: contents
                .run
                .map_or(0, |run| run.repeats.unavoidable_bytes()),
        })
    }
}

impl Contents {
    /// For a bundle under the checkpoint of `size` entries.
    fn plan(
        evidence: &Evidence,
        choice: Choice<'_>,
        disclose: bool,
        size: u64,
    ) -> Result<Self, Error> {
        let chosen = match choice {
            Choice::Period(_) if !disclose => Chosen::default(),
            Choice::Period(period) => Chosen::among(evidence, &|row| period.contains(row.time))?,
            Choice::Calls(wanted) => Chosen::among(evidence, wanted)?,
        };
        let run = match choice {
            Choice::Period(period) => Some(Run::over(evidence, period, size)?),
            Choice::Calls(_) => None,
        };
        let last = match &run {
            Some(run) => *run.range.end(),
            None => last_chosen(&evidence.path, &chosen, size)?,
        };
        Ok(Self {
            run,
            chosen,
            last,
            cosignatures: plan::cosignatures(evidence, last)?,
            first_calls: plan::first_calls(evidence, last),
            servers: HashSet::new(),
            digests: HashSet::new(),
            erasures: HashSet::new(),
            is_of_archive: evidence.report.successor.is_some(),
        })
    }

    fn writer<W: Write>(&mut self, sink: W, checkpoint: &Checkpoint) -> io::Result<Writer<W>> {
        let Some(Run { range, repeats, .. }) = &mut self.run else {
            return Writer::new(sink, checkpoint, None);
        };
        match repeats.take_sieve() {
            Some(sieve) => Writer::without_repeats(sink, checkpoint, range.clone(), sieve),
            None => Writer::new(sink, checkpoint, Some(range.clone())),
        }
    }

    fn wants(&self, row: &Row<'_>) -> bool {
        self.chosen.has(row) || self.explains_others(row) || self.cosignatures.contains(&row.seq)
    }

    /// Whether a reader needs this entry to understand those that were asked for.
    fn explains_others(&self, row: &Row<'_>) -> bool {
        match (&self.run, row.kind) {
            (_, Erasure::KIND) => self.erasures.contains(&row.seq),
            // A decision about a digest holds under every name.
            (Some(_), Release::KIND) => true,
            // It tells a reader where later decisions are.
            (Some(_), "archive") => self.is_of_archive,
            (Some(_), Approval::KIND | NarrowApproval::KIND) => {
                self.servers.contains(&row.server) || self.approves_included_code(row)
            }
            (Some(run), _) => {
                run.partners.contains(&row.seq)
                    || (row.seq < *run.range.start() && run.repeats.explains_others(row))
                    || self.first_calls.iter().any(|seqs| seqs.contains(&row.seq))
            }
            (None, Revocation::KIND) => row.seq < self.last,
            (None, Definition::KIND) => {
                let code = row.body.get("code").and_then(Value::decode::<Manifest>);
                code.is_some_and(|code| self.chosen.digests.contains(&code.digest()))
            }
            (None, _) => self.chosen.sessions.contains(&row.seq),
        }
    }

    fn approves_included_code(&self, approval: &Row<'_>) -> bool {
        let codes: Option<Vec<Hash>> = approval.body.get("codes").and_then(Value::decode);
        codes
            .iter()
            .flatten()
            .any(|digest| self.digests.contains(digest))
    }

    fn note_included(&mut self, exhibit: &Exhibit<'_>) {
        self.digests.extend(exhibit.row.digest);
        self.servers.insert(exhibit.row.server.clone());
        let has_messages = exhibit.entry.commitments().next().is_some();
        if has_messages && let Some(erasure) = exhibit.evidence.erasure_of(exhibit.row.seq) {
            self.erasures.insert(erasure);
        }
    }
}

/// The last entry of a selection, which must be among the first `size`.
fn last_chosen(log: &Path, chosen: &Chosen, size: u64) -> Result<u64, Error> {
    let why = match chosen.last {
        Some(last) if last < size => return Ok(last),
        Some(_) => "no checkpoint covers the last of those calls yet",
        None => "no call matches; try the same filters with `mcp-receipt show`",
    };
    Err(Error::file(log, why))
}

impl Exhibit<'_> {
    fn disclosures(&self) -> Result<Vec<Disclosure>, Error> {
        let mut disclosures = Vec::new();
        for (field, commitment) in self.entry.commitments() {
            match self.payload(&commitment)? {
                Payload::Disclosed(disclosure) => disclosures.push(disclosure),
                Payload::Altered => {
                    return Err(Error::Request(format!(
                        "the kept {field} of entry {0} is not what the log commits to; \
                         restore it, or run `mcp-receipt erase --entry {0}`",
                        self.row.seq
                    )));
                }
                _ => {}
            }
        }
        Ok(disclosures)
    }
}
