//! What was decided about server digests. A decision holds under every name.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::surface::Reviewed;
use crate::{
    Approvers, Hash, Statement,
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
    /// The approver whose signature it has, if approvers were given and it has one.
    pub proved: Option<String>,
}

/// Who approved or rejected some code, when, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Decision {
    /// Its entry; none if that is in another file.
    pub seq: Option<u64>,
    /// Its time, in microseconds since 1970.
    pub time: u64,
    /// Who took it. That is only a claim, unless it is `proved`.
    pub by: Option<String>,
    /// Why.
    pub reason: Option<String>,
    /// Whether one of the approvers signed it.
    pub proved: bool,
    /// If a team's lock approves the code: the digest of what that says of the server.
    pub lock: Option<Hash>,
}

impl Decision {
    /// As another file has it.
    pub(super) fn elsewhere(&self) -> Self {
        Self {
            seq: None,
            ..self.clone()
        }
    }
}

impl ReleaseEvent {
    fn decision(&self) -> Decision {
        let release = &self.release;
        Decision {
            seq: release.earlier.is_none().then_some(self.seq),
            time: self.time,
            by: self.proved.clone().or_else(|| release.by.clone()),
            reason: release.reason.clone(),
            proved: self.proved.is_some(),
            lock: release.lock,
        }
    }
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
    /// Who last approved each digest, and who last rejected it.
    approvals: BTreeMap<Hash, Decision>,
    rejections: BTreeMap<Hash, Decision>,
    /// What each digest was derived from.
    origins: BTreeMap<Hash, Hash>,
    /// The items that were approved with each.
    reviewed: BTreeMap<Hash, Reviewed>,
    /// If there are any, only what they have signed is approved.
    #[serde(skip)]
    pub(super) approvers: Option<Arc<dyn Approvers>>,
    /// The digests that were signed together with each.
    #[serde(skip)]
    signed_with: BTreeMap<Hash, BTreeSet<Hash>>,
}

impl Releases {
    /// Returns the entry's statement, if one of the approvers signed it.
    pub(super) fn observe(&mut self, place: Place, release: &Release) -> Option<Statement> {
        let (signer, statement) = self.decide(release).unzip();
        let reason = statement
            .as_ref()
            .map_or(&release.reason, |own| &own.reason);
        let event = ReleaseEvent {
            seq: place.seq,
            time: release.earlier.unwrap_or(place.time),
            release: Release {
                items: Vec::new(),
                reason: reason.clone(),
                ..release.clone()
            },
            proved: signer,
        };
        self.note_decision(&event, statement.as_ref());
        self.history.push(event);
        statement
    }

    fn note_decision(&mut self, event: &ReleaseEvent, proved: Option<&Statement>) {
        let digest = event.release.server;
        match event.release.step {
            Step::Rejected => _ = self.rejections.insert(digest, event.decision()),
            Step::Approved if self.approvers.is_none() => {
                _ = self.approvals.insert(digest, event.decision())
            }
            _ => {}
        }
        for digest in proved.iter().flat_map(|statement| &statement.servers) {
            self.approvals.insert(*digest, event.decision());
        }
    }

    pub(super) fn approval_of(&self, digest: &Hash) -> Option<&Decision> {
        self.lineage(*digest)
            .find_map(|own| self.approvals.get(&own))
    }

    /// None once it is taken back.
    pub(super) fn rejection_of(&self, digest: &Hash) -> Option<&Decision> {
        let is_rejected = |own: &Hash| self.rulings.get(own) == Some(&Ruling::Rejected);
        self.rejections
            .get(&self.lineage(*digest).find(is_rejected)?)
    }

    /// Returns who signed the entry and what, if that is one of the approvers.
    fn decide(&mut self, release: &Release) -> Option<(String, Statement)> {
        let digest = release.server;
        match (release.step, release.from) {
            (Step::Approved, _) => self.approve(release),
            (Step::Rejected, _) => _ = self.rulings.insert(digest, Ruling::Rejected),
            // A digest must not leave a rejection behind by being derived anew.
            (Step::Derived, Some(origin)) if self.ruling(&digest).is_none() => {
                self.origins.insert(digest, origin);
            }
            (Step::Signed, _) => {
                let (signer, statement) = self.check_signature(release)?;
                self.approve_signed(&statement);
                return Some((signer, statement));
            }
            _ => {}
        }
        None
    }

