//! What verification found.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    Checkpoint, Hash, Held, Period, Problem, RefutedTime, Tainted, VerifierKey, Warning, Witnessed,
    body::GrantRecord,
    drift::{Drift, Exception, Finding, Scope, Served},
};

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
        let seqs = if let Self::Range { first, last, .. } = self {
            Some((first, last))
        } else {
            None
        };
        Scope {
            period,
            seqs,
            has_exceptions: true,
        }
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

/// Something that the evidence says nothing about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Gap {
    /// The period ends before the log begins.
    BeforeLog {
        /// When the log begins.
        until: u64,
    },
    /// The period starts in the log that this one succeeds, and that is not at hand.
    InPredecessor {
        /// When this log begins.
        until: u64,
    },
    /// The period goes on after the last entry.
    AfterEnd {
        /// The time of that entry.
        since: u64,
    },
    /// A range can't show that it has all the earlier entries that are needed to read it.
    Context,
    /// Entries between this range and an earlier one that was given with it.
    BetweenRanges {
        /// When the earlier range ends.
        since: u64,
        /// When this one begins.
        until: u64,
        /// The first entry that neither has.
        first: u64,
        /// The last.
        last: u64,
    },
    /// The period starts before this range does. [`verify_set`](crate::verify_set) leaves none of these.
    BeforeRange,
    /// The period goes on after this range. The same holds.
    AfterRange,
    /// For the strict verdict: the period starts before anything was recorded.
    LateStart {
        /// When the log begins.
        until: u64,
    },
    /// For the strict verdict: the file has only chosen entries.
    Chosen,
}

/// What several files of one log cover together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Together {
    /// How many files they are. They are of one history.
    pub files: u64,
    /// Their first entry.
    pub first: u64,
    /// Their last.
    pub last: u64,
    /// Their earliest time.
    pub since: u64,
    /// Their latest.
    pub until: u64,
    /// How many runs of entries between those none of them has.
    pub gaps: u64,
}

/// Whether the log that a log succeeds was checked along with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Predecessor {
    /// No file of it was given.
    #[default]
    Missing,
    /// It ends where the successor says, and the successor was judged by what it had accepted.
    Confirmed,
    /// The file that was given for it is damaged, or doesn't show its end.
    Unconfirmed,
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
    /// Whether that log was checked too.
    pub predecessor: Predecessor,
    /// If it ends as an archive: the origin of the log that took its place.
    pub successor: Option<String>,
    /// The earliest and the latest time that an entry claims, apart from times that a clock went back on.
    pub times: Option<(u64, u64)>,
    /// How many entries there are of each kind. Kinds that this release doesn't know are `unknown`.
    pub kinds: BTreeMap<&'static str, u64>,
    /// How many calls have the outcome `lost`.
    pub lost: u64,
    /// How many calls are of a tool.
    pub tool_calls: u64,
    /// How many are handshakes, pings and listings.
    pub housekeeping: u64,
    /// What the entries show of each server.
    pub servers: Drift,
    /// The changes among that which bear on the period, in the order of the log.
    pub drift: Vec<Finding>,
    /// The grant of each server's latest session, if that had one.
    pub grants: BTreeMap<String, GrantRecord>,
    /// The scopes that are tainted at the end of a log or a range.
    pub taint: Vec<Tainted>,
    /// The period that was asked about.
    pub period: Period,
    /// The code that served calls in it.
    pub served: Vec<Served>,
    /// Whether the [strict verdict](crate::Verifier::strict) was asked for.
    pub strict: bool,
    /// What ran in the period without having been approved beforehand, or with less protection.
    pub exceptions: Vec<Exception>,
    /// For the last of several ranges of one log: what they cover together.
    pub together: Option<Together>,
    /// If it is not trusted: the trusted key that another file of the set shows its own to be rotated to.
    pub rotated_to: Option<VerifierKey>,
    /// How far each witness that was asked for vouches.
    pub witnessed: Vec<Witnessed>,
    /// The times that their cosignatures refute, where that bears on the period.
    pub refuted: Vec<RefutedTime>,
    /// What the evidence says nothing about.
    pub gaps: Vec<Gap>,
    /// The first entries that bear on the period, and can't be read or tied to a session.
    pub unaccounted: Vec<Warning>,
    /// The first warnings.
    pub warnings: Vec<Warning>,
    /// How many warnings there are in all.
    pub warning_count: u64,
    /// The period's last entry.
    pub(crate) horizon: u64,
    pub(crate) expected: Vec<Hash>,
    pub(crate) series: String,
    /// What was known before its first entry.
    pub(crate) start: Drift,
}

impl Report {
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
}
