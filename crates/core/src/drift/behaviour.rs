//! Follows what an observed server touches, starts and contacts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Class, Finding};
use crate::{Hash, body::Observation, entry::Entry};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Habits {
    /// Sessions that begin after this entry add nothing to the baseline.
    pub(super) settled: Option<u64>,
    /// Each item, and the change that brought it; none for a baseline.
    items: BTreeMap<String, Option<usize>>,
    changes: Vec<Change>,
}

/// The new items of one tool call, or of a start.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Change {
    session: u64,
    seq: u64,
    through: u64,
    time: u64,
    code: Hash,
    versions: [Option<String>; 2],
    calls: Vec<u64>,
    added: Vec<String>,
}

impl Habits {
    /// Returns the change that it is part of.
    pub(super) fn observe(
        &mut self,
        seen: Observation,
        (code, versions): (Hash, [Option<String>; 2]),
        approved_through: Option<u64>,
        entry: &Entry<'_>,
    ) -> Option<usize> {
        let Some(item) = seen.item() else {
            self.settled.get_or_insert(entry.seq);
            return None;
        };
        if let Some(known) = self.items.get(&item) {
            return *known;
        }
        // A secret needs someone's word, however early it is read.
        let is_baseline = !seen.secret && self.settled.is_none_or(|settled| seen.session < settled);
        let Observation { session, calls, .. } = seen;
        let is_joinable = |last: &&mut Change| {
            (last.session, &last.calls) == (session, &calls) && approved_through < Some(last.seq)
        };
        match self.changes.last_mut().filter(is_joinable) {
            _ if is_baseline => {}
            Some(last) => {
                last.through = entry.seq;
                last.added.push(item.clone());
            }
            None => {
                let (seq, time, added) = (entry.seq, entry.time, vec![item.clone()]);
                self.changes.push(Change {
                    session,
                    seq,
                    through: seq,
                    time,
                    code,
                    versions,
                    calls,
                    added,
                });
            }
        }
        *self.items.entry(item).or_insert((!is_baseline).then(|| self.changes.len() - 1))
    }

    pub(super) fn findings(
        &self,
        server: &str,
        approved_through: Option<u64>,
    ) -> impl Iterator<Item = Finding> {
        (0..self.changes.len()).filter_map(move |at| self.finding(at, server, approved_through))
    }

    pub(super) fn finding(
        &self,
        at: usize,
        server: &str,
        approved_through: Option<u64>,
    ) -> Option<Finding> {
        let Change { seq, through, time, code, versions: [before, after], calls, added, .. } =
            self.changes.get(at)?.clone();
        Some(Finding {
            server: server.to_owned(),
            class: Class::Behaviour,
            seq,
            through,
            time,
            approved: approved_through >= Some(through),
            added,
            to: code,
            during: calls,
            ..Finding::between(before, after)
        })
    }

    pub(super) fn accepted(&self, approved_through: Option<u64>) -> Vec<String> {
        let is_accepted = |change: &Option<usize>| {
            change
                .and_then(|at| self.changes.get(at))
                .is_none_or(|change| approved_through >= Some(change.through))
        };
        self.items
            .iter()
            .filter(|(_, change)| is_accepted(change))
            .map(|(item, _)| item.clone())
            .collect()
    }

    pub(super) fn inherit(&mut self, items: Option<Vec<String>>, entry: &Entry<'_>) {
        self.settled = self.settled.or(items.is_some().then_some(entry.seq));
        self.items.extend(items.into_iter().flatten().map(|item| (item, None)));
    }
}
