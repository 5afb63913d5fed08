//! The differences that one session met together.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    Hash,
    drift::{Class, DefinitionChange, Finding},
    entry::Place,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(in crate::drift) struct SurfaceChange {
    pub(super) place: Place,
    pub(super) code: Hash,
    pub(super) versions: [Option<String>; 2],
    /// Each with the entry that shows it.
    pub(super) differences: Vec<(u64, DefinitionChange)>,
    /// The first entry with a difference that was not approved along with its release.
    pub(super) unreviewed_from: Option<u64>,
    pub(super) calls: u64,
}

impl SurfaceChange {
    /// This definition has turned out to be baseline.
    pub(super) fn retract(&mut self, item: &str, digest: Hash) {
        self.differences
            .retain(|(_, one)| one.item != item || one.to != Some(digest));
    }

    /// As far as the entries up to `last` show it.
    pub(in crate::drift) fn finding(
        &self,
        server: &str,
        approved_through: Option<u64>,
        last: u64,
    ) -> Option<Finding> {
        let shown = &self.differences[..self.differences.partition_point(|(seq, _)| *seq <= last)];
        let (through, _) = shown.last()?;
        let definitions = Vec::from_iter(shown.iter().map(|(_, difference)| difference.clone()));
        let was_reviewed = self.unreviewed_from.is_none_or(|seq| seq > last);
        let [before, after] = self.versions.clone();
        Some(Finding {
            server: server.to_owned(),
            class: Class::Surface,
            seq: self.place.seq,
            through: *through,
            time: self.place.time,
            approved: was_reviewed || approved_through >= Some(*through),
            added: items(&definitions, |one| one.from.is_none()),
            removed: items(&definitions, |one| one.to.is_none()),
            changed: items(&definitions, |one| one.from.is_some() && one.to.is_some()),
            to: self.code,
            definitions,
            calls: self.calls,
            ..Finding::between(before, after)
        })
    }
}

fn items(differences: &[DefinitionChange], wanted: fn(&DefinitionChange) -> bool) -> Vec<String> {
    let items = differences
        .iter()
        .filter(|one| wanted(one))
        .map(|one| one.item.clone());
    BTreeSet::from_iter(items).into_iter().collect()
}
