//! What one open session has been shown.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::item::Origin;
use crate::Hash;

pub(super) type Shown = Arc<BTreeMap<String, Origin>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::drift) struct SessionListings {
    /// The version that the server last reported.
    pub(in crate::drift) version: Option<String>,
    /// The latest listing of each method, for each client, sorted by those. As a map it would be
    /// most of what a killed session costs.
    listings: Vec<(String, Hash, Listing)>,
    /// The change that further differences join.
    pub(super) open_change: Option<usize>,
}

/// One pass over a list, from its first page.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Listing {
    /// The version that the server reported at the listing before.
    pub(super) version_before: Option<String>,
    /// Each item on its pages. Of two under one name, the one that needs the later approval counts.
    shown: Shown,
    /// The changed items of earlier listings. They hold until this one has had its last page, or
    /// reading only the first page again would clear a tool that the second redefines.
    unsettled: BTreeMap<String, Origin>,
    /// The changes that it shows, removals included.
    changes: BTreeSet<usize>,
    /// One of its pages ended in an empty cursor.
    pub(super) has_passed_empty_cursor: bool,
}

impl SessionListings {
    pub(super) fn has_listed(&self, method: &str, client: Hash) -> bool {
        self.position(method, client).is_ok()
    }

    pub(super) fn begin(&mut self, method: &str, client: Hash, version_before: Option<String>) {
        if self.has_listed(method, client) {
            self.open_change = None;
        }
        let listing = self.listing(method, client);
        let earlier = std::mem::take(listing);
        listing.version_before = version_before;
        listing.unsettled = earlier.unsettled;
        for (item, origin) in earlier
            .shown
            .iter()
            .filter(|(_, origin)| **origin != Origin::Baseline)
        {
            keep_gravest(&mut listing.unsettled, item, *origin);
        }
    }

    pub(super) fn listing(&mut self, method: &str, client: Hash) -> &mut Listing {
        let at = self.position(method, client).unwrap_or_else(|at| {
            let new = (method.to_owned(), client, Listing::default());
            self.listings.insert(at, new);
            at
        });
        &mut self.listings[at].2
    }

    fn position(&self, method: &str, client: Hash) -> Result<usize, usize> {
        self.listings
            .binary_search_by(|(own, whose, _)| (own.as_str(), *whose).cmp(&(method, client)))
    }

    fn all(&self) -> impl Iterator<Item = &Listing> {
        self.listings.iter().map(|(.., listing)| listing)
    }

    /// None if the session was not shown the item.
    pub(in crate::drift) fn origin_of(&self, item: &str) -> Option<Origin> {
        let maps = self
            .all()
            .flat_map(|listing| [&*listing.shown, &listing.unsettled]);
        maps.filter_map(|items| items.get(item)).max().copied()
    }

    /// The index of each change that it was last shown.
    pub(in crate::drift) fn changes(&self) -> impl Iterator<Item = usize> {
        let all = self
            .all()
            .flat_map(|listing| listing.changes.iter().copied());
        BTreeSet::from_iter(all).into_iter()
    }

    #[inline]
    pub(in crate::drift) fn has_met_a_change(&self) -> bool {
        self.all()
            .any(|listing| !listing.changes.is_empty() || !listing.unsettled.is_empty())
    }
}

impl Listing {
    pub(super) fn has(&self, item: &str) -> bool {
        self.shown.contains_key(item)
    }

    pub(super) fn show(&mut self, item: &str, origin: Origin) {
        keep_gravest(Arc::make_mut(&mut self.shown), item, origin);
        self.meet(origin);
    }

    pub(super) fn meet(&mut self, origin: Origin) {
        self.changes.extend(origin.change());
    }

    /// Makes it as `other` is, which had the same page, and no other.
    pub(super) fn repeat(&mut self, other: &Self) {
        *self = Self {
            version_before: self.version_before.take(),
            ..other.clone()
        };
    }

    /// After its last page. Killed sessions keep their items for good, so it shares them with the
    /// `latest` listing of that list if they are the same, and else becomes the latest.
    pub(super) fn settle(&mut self, latest: &mut Shown) {
        self.unsettled.clear();
        if self.shown != *latest {
            *latest = Arc::clone(&self.shown);
        }
        self.shown = Arc::clone(latest);
    }
}

fn keep_gravest(items: &mut BTreeMap<String, Origin>, item: &str, origin: Origin) {
    let known = items.entry(item.to_owned()).or_insert(origin);
    *known = origin.max(*known);
}
