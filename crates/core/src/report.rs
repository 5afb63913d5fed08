//! What verification found.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    Checkpoint, Hash, Held, Period, Problem, Trust, VerifierKey, Witnessed,
    chain::Chain,
    drift::{Drift, Finding, Scope, Served},
};

/// A report lists this many warnings, and counts the rest.
const MAX_WARNINGS: usize = 20;

/// How much of a log a file holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Form {
    /// All of it.
    #[default]
    Log,
    /// A bundle with every entry from one to another, and the earlier ones needed to read them.
    Range {
        /// The first entry.
        first: u64,
        /// The last.
        last: u64,
        /// Whether it shows that none of those earlier entries is missing.
        whole_context: bool,
    },
    /// A bundle of chosen entries.
    Selection,
    /// One entry.
    Proof,
}

impl Form {
    /// Whether it has the entries that drift is computed from.
    pub fn shows_drift(self) -> bool {
        matches!(self, Self::Log | Self::Range { .. })
    }

    pub(crate) fn scope(self, period: Period) -> Scope {
        let seqs =
            if let Self::Range { first, last, .. } = self { Some((first, last)) } else { None };
        Scope { period, seqs }
    }
}

/// The state of a log's bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Every check passed.
    Intact,
    /// Every check passed, up to an unfinished tail.
    Incomplete,
    /// A check failed.
    #[default]
    Damaged,
}

/// The gravest thing to say of a log. Graver verdicts compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Intact and trusted, with no drift that awaits approval.
    Intact,
    /// The same, up to an unfinished tail.
    Unfinished,
    /// Intact and trusted, with drift that nobody approved or code that was not expected.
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

/// Something in an entry that this release couldn't use. It is not damage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Warning {
    /// The entry.
    pub seq: u64,
    /// What is the matter with it.
    pub reason: &'static str,
}

/// What verification found. Its figures cover the verified entries alone.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// What was verified.
    pub form: Form,
    /// The state of the log's bytes.
    pub status: Status,
    /// How many entries verified.
    pub entries: u64,
    /// The log's origin, if its genesis verified.
    pub origin: Option<String>,
    /// How many entries the tree has: more than that, if the file is only part of a log.
    pub size: u64,
    /// The tree's root.
    pub root: Hash,
    /// The succession of keys; the last is current.
    pub keys: Vec<VerifierKey>,
    /// Whether a trusted key stands behind the entries.
    pub trusted: bool,
    /// Why the log is damaged.
    pub problem: Option<Problem>,
    /// The length of an unfinished tail.
    pub unfinished_bytes: u64,
    /// The log's latest checkpoint.
    pub checkpoint: Option<Checkpoint>,
    /// The furthest held checkpoint, up to which a cut is ruled out. None for a damaged log.
    pub anchor: Option<Held>,
    /// The last good checkpoint of the log that this one claims to succeed.
    pub follows: Option<Checkpoint>,
    /// The earliest and the latest time that an entry claims.
    pub times: Option<(u64, u64)>,
    /// How many entries there are of each kind. Kinds that this release doesn't know are `unknown`.
    pub kinds: BTreeMap<&'static str, u64>,
    /// How many calls have the outcome `lost`.
    pub lost: u64,
    /// What the entries show of each server.
    pub servers: Drift,
    /// The changes among that which bear on the period, in the order of the log.
    pub drift: Vec<Finding>,
    /// The period that was asked about.
    pub period: Period,
    /// The code that served calls in it.
    pub served: Vec<Served>,
    /// How far each witness that was asked for vouches.
    pub witnessed: Vec<Witnessed>,
    /// The first warnings.
    pub warnings: Vec<Warning>,
    /// How many warnings there are in all.
    pub warning_count: u64,
}

impl Report {
    /// The gravest thing to say of the log.
    pub fn verdict(&self) -> Verdict {
        match self.status {
            Status::Damaged => Verdict::Damaged,
            _ if !self.trusted => Verdict::Untrusted,
            _ if self.drift.iter().any(|finding| !finding.approved) => Verdict::Drifted,
            _ if self.served.iter().any(|served| served.unexpected) => Verdict::Drifted,
            Status::Incomplete => Verdict::Unfinished,
            Status::Intact => Verdict::Intact,
        }
    }

    /// The time of the last entry, if the period that was asked about goes on after it.
    pub fn ends_early(&self) -> Option<u64> {
        self.times
            .map(|(_, last)| last)
            .filter(|last| self.period.until.or(self.period.since) > Some(*last))
    }

    /// How many entries there are of `kind`.
    pub fn count(&self, kind: &str) -> u64 {
        self.kinds.get(kind).copied().unwrap_or(0)
    }

    /// A proof or bundle that fails shows nothing.
    pub(crate) fn refuted(form: Form, problem: Problem) -> Self {
        Self { form, problem: Some(problem), ..Self::default() }
    }

    /// The part that the chain alone tells.
    pub(crate) fn of_chain(chain: &Chain, trust: &Trust, held: &[Held]) -> Self {
        Self {
            origin: (!chain.keys.is_empty()).then(|| chain.origin.clone()),
            size: chain.tree.size(),
            root: chain.tree.root(),
            keys: chain.keys.clone(),
            trusted: trust.covers(chain, held),
            checkpoint: chain.checkpoint.clone(),
            follows: chain.follows.clone(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Warnings {
    pub(crate) first: Vec<Warning>,
    pub(crate) count: u64,
}

impl Warnings {
    pub(crate) fn add(&mut self, seq: u64, reason: &'static str) {
        self.count += 1;
        if self.first.len() < MAX_WARNINGS {
            self.first.push(Warning { seq, reason });
        }
    }
}
