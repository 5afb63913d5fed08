//! Holds one page against the history of its items.

use std::collections::BTreeMap;

use super::{
    item::{ItemHistory, Origin},
    listing::Listing,
    reviewed::Reviewed,
    view::View,
};
use crate::{
    Hash,
    drift::{
        DefinitionChange,
        definitions::{Definitions, Likeness},
    },
};

pub(super) struct Comparison<'a> {
    pub(super) items: &'a mut BTreeMap<String, ItemHistory>,
    pub(super) view: &'a mut View,
    pub(super) listing: &'a mut Listing,
    pub(super) definitions: &'a Definitions,
    pub(super) reviewed: Option<&'a Reviewed>,
    /// The origin of a state that is new and no baseline.
    pub(super) if_changed: Origin,
    pub(super) differences: Vec<DefinitionChange>,
    /// It has changed an item's history, or the view.
    pub(super) has_written: bool,
    /// A difference is to a state that was never seen. The others are reported only along with one.
    pub(super) has_news: bool,
    /// One of those was not approved along with the release.
    pub(super) needs_approval: bool,
    /// Definitions that another session met as a change, before first sight had reached them.
    pub(super) overtaken: Vec<(Origin, String, Hash)>,
}

impl Comparison<'_> {
    pub(super) fn goes_past_empty_cursor(&self, items: &[(String, Hash)]) -> bool {
        let is_more = |(item, _): &(String, Hash)| !self.listing.has(item);
        self.listing.has_passed_empty_cursor && items.iter().any(is_more)
    }

    pub(super) fn see(&mut self, item: &str, digest: Hash, is_first_sight: bool) {
        let history = self.items.get(item);
        // A server may list two items under one name. Otherwise an item has one baseline.
        let may_get_baseline =
            self.listing.has(item) || !history.is_some_and(ItemHistory::has_baseline);
        let is_baseline = is_first_sight && may_get_baseline;
        let is_addition = history.is_none() && !is_baseline && self.view.is_whole;
        let if_new = if is_baseline {
            Origin::Baseline
        } else {
            self.if_changed
        };

        let last_shown = self.view.show(item, digest);
        self.has_written |= last_shown != Some(digest);
        let origin = self.enter(item, Some(digest), last_shown, if_new);
        self.listing.show(item, origin);
        if is_addition && let Some(history) = self.items.get_mut(item) {
            history.was_absent();
        }
    }

    /// What this client was last shown, and this listing lacks, is absent.
    pub(super) fn end_listing(&mut self) {
        self.has_written |= !self.view.is_whole;
        for (item, last_shown) in self.view.end_listing(|item| self.listing.has(item)) {
            let origin = self.enter(&item, None, Some(last_shown), self.if_changed);
            self.listing.meet(origin);
            self.has_written = true;
        }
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
        let known = history.origin_of(now);

        let is_news = known.is_none() && if_new != Origin::Baseline;
        let has_returned = known.is_some()
            && !self.listing.has(item)
            && is_other_than_before(history, last_shown.map(likeness), now);
        if is_news || has_returned {
            self.differences.push(DefinitionChange {
                item: item.to_owned(),
                from: last_shown.or(history.latest),
                to: state,
            });
        }
        let is_reviewed = self
            .reviewed
            .is_some_and(|reviewed| reviewed.accepts(item, state, self.definitions));
        self.has_news |= is_news;
        self.needs_approval |= is_news && !is_reviewed;

        let origin = match (known, state) {
            (Some(change @ Origin::Change { .. }), Some(digest)) if if_new == Origin::Baseline => {
                self.overtaken.push((change, item.to_owned(), digest));
                Origin::Baseline
            }
            _ if is_reviewed => Origin::Baseline,
            _ => known.unwrap_or(if_new),
        };
        self.has_written |= history.enter(now, origin);
        origin
    }
}

/// Whether a client that was `last_shown` one definition would notice a difference.
fn is_other_than_before(
    history: &ItemHistory,
    last_shown: Option<Likeness>,
    now: Option<Likeness>,
) -> bool {
    match (last_shown, now) {
        (Some(before), Some(now)) => before.differs_from(now),
        (Some(_), None) => true,
        // A client that sees the item for the first time sees no return, unless it was gone.
        (None, _) => history.latest.is_none(),
    }
}
