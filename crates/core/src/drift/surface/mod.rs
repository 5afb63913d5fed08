//! Follows what a server advertises, across pages, sessions and clients.
//!
//! Each item on a page is in a state: a definition, or absent. A state that was seen before raises
//! nothing. A new one is baseline at first sight, and otherwise a change.

mod change;
mod comparison;
mod first_sight;
mod item;
mod legacy;
mod listing;
mod pending;
mod repeats;
mod reviewed;
mod view;

use std::{collections::BTreeMap, sync::Arc};

use change::SurfaceChange;
use comparison::Comparison;
pub(super) use first_sight::FirstSight;
use first_sight::belongs_on;
use item::ItemHistory;
pub(super) use item::Origin;
pub(super) use listing::SessionListings;
use listing::Shown;
use repeats::Repeats;
pub(super) use reviewed::Reviewed;
use serde::{Deserialize, Serialize};
use view::View;

use super::{DefinitionChange, definitions::Definitions};
use crate::{Hash, body::Variance, entry::Place, record::Page};

/// All that one server has advertised.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct SurfaceHistory {
    pub(super) first_sight: FirstSight,
    /// The last entry that first sight took in, and which an approval of the baseline must reach.
    baseline_through: u64,
    /// By method.
    lists: BTreeMap<String, ListHistory>,
    items: BTreeMap<String, ItemHistory>,
    pub(super) changes: Vec<SurfaceChange>,
    #[serde(skip)]
    repeats: Repeats,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct ListHistory {
    /// The version that the server reported when this was last listed, or said to be lacking.
    version: Option<String>,
    /// What each kind of client was last shown.
    views: BTreeMap<Hash, View>,
    /// An empty cursor has led to more items, so here it ends no listing.
    goes_past_empty_cursor: bool,
    #[serde(skip)]
    latest: Shown,
}

/// What else is known at a page's entry.
#[derive(Clone, Copy)]
pub(super) struct Occasion<'a> {
    pub(super) place: Place,
    pub(super) session: u64,
    pub(super) epoch: u64,
    pub(super) release: Option<Hash>,
    pub(super) code: Hash,
    pub(super) approved_through: Option<u64>,
    pub(super) definitions: &'a Definitions,
    /// What was approved along with the session's code.
    pub(super) reviewed: Option<&'a Reviewed>,
    /// The entry lies past a bundle's range, where nothing shows that no other was left out.
    pub(super) is_past_range: bool,
}

impl SurfaceHistory {
    pub(super) fn observe(
        &mut self,
        page: &Arc<Page>,
        session: &mut SessionListings,
        occasion: Occasion<'_>,
    ) {
        if let Some(lacking) = &page.lacks {
            self.note_capabilities(lacking, session);
        }
        let Some(method) = &page.list else { return };
        let client = page.client.unwrap_or_default();
        if page.number == Some(0) || !session.has_listed(method, client) {
            self.begin_listing(method, client, session);
        }
        let is_first_sight = self.first_sight.admit(method, occasion.session, page);
        if !is_first_sight && let Some(listing) = self.repeats.of(page, occasion) {
            return session.listing(method, client).repeat(listing);
        }
        let has_written = self.compare(method, page, is_first_sight, session, occasion);
        if is_first_sight {
            self.baseline_through = occasion.place.seq;
        }
        if has_written || is_first_sight {
            self.repeats.clear();
        } else {
            self.repeats
                .add(page, occasion, session.listing(method, client));
        }
    }

