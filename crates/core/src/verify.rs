//! The verdict on a log: its integrity, who signed it, and what it shows.

use std::io::Read;

use crate::{
    Checkpoint, Ending, Fault, Form, Held, Problem, ReadError, ReadOptions, Report, State, Status,
    Value, VerifiedEntry, VerifierKey,
    body::{self, Body},
    chain::Chain,
    context::Context,
    drift::{Acceptance, Drift},
    witness::Vouching,
};

/// Whom to trust. It never comes from the log itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Trust {
    /// One of these keys must be in the log's succession; otherwise the log fails.
    Only(Vec<VerifierKey>),
    /// These keys are trusted, as is a log that ends at a [`Held::Remembered`] checkpoint.
    /// Any other log is untrusted, but doesn't fail.
    Known(Vec<VerifierKey>),
}

/// Verifies a whole log in one pass, in memory that doesn't grow with the number of calls.
///
/// `visit` gets each entry once a signature vouches for it, which is before the verdict is known.
pub fn verify(
    source: impl Read,
    trust: &Trust,
    options: &ReadOptions,
    mut visit: impl FnMut(&VerifiedEntry<'_>),
) -> Result<Report, ReadError> {
    let (mut state, mut examiner) = (State::default(), Examiner::new(Form::Log, options));
    state.drift.scope = Form::Log.scope(options.period);
    let ending = state.read(source, options, |entry| {
        examiner.add(entry);
        visit(entry);
    })?;
    let (problem, unfinished_bytes) = match ending {
        Ending::Complete => (None, 0),
        Ending::Unfinished(bytes) => (None, bytes),
        Ending::Hole(problem) | Ending::Damaged(problem) => (Some(problem), 0),
    };
    let basis = Report::of_chain(&state.chain, trust, &options.held);
    Ok(examiner.conclude(Report { problem, unfinished_bytes, ..basis }, state.drift, trust))
}

impl Trust {
    pub(crate) fn keys(&self) -> &[VerifierKey] {
        let (Self::Only(keys) | Self::Known(keys)) = self;
        keys
    }

    pub(crate) fn covers(&self, chain: &Chain, held: &[Held]) -> bool {
        // This is all that a retired key is still good for.
        let ends_as_remembered = chain.checkpoint.as_ref().is_some_and(|last| {
            last.size() + 1 == chain.tree.size() && held.contains(&Held::Remembered(last.clone()))
        });
        chain.keys.iter().any(|key| self.keys().contains(key))
            || (matches!(self, Self::Known(_)) && ends_as_remembered)
    }
}

/// The commonest first, and last the name for all others.
const KINDS: [&str; 23] = [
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
    body::Baseline::KIND,
    body::Recovery::KIND,
    body::Tape::KIND,
    body::Observation::KIND,
    body::Revocation::KIND,
    body::Spent::KIND,
    body::Cosignature::KIND,
    body::Erasure::KIND,
    body::Mark::KIND,
    body::CHECKPOINT,
    body::ROTATE,
    body::GENESIS,
    "unknown",
];

/// Draws the same conclusions from the entries of a log, a bundle or a proof.
pub(crate) struct Examiner<'a> {
    form: Form,
    options: &'a ReadOptions,
    kinds: [u64; KINDS.len()],
    times: Option<(u64, u64)>,
    lost: u64,
    origin: String,
    context: Context,
    /// The first checkpoint that states another.
    wrong_context: Option<u64>,
    vouching: Vouching<'a>,
}

impl<'a> Examiner<'a> {
    pub(crate) fn new(form: Form, options: &'a ReadOptions) -> Self {
        Self {
            form,
            options,
            kinds: Default::default(),
            times: None,
            lost: 0,
            origin: String::new(),
            context: Context::default(),
            wrong_context: None,
            vouching: Vouching::new(&options.witnesses, options.period.until),
        }
    }

