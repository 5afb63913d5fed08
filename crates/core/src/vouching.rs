//! Follows what witnesses vouch for, as entries go by: how many entries, and by when.

use std::{cmp::Reverse, collections::VecDeque};

use serde::Serialize;

use crate::{Checkpoint, Fault, Hash, Period, WitnessKey, entry::Place, times::CLOCK_SLACK};

/// A cosignature counts if it is entered within this many checkpoints of its own.
const RECENT_CHECKPOINTS: usize = 4096;

/// How far a witness vouches for a log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Witnessed {
    /// The witness.
    pub key: WitnessKey,
    /// It saw this many entries.
    pub size: u64,
    /// They existed by this time on its own clock, in microseconds since 1970.
    pub time: u64,
    /// Whether they take in every receipt that was asked about, and that time is after the period.
    pub complete: bool,
}

/// An entry that is dated after a cosignature that covers it, or before one that it follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RefutedTime {
    /// The entry.
    pub seq: u64,
    /// The time that it claims.
    pub claimed: u64,
    /// The time of the cosignature.
    pub cosigned: u64,
}

impl RefutedTime {
    /// Whether the entry claims to be in `period`, or may really be.
    pub(crate) fn bears_on(&self, period: Period) -> bool {
        let may_really_be = if self.claimed > self.cosigned {
            period.since.is_none_or(|since| since <= self.cosigned)
        } else {
            period.until.is_none_or(|until| until >= self.cosigned)
        };
        may_really_be || period.contains(self.claimed)
    }
}

/// A witness's word that the log had `size` entries by `time`.
#[derive(Clone, Copy)]
struct Cosigned {
    size: u64,
    time: u64,
}

/// A `checkpoint` entry.
struct Recent {
    size: u64,
    root: Hash,
    /// Of the entries that it covers, the one with the latest time.
    latest: Place,
}

pub(crate) struct Vouching<'a> {
    /// Each with its earliest cosignature that covers the most receipts.
    witnesses: Vec<(&'a WitnessKey, Option<Cosigned>)>,
    recent: VecDeque<Recent>,
    /// The first and last receipt that is asked about.
    receipts: Option<(u64, u64)>,
    /// The end of the period that is asked about.
    until: Option<u64>,
    contradiction: Option<Fault>,
    /// The cosignatures that are known beforehand, since they are on no entry.
    ceilings: Vec<Cosigned>,
    /// The latest time of a cosignature that was entered. Later entries can't be older.
    floor: u64,
    /// The entry with the latest time so far, and the one that is being read.
    latest: Place,
    current: Place,
    /// Of each sort, the one that reaches furthest into the other entries' time.
    postdated: Option<RefutedTime>,
    backdated: Option<RefutedTime>,
}

impl<'a> Vouching<'a> {
    pub(crate) fn new<'n>(
        keys: &'a [WitnessKey],
        until: Option<u64>,
        notes: impl Iterator<Item = &'n Checkpoint>,
    ) -> Self {
        Self {
            witnesses: keys.iter().map(|key| (key, None)).collect(),
            recent: VecDeque::new(),
            receipts: None,
            until,
            contradiction: None,
            ceilings: notes
                .flat_map(|note| keys.iter().filter_map(|key| cosigned(key, note)))
                .collect(),
            floor: 0,
            latest: Place::default(),
            current: Place::default(),
            postdated: None,
            backdated: None,
        }
    }

    /// Comes before anything else is said of the entry.
    #[inline]
    pub(crate) fn entry(&mut self, place: Place) {
        if self.witnesses.is_empty() {
            return;
        }
        if self.current.time > self.latest.time {
            self.latest = self.current;
        }
        self.current = place;
        let ceilings = self
            .ceilings
            .iter()
            .filter(|ceiling| place.seq < ceiling.size);
        if let Some(ceiling) = ceilings.map(|ceiling| ceiling.time).min() {
            self.check_not_after(place, ceiling);
        }
        if place.time.saturating_add(CLOCK_SLACK) < self.floor {
            let refuted = RefutedTime {
                seq: place.seq,
                claimed: place.time,
                cosigned: self.floor,
            };
            self.backdated.get_or_insert(refuted);
        }
    }

    pub(crate) fn receipt(&mut self, seq: u64) {
        self.receipts.get_or_insert((seq, seq)).1 = seq;
    }

    /// A checkpoint that the entries agree with.
    pub(crate) fn checkpoint(&mut self, note: &Checkpoint) {
        self.recent.truncate(RECENT_CHECKPOINTS - 1);
        self.recent.push_front(Recent {
            size: note.size(),
            root: note.root(),
            latest: self.latest,
        });
    }

    /// The note in the `cosignature` entry at `seq`, which may be of another history.
    pub(crate) fn entered(&mut self, note: &Checkpoint, seq: u64) {
        let times = Vec::from_iter(
            self.witnesses
                .iter()
                .filter_map(|(key, _)| key.cosigned(note)),
        );
        let size = note.size();
        let own = self.recent.iter().find(|own| own.size == size);
        match own.map(|own| (own.root == note.root(), own.latest)) {
            Some((true, latest)) => {
                self.credit(note);
                for time in times {
                    self.check_not_after(latest, time);
                    self.floor = self.floor.max(time);
                }
            }
            // Its checkpoint is too old, or was left out.
            None if size <= seq => {}
            _ if times.is_empty() => {}
            _ => _ = self.contradiction.get_or_insert(Fault::Fork { size }),
        }
    }

    /// Takes in `notes`, which the entries agree with. Each witness must cover the first receipt.
    pub(crate) fn conclude<'n>(
        &mut self,
        notes: impl Iterator<Item = &'n Checkpoint>,
    ) -> Result<Vec<Witnessed>, Fault> {
        for note in notes {
            self.credit(note);
        }
        if let Some(fault) = self.contradiction.take() {
            return Err(fault);
        }
        let (first, last) = self.receipts.unwrap_or_default();
        let witnessed = |&(key, best): &(&WitnessKey, Option<Cosigned>)| match best {
            Some(Cosigned { size, time }) if size > first => {
                let complete = size > last && Some(time) > self.until;
                Ok(Witnessed {
                    key: key.clone(),
                    size,
                    time,
                    complete,
                })
            }
            _ => Err(Fault::NotCosigned {
                witness: key.name().to_owned(),
            }),
        };
        self.witnesses.iter().map(witnessed).collect()
    }

    pub(crate) fn refuted(&self) -> Vec<RefutedTime> {
        self.postdated.into_iter().chain(self.backdated).collect()
    }

    fn credit(&mut self, note: &Checkpoint) {
        let needed = self.receipts.map_or(0, |(_, last)| last + 1);
        let until = self.until;
        let rank = |own: &Cosigned| {
            (
                own.size.min(needed),
                Some(own.time) > until,
                Reverse(own.time),
            )
        };
        for (key, best) in &mut self.witnesses {
            *best = cosigned(key, note)
                .into_iter()
                .chain(*best)
                .max_by_key(rank);
        }
    }

    fn check_not_after(&mut self, place: Place, cosigned: u64) {
        let is_later = self.postdated.is_none_or(|known| cosigned > known.cosigned);
        if place.time > cosigned.saturating_add(CLOCK_SLACK) && is_later {
            self.postdated = Some(RefutedTime {
                seq: place.seq,
                claimed: place.time,
                cosigned,
            });
        }
    }
}

fn cosigned(key: &WitnessKey, note: &Checkpoint) -> Option<Cosigned> {
    Some(Cosigned {
        size: note.size(),
        time: key.cosigned(note)?,
    })
}
