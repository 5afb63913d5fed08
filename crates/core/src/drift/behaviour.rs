//! Follows what an observed server touches, starts and contacts.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Class, Finding};
use crate::{Hash, body::Observation, entry::Place, legacy::Pending};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct BehaviourHistory {
    /// The first `called`. Sessions that begin after it add nothing to the baseline.
    first_called: Option<u64>,
    /// Each item, and the change that brought it; none for a baseline.
    items: BTreeMap<String, Option<usize>>,
    pub(super) changes: Vec<BehaviourChange>,
}

/// The new items of one tool call, or of a start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct BehaviourChange {
    place: Place,
    session: u64,
    calls: Vec<u64>,
    code: Hash,
    versions: [Option<String>; 2],
    /// Each with the entry that shows it.
    added: Vec<(u64, String)>,
    /// A successor of this log has approved it.
    #[serde(skip)]
    is_approved_later: bool,
}

impl BehaviourHistory {
    /// Returns the change that the attempt is part of.
    pub(super) fn observe(
        &mut self,
        attempt: &Observation,
        place: Place,
        code: Hash,
        versions: [Option<String>; 2],
        approved_through: Option<u64>,
    ) -> Option<usize> {
        let Some(item) = attempt.item() else {
            self.first_called.get_or_insert(place.seq);
            return None;
        };
        if let Some(known) = self.items.get(&item) {
            return *known;
        }
        // A secret needs someone's word, however early it is read.
        if !attempt.secret
            && self
                .first_called
                .is_none_or(|called| attempt.session < called)
        {
            self.items.insert(item, None);
            return None;
        }
        let added = (place.seq, item.clone());
        match self.changes.last_mut() {
            Some(last) if last.goes_on_with(attempt, approved_through) => last.added.push(added),
            _ => self.changes.push(BehaviourChange {
                place,
                session: attempt.session,
                calls: attempt.calls.clone(),
                code,
                versions,
                added: vec![added],
                is_approved_later: false,
            }),
        }
        let change = Some(self.changes.len() - 1);
        self.items.insert(item, change);
        change
    }

    pub(super) fn is_learning(&self) -> bool {
        self.first_called.is_none()
    }

    pub(super) fn accepted(&self, approved_through: Option<u64>) -> Vec<String> {
        let baseline = self
            .items
            .iter()
            .filter(|(_, change)| change.is_none())
            .map(|(item, _)| item);
        let added = self.changes.iter().flat_map(|change| &change.added);
        let approved = added
            .filter(|(seq, _)| approved_through >= Some(*seq))
            .map(|(_, item)| item);
        baseline.chain(approved).cloned().collect()
    }

    pub(super) fn inherit(&mut self, items: &[String], place: Place) {
        self.first_called.get_or_insert(place.seq);
        self.items
            .extend(items.iter().map(|item| (item.clone(), None)));
    }

    pub(super) fn pending(&self, approved_through: Option<u64>) -> impl Iterator<Item = Pending> {
        self.changes.iter().map(move |change| {
            let added = change.added.iter();
            let awaiting = added.filter(|(seq, _)| approved_through < Some(*seq));
            Pending {
                server: change.code,
                earlier: change.place.time,
                versions: change.versions.clone(),
                behaviour: awaiting.map(|(_, item)| item.clone()).collect(),
                ..Pending::default()
            }
        })
    }

    pub(super) fn resume(&mut self, place: Place, pending: &Pending) {
        let mut added = pending.behaviour.clone();
        added.retain(|item| !self.items.contains_key(item));
        if added.is_empty() {
            return;
        }
        let change = Some(self.changes.len());
        self.items
            .extend(added.iter().map(|item| (item.clone(), change)));
        self.changes.push(BehaviourChange {
            place,
            session: place.seq,
            calls: Vec::new(),
            code: pending.server,
            versions: pending.versions.clone(),
            added: added.into_iter().map(|item| (place.seq, item)).collect(),
            is_approved_later: false,
        });
    }

    /// These items are accepted in a successor of this log.
    pub(super) fn accept(&mut self, accepted: &BTreeSet<String>) {
        for change in &mut self.changes {
            change.is_approved_later = change.added.iter().all(|(_, item)| accepted.contains(item));
        }
        self.items
            .extend(accepted.iter().map(|item| (item.clone(), None)));
    }
}

impl BehaviourChange {
    /// An approval closes a change, or later items would take its approval away.
    fn goes_on_with(&self, attempt: &Observation, approved_through: Option<u64>) -> bool {
        self.session == attempt.session
            && self.calls == attempt.calls
            && approved_through < Some(self.place.seq)
    }

    /// As far as the entries up to `last` show it.
    pub(super) fn finding(
        &self,
        server: &str,
        approved_through: Option<u64>,
        last: u64,
    ) -> Option<Finding> {
        let shown = &self.added[..self.added.partition_point(|(seq, _)| *seq <= last)];
        let (through, _) = shown.last()?;
        let [before, after] = self.versions.clone();
        Some(Finding {
            server: server.to_owned(),
            class: Class::Behaviour,
            seq: self.place.seq,
            through: *through,
            time: self.place.time,
            approved: self.is_approved_later || approved_through >= Some(*through),
            added: shown.iter().map(|(_, item)| item.clone()).collect(),
            to: self.code,
            during: self.calls.clone(),
            ..Finding::between(before, after)
        })
    }
}
