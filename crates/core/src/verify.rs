//! The verdict on a whole log: its integrity, who signed it, and what it shows.

use std::{collections::BTreeMap, io::Read};

use serde::Serialize;

use crate::{
    Checkpoint, Ending, Fault, Hash, Held, Problem, ReadError, ReadOptions, State, Value,
    VerifiedEntry, VerifierKey,
    body::{self, Body},
    chain::Chain,
    drift::{Drift, Finding},
};

/// A report lists this many warnings, and counts the rest.
const MAX_WARNINGS: usize = 20;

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

/// The state of a log's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Every check passed.
    Intact,
    /// Every check passed, up to an unfinished tail.
    Incomplete,
    /// A check failed.
    Damaged,
}

/// The gravest thing to say of a log. Graver verdicts compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Intact and trusted, with no drift that awaits approval.
    Intact,
    /// The same, up to an unfinished tail.
    Unfinished,
    /// Intact and trusted, with drift that nobody approved.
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
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The state of the log's bytes.
    pub status: Status,
    /// How many entries verified.
    pub entries: u64,
    /// The log's origin, if its genesis verified.
    pub origin: Option<String>,
    /// The Merkle root over the verified entries.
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
    /// The changes among that, in the order of the log.
    pub drift: Vec<Finding>,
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
            Status::Incomplete => Verdict::Unfinished,
            Status::Intact => Verdict::Intact,
        }
    }

    /// How many entries there are of `kind`.
    pub fn count(&self, kind: &str) -> u64 {
        self.kinds.get(kind).copied().unwrap_or(0)
    }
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
    let mut state = State::default();
    let mut tally = Tally::default();
    let ending = state.read(source, options, |entry| {
        tally.add(entry);
        visit(entry);
    })?;
    let State { chain, drift, .. } = state;
    let (mut problem, unfinished_bytes) = match ending {
        Ending::Complete => (None, 0),
        Ending::Unfinished(bytes) => (None, bytes),
        Ending::Hole(problem) | Ending::Damaged(problem) => (Some(problem), 0),
    };
    let trusted = trust.covers(&chain, &options.held);
    if !trusted && matches!(trust, Trust::Only(_)) {
        problem.get_or_insert(Problem { seq: 0, offset: 0, fault: Fault::WrongSigner });
    }
    let furthest = options.held.iter().max_by_key(|held| held.checkpoint().size());
    Ok(Report {
        status: match (&problem, unfinished_bytes) {
            (Some(_), _) => Status::Damaged,
            (None, 0) => Status::Intact,
            (None, _) => Status::Incomplete,
        },
        entries: chain.tree.size(),
        origin: (!chain.keys.is_empty()).then_some(chain.origin),
        root: chain.tree.root(),
        keys: chain.keys,
        trusted,
        anchor: furthest.filter(|_| problem.is_none()).cloned(),
        problem,
        unfinished_bytes,
        checkpoint: chain.checkpoint,
        follows: chain.follows,
        times: tally.times,
        kinds: KINDS.into_iter().zip(tally.kinds).filter(|(_, count)| *count > 0).collect(),
        lost: tally.lost,
        drift: drift.findings(),
        warnings: drift.warnings.first.clone(),
        warning_count: drift.warnings.count,
        servers: drift,
    })
}

impl Trust {
    fn covers(&self, chain: &Chain, held: &[Held]) -> bool {
        let (Self::Only(keys) | Self::Known(keys)) = self;
        // This is all that a retired key is still good for.
        let ends_as_remembered = chain.checkpoint.as_ref().is_some_and(|last| {
            last.size() + 1 == chain.tree.size() && held.contains(&Held::Remembered(last.clone()))
        });
        chain.keys.iter().any(|key| keys.contains(key))
            || (matches!(self, Self::Known(_)) && ends_as_remembered)
    }
}

/// The commonest first, and last the name for all others.
const KINDS: [&str; 18] = [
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
    body::Revocation::KIND,
    body::Spent::KIND,
    body::CHECKPOINT,
    body::ROTATE,
    body::GENESIS,
    "unknown",
];

#[derive(Default)]
struct Tally {
    kinds: [u64; KINDS.len()],
    times: Option<(u64, u64)>,
    lost: u64,
}

impl Tally {
    fn add(&mut self, entry: &VerifiedEntry<'_>) {
        self.kinds
            [KINDS.iter().position(|kind| *kind == entry.kind()).unwrap_or(KINDS.len() - 1)] += 1;
        let (earliest, latest) = self.times.unwrap_or((u64::MAX, 0));
        self.times = Some((earliest.min(entry.time()), latest.max(entry.time())));
        if entry.kind() == body::CallResult::KIND {
            self.lost +=
                u64::from(entry.body().get("outcome").and_then(Value::text) == Some("lost"));
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Warnings {
    first: Vec<Warning>,
    count: u64,
}

impl Warnings {
    pub(crate) fn add(&mut self, seq: u64, reason: &'static str) {
        self.count += 1;
        if self.first.len() < MAX_WARNINGS {
            self.first.push(Warning { seq, reason });
        }
    }
}
