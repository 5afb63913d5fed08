//! One streaming pass over a log, or over what was added to it.

mod held;
mod scan;
mod tail;

use std::{
    io::{self, Read},
    mem,
    ops::ControlFlow::{self, Break, Continue},
};

pub(crate) use held::Comparison;
pub use held::Held;
use scan::Chunk;
use serde::{Deserialize, Serialize};

use crate::{
    Checkpoint, Draft, DraftError, Fault, GrantUse, Hash, Malformed, Period, Problem,
    VerifiedEntry, VerifierKey, WitnessKey,
    body::{GENESIS, ROTATE},
    chain::{Chain, Scanned},
    drift::Drift,
    entry::Place,
    flaw::Flaw,
    record::Record,
    tree::leaf_hash,
};

/// How much is read, scanned and vouched for at a time.
const CHUNK_BYTES: u64 = 1 << 20;

/// Left free before what is read, for the entry that the last read cut in two. Most fit.
const ROOM_BYTES: usize = 1024;

/// How to read a log.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// Checkpoints from outside the log, which it must agree with.
    pub held: Vec<Held>,
    /// Check every entry's signature, not only those that vouch for the rest.
    pub every_signature: bool,
    /// How many threads may scan and hash; 0 and 1 start none. It changes no result.
    pub threads: usize,
    /// For a report: the period whose calls and drift it is about.
    pub period: Period,
    /// For a report: if there are any, no other server digest may have served a call.
    pub expected: Vec<Hash>,
    /// For a report: each of these must have cosigned.
    pub witnesses: Vec<WitnessKey>,
}

/// Why a log got no verdict.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The source failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The log is in a format that this release can't judge.
    #[error(
        "it states format version {0}, but this release knows only version 1; \
         upgrade mcp-receipt, unless that byte is damaged"
    )]
    Version(u64),
    /// A period or its code was asked about, and the file can't show that it has all of that.
    #[error(
        "it doesn't hold all the entries that this asks about; ask for a bundle that was made \
         with only --since and --until and reaches as far, or ask with --since and --until about \
         the days that this one holds"
    )]
    Period,
    /// A proof was held against a checkpoint of another size.
    #[error("a proof can be compared only with its own checkpoint; ask for a bundle")]
    Incomparable,
}

/// What follows the verified entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Nothing.
    Complete,
    /// This many bytes of a write that never finished.
    Unfinished(u64),
    /// Damage that starts with a run of zeros, past all held checkpoints, as a power cut leaves.
    Hole(Problem),
    /// Any other damage, or a contradiction of a held checkpoint.
    Damaged(Problem),
}

/// The place and hash of an entry, by which a log is known again.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Landmark {
    /// Where the entry starts.
    pub offset: u64,
    /// Its length.
    pub length: u64,
    pub(crate) leaf: Hash,
}

impl Landmark {
    /// Whether `source`, read from [`offset`](Self::offset), starts with that entry.
    pub fn starts(&self, source: impl Read) -> io::Result<bool> {
        let mut bytes = Vec::with_capacity(self.length as usize);
        source.take(self.length).read_to_end(&mut bytes)?;
        Ok(leaf_hash(&bytes) == self.leaf)
    }
}

/// What is known from the verified part of a log. The default knows nothing yet.
///
/// It serializes, so that a writer can cache it; such a cache must be authenticated, and its
/// form may change between releases.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub(crate) chain: Chain,
    pub(crate) drift: Drift,
    grants: GrantUse,
}

