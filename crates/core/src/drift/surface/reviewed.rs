//! The items that were approved along with a release.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::first_sight::{FirstSight, belongs_on};
use crate::{
    Hash, Statement,
    body::{Release, Variance, split_items},
    drift::definitions::Definitions,
    record::Page,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::drift) struct Reviewed {
    /// The meanings of each item's definitions.
    items: BTreeMap<String, BTreeSet<Hash>>,
    /// Where its signed items may vary. That goes for this release alone, since no signature covers a server's name.
    variances: Vec<Variance>,
    /// For a release that was approved unlisted: which pages may still add to `items`.
    pub(in crate::drift) first_listing: Option<FirstSight>,
}

impl Reviewed {
    pub(in crate::drift) fn of(release: &Release) -> Self {
        let mut reviewed = Self {
            first_listing: release.unlisted.then(FirstSight::default),
            ..Self::default()
        };
        for (item, meaning) in &release.items {
            reviewed.add(item, *meaning);
        }
        reviewed
    }

    /// Takes in a page that the release has shown, if that is part of its first listing. Returns whether it is.
    pub(in crate::drift) fn observe(
        &mut self,
        session: u64,
        page: &Page,
        definitions: &Definitions,
    ) -> bool {
        let Some(first_listing) = &mut self.first_listing else {
            return false;
        };
        if let Some(lacking) = &page.lacks {
            first_listing.note_capabilities(lacking);
        }
        let Some(method) = &page.list else {
            return false;
        };
        if !first_listing.admit(method, session, page) {
            return false;
        }
        for (item, digest) in &page.items {
            if belongs_on(method, item) {
                self.add(item, definitions.likeness(*digest, &[]).meaning);
            }
        }
        true
    }

    /// No definition stands for absence, which is accepted of an item that the release never listed.
    pub(in crate::drift) fn accepts(
        &self,
        item: &str,
        state: Option<Hash>,
        definitions: &Definitions,
    ) -> bool {
        let meanings = self.items.get(item);
        let mut variances = self.variances.iter().filter(|own| own.item == item);
        let Some(digest) = state else {
            return meanings.is_none() && variances.next().is_none();
        };
        let fits = |variance: &Variance| {
            let template = definitions.likeness(digest, &variance.pointers).template;
            template.is_some_and(|own| variance.templates.contains(&own))
        };
        let meaning = definitions.likeness(digest, &[]).meaning;
        meanings.is_some_and(|own| own.contains(&meaning)) || variances.any(fits)
    }

    pub(super) fn has(&self, item: &str) -> bool {
        self.items.contains_key(item)
    }

    pub(in crate::drift) fn add_signed(&mut self, statement: &Statement) {
        for (item, meaning) in &statement.items {
            self.add(item, *meaning);
        }
        self.variances.extend_from_slice(&statement.variances);
    }

    /// Makes the entry that approved it say what is accepted by now, as far as that fits.
    pub(in crate::drift) fn restate(&self, release: &mut Release) {
        release.items = split_items(self.items()).swap_remove(0);
        release.unlisted = self
            .first_listing
            .as_ref()
            .is_some_and(|first| first.lists_seen().is_empty());
    }

    pub(in crate::drift) fn items(&self) -> Vec<(String, Hash)> {
        let mut items = Vec::new();
        for (item, meanings) in &self.items {
            items.extend(meanings.iter().map(|meaning| (item.clone(), *meaning)));
        }
        items
    }

    fn add(&mut self, item: &str, meaning: Hash) {
        let meanings = self.items.entry(item.to_owned()).or_default();
        meanings.insert(meaning);
    }
}
