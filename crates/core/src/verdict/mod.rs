//! The one place where a verdict is reached. "The verdict" in `spec/log.md` is the normative text.
//!
//! A log, a bundle, a proof or segments are each read into a [`Reading`], which holds facts alone.
//! [`judge`] weighs those against the trust and the question, and gives a [`Report`].
//! [`Report::objections`] lists what in that report stands against exit code 0.

mod coverage;
mod joining;
mod set;

use serde::Serialize;
pub use set::{Files, SetReport, verify_set};

use crate::{
    Checkpoint, Fault, Form, Gap, Hash, Held, Predecessor, Problem, ReadError, Report, Status,
    Taints, Trust, Verifier, VerifierKey,
    chain::Chain,
    drift::{Acceptance, Drift},
    tally::Tally,
};

/// The gravest thing to say of a log. Graver verdicts compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Intact and trusted, with no drift that awaits approval.
    Intact,
    /// The same, up to an unfinished tail.
    Unfinished,
    /// Intact and trusted, but it doesn't show that only accepted code and definitions served the period.
    Drifted,
    /// Consistent in itself, but no trusted key signed it.
    Untrusted,
    /// Damaged, signed by the wrong key, or at odds with a checkpoint.
    Damaged,
}

impl Verdict {
    /// The exit code of `mcp-receipt verify`.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Intact => 0,
            Self::Damaged => 1,
            Self::Drifted => 3,
            Self::Unfinished => 4,
            Self::Untrusted => 5,
        }
    }
}

/// One reason why the exit code is not 0. The gravest come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Objection {
    /// See [`Report::problem`].
    Damaged,
    /// No trusted key signed it.
    Untrusted,
    /// Code served calls that is none of the expected digests.
    UnexpectedCode,
    /// A change that nobody approved bears on the period.
    UnapprovedChange,
    /// See [`Report::unaccounted`].
    UnaccountedEntry,
    /// See [`Report::refuted`].
    RefutedTime,
    /// The evidence doesn't reach over the whole period; see [`Report::gaps`].
    Uncovered,
    /// The last entry is unfinished.
    UnfinishedTail,
    /// For the strict verdict: see [`Report::exceptions`]. It is graver than an unfinished tail.
    Exception,
}

impl Objection {
    fn verdict(self) -> Verdict {
        match self {
            Self::Damaged => Verdict::Damaged,
            Self::Untrusted => Verdict::Untrusted,
            Self::UnexpectedCode
            | Self::UnapprovedChange
            | Self::UnaccountedEntry
            | Self::RefutedTime
            | Self::Uncovered
            | Self::Exception => Verdict::Drifted,
            Self::UnfinishedTail => Verdict::Unfinished,
        }
    }
}

impl Report {
    /// The gravest thing to say of the log.
    pub fn verdict(&self) -> Verdict {
        self.objections()
            .first()
            .map_or(Verdict::Intact, |gravest| gravest.verdict())
    }

    /// All that stands against exit code 0, gravest first.
    pub fn objections(&self) -> Vec<Objection> {
        let has_exception = self.exceptions.iter().any(|own| own.ground.is_objection());
        let rules = [
            (Objection::Damaged, self.status == Status::Damaged),
            (Objection::Untrusted, !self.trusted),
            (
                Objection::UnexpectedCode,
                self.served.iter().any(|served| served.unexpected),
            ),
            (
                Objection::UnapprovedChange,
                self.drift.iter().any(|finding| !finding.approved),
            ),
            (Objection::UnaccountedEntry, !self.unaccounted.is_empty()),
            (Objection::RefutedTime, !self.refuted.is_empty()),
            (
                Objection::Uncovered,
                self.gaps.iter().any(|gap| self.is_asked_about(gap)),
            ),
            (Objection::Exception, self.strict && has_exception),
            (Objection::UnfinishedTail, self.status == Status::Incomplete),
        ];
        rules
            .into_iter()
            .filter_map(|(objection, holds)| holds.then_some(objection))
            .collect()
    }

