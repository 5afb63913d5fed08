//! Works out which entries belong with those that were asked for.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::{Range, RangeInclusive},
};

use mcp_receipt_core::{
    Checkpoint, Hash, Period, Value,
    body::{Body, CallResult, Cosignature},
    drift::Server,
};
use mcp_receipt_ledger::now;

use super::{Evidence, Exhibit, repeats::Repeats};
use crate::{Error, Row};

/// Entries that were chosen, with the other half of each call.
#[derive(Default)]
pub(super) struct Chosen {
    entries: BTreeSet<u64>,
    pub(super) sessions: BTreeSet<u64>,
    pub(super) digests: BTreeSet<Hash>,
    /// The last entry that was chosen, or that answers one.
    pub(super) last: Option<u64>,
}

impl Chosen {
    /// Only entries that commit to a message can be chosen.
    pub(super) fn among(
        evidence: &Evidence,
        wanted: &dyn Fn(&Row<'_>) -> bool,
    ) -> Result<Self, Error> {
        let mut chosen = Self::default();
        evidence.walk(|Exhibit { entry, row, .. }| {
            let is_message = row.call.is_some() || entry.commitments().next().is_some();
            if is_message && (chosen.has(row) || wanted(row)) {
                chosen.entries.insert(row.call.unwrap_or(row.seq));
                chosen.sessions.extend(row.session);
                chosen.digests.extend(row.digest);
                chosen.last = Some(row.seq);
            }
            Ok::<(), Error>(())
        })?;
        Ok(chosen)
    }

    pub(super) fn has(&self, row: &Row<'_>) -> bool {
        // A notice may cancel a call, or answer it late.
        let call = row.body.get("call").and_then(Value::uint);
        self.entries.contains(&row.seq) || call.is_some_and(|call| self.entries.contains(&call))
    }
}

/// The run of entries that holds a period, with an entry on either side to show where that ends.
pub(super) struct Run {
    pub(super) range: RangeInclusive<u64>,
    /// Calls before it whose results are in it, and results after it whose calls are.
    pub(super) partners: BTreeSet<u64>,
    pub(super) repeats: Repeats,
}

impl Run {
    /// Among the first `size` entries.
    pub(super) fn over(evidence: &Evidence, period: Period, size: u64) -> Result<Self, Error> {
        let since = period.since.unwrap_or(0);
        let until = period.until.unwrap_or(u64::MAX);
        let (_, log_ends) = evidence.report.times.unwrap_or_default();
        let ends = period.until.unwrap_or(log_ends.max(now()));
        let mut first = 0;
        let mut last = 0;
        let mut has_begun = false;
        let mut straddling: Vec<(u64, u64)> = Vec::new();
        let mut repeats = Repeats::default();
        evidence.walk(|exhibit @ Exhibit { row, .. }| {
            repeats.add(exhibit);
            // An entry whose clock was wrong, and that is not dated into the period, moves neither end.
            let is_within = (since..=ends).contains(&row.time);
            has_begun |= is_within;
            if !has_begun && row.kind == "checkpoint" && row.time < since && row.seq < size {
                first = row.seq;
                straddling.clear();
                repeats.begin_range(exhibit);
            }
            if is_within || (row.time <= until && (row.seq == last || !has_begun)) {
                last = row.seq + 1;
            }
            if row.kind == CallResult::KIND
                && let Some(call) = row.call
                && (call < first || (call <= last && last < row.seq))
            {
                straddling.push((call, row.seq));
            }
            Ok::<(), Error>(())
        })?;
        let range = first..=last.clamp(first, size - 1);
        straddling.retain(|(call, result)| range.contains(call) || range.contains(result));
        Ok(Self {
            range,
            partners: straddling.into_iter().flat_map(<[u64; 2]>::from).collect(),
            repeats,
        })
    }
}

/// For each remote server whose first call was redirected by entry `last`, the entries from its
/// session to that redirect. A reader who lacks them can't tell that it was the first call.
pub(super) fn first_calls(evidence: &Evidence, last: u64) -> Vec<Range<u64>> {
    let first_call = |server: &Server| {
        let session = server.codes.values().map(|code| code.seq).min()?;
        let redirects = server
            .codes
            .values()
            .filter(|code| code.while_running && code.replaced.is_none());
        Some(session..redirects.map(|code| code.seq).max()?.min(last))
    };
    evidence
        .report
        .servers
        .servers()
        .values()
        .filter_map(first_call)
        .collect()
}

/// For each witness, the earliest cosignature that covers entry `seq`, or else the latest: the
/// entries that hold them, and those of their checkpoints.
pub(super) fn cosignatures(evidence: &Evidence, seq: u64) -> Result<BTreeSet<u64>, Error> {
    let mut best: HashMap<String, [u64; 2]> = HashMap::new();
    each_cosignature(evidence, |at, Cosignature { witness, note }| {
        let best = best.entry(witness).or_insert([note.size(), at]);
        if best[0] <= seq && best[0] < note.size() {
            *best = [note.size(), at];
        }
    })?;
    Ok(best.into_values().flatten().collect())
}

/// Of the checkpoints that `fits`, the earliest that has the most witnesses, with their lines.
pub(super) fn best_cosigned(
    evidence: &Evidence,
    fits: impl Fn(&Checkpoint) -> bool,
) -> Result<Option<Checkpoint>, Error> {
    const MAX_CANDIDATES: usize = 256;
    let mut candidates: BTreeMap<u64, (usize, Checkpoint)> = BTreeMap::new();
    each_cosignature(evidence, |_, Cosignature { note, .. }| {
        let has_room = candidates.len() < MAX_CANDIDATES || candidates.contains_key(&note.size());
        if has_room && fits(&note) {
            let (count, merged) = candidates.entry(note.size()).or_insert((0, note.clone()));
            merged.adopt(&note, None);
            *count += 1;
        }
    })?;
    Ok(candidates
        .into_values()
        .rev()
        .max_by_key(|(count, _)| *count)
        .map(|(_, note)| note))
}

fn each_cosignature(
    evidence: &Evidence,
    mut visit: impl FnMut(u64, Cosignature),
) -> Result<(), Error> {
    if evidence.report.count(Cosignature::KIND) == 0 {
        return Ok(());
    }
    evidence.walk(|Exhibit { row, .. }| {
        if row.kind == Cosignature::KIND
            && let Some(cosignature) = row.body.decode()
        {
            visit(row.seq, cosignature);
        }
        Ok(())
    })
}