    /// Returns whether it changed anything but the session.
    fn compare(
        &mut self,
        method: &str,
        page: &Page,
        is_first_sight: bool,
        session: &mut SessionListings,
        occasion: Occasion<'_>,
    ) -> bool {
        let client = page.client.unwrap_or_default();
        let index = self.change_to_join(session, occasion.approved_through);
        let list = self.lists.entry(method.to_owned()).or_default();
        let mut comparison = Comparison {
            items: &mut self.items,
            view: list.views.entry(client).or_default(),
            listing: session.listing(method, client),
            definitions: occasion.definitions,
            reviewed: occasion.reviewed,
            if_changed: Origin::Change {
                seq: occasion.place.seq,
                index,
            },
            differences: Vec::new(),
            has_written: false,
            has_news: false,
            needs_approval: false,
            overtaken: Vec::new(),
        };

        list.goes_past_empty_cursor |= comparison.goes_past_empty_cursor(&page.items);
        for (item, digest) in &page.items {
            comparison.see(item, *digest, is_first_sight && belongs_on(method, item));
        }
        comparison.listing.has_passed_empty_cursor |= page.has_empty_cursor;
        if page.last || (page.has_empty_cursor && !list.goes_past_empty_cursor) {
            comparison.end_listing();
        }
        if page.last {
            comparison.listing.settle(&mut list.latest);
        }

        if !occasion.is_past_range {
            retract(&mut self.changes, &comparison.overtaken);
        }
        let has_written = comparison.has_written;
        if comparison.has_news {
            let differences = comparison.differences;
            let needs_approval = comparison.needs_approval;
            let versions = [
                comparison.listing.version_before.clone(),
                session.version.clone(),
            ];
            self.report(index, differences, versions, occasion);
            if needs_approval && let Some(change) = self.changes.get_mut(index) {
                change.unreviewed_from.get_or_insert(occasion.place.seq);
            }
            session.open_change = Some(index);
        }
        has_written
    }

    fn note_capabilities(&mut self, lacking: &[String], session: &SessionListings) {
        self.first_sight.note_capabilities(lacking);
        for method in lacking {
            let list = self.lists.entry(method.clone()).or_default();
            list.version.clone_from(&session.version);
        }
    }

    fn begin_listing(&mut self, method: &str, client: Hash, session: &mut SessionListings) {
        let list = self.lists.entry(method.to_owned()).or_default();
        let view = list.views.entry(client).or_default();
        let version_before = view.version.take().or(list.version.take());
        view.version.clone_from(&session.version);
        list.version.clone_from(&session.version);
        session.begin(method, client, version_before);
    }

    /// The index of the session's open change, or else of the next new one.
    /// An approval closes a change, or later differences would take its approval away.
    fn change_to_join(&self, session: &SessionListings, approved_through: Option<u64>) -> usize {
        let is_open = |index: &usize| {
            self.changes
                .get(*index)
                .is_some_and(|change| approved_through < Some(change.place.seq))
        };
        session
            .open_change
            .filter(is_open)
            .unwrap_or(self.changes.len())
    }

    fn report(
        &mut self,
        index: usize,
        differences: Vec<DefinitionChange>,
        versions: [Option<String>; 2],
        occasion: Occasion<'_>,
    ) {
        let Occasion { place, code, .. } = occasion;
        let differences = differences
            .into_iter()
            .map(|difference| (place.seq, difference));
        match self.changes.get_mut(index) {
            Some(change) => change.differences.extend(differences),
            None => self.changes.push(SurfaceChange {
                place,
                code,
                versions,
                differences: differences.collect(),
                unreviewed_from: None,
                calls: 0,
            }),
        }
    }

    /// Counts a call against the change that brought its tool or prompt, if one did.
    pub(super) fn count_call(&mut self, session: &SessionListings, item: &str) {
        let index = session.origin_of(item).and_then(Origin::change);
        if let Some(change) = index.and_then(|index| self.changes.get_mut(index)) {
            change.calls += 1;
        }
    }

    /// None if nothing like this definition was seen.
    pub(super) fn origin_of(
        &self,
        item: &str,
        digest: Hash,
        definitions: &Definitions,
    ) -> Option<Origin> {
        let history = self.items.get(item)?;
        history.origin_of(Some(definitions.likeness(digest, &history.pointers)))
    }

    pub(super) fn latest_origin(&self, item: &str) -> Option<Origin> {
        self.items.get(item)?.latest_origin()
    }