    /// With no period, the question is about each range's own days, unless it is the strict one.
    fn is_asked_about(&self, gap: &Gap) -> bool {
        let Gap::BetweenRanges { since, until, .. } = *gap else {
            return true;
        };
        let overlaps = self
            .period
            .since
            .is_none_or(|start| start <= since.max(until))
            && self.period.until.is_none_or(|end| end >= since.min(until));
        overlaps && (self.strict || self.period.is_bounded())
    }
}

/// What was read from one file, before anything is made of it.
pub(crate) struct Reading<'a> {
    pub(crate) tree: TreeHead,
    pub(crate) tally: Tally<'a>,
    pub(crate) drift: Drift,
    pub(crate) taints: Taints,
    /// Where the bytes, or a held checkpoint, first failed.
    pub(crate) problem: Option<Problem>,
    pub(crate) unfinished_bytes: u64,
}

/// The tree that the verified entries are in, and the keys that stand behind it.
#[derive(Default)]
pub(crate) struct TreeHead {
    pub(crate) origin: Option<String>,
    pub(crate) series: String,
    pub(crate) size: u64,
    pub(crate) root: Hash,
    pub(crate) keys: Vec<VerifierKey>,
    pub(crate) checkpoint: Option<Checkpoint>,
    pub(crate) follows: Option<Checkpoint>,
}

impl<'a> Reading<'a> {
    /// A proof or bundle that fails shows nothing.
    pub(crate) fn refuted(form: Form, problem: Problem, verifier: &'a Verifier<'_>) -> Self {
        Self {
            tree: TreeHead::default(),
            tally: Tally::new(form, verifier.options(), None),
            drift: Drift::default(),
            taints: Taints::default(),
            problem: Some(problem),
            unfinished_bytes: 0,
        }
    }
}

impl TreeHead {
    pub(crate) fn of(chain: &Chain) -> Self {
        Self {
            origin: (!chain.keys.is_empty()).then(|| chain.origin.clone()),
            series: chain.series.clone(),
            size: chain.tree.size(),
            root: chain.tree.root(),
            keys: chain.keys.clone(),
            checkpoint: chain.checkpoint.clone(),
            follows: chain.follows.clone(),
        }
    }

    /// The checkpoint in a log's last entry, if that is one.
    pub(crate) fn last_checkpoint(&self) -> Option<&Checkpoint> {
        self.checkpoint
            .as_ref()
            .filter(|last| last.size() + 1 == self.size)
    }
}

