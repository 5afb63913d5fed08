//! Counts what goes by in a log, a bundle or a proof, for the verdict to weigh.

use std::collections::BTreeMap;

use crate::{
    Checkpoint, Form, Held, Period, ReadOptions, RefutedTime, Warning,
    body::{self, Body, GrantRecord},
    context::is_context,
    entry::Place,
    flaw::{Flaw, Warnings},
    legacy::{Closing, Pending, Tasks},
    read::Observed,
    receipt::Purpose,
    record::Record,
    times::Times,
    vouching::Vouching,
};

/// The commonest first, and last the name for all others.
const KINDS: [&str; 33] = [
    body::Call::KIND,
    body::CallResult::KIND,
    body::Notice::KIND,
    body::Refusal::KIND,
    body::Session::KIND,
    body::Close::KIND,
    body::Definition::KIND,
    body::Surface::KIND,
    body::Update::KIND,
    body::Approval::KIND,
    body::NarrowApproval::KIND,
    body::Release::KIND,
    body::Variance::KIND,
    body::Baseline::KIND,
    body::Shown::KIND,
    Pending::KIND,
    Tasks::KIND,
    body::Awaited::KIND,
    Closing::KIND,
    body::Recovery::KIND,
    body::Tape::KIND,
    body::Observation::KIND,
    body::Revocation::KIND,
    body::Spent::KIND,
    body::Taint::KIND,
    body::TaintClear::KIND,
    body::Cosignature::KIND,
    body::Erasure::KIND,
    body::Mark::KIND,
    body::CHECKPOINT,
    body::ROTATE,
    body::GENESIS,
    "unknown",
];

/// Its index in [`KINDS`]. Nearly all entries are of the first two, which need no search.
#[inline]
fn place_of_kind(kind: &str) -> usize {
    match kind {
        body::Call::KIND => 0,
        body::CallResult::KIND => 1,
        _ => KINDS
            .iter()
            .position(|known| *known == kind)
            .unwrap_or(KINDS.len() - 1),
    }
}

pub(crate) struct Tally<'a> {
    pub(crate) form: Form,
    period: Period,
    kinds: [u64; KINDS.len()],
    /// In a range, of its own entries.
    pub(crate) times: Times,
    /// The times of a range's first and last entry.
    pub(crate) range_times: Option<(u64, u64)>,
    /// The last entry that is dated no later than the period's end. Any entry up to it may have
    /// shaped a call in the period, whatever time it claims itself.
    pub(crate) horizon: u64,
    pub(crate) lost: u64,
    pub(crate) tool_calls: u64,
    pub(crate) housekeeping: u64,
    pub(crate) vouching: Vouching<'a>,
    /// By server, of its latest session.
    pub(crate) grants: BTreeMap<String, GrantRecord>,
    origin: String,
    /// The log that has taken its place, unless it went on all the same.
    /// The `seq` of the `archive` entry that the log ends with, and the origin that it names.
    pub(crate) closing: Option<(u64, String)>,
    warnings: Warnings,
    unaccounted: Warnings,
}

impl<'a> Tally<'a> {
    /// `own` is the checkpoint that a bundle or a proof comes with.
    pub(crate) fn new(form: Form, options: &'a ReadOptions, own: Option<&Checkpoint>) -> Self {
        let notes = options.held.iter().map(Held::checkpoint).chain(own);
        Self {
            form,
            period: options.period,
            kinds: [0; KINDS.len()],
            times: Times::default(),
            range_times: None,
            horizon: 0,
            lost: 0,
            tool_calls: 0,
            housekeeping: 0,
            vouching: Vouching::new(&options.witnesses, options.period.until, notes),
            grants: BTreeMap::new(),
            origin: String::new(),
            closing: None,
            warnings: Warnings::default(),
            unaccounted: Warnings::default(),
        }
    }