impl State {
    /// Verifies `source`, which starts at byte [`length`](Self::length) of the log, and passes
    /// each entry to `visit` once a signature has vouched for it.
    pub fn read(
        &mut self,
        source: impl Read,
        options: &ReadOptions,
        mut visit: impl FnMut(&VerifiedEntry<'_>),
    ) -> Result<Ending, ReadError> {
        self.read_records(source, options, |read| visit(read.entry))
    }

    /// As [`read`](Self::read), with what was made of each entry.
    pub(crate) fn read_records(
        &mut self,
        source: impl Read,
        options: &ReadOptions,
        visit: impl FnMut(Observed<'_, '_>),
    ) -> Result<Ending, ReadError> {
        let mut pass = Pass {
            source,
            options,
            comparison: Comparison::new(&options.held, &self.chain),
            visit,
            ahead: Vec::new(),
            has_more: true,
        };
        pass.read_ahead()?;
        // Buffers take turns: one is scanned while the entries of another are linked, and a third is filled.
        let (mut first, mut second) = (Vec::new(), Vec::new());
        let mut step = Continue(scan::scan(&[], 0, || ()).0);
        let ending = loop {
            step = match step {
                Continue(chunk) => match pass.advance(self, chunk, &mut first)? {
                    Continue(chunk) => pass.advance(self, chunk, &mut second)?,
                    Break(ending) => break ending,
                },
                Break(ending) => break ending,
            };
        };
        Ok(pass.comparison.conclude(&self.chain, ending))
    }

    /// How many entries are verified.
    pub fn entries(&self) -> u64 {
        self.chain.tree.size()
    }

    /// How many bytes they take.
    pub fn length(&self) -> u64 {
        self.chain.length()
    }

    /// The log's origin; empty until its genesis is verified.
    pub fn origin(&self) -> &str {
        &self.chain.origin
    }

    /// The key that must sign the next entry.
    pub fn key(&self) -> Option<&VerifierKey> {
        self.chain.keys.last()
    }

    /// The latest checkpoint.
    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.chain.checkpoint.as_ref()
    }

    /// The genesis entry and the last one.
    pub fn landmarks(&self) -> [Landmark; 2] {
        [self.chain.first, self.chain.last]
    }

    /// The leaf hash of the last entry, which stands for the whole log.
    pub fn head(&self) -> Hash {
        self.chain.last.leaf
    }

    /// What the entries show of each server.
    pub fn drift(&self) -> &Drift {
        &self.drift
    }

    /// What the entries show of grants.
    pub fn grants(&self) -> &GrantUse {
        &self.grants
    }

    /// Writes into a successor log what must outlast this one: baselines, revocations and counts.
    pub fn carry_over(&self, successor: &mut Draft<'_>) -> Result<(), DraftError> {
        self.drift.carry_over(successor)?;
        self.grants.carry_over(successor)
    }

    /// Takes in an entry that is linked already, and says what is odd about it.
    pub(crate) fn observe(&mut self, place: Place, record: &Record<'_>) -> Option<Flaw> {
        self.grants.observe(place.seq, record);
        let unused = self.drift.observe(place, record).err();
        unused.or(record.flaw())
    }

