//! What outlasts a log: all that was accepted or rejected. What awaits approval is left behind, and so is found
//! again when it is next seen.

use std::collections::BTreeSet;

use super::{Drift, Server, server::Heritage};
use crate::{
    Manifest,
    body::{Baseline, Release, Shown, Variance, split_items},
    entry::Place,
};

/// One entry by which a successor log knows what was accepted.
pub(crate) enum Legacy<'a> {
    Manifest(&'a Manifest),
    Baseline(Baseline),
    Shown(Shown),
    Variance(Variance),
    Release(Release),
}

/// Each has at most 4 kB.
const BEHAVIOUR_ITEMS_AN_ENTRY: usize = 200;

impl Drift {
    /// In the order in which they are written.
    pub(crate) fn legacy(&self) -> Vec<Legacy<'_>> {
        let mut entries = Vec::new();
        let mut defined = BTreeSet::new();
        for (name, server) in &self.servers {
            for baseline in server.baselines(name) {
                if defined.insert(baseline.server) {
                    entries.extend(self.manifest(&baseline.server).map(Legacy::Manifest));
                }
                entries.push(Legacy::Baseline(baseline));
            }
            let views = server.surface.views(name, server.approved_through);
            entries.extend(views.into_iter().map(Legacy::Shown));
            let variances = server.surface.variances(name, server.approved_through);
            entries.extend(variances.into_iter().map(Legacy::Variance));
        }
        entries.extend(self.releases.legacy().into_iter().map(Legacy::Release));
        entries
    }

    /// What a reader knows after those very entries. It needn't take a successor's word for them.
    pub(crate) fn for_successor(&self) -> Self {
        let mut successor = Self::default();
        successor.releases.approvers = self.releases.approvers.clone();
        for (name, server) in &self.servers {
            let heir = successor.servers.entry(name.clone()).or_default();
            for baseline in server.baselines(name) {
                let time = server
                    .codes
                    .get(&baseline.server)
                    .map_or(0, |code| code.time);
                heir.inherit(&baseline, Place { seq: 0, time });
                if let Some(manifest) = self.manifest(&baseline.server) {
                    successor
                        .definitions
                        .manifests
                        .add(baseline.server, manifest);
                }
            }
            for shown in server.surface.views(name, server.approved_through) {
                heir.surface.inherit_view(&shown);
            }
            for variance in server.surface.variances(name, server.approved_through) {
                if successor
                    .definitions
                    .add_pointers(&variance.pointers)
                    .is_ok()
                {
                    heir.surface.vary(&variance);
                }
            }
            heir.heritage = Heritage::Checked;
        }
        for release in self.releases.legacy() {
            let proved = successor.releases.decide(&release);
            for variance in proved.iter().flat_map(|(_, own)| &own.variances) {
                let _ = successor.definitions.add_pointers(&variance.pointers);
            }
        }
        successor.apply_rulings();
        successor
    }
}

impl Server {
    /// One for each accepted digest, oldest first. Further ones of the last have the rest.
    fn baselines(&self, name: &str) -> Vec<Baseline> {
        let mut accepted = Vec::from_iter(self.codes.iter().filter(|(_, code)| self.accepts(code)));
        accepted.sort_by_key(|(_, code)| code.seq);
        let mut baselines = Vec::from_iter(accepted.into_iter().map(|(digest, code)| Baseline {
            name: name.to_owned(),
            server: *digest,
            version: code.version.clone(),
            partial: code.partial.clone(),
            ..Baseline::default()
        }));
        // If all its code was rejected, other code is still no first sight.
        if baselines.is_empty() && !self.codes.is_empty() {
            baselines.push(Baseline::of_no_code(name));
        }
        let Some(last) = baselines.last().cloned() else {
            return baselines;
        };

        let behaviour = self.behaviour.accepted(self.approved_through);
        for share in behaviour.chunks(BEHAVIOUR_ITEMS_AN_ENTRY) {
            baselines.push(Baseline {
                behaviour: Some(share.to_vec()),
                ..last.clone()
            });
        }
        if !self.behaviour.is_learning() {
            baselines.push(Baseline {
                behaviour: Some(Vec::new()),
                ..last.clone()
            });
        }
        let lists = self.surface.first_sight.lists_seen();
        if !lists.is_empty() {
            for items in split_items(self.surface.accepted(self.approved_through)) {
                baselines.push(Baseline {
                    lists: lists.clone(),
                    items,
                    ..last.clone()
                });
            }
        }
        baselines
    }

    pub(super) fn inherit(&mut self, baseline: &Baseline, place: Place) {
        self.heritage = Heritage::Stated;
        let code = self.run(baseline.server, None, place);
        code.version.clone_from(&baseline.version);
        code.partial.clone_from(&baseline.partial);
        self.surface.inherit(baseline);
        if let Some(items) = &baseline.behaviour {
            self.behaviour.inherit(items, place);
        }
    }
}
