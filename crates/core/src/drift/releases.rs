//! What was decided about server digests. A decision holds under every name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::surface::Reviewed;
use crate::{
    Hash,
    body::{Release, Step},
    entry::Place,
};

/// A release is fetched, installed, and then joined by a user's own files. The rest is slack.
const MAX_DERIVATIONS: usize = 8;

/// A `release` entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReleaseEvent {
    /// Its place in the log.
    pub seq: u64,
    /// Its time, in microseconds since 1970.
    pub time: u64,
    /// What it says, without the items.
    pub release: Release,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Ruling {
    Approved,
    Rejected,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Releases {
    pub(super) history: Vec<ReleaseEvent>,
    /// The latest of each digest.
    rulings: BTreeMap<Hash, Ruling>,
    /// What each digest was derived from.
    origins: BTreeMap<Hash, Hash>,
    /// The items that were approved with each.
    reviewed: BTreeMap<Hash, Reviewed>,
}

impl Releases {
    pub(super) fn observe(&mut self, place: Place, release: &Release) {
        self.decide(release);
        self.history.push(ReleaseEvent {
            seq: place.seq,
            time: place.time,
            release: Release {
                items: Vec::new(),
                ..release.clone()
            },
        });
    }

    pub(super) fn decide(&mut self, release: &Release) {
        let digest = release.server;
        match (release.step, release.from) {
            (Step::Approved, _) => {
                self.rulings.insert(digest, Ruling::Approved);
                if release.unlisted || !release.items.is_empty() {
                    self.reviewed.insert(digest, Reviewed::of(release));
                }
            }
            (Step::Rejected, _) => _ = self.rulings.insert(digest, Ruling::Rejected),
            // A digest must not leave a rejection behind by being derived anew.
            (Step::Derived, Some(origin)) if self.ruling(&digest).is_none() => {
                self.origins.insert(digest, origin);
            }
            _ => {}
        }
    }

    /// For the `codes` of an approval, which undo no rejection.
    pub(super) fn approve_code(&mut self, digest: Hash) {
        self.rulings.entry(digest).or_insert(Ruling::Approved);
    }

    /// A rejection of the digest, or of one that it was derived from, outweighs an approval.
    pub(super) fn ruling(&self, digest: &Hash) -> Option<Ruling> {
        let rulings = self.lineage(*digest).map(|own| self.rulings.get(&own));
        rulings.flatten().max().copied()
    }

    /// The items that are accepted from code with this digest.
    pub(super) fn reviewed(&self, digest: &Hash) -> Option<&Reviewed> {
        self.reviewed.get(&self.reviewed_as(digest)?)
    }

    pub(super) fn reviewed_mut(&mut self, digest: &Hash) -> Option<&mut Reviewed> {
        self.reviewed.get_mut(&self.reviewed_as(digest)?)
    }

    /// The entries by which a successor log knows of these decisions.
    pub(super) fn legacy(&self) -> Vec<Release> {
        let mut decided = BTreeMap::new();
        let mut derived = BTreeMap::new();
        for ReleaseEvent { release, .. } in &self.history {
            match release.step {
                Step::Approved | Step::Rejected => _ = decided.insert(release.server, release),
                Step::Derived if self.origins.get(&release.server) == release.from.as_ref() => {
                    derived.insert(release.server, release);
                }
                _ => {}
            }
        }
        let entries = derived.into_values().chain(decided.into_values());
        entries.map(|release| self.restate(release)).collect()
    }

    fn restate(&self, release: &Release) -> Release {
        let mut release = release.clone();
        if release.step == Step::Approved
            && let Some(reviewed) = self.reviewed.get(&release.server)
        {
            reviewed.restate(&mut release);
        }
        release
    }

    fn reviewed_as(&self, digest: &Hash) -> Option<Hash> {
        if self.ruling(digest) != Some(Ruling::Approved) {
            return None;
        }
        self.lineage(*digest)
            .find(|own| self.reviewed.contains_key(own))
    }

    fn lineage(&self, digest: Hash) -> impl Iterator<Item = Hash> {
        std::iter::successors(Some(digest), |own| self.origins.get(own).copied())
            .take(MAX_DERIVATIONS)
    }
}