    pub(crate) fn add(&mut self, entry: &VerifiedEntry<'_>) {
        let (seq, time, kind, body) = (entry.seq(), entry.time(), entry.kind(), entry.body());
        self.kinds[KINDS.iter().position(|own| *own == kind).unwrap_or(KINDS.len() - 1)] += 1;
        let scope = self.form.scope(Default::default());
        if scope.contains(seq, time) {
            let (earliest, latest) = self.times.unwrap_or((u64::MAX, 0));
            self.times = Some((earliest.min(time), latest.max(time)));
        }
        self.context.add(kind, &entry.leaf_hash());
        let text = |key| body.get(key).and_then(Value::text);
        let note = || text("note")?.parse::<Checkpoint>().ok();
        match kind {
            body::Call::KIND | body::CallResult::KIND | body::Refusal::KIND => {
                let is_lost = || body.get("outcome").is_some_and(|outcome| outcome.is("lost"));
                self.lost += u64::from(kind == body::CallResult::KIND && is_lost());
                if scope.contains(seq, time) && self.options.period.contains(time) {
                    self.vouching.receipt(seq);
                }
            }
            body::GENESIS => self.origin = text("origin").unwrap_or_default().to_owned(),
            body::CHECKPOINT => {
                if self.form == Form::Log && self.context.is_stated_by(body) == Some(false) {
                    self.wrong_context.get_or_insert(seq);
                }
                note().iter().for_each(|note| self.vouching.checkpoint(note));
            }
            body::Cosignature::KIND => {
                let own = note().filter(|note| note.origin() == self.origin);
                own.iter().for_each(|note| self.vouching.entered(note, seq));
            }
            _ => {}
        }
    }

    pub(crate) fn doubt_context(&mut self) {
        if let Form::Range { whole_context, .. } = &mut self.form {
            *whole_context = false;
        }
    }

    /// Completes `report`, which says what the chain and the held checkpoints do.
    pub(crate) fn conclude(
        mut self,
        mut report: Report,
        mut drift: Drift,
        trust: &Trust,
    ) -> Report {
        let ReadOptions { held, period, expected, .. } = self.options;
        if report.problem.is_none() {
            let notes = held.iter().map(Held::checkpoint).chain(&report.checkpoint);
            notes.for_each(|note| self.vouching.credit(note));
            let is_stranger = !report.trusted && matches!(trust, Trust::Only(_));
            match if is_stranger { Err(Fault::WrongSigner) } else { self.vouching.conclude() } {
                Ok(witnessed) => report.witnessed = witnessed,
                Err(fault) => report.problem = Some(Problem { seq: 0, offset: 0, fault }),
            }
        }
        let mut served = drift.served();
        for row in &mut served {
            row.unexpected = !expected.is_empty() && !expected.contains(&row.digest);
            if !self.form.shows_drift() {
                row.standing = Acceptance::NotEvaluated;
            }
        }
        let mut findings = drift.findings();
        findings.retain(|finding| self.form.shows_drift() && finding.bears_on(*period, &served));
        if let Some(seq) = self.wrong_context {
            drift.warnings.add(seq, "its `context` is wrong, so bundles of this log can mislead");
        }
        let furthest = held.iter().max_by_key(|held| held.checkpoint().size());
        Report {
            form: self.form,
            status: match (&report.problem, report.unfinished_bytes) {
                (Some(_), _) => Status::Damaged,
                (None, 0) => Status::Intact,
                (None, _) => Status::Incomplete,
            },
            entries: self.kinds.iter().sum(),
            anchor: furthest.filter(|_| report.problem.is_none()).cloned(),
            times: self.times,
            kinds: KINDS.into_iter().zip(self.kinds).filter(|(_, count)| *count > 0).collect(),
            lost: self.lost,
            drift: findings,
            period: *period,
            served,
            warnings: drift.warnings.first.clone(),
            warning_count: drift.warnings.count,
            servers: drift,
            ..report
        }
    }
}