    #[inline]
    pub(crate) fn add(
        &mut self,
        Observed {
            entry,
            record,
            flaw,
        }: Observed<'_, '_>,
    ) {
        let place = entry.entry.place();
        self.kinds[place_of_kind(entry.kind())] += 1;
        self.note_time(place);
        self.note_record(place, record);
        if let Some(flaw) = flaw {
            self.note_flaw(place, entry.kind(), flaw);
        }
    }

    pub(crate) fn note_wrong_context(&mut self, seq: u64) {
        self.warnings.add(seq, Flaw::WrongContext);
        self.warnings.first.sort_by_key(|warning| warning.seq);
    }

    pub(crate) fn doubt_context(&mut self) {
        if let Form::Range { whole_context, .. } = &mut self.form {
            *whole_context = false;
        }
    }

    pub(crate) fn entries(&self) -> u64 {
        self.kinds.iter().sum()
    }

    pub(crate) fn kinds(&self) -> BTreeMap<&'static str, u64> {
        KINDS
            .into_iter()
            .zip(self.kinds)
            .filter(|(_, count)| *count > 0)
            .collect()
    }

    pub(crate) fn warnings(&self, refuted: &[RefutedTime]) -> Warnings {
        let mut warnings = self.warnings.clone();
        for time in refuted {
            warnings.add(time.seq, Flaw::RefutedTime);
        }
        warnings
    }

    /// The first entries that can't be read or tied to a session, and that bear on the period.
    pub(crate) fn unaccounted(&self) -> Vec<Warning> {
        let first = self.unaccounted.first.iter();
        first
            .filter(|warning| warning.seq <= self.horizon)
            .cloned()
            .collect()
    }

    fn is_asked_about(&self, place: Place) -> bool {
        self.form.scope(self.period).contains(place)
    }

    fn note_time(&mut self, place: Place) {
        let Place { seq, time } = place;
        if self.form.scope(Period::default()).contains(place) {
            self.range_times.get_or_insert((time, time)).1 = time;
            if self.times.add(time) {
                self.warnings.add(seq, Flaw::ClockStep);
            }
        }
        if self.period.until.is_none_or(|until| time <= until) {
            self.horizon = seq;
        }
        self.vouching.entry(place);
    }

    fn note_record(&mut self, place: Place, record: &Record<'_>) {
        if !matches!(
            record,
            Record::Checkpoint(_) | Record::Cosignature(_) | Record::Other
        ) {
            self.closing = None;
        }
        if let Record::Call(call) = record {
            self.tool_calls += u64::from(call.purpose == Purpose::Tool);
            self.housekeeping += u64::from(call.purpose == Purpose::Housekeeping);
        }
        match record {
            Record::Call(_) | Record::Refusal | Record::Result { .. } => {
                self.lost += u64::from(matches!(record, Record::Result { is_lost: true, .. }));
                if self.is_asked_about(place) {
                    self.vouching.receipt(place.seq);
                }
            }
            Record::Session(session) => {
                match &session.grant {
                    Some(grant) => self.grants.insert(session.name.clone(), grant.clone()),
                    None => self.grants.remove(&session.name),
                };
            }
            Record::Genesis { origin } => self.origin = (*origin).to_owned(),
            Record::Checkpoint(note) => self.vouching.checkpoint(note),
            Record::Closing(closing) => self.closing = Some((place.seq, closing.successor.clone())),
            Record::Cosignature(note) if note.origin() == self.origin => {
                self.vouching.entered(note, place.seq);
            }
            _ => {}
        }
    }

    fn note_flaw(&mut self, place: Place, kind: &str, flaw: Flaw) {
        // A selection or a proof need not have the sessions of its entries.
        if flaw == Flaw::NoSession && !self.form.shows_drift() {
            return;
        }
        self.warnings.add(place.seq, flaw);
        // Later entries may depend on a context entry, and none does on a call.
        if flaw.is_unaccounted() && (is_context(kind) || self.is_asked_about(place)) {
            self.unaccounted.add(place.seq, flaw);
        }
    }
}