/// The verdict on what was read. It is an error if the file can't answer the question at all.
pub(crate) fn judge(reading: Reading<'_>, verifier: &Verifier<'_>) -> Result<Report, ReadError> {
    let Reading {
        tree,
        mut tally,
        drift,
        taints,
        mut problem,
        unfinished_bytes,
    } = reading;
    let options = verifier.options();
    let trusted = is_trusted(&tree, verifier) || is_vouched_for(&tally, verifier);

    let mut witnessed = Vec::new();
    if problem.is_none() {
        let notes = options
            .held
            .iter()
            .map(Held::checkpoint)
            .chain(&tree.checkpoint);
        let checked =
            check_signer(trusted, verifier.trust()).and_then(|()| check_predecessor(verifier));
        match checked.and_then(|()| tally.vouching.conclude(notes)) {
            Ok(cosigned) => witnessed = cosigned,
            Err(fault) => problem = Some(Problem::new(0, 0, fault)),
        }
    }

    let mut gaps = Vec::new();
    let mut anchor = None;
    if problem.is_none() {
        gaps = coverage::gaps(&tree, &tally, verifier)?;
        anchor = options
            .held
            .iter()
            .filter(|held| Some(held.checkpoint().origin()) == tree.origin.as_deref())
            .max_by_key(|held| held.checkpoint().size())
            .cloned();
    }

    let taint = if tally.form.shows_drift() {
        taints.iter().cloned().collect()
    } else {
        Vec::new()
    };
    let refuted = tally.vouching.refuted();
    let warnings = tally.warnings(&refuted);
    let mut report = Report {
        form: tally.form,
        status: status(problem.as_ref(), unfinished_bytes),
        entries: tally.entries(),
        origin: tree.origin,
        size: tree.size,
        root: tree.root,
        keys: tree.keys,
        trusted,
        problem,
        unfinished_bytes,
        checkpoint: tree.checkpoint,
        anchor,
        follows: tree.follows,
        predecessor: Predecessor::Missing,
        times: tally.times.span(),
        kinds: tally.kinds(),
        lost: tally.lost,
        tool_calls: tally.tool_calls,
        housekeeping: tally.housekeeping,
        strict: verifier.is_strict(),
        exceptions: Vec::new(),
        together: None,
        rotated_to: None,
        start: verifier.first_state(tally.form).drift,
        drift: Vec::new(),
        servers: drift,
        taint,
        period: options.period,
        served: Vec::new(),
        witnessed,
        refuted: refuted
            .into_iter()
            .filter(|time| time.bears_on(options.period))
            .collect(),
        gaps,
        unaccounted: tally.unaccounted(),
        warnings: warnings.first,
        warning_count: warnings.count,
        grants: tally.grants,
        successor: tally.closing.map(|(_, origin)| origin),
        series: tree.series,
        horizon: tally.horizon,
        expected: options.expected.clone(),
    };
    report.weigh_drift();
    Ok(report)
}

fn status(problem: Option<&Problem>, unfinished_bytes: u64) -> Status {
    match (problem, unfinished_bytes) {
        (Some(_), _) => Status::Damaged,
        (None, 0) => Status::Intact,
        (None, _) => Status::Incomplete,
    }
}

fn is_trusted(tree: &TreeHead, verifier: &Verifier<'_>) -> bool {
    let trust = verifier.trust();
    let has_trusted_key = tree.keys.iter().any(|key| trust.keys().contains(key));
    // This is all that a retired key is still good for.
    let ends_as_remembered = tree.last_checkpoint().is_some_and(|last| {
        verifier
            .options()
            .held
            .contains(&Held::Remembered(last.clone()))
    });
    has_trusted_key || (matches!(trust, Trust::Known(_)) && ends_as_remembered)
}

/// An archive is trusted with its successor, as the entries before a rotation are with those after it.
fn is_vouched_for(tally: &Tally<'_>, verifier: &Verifier<'_>) -> bool {
    let vouched = verifier.peers().and_then(|peers| peers.vouched_size);
    let closing = tally.closing.as_ref();
    closing.is_some_and(|(seq, _)| vouched == Some(seq + 1))
}

fn check_signer(trusted: bool, trust: &Trust) -> Result<(), Fault> {
    match trust {
        Trust::Only(_) if !trusted => Err(Fault::WrongSigner),
        _ => Ok(()),
    }
}

fn check_predecessor(verifier: &Verifier<'_>) -> Result<(), Fault> {
    match verifier.peers().and_then(|peers| peers.late_approval) {
        Some(seq) => Err(Fault::Outlived { seq }),
        None => Ok(()),
    }
}

impl Report {
    /// Says what served the period, and which changes bear on it, by what is known of the servers.
    fn weigh_drift(&mut self) {
        self.served = self.servers.served();
        for row in &mut self.served {
            row.unexpected = !self.expected.is_empty() && !self.expected.contains(&row.digest);
            if !self.form.shows_drift() {
                row.standing = Acceptance::NotEvaluated;
            }
        }
        if self.form.shows_drift() {
            self.exceptions = self.servers.exceptions();
            self.drift = self.servers.findings_through(self.horizon);
            self.drift
                .retain(|finding| self.servers.bears_on(finding, self.period, &self.served));
        }
    }
}
