//! The changes of a server's surface that await approval from one log to the next.

use super::{SurfaceHistory, change::SurfaceChange, item::Origin};
use crate::{
    Hash, MAX_ENTRY_BYTES,
    drift::{DefinitionChange, definitions::Definitions},
    entry::Place,
    legacy::Pending,
};

impl SurfaceHistory {
    /// Each without the differences that are accepted, in shares that fit an entry.
    pub(in crate::drift) fn pending(
        &self,
        approved_through: Option<u64>,
        definitions: &Definitions,
    ) -> Vec<Pending> {
        let mut pending = Vec::new();
        for change in &self.changes {
            let finding = change.finding("", approved_through, u64::MAX);
            let Some(mut finding) = finding.filter(|finding| !finding.approved) else {
                continue;
            };
            finding
                .definitions
                .retain(|one| !self.accepts(&one.item, one.to, approved_through, definitions));
            for share in split(finding.definitions) {
                pending.push(Pending {
                    server: change.code,
                    earlier: change.place.time,
                    versions: change.versions.clone(),
                    calls: change.calls,
                    current: share.iter().any(|one| self.was_last_seen(one)),
                    definitions: share,
                    ..Pending::default()
                });
            }
        }
        pending
    }

    pub(in crate::drift) fn resume(
        &mut self,
        place: Place,
        pending: &Pending,
        definitions: &Definitions,
    ) {
        // The log before may have had its own baseline wrong.
        let is_change =
            |one: &&DefinitionChange| !self.accepts(&one.item, one.to, None, definitions);
        let differences = Vec::from_iter(pending.definitions.iter().filter(is_change).cloned());
        if differences.is_empty() {
            return;
        }
        let if_new = Origin::Change {
            seq: place.seq,
            index: self.changes.len(),
        };
        for DefinitionChange { item, from, to } in &differences {
            let history = self.items.entry(item.clone()).or_default();
            let is_addition = from.is_none() && history.is_empty();
            let latest = history.latest;
            let state = to.map(|digest| definitions.likeness(digest, &history.pointers));
            history.enter(state, history.origin_of(state).unwrap_or(if_new));
            if !pending.current {
                history.latest = latest;
            }
            if is_addition {
                history.was_absent();
            }
        }
        self.changes.push(SurfaceChange {
            place,
            code: pending.server,
            versions: pending.versions.clone(),
            differences: differences
                .into_iter()
                .map(|one| (place.seq, one))
                .collect(),
            unreviewed_from: Some(place.seq),
            calls: pending.calls,
        });
    }

    /// No definition stands for absence.
    pub(in crate::drift) fn accepts(
        &self,
        item: &str,
        state: Option<Hash>,
        approved_through: Option<u64>,
        definitions: &Definitions,
    ) -> bool {
        let origin = self.items.get(item).and_then(|history| {
            history.origin_of(state.map(|digest| definitions.likeness(digest, &history.pointers)))
        });
        origin.is_some_and(|origin| origin.is_accepted(approved_through))
    }

    fn was_last_seen(&self, change: &DefinitionChange) -> bool {
        let history = self.items.get(&change.item);
        history.is_some_and(|history| history.latest == change.to)
    }
}

fn split(differences: Vec<DefinitionChange>) -> Vec<Vec<DefinitionChange>> {
    const BYTES_BESIDE_THE_NAME: usize = 100;
    let mut shares: Vec<Vec<DefinitionChange>> = Vec::new();
    let mut bytes = 0;
    for difference in differences {
        bytes += difference.item.len() + BYTES_BESIDE_THE_NAME;
        match shares.last_mut() {
            Some(share) if bytes <= MAX_ENTRY_BYTES / 2 => share.push(difference),
            _ => {
                bytes = 0;
                shares.push(vec![difference]);
            }
        }
    }
    shares
}
