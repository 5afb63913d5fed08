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
    recall: Recall,
}

/// Whether it knows every open session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Recall {
    #[default]
    Whole,
    Partial,
    /// An entry has named one that it may have forgotten.
    Failed,
}

/// More than run at once, and than are killed in a week.
const REMEMBERED_SESSIONS: usize = 512;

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

    /// The origin of the first of the logs that have succeeded each other up to this one.
    pub fn series(&self) -> &str {
        &self.chain.series
    }

    /// The last good checkpoint of the log that this one claims to succeed.
    pub fn follows(&self) -> Option<&Checkpoint> {
        self.chain.follows.as_ref()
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

    /// Forgets all open sessions but the 512 that were active last, so that a writer doesn't grow
    /// with those that were killed. It must then ask [`is_unsound`](Self::is_unsound) after each read.
    pub fn forget_idle_sessions(&mut self) {
        if self.drift.sessions.keep_latest(REMEMBERED_SESSIONS) {
            let is_remembered = |seq: u64| self.drift.sessions.get(seq).is_some();
            self.grants.sessions.retain(is_remembered);
            self.recall = self.recall.max(Recall::Partial);
        }
    }

    /// Whether a session that it forgot may have woken. The log must then be read anew.
    pub fn is_unsound(&self) -> bool {
        self.recall == Recall::Failed
    }

    /// Takes in an entry that is linked already, and says what is odd about it.
    pub(crate) fn observe(&mut self, place: Place, record: &Record<'_>) -> Option<Flaw> {
        self.grants.observe(place, record);
        let unused = self.drift.observe(place, record).err();
        if unused == Some(Flaw::NoSession) && self.recall == Recall::Partial {
            self.recall = Recall::Failed;
        }
        unused.or(record.flaw())
    }
}
