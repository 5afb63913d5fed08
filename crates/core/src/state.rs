//! All that is known of a log after some of its entries.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Approvers, Checkpoint, GrantUse, Hash, Landmark, VerifierKey, chain::Chain, drift::Drift,
    entry::Place, flaw::Flaw, record::Record,
};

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
    /// Knows nothing yet, and will count no approval but those that `approvers` have signed.
    /// Such a state must not be cached.
    pub fn under(approvers: Arc<dyn Approvers>) -> Self {
        let mut state = Self::default();
        state.drift.require(approvers);
        state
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

    /// Takes in an entry that is linked already, and says what is odd about it.
    pub(crate) fn observe(&mut self, place: Place, record: &Record<'_>) -> Option<Flaw> {
        self.grants.observe(place, record);
        let unused = self.drift.observe(place, record).err();
        unused.or(record.flaw())
    }
}
