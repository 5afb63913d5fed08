//! Links scanned entries into the chain, and takes in those that a signature vouches for.
//!
//! Each entry holds the hash of the one before, so one good signature vouches for all before it.

use std::mem;

use super::{held::Comparison, scan};
use crate::{
    Fault, State, VerifiedEntry,
    body::{GENESIS, ROTATE},
    chain::{Chain, Scanned},
    flaw::Flaw,
    key_table::KeyTable,
    record::{Record, Repeated},
    workers::Workers,
};

/// An entry that a [`State`] has taken in.
#[derive(Clone, Copy)]
pub(crate) struct Observed<'r, 'a> {
    pub(crate) entry: &'r VerifiedEntry<'a>,
    pub(crate) record: &'r Record<'a>,
    pub(crate) flaw: Option<Flaw>,
}

pub(super) struct Acceptor<'a, V> {
    pub(super) state: &'a mut State,
    pub(super) comparison: Comparison<'a>,
    pub(super) every_signature: bool,
    pub(super) workers: &'a Workers,
    /// For checking every signature.
    pub(super) table: Option<KeyTable>,
    pub(super) repeated: Repeated,
    pub(super) visit: V,
}

impl<V: FnMut(Observed<'_, '_>)> Acceptor<'_, V> {
    /// On a fault, the entries before it are taken in all the same. A `table` only saves time.
    pub(super) fn accept(
        &mut self,
        entries: &[Scanned<'_>],
        table: Option<&KeyTable>,
    ) -> Result<(), Fault> {
        // An entry that changes the key is a run of its own, so that each run has one key.
        for run in entries.chunk_by(|a, b| !changes_key(a) && !changes_key(b)) {
            let offset = self.state.length();
            let first = self.state.entries();
            let verdict = self.link_signed(run, table);
            let vouched = (self.state.entries() - first) as usize;
            self.observe(&run[..vouched], offset);
            verdict?;
        }
        Ok(())
    }

    /// Links as much of `run` as a signature vouches for.
    fn link_signed(&mut self, run: &[Scanned<'_>], table: Option<&KeyTable>) -> Result<(), Fault> {
        // Without the keys: a run that may be undone leaves them alone, and there may be many.
        let keys = mem::take(&mut self.state.chain.keys);
        let before = self.state.chain.clone();
        self.state.chain.keys = keys;

        let verdict = self.link(run);
        let linked = &run[..(self.state.entries() - before.tree.size()) as usize];
        let vouched = self.count_vouched(linked, table);
        if vouched == linked.len() {
            return verdict;
        }
        self.state.chain = Chain {
            keys: mem::take(&mut self.state.chain.keys),
            ..before
        };
        self.link(&run[..vouched])?;
        Err(Fault::Signature)
    }

    fn link(&mut self, entries: &[Scanned<'_>]) -> Result<(), Fault> {
        for scanned in entries {
            self.state.chain.link(scanned)?;
            self.comparison.observe(&self.state.chain);
        }
        Ok(())
    }

    fn count_vouched(&mut self, linked: &[Scanned<'_>], table: Option<&KeyTable>) -> usize {
        let Some(key) = self.state.key() else {
            return linked.len();
        };
        if linked.first().is_some_and(changes_key) {
            linked.len()
        } else if self.every_signature && linked.len() < KeyTable::WORTHWHILE {
            let signed = linked.iter().take_while(|own| own.entry.is_signed_by(key));
            signed.count()
        } else if self.every_signature {
            self.table.take_if(|table| table.key != *key);
            let table = self.table.get_or_insert_with(|| KeyTable::new(key));
            scan::count_signed(linked, table, self.workers)
        } else {
            let is_signed = |last: &Scanned<'_>| match table {
                Some(table) if table.key == *key => {
                    table.verify_each(&[last.entry.signed()]) == [true]
                }
                _ => last.entry.is_signed_by(key),
            };
            linked
                .iter()
                .rposition(is_signed)
                .map_or(0, |last| last + 1)
        }
    }

    /// The first of `entries` starts at byte `offset`.
    fn observe(&mut self, entries: &[Scanned<'_>], mut offset: u64) {
        for scanned in entries {
            let Scanned { entry, leaf, .. } = *scanned;
            let record = scanned.record(&mut self.repeated);
            let flaw = self.state.observe(entry.place(), &record);
            let verified = VerifiedEntry {
                entry,
                leaf,
                offset,
            };
            (self.visit)(Observed {
                entry: &verified,
                record: &record,
                flaw,
            });
            offset += entry.bytes.len() as u64;
        }
    }
}

/// The chain checks such an entry's signature as it links it.
fn changes_key(scanned: &Scanned<'_>) -> bool {
    matches!(scanned.entry.kind, GENESIS | ROTATE)
}
