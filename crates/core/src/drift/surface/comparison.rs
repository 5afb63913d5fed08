//! Holds one page against the history of its items.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    item::{ItemHistory, Origin},
    listing::Listing,
};
use crate::{
    Hash,
    drift::{DefinitionChange, definitions::Definitions},
};

/// What one kind of client was last shown of a list.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct View {
    pub(super) version: Option<String>,
    shown: BTreeMap<String, Hash>,
}

pub(super) struct Comparison<'a> {
    pub(super) items: &'a mut BTreeMap<String, ItemHistory>,
    pub(super) view: &'a mut View,
    pub(super) listing: &'a mut Listing,
    pub(super) definitions: &'a Definitions,
    /// The origin of a state that is new and no baseline.
    pub(super) if_changed: Origin,
    pub(super) differences: Vec<DefinitionChange>,
    /// A difference is to a state that was never seen. The others are reported only along with one.
    pub(super) has_news: bool,
}

impl Comparison<'_> {
    pub(super) fn goes_past_empty_cursor(&self, items: &[(String, Hash)]) -> bool {
        let is_more = |(item, digest): &(String, Hash)| {
            !self.listing.has(item) || self.view.shown.get(item) != Some(digest)
        };
        self.listing.has_passed_empty_cursor && items.iter().any(is_more)
    }

    pub(super) fn see(&mut self, item: &str, digest: Hash, is_first_sight: bool) {
        // A server may list two items under one name.
        let is_repeat = self.listing.has(item);
        let is_baseline = is_first_sight && (is_repeat || !self.items.contains_key(item));
        let if_new = if is_baseline {
            Origin::Baseline
        } else {
            self.if_changed
        };
        let last_shown = self.view.shown.insert(item.to_owned(), digest);
        let origin = self.enter(item, Some(digest), last_shown, if_new);
        self.listing.show(item, origin);
    }

    /// What this client was last shown, and this listing lacks, is absent.
    pub(super) fn end_listing(&mut self) {
        let (shown, absent) = std::mem::take(&mut self.view.shown)
            .into_iter()
            .partition(|(item, _)| self.listing.has(item));
        self.view.shown = shown;
        for (item, last_shown) in absent {
            let origin = self.enter(&item, None, Some(last_shown), self.if_changed);
            self.listing.meet(origin);
        }
        self.listing.end();
    }

    /// Enters a state in the item's history, notes any difference, and returns the state's origin.
    fn enter(
        &mut self,
        item: &str,
        state: Option<Hash>,
        last_shown: Option<Hash>,
        if_new: Origin,
    ) -> Origin {
        let history = self.items.entry(item.to_owned()).or_default();
        let likeness = |digest| self.definitions.likeness(digest, &history.pointers);
        let now = state.map(likeness);
        let from = last_shown.or(history.latest);
        let known = history.origin_of(now);

        let is_news = known.is_none() && if_new != Origin::Baseline;
        let has_returned = known.is_some()
            && !self.listing.has(item)
            && match (last_shown.map(likeness), now) {
                (Some(before), Some(now)) => before.differs_from(now),
                (Some(_), None) => true,
                // A client that sees the item for the first time sees no return, unless it was gone.
                (None, _) => history.latest.is_none(),
            };
        if is_news || has_returned {
            self.differences.push(DefinitionChange {
                item: item.to_owned(),
                from,
                to: state,
            });
        }
        self.has_news |= is_news;

        let origin = known.unwrap_or(if_new);
        history.enter(now, origin);
        origin
    }
}