    /// Whether someone has approved `item` as a session was `shown` it, or else as it was last seen. To be
    /// a baseline is not enough. `reviewed` is what was approved along with the session's code.
    pub(super) fn has_approved(
        &self,
        item: &str,
        shown: Option<Origin>,
        approved_through: Option<u64>,
        reviewed: Option<&Reviewed>,
        definitions: &Definitions,
    ) -> bool {
        let latest = self.items.get(item).and_then(|history| history.latest);
        let is_reviewed = || {
            reviewed.is_some_and(|own| latest.is_some() && own.accepts(item, latest, definitions))
        };
        // To approve that an item is gone is not to approve it.
        match shown.or_else(|| latest.and(self.latest_origin(item))) {
            Some(Origin::Baseline) => {
                approved_through >= Some(self.baseline_through) || is_reviewed()
            }
            Some(change) => change.is_accepted(approved_through) || self.was_reviewed(change),
            // If nothing of its sort was ever listed, there was nothing to approve but the code.
            None => !self.has_listed_sort_of(item) || reviewed.is_some_and(|own| own.has(item)),
        }
    }

    fn has_listed_sort_of(&self, item: &str) -> bool {
        let mut lists = self.lists.iter();
        self.items.contains_key(item)
            || lists.any(|(method, list)| belongs_on(method, item) && !list.views.is_empty())
    }

    /// Accepts each state that was seen, and that a review or a later log `accepts`.
    pub(super) fn accept(
        &mut self,
        accepts: impl Fn(&str, Option<Hash>) -> bool,
        definitions: &Definitions,
    ) {
        for (item, history) in &mut self.items {
            history.accept(|state| accepts(item, state));
        }
        let is_accepted = |(_, difference): &(u64, DefinitionChange)| {
            self.items.get(&difference.item).is_some_and(|history| {
                let likeness = |digest| definitions.likeness(digest, &history.pointers);
                history.origin_of(difference.to.map(likeness)) == Some(Origin::Baseline)
            })
        };
        for change in &mut self.changes {
            if change.differences.iter().all(is_accepted) {
                change.unreviewed_from = None;
            }
        }
    }

    /// Whether all of the change that brought a state has been approved along with a release.
    pub(super) fn was_reviewed(&self, origin: Origin) -> bool {
        let change = origin.change().and_then(|index| self.changes.get(index));
        change.is_some_and(|change| change.unreviewed_from.is_none())
    }

    /// It is an approval, and so ends first sight.
    pub(super) fn vary(&mut self, variance: &Variance) {
        let history = self.items.entry(variance.item.clone()).or_default();
        history.vary(&variance.pointers, &variance.templates);
        self.first_sight.end();
    }

    pub(super) fn varying(&self, item: &str) -> &[String] {
        self.items
            .get(item)
            .map_or(&[], |history| &history.pointers)
    }

    /// Each item that is present, with its latest definition if that is accepted, or else another that is.
    pub(super) fn present(&self, approved_through: Option<u64>) -> Vec<(String, Hash)> {
        let definition = |(item, history): (&String, &ItemHistory)| {
            let latest = history.latest?;
            let accepted = history.accepted_definitions(approved_through);
            let digest = accepted.iter().find(|digest| **digest == latest);
            Some((item.clone(), *digest.or(accepted.first())?))
        };
        self.items.iter().filter_map(definition).collect()
    }

    pub(super) fn accepted_definitions(
        &self,
        item: &str,
        approved_through: Option<u64>,
    ) -> Vec<Hash> {
        let history = self.items.get(item);
        history
            .map(|history| history.accepted_definitions(approved_through))
            .unwrap_or_default()
    }
}

fn retract(changes: &mut [SurfaceChange], overtaken: &[(Origin, String, Hash)]) {
    for (origin, item, digest) in overtaken {
        if let Some(change) = origin.change().and_then(|index| changes.get_mut(index)) {
            change.retract(item, *digest);
        }
    }
}
