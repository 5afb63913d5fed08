//! What a successor log gets of a server's surface, and how it takes that in.

use super::{
    SurfaceHistory,
    item::{ItemHistory, Origin},
    view::View,
};
use crate::{
    Hash,
    body::{Baseline, Shown, Variance, split_items},
    drift::definitions::Likeness,
};

impl SurfaceHistory {
    pub(in crate::drift) fn variances(
        &self,
        server: &str,
        approved_through: Option<u64>,
    ) -> Vec<Variance> {
        let varying = self
            .items
            .iter()
            .filter(|(_, history)| !history.pointers.is_empty());
        let variance = |(item, history): (&String, &ItemHistory)| Variance {
            name: server.to_owned(),
            item: item.clone(),
            pointers: history.pointers.clone(),
            templates: history.accepted_templates(approved_through),
            ..Variance::default()
        };
        varying.map(variance).collect()
    }

    /// Each item, with each of its accepted definitions. The latest comes last.
    pub(in crate::drift) fn accepted(&self, approved_through: Option<u64>) -> Vec<(String, Hash)> {
        let mut accepted = Vec::new();
        for (item, history) in &self.items {
            let mut digests = history.accepted_definitions(approved_through);
            digests.sort_by_key(|digest| history.latest == Some(*digest));
            accepted.extend(digests.into_iter().map(|digest| (item.clone(), digest)));
        }
        accepted
    }

    /// Those of `items` that were last seen to be absent, if that is accepted.
    pub(in crate::drift) fn absent_among(
        &self,
        items: &[(String, Hash)],
        approved_through: Option<u64>,
    ) -> Vec<String> {
        let is_absent = |item: &&String| {
            self.items
                .get(*item)
                .is_some_and(|own| own.latest.is_none())
                && self.may_be_absent(item, approved_through)
        };
        let mut absent = Vec::from_iter(items.iter().map(|(item, _)| item).filter(is_absent));
        absent.dedup();
        absent.into_iter().cloned().collect()
    }

    pub(in crate::drift) fn inherit(&mut self, baseline: &Baseline, absent: &[String]) {
        for method in &baseline.lists {
            self.first_sight.end_list(method);
            self.lists
                .entry(method.clone())
                .or_default()
                .version
                .clone_from(&baseline.version);
        }
        for (item, digest) in &baseline.items {
            let history = self.items.entry(item.clone()).or_default();
            history.enter(Some(Likeness::without_text(*digest)), Origin::Baseline);
        }
        for item in absent {
            let history = self.items.entry(item.clone()).or_default();
            history.enter(None, Origin::Baseline);
        }
    }

    /// What each kind of client was shown, so that a removal is found in the successor too.
    pub(in crate::drift) fn views(
        &self,
        server: &str,
        approved_through: Option<u64>,
    ) -> Vec<Shown> {
        let mut views = Vec::new();
        for (method, list) in &self.lists {
            for (client, view) in &list.views {
                let entry = |items, optional| Shown {
                    name: server.to_owned(),
                    list: method.clone(),
                    client: *client,
                    items,
                    optional,
                    whole: view.is_whole,
                    goes_on: list.goes_past_empty_cursor,
                };
                let (optional, expected): (Vec<_>, Vec<_>) = self
                    .accepted_in(view, approved_through)
                    .partition(|(item, _)| self.may_be_absent(item, approved_through));
                views.extend(
                    split_items(expected)
                        .into_iter()
                        .map(|items| entry(items, false)),
                );
                if !optional.is_empty() {
                    views.extend(
                        split_items(optional)
                            .into_iter()
                            .map(|items| entry(items, true)),
                    );
                }
            }
        }
        views
    }

    pub(in crate::drift) fn inherit_view(&mut self, shown: &Shown) {
        let list = self.lists.entry(shown.list.clone()).or_default();
        list.goes_past_empty_cursor |= shown.goes_on;
        let view = list.views.entry(shown.client).or_default();
        view.is_whole |= shown.whole;
        for (item, digest) in &shown.items {
            if shown.optional {
                view.note_gone(item, *digest);
                self.items.entry(item.clone()).or_default().was_absent();
            } else {
                view.show(item, *digest);
            }
        }
    }

    /// Each item that the view ever had, with an accepted definition: the last one shown, if that is.
    fn accepted_in(
        &self,
        view: &View,
        approved_through: Option<u64>,
    ) -> impl Iterator<Item = (String, Hash)> {
        view.ever_shown().filter_map(move |(item, digest)| {
            let accepted = self.accepted_definitions(item, approved_through);
            let digest = if accepted.contains(digest) {
                digest
            } else {
                accepted.first()?
            };
            Some((item.clone(), *digest))
        })
    }

    fn may_be_absent(&self, item: &str, approved_through: Option<u64>) -> bool {
        let absence = self
            .items
            .get(item)
            .and_then(|history| history.origin_of(None));
        absence.is_some_and(|origin| origin.is_accepted(approved_through))
    }
}
