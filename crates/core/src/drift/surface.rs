//! Follows what a server advertises, across pages, sessions and clients.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Class, DefinitionChange, Finding};
use crate::{Hash, body::Surface, entry::Entry};

/// All that one server has advertised.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Offer {
    /// By method.
    lists: BTreeMap<String, List>,
    items: BTreeMap<String, Item>,
    pub(super) revisions: Vec<Revision>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct List {
    /// Pages past these are first sight, and so baseline. `ALL_PAGES` once the end was seen.
    pages_seen: u64,
    /// The server once said that it has no such list.
    was_lacking: bool,
    /// The version that it reported when this was last listed.
    version: Option<String>,
    /// What each kind of client was last shown.
    views: BTreeMap<Hash, View>,
}

const ALL_PAGES: u64 = u64::MAX;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct View {
    version: Option<String>,
    shown: BTreeMap<String, Hash>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Item {
    /// None while it is removed.
    latest: Option<Hash>,
    /// Each state that it was seen in, its absence included; none for a baseline.
    states: BTreeMap<Option<Hash>, Option<Sighting>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Sighting {
    pub(super) seq: u64,
    pub(super) revision: usize,
}

/// The changes that one session met together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Revision {
    seq: u64,
    pub(super) through: u64,
    time: u64,
    code: Hash,
    versions: [Option<String>; 2],
    changes: Vec<DefinitionChange>,
    pub(super) calls: u64,
}

/// What one open session has been shown.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Viewer {
    pub(super) version: Option<String>,
    /// The latest listing, by method.
    listings: BTreeMap<String, Listing>,
    /// The revision that further changes join.
    revision: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Listing {
    version_before: Option<String>,
    /// Each item, and the change that brought its definition.
    items: BTreeMap<String, Option<Sighting>>,
    /// The revisions whose changes it shows.
    met: BTreeSet<usize>,
}

impl Viewer {
    /// `None` if the session was not shown the item.
    pub(super) fn sighting(&self, item: &str) -> Option<Option<Sighting>> {
        self.listings.values().filter_map(|listing| listing.items.get(item).copied()).max()
    }

    pub(super) fn met(&self) -> BTreeSet<usize> {
        self.listings.values().flat_map(|listing| listing.met.iter().copied()).collect()
    }

    pub(super) fn has_met_any(&self) -> bool {
        self.listings.values().any(|listing| !listing.met.is_empty())
    }
}

impl Offer {
    pub(super) fn observe(
        &mut self,
        page: Surface,
        viewer: &mut Viewer,
        code: Hash,
        approved_through: Option<u64>,
        entry: &Entry<'_>,
    ) {
        if let Some(lacking) = &page.lacks {
            self.note_capabilities(lacking, &viewer.version);
        }
        let Some(method) = page.list else { return };
        let list = self.lists.entry(method.clone()).or_default();
        let view = list.views.entry(page.client.unwrap_or_default()).or_default();
        if page.page == Some(0) || !viewer.listings.contains_key(&method) {
            let version_before = view.version.take().or(list.version.take());
            (view.version, list.version) = (viewer.version.clone(), viewer.version.clone());
            if viewer
                .listings
                .insert(method.clone(), Listing { version_before, ..Listing::default() })
                .is_some()
            {
                viewer.revision = None;
            }
        }
        let listing = viewer.listings.entry(method).or_default();
        let is_first_sight = page.page.unwrap_or(0) >= list.pages_seen;
        list.pages_seen = list.pages_seen.max(if page.last {
            ALL_PAGES
        } else {
            page.page.unwrap_or(0).saturating_add(1)
        });

        // An approval closes a revision, or later changes would take its approval away.
        let joinable = viewer.revision.filter(|&at| {
            self.revisions.get(at).is_some_and(|open| approved_through < Some(open.seq))
        });
        let here = Sighting { seq: entry.seq, revision: joinable.unwrap_or(self.revisions.len()) };
        let mut states: Vec<(String, Option<Hash>)> =
            page.items.into_iter().map(|(name, digest)| (name, Some(digest))).collect();
        if page.last {
            let on_page: BTreeSet<&String> = states.iter().map(|(name, _)| name).collect();
            let gone = view
                .shown
                .keys()
                .filter(|name| !on_page.contains(name) && !listing.items.contains_key(*name));
            states.extend(gone.map(|name| (name.clone(), None)).collect::<Vec<_>>());
        }

        let (mut changes, mut is_news) = (Vec::new(), false);
        for (name, state) in states {
            // A server may list two items under one name.
            let is_repeat = listing.items.contains_key(&name);
            let is_baseline =
                is_first_sight && state.is_some() && (is_repeat || !self.items.contains_key(&name));
            let item = self.items.entry(name.clone()).or_default();
            let shown = match state {
                Some(digest) => view.shown.insert(name.clone(), digest),
                None => view.shown.remove(&name),
            };
            let latest = std::mem::replace(&mut item.latest, state);
            let is_unseen = !item.states.contains_key(&state);
            let sighting = *item.states.entry(state).or_insert((!is_baseline).then_some(here));
            is_news |= is_unseen && !is_baseline;
            // A return to a state that was seen before is no news, but is reported along with some.
            let has_returned =
                !is_unseen && !is_repeat && shown != state && (shown.is_some() || latest.is_none());
            if has_returned || (is_unseen && !is_baseline) {
                changes.push(DefinitionChange {
                    item: name.clone(),
                    from: shown.or(latest),
                    to: state,
                });
            }
            listing.met.extend(sighting.map(|sighting| sighting.revision));
            if state.is_some() {
                let gravest = listing.items.entry(name).or_default();
                *gravest = sighting.max(*gravest);
            }
        }
        if !is_news {
            return;
        }
        viewer.revision = Some(here.revision);
        if let Some(revision) = self.revisions.get_mut(here.revision) {
            revision.through = entry.seq;
            revision.changes.append(&mut changes);
        } else {
            let versions = [listing.version_before.clone(), viewer.version.clone()];
            self.revisions.push(Revision {
                seq: entry.seq,
                through: entry.seq,
                time: entry.time,
                code,
                versions,
                changes,
                calls: 0,
            });
        }
    }

    /// A list that appears where the server had none is all new, though it is seen for the first time.
    fn note_capabilities(&mut self, lacking: &[String], version: &Option<String>) {
        for method in lacking {
            let list = self.lists.entry(method.clone()).or_default();
            if list.pages_seen == 0 {
                (list.was_lacking, list.version) = (true, version.clone());
            }
        }
        for (_, list) in self
            .lists
            .iter_mut()
            .filter(|(method, list)| list.was_lacking && !lacking.contains(method))
        {
            list.pages_seen = ALL_PAGES;
        }
    }

    /// The change that brought this definition, or with none given, the item's latest.
    /// `None` if it was never seen, and `Some(None)` for a baseline.
    pub(super) fn sighting(&self, item: &str, digest: Option<Hash>) -> Option<Option<Sighting>> {
        let item = self.items.get(item)?;
        item.states.get(&digest.or(item.latest)).copied()
    }

    /// The lists that were seen, and the definitions whose sightings `accepts` takes.
    pub(super) fn accepted(
        &self,
        accepts: impl Fn(Option<Sighting>) -> bool,
    ) -> (Vec<String>, Vec<(String, Hash)>) {
        let lists = self
            .lists
            .iter()
            .filter(|(_, list)| list.pages_seen > 0)
            .map(|(method, _)| method.clone());
        let mut items = Vec::new();
        for (name, item) in &self.items {
            let states = item.states.iter().filter(|(_, sighting)| accepts(**sighting));
            items.extend(states.filter_map(|(state, _)| Some((name.clone(), (*state)?))));
        }
        (lists.collect(), items)
    }

    pub(super) fn inherit(
        &mut self,
        lists: Vec<String>,
        items: Vec<(String, Hash)>,
        version: &Option<String>,
    ) {
        for method in lists {
            self.lists.insert(
                method,
                List { pages_seen: ALL_PAGES, version: version.clone(), ..List::default() },
            );
        }
        for (name, digest) in items {
            let item = self.items.entry(name).or_default();
            item.latest = Some(digest);
            item.states.insert(Some(digest), None);
        }
    }
}

impl Revision {
    pub(super) fn finding(&self, server: &str, approved_through: Option<u64>) -> Finding {
        let items = |had: bool, has: bool| {
            let changes = self
                .changes
                .iter()
                .filter(|change| (change.from.is_some(), change.to.is_some()) == (had, has));
            changes.map(|change| change.item.clone()).collect::<BTreeSet<_>>().into_iter().collect()
        };
        let [before, after] = self.versions.clone();
        Finding {
            server: server.to_owned(),
            class: Class::Surface,
            seq: self.seq,
            through: self.through,
            time: self.time,
            approved: approved_through >= Some(self.through),
            added: items(false, true),
            removed: items(true, false),
            changed: items(true, true),
            to: self.code,
            definitions: self.changes.clone(),
            calls: self.calls,
            ..Finding::between(before, after)
        }
    }
}