    /// Under approvers, it only takes a rejection back.
    fn approve(&mut self, release: &Release) {
        let digest = release.server;
        if self.approvers.is_none() {
            self.rulings.insert(digest, Ruling::Approved);
            if release.unlisted || !release.items.is_empty() {
                self.reviewed.insert(digest, Reviewed::of(release));
            }
        } else if self.signed_with.contains_key(&digest) {
            self.rulings.insert(digest, Ruling::Approved);
        } else {
            self.rulings.remove(&digest);
        }
    }

    fn check_signature(&self, release: &Release) -> Option<(String, Statement)> {
        let approvers = self.approvers.as_ref()?;
        let text = release.statement.as_deref()?;
        let statement: Statement = text.parse().ok()?;
        if !statement.servers.contains(&release.server) {
            return None;
        }
        let signer = approvers.signer(text, release.signature.as_deref()?, statement.time)?;
        Some((signer, statement))
    }

    fn approve_signed(&mut self, statement: &Statement) {
        for digest in &statement.servers {
            self.approve_code(*digest);
            let together = self.signed_with.entry(*digest).or_default();
            together.extend(&statement.servers);
            self.reviewed
                .entry(*digest)
                .or_default()
                .add_signed(statement);
        }
    }

    /// For the `codes` of an approval.
    pub(super) fn approve_plainly(&mut self, digest: Hash, decision: &Decision) {
        self.approve_code(digest);
        self.approvals
            .entry(digest)
            .or_insert_with(|| decision.clone());
    }

    /// It undoes no rejection.
    fn approve_code(&mut self, digest: Hash) {
        self.rulings.entry(digest).or_insert(Ruling::Approved);
    }

    /// A rejection of the digest, or of one that it was derived from, outweighs an approval.
    pub(super) fn ruling(&self, digest: &Hash) -> Option<Ruling> {
        let rulings = self.lineage(*digest).map(|own| self.rulings.get(&own));
        match rulings.flatten().max()? {
            // Nobody signs a derivation.
            Ruling::Approved if self.approvers.is_some() => self.rulings.get(digest).copied(),
            gravest => Some(*gravest),
        }
    }

    /// Whether an approval of `approved` is one of `digest` as well.
    pub(super) fn is_one_release(&self, digest: Hash, approved: Hash) -> bool {
        match self.signed_with.get(&approved) {
            Some(together) => together.contains(&digest),
            None => self.lineage(digest).any(|own| own == approved),
        }
    }

    /// The items that are accepted from code with this digest.
    pub(super) fn reviewed(&self, digest: &Hash) -> Option<&Reviewed> {
        self.reviewed.get(&self.reviewed_as(digest)?)
    }

    pub(super) fn reviewed_mut(&mut self, digest: &Hash) -> Option<&mut Reviewed> {
        self.reviewed.get_mut(&self.reviewed_as(digest)?)
    }

    /// Whether the digest itself was approved, and not only one that it was derived from.
    pub(super) fn approves(&self, digest: &Hash) -> bool {
        self.rulings.get(digest) == Some(&Ruling::Approved)
    }

    pub(super) fn adopt_rulings(&mut self, later: &Self) {
        self.rulings.extend(&later.rulings);
        self.origins.extend(&later.origins);
        for (digest, decision) in &later.approvals {
            self.approvals
                .entry(*digest)
                .or_insert_with(|| decision.elsewhere());
        }
        for (digest, decision) in &later.rejections {
            if self
                .rejections
                .get(digest)
                .is_none_or(|own| own.time != decision.time)
            {
                self.rejections.insert(*digest, decision.elsewhere());
            }
        }
    }

    /// Every step, as a successor log restates it. A derivation that didn't count might there.
    pub(super) fn legacy(&self) -> impl Iterator<Item = Release> {
        let counts = |ReleaseEvent { release, .. }: &&ReleaseEvent| {
            release.step != Step::Derived
                || self.origins.get(&release.server) == release.from.as_ref()
        };
        self.history
            .iter()
            .filter(counts)
            .map(|event| self.restate(event))
    }

    fn restate(&self, event: &ReleaseEvent) -> Release {
        let mut release = event.release.clone();
        release.earlier = Some(event.time);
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

    pub(super) fn lineage(&self, digest: Hash) -> impl Iterator<Item = Hash> {
        std::iter::successors(Some(digest), |own| self.origins.get(own).copied())
            .take(MAX_DERIVATIONS)
    }
}
