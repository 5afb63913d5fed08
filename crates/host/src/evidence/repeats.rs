//! Works out which sessions before a range a bundle can do without.

use std::{collections::BTreeSet, mem};

use mcp_receipt_core::{
    body::{Body, Close, Session, Surface},
    bundle::Sieve,
};

use super::Exhibit;
use crate::Row;

/// To save less is not worth a bundle that the first release can't read.
const WORTHWHILE_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Repeats {
    sieve: Sieve,
    /// The sessions with news, other than how they were started.
    with_news: BTreeSet<u64>,
    /// The sessions that go on past the start of the range.
    active: BTreeSet<u64>,
    /// Of the repeats before the range.
    bytes: u64,
    can_be_left_out: bool,
}

impl Repeats {
    /// Takes the log's next entry.
    pub(super) fn add(&mut self, Exhibit { entry, row, .. }: &Exhibit<'_>) {
        if self.sieve.add(entry) && row.kind != Session::KIND {
            self.with_news.extend(row.session);
        }
        self.active.extend(row.session);
    }

    /// As far as can be told yet, the range starts at this checkpoint, which was just added.
    pub(super) fn begin_range(&mut self, checkpoint: &Exhibit<'_>) {
        self.active.clear();
        self.bytes = self.sieve.repeated_bytes();
        self.can_be_left_out = self.sieve.is_confirmed_by(&checkpoint.entry);
    }

    /// None if the bundle is to have them all.
    pub(super) fn take_sieve(&mut self) -> Option<Sieve> {
        let is_of_use = self.can_be_left_out && self.bytes >= WORTHWHILE_BYTES;
        is_of_use.then(|| mem::take(&mut self.sieve))
    }

    pub(super) fn unavoidable_bytes(&self) -> u64 {
        let is_worth_telling = !self.can_be_left_out && self.bytes >= WORTHWHILE_BYTES;
        if is_worth_telling { self.bytes } else { 0 }
    }

    /// Whether a reader needs this entry, repeat or not, to understand others of its session.
    pub(super) fn explains_others(&self, row: &Row<'_>) -> bool {
        let is_needed =
            |session| self.with_news.contains(&session) || self.active.contains(&session);
        matches!(row.kind, Session::KIND | Surface::KIND | Close::KIND)
            && row.session.is_some_and(is_needed)
    }
}