    fn accept(
        &mut self,
        entries: &[Scanned<'_>],
        options: &ReadOptions,
        comparison: &mut Comparison<'_>,
        visit: &mut impl FnMut(Observed<'_, '_>),
    ) -> Result<(), Fault> {
        // An entry that changes the key is a run of its own, so that each run has one key.
        for run in entries.chunk_by(|a, b| !changes_key(a) && !changes_key(b)) {
            let mut offset = self.length();
            let (vouched, verdict) = self.vouch(run, options, comparison);
            for &Scanned { entry, leaf } in &run[..vouched] {
                let record = Record::read(&entry);
                let flaw = self.observe(entry.place(), &record);
                visit(Observed {
                    entry: &VerifiedEntry {
                        entry,
                        leaf,
                        offset,
                    },
                    record: &record,
                    flaw,
                });
                offset += entry.bytes.len() as u64;
            }
            verdict?;
        }
        Ok(())
    }

    /// Links as much of `run` as a signature vouches for, and returns how many entries that is.
    fn vouch(
        &mut self,
        run: &[Scanned<'_>],
        options: &ReadOptions,
        comparison: &mut Comparison<'_>,
    ) -> (usize, Result<(), Fault>) {
        // Without the keys: a run that may be undone leaves them alone, and there may be many.
        let keys = mem::take(&mut self.chain.keys);
        let before = self.chain.clone();
        self.chain.keys = keys;
        let mut link = |chain: &mut Chain, entries: &[Scanned<'_>]| {
            entries
                .iter()
                .try_for_each(|scanned| chain.link(scanned).map(|()| comparison.observe(chain)))
        };
        let verdict = link(&mut self.chain, run);
        let linked = &run[..(self.entries() - before.tree.size()) as usize];
        let vouched = match self
            .chain
            .keys
            .last()
            .filter(|_| !linked.first().is_some_and(changes_key))
        {
            Some(key) if options.every_signature => {
                scan::count_signed(linked, key, options.threads)
            }
            Some(key) => linked
                .iter()
                .rposition(|last| last.entry.is_signed_by(key))
                .map_or(0, |last| last + 1),
            None => linked.len(),
        };
        if vouched == linked.len() {
            return (vouched, verdict);
        }
        self.chain = Chain {
            keys: mem::take(&mut self.chain.keys),
            ..before
        };
        (
            vouched,
            link(&mut self.chain, &run[..vouched]).and(Err(Fault::Signature)),
        )
    }
}

/// An entry that a [`State`] has taken in.
#[derive(Clone, Copy)]
pub(crate) struct Observed<'r, 'a> {
    pub(crate) entry: &'r VerifiedEntry<'a>,
    pub(crate) record: &'r Record<'a>,
    pub(crate) flaw: Option<Flaw>,
}

/// One call of [`State::read`].
struct Pass<'a, R, V> {
    source: R,
    options: &'a ReadOptions,
    comparison: Comparison<'a>,
    visit: V,
    /// What follows the bytes that are scanned, after [`ROOM_BYTES`].
    ahead: Vec<u8>,
    /// Stopping at the first short read keeps a growing file from changing the verdict.
    has_more: bool,
}

impl<R: Read, V: FnMut(Observed<'_, '_>)> Pass<'_, R, V> {
    /// Takes `chunk` into `state` and reads on, while the one after it is scanned in `buffer`.
    fn advance<'b>(
        &mut self,
        state: &mut State,
        chunk: Chunk<'_>,
        buffer: &'b mut Vec<u8>,
    ) -> Result<ControlFlow<Ending, Chunk<'b>>, ReadError> {
        let goes_on = self.ahead.len() > ROOM_BYTES && chunk.stop == Malformed::Truncated.into();
        mem::swap(buffer, &mut self.ahead);
        let left = &chunk.bytes[chunk.length..];
        let unused = ROOM_BYTES.saturating_sub(left.len());
        buffer.splice(unused..ROOM_BYTES, left.iter().copied());
        let (bytes, start, options) = (&buffer[unused..], state.length(), self.options);
        let (next, accepted) =
            scan::scan(if goes_on { bytes } else { &[] }, options.threads, || {
                let accepted = state.accept(
                    &chunk.entries,
                    options,
                    &mut self.comparison,
                    &mut self.visit,
                );
                accepted.map(|()| goes_on.then(|| self.read_ahead()))
            });
        let fault = match accepted {
            Ok(Some(read)) => return Ok(read.map(|()| Continue(next))?),
            Ok(None) => chunk.stop,
            Err(fault) => fault,
        };
        let rest = [
            &chunk.bytes[(state.length() - start) as usize..chunk.length],
            bytes,
        ]
        .concat();
        let unread = self
            .source
            .by_ref()
            .take(if self.has_more { u64::MAX } else { 0 });
        Ok(Break(tail::judge(&state.chain, fault, rest, unread)?))
    }

    fn read_ahead(&mut self) -> io::Result<()> {
        self.ahead.resize(ROOM_BYTES, 0);
        if self.has_more {
            let read = self
                .source
                .by_ref()
                .take(CHUNK_BYTES)
                .read_to_end(&mut self.ahead)?;
            self.has_more = read as u64 == CHUNK_BYTES;
        }
        Ok(())
    }
}

/// The chain checks such an entry's signature as it links it.
fn changes_key(scanned: &Scanned<'_>) -> bool {
    matches!(scanned.entry.kind, GENESIS | ROTATE)
}

impl Chain {
    /// `fault`, placed just after the verified entries.
    fn problem(&self, fault: Fault) -> Problem {
        Problem {
            seq: self.tree.size(),
            offset: self.length(),
            fault,
        }
    }
}
