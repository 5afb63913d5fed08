//! What a successor log is told of all that was accepted or decided, and how it takes that in.

use std::collections::BTreeMap;

use super::{Code, Drift, Server, server::Heritage};
use crate::{
    Hash,
    body::{Approval, ApprovalOfCodes, Baseline, Release, Shown, Variance, split_items},
    entry::Place,
    legacy::{Inherited, Past},
};

/// One entry by which a successor log knows that.
pub(crate) enum Legacy {
    Release(Release),
    /// Code that the next approval covers.
    Approved(Inherited),
    /// It must reach the entries before it, and no later one.
    Approval(ApprovalOfCodes),
    Baseline(Inherited),
    Shown(Shown),
    Variance(Variance),
}

/// Each has at most 4 kB.
pub(super) const BEHAVIOUR_ITEMS_AN_ENTRY: usize = 200;
const COMMANDS_AN_ENTRY: usize = 10_000;

impl Drift {
    /// In the order in which they are written.
    pub(crate) fn legacy(&self) -> Vec<Legacy> {
        let mut entries = Vec::from_iter(self.releases.legacy().map(Legacy::Release));
        for (name, server) in &self.servers {
            entries.extend(self.approved_codes(name, server));
            let baselines = self.baselines(name, server);
            entries.extend(baselines.into_iter().map(Legacy::Baseline));
            let views = server.surface.views(name, server.approved_through);
            entries.extend(views.into_iter().map(Legacy::Shown));
            let variances = server.surface.variances(name, server.approved_through);
            entries.extend(variances.into_iter().map(Legacy::Variance));
        }
        entries
    }

    pub(crate) fn defined_codes(&self) -> impl Iterator<Item = &Hash> {
        self.definitions.manifests.digests()
    }

    /// What a reader knows after those very entries. It needn't take a successor's word for them.
    pub(crate) fn for_successor(&self) -> Self {
        let mut successor = Self::default();
        successor.releases.approvers = self.releases.approvers.clone();
        successor.definitions.manifests = self.definitions.manifests.clone();
        for entry in self.legacy() {
            successor.take_in(&entry);
        }
        for server in successor.servers.values_mut() {
            server.heritage = Heritage::Checked;
        }
        successor.apply_rulings();
        successor.last_approval = None;
        successor.has_read_predecessor = true;
        successor
    }

    /// What is approved stands at entry 0, and all else at entry 1, which no inherited approval reaches.
    fn take_in(&mut self, entry: &Legacy) {
        let at = |seq| Place { seq, time: 0 };
        match entry {
            Legacy::Release(release) => self.release(at(0), release),
            Legacy::Approved(inherited) => self.inherit(inherited, at(0)),
            Legacy::Approval(approval) => _ = self.approval(at(0), approval),
            Legacy::Baseline(inherited) => self.inherit(inherited, at(1)),
            Legacy::Shown(shown) => self.server_named(&shown.name).surface.inherit_view(shown),
            Legacy::Variance(variance) => {
                if self.definitions.add_pointers(&variance.pointers).is_ok() {
                    self.server_named(&variance.name).surface.vary(variance);
                }
            }
        }
    }

    pub(super) fn inherit(&mut self, Inherited { baseline, past }: &Inherited, place: Place) {
        for command in &past.commands {
            let name = || baseline.name.clone();
            self.names.entry(*command).or_insert_with(name);
        }
        let place = Place {
            time: past.earlier.unwrap_or(place.time),
            ..place
        };
        let server = self.server_named(&baseline.name);
        server.heritage = Heritage::Stated;
        if let Some(protection) = &past.protection {
            server.protection.clone_from(protection);
        }
        let code = server.run(baseline.server, None, place);
        code.inherited = true;
        code.version.clone_from(&baseline.version);
        code.partial.clone_from(&baseline.partial);
        server.surface.inherit(baseline, &past.absent);
        if let Some(items) = &baseline.behaviour {
            server.behaviour.inherit(items, place);
        }
    }

    fn server_named(&mut self, name: &str) -> &mut Server {
        self.servers.entry(name.to_owned()).or_default()
    }

    /// Each approval that was the first to cover some code, after that code.
    fn approved_codes(&self, name: &str, server: &Server) -> Vec<Legacy> {
        let mut by_approval = BTreeMap::<usize, Vec<(&Hash, &Code)>>::new();
        for (digest, code) in server.accepted_codes() {
            if let Some(index) = code.approval {
                by_approval.entry(index).or_default().push((digest, code));
            }
        }
        let mut entries = Vec::new();
        for (index, codes) in by_approval {
            let Some(event) = self.approvals.get(index) else {
                continue;
            };
            let approved = codes.iter().map(|code| inherited(name, *code));
            entries.extend(approved.map(Legacy::Approved));
            let digests = codes.iter().map(|(digest, _)| **digest);
            entries.push(Legacy::Approval(ApprovalOfCodes {
                approval: Approval {
                    through: 0,
                    ..event.approval.clone()
                },
                codes: digests.filter(|own| self.releases.approves(own)).collect(),
                earlier: Some(event.time),
            }));
        }
        entries
    }

    /// One for each other accepted digest, oldest first. Further ones of the current digest have the rest.
    fn baselines(&self, name: &str, server: &Server) -> Vec<Inherited> {
        let accepted = server.accepted_codes();
        let unapproved = accepted.iter().filter(|(_, code)| code.approval.is_none());
        let mut baselines = Vec::from_iter(unapproved.map(|code| inherited(name, *code)));
        let current = accepted.iter().find(|(own, _)| **own == server.current);
        let last = match current.or(accepted.last()) {
            Some(code) => inherited(name, *code),
            // If all its code was rejected, other code is still no first sight.
            None => Baseline::of_no_code(name).into(),
        };
        let mut rest = server.accepted_beyond_code(&last);
        let commands = self.names.iter().filter(|(_, own)| *own == name);
        for share in Vec::from_iter(commands.map(|(tag, _)| *tag)).chunks(COMMANDS_AN_ENTRY) {
            let mut entry = last.clone();
            entry.past.commands = share.to_vec();
            rest.push(entry);
        }
        let is_last = |entry: &Inherited| entry.baseline.server == last.baseline.server;
        if rest.is_empty() && !baselines.last().is_some_and(is_last) {
            rest.push(last);
        }
        baselines.append(&mut rest);
        if let Some(entry) = baselines.last_mut() {
            entry.past.protection = Some(server.protection.clone());
        }
        baselines
    }
}

impl Server {
    /// Oldest first.
    fn accepted_codes(&self) -> Vec<(&Hash, &Code)> {
        let mut accepted = Vec::from_iter(self.codes.iter().filter(|(_, code)| self.accepts(code)));
        accepted.sort_by_key(|(_, code)| (code.seq, code.time));
        accepted
    }

    /// Its behaviour and its surface, in entries like `template`.
    fn accepted_beyond_code(&self, template: &Inherited) -> Vec<Inherited> {
        let mut entries = Vec::new();
        let behaviour = self.behaviour.accepted(self.approved_through);
        let was_called = (!self.behaviour.is_learning()).then_some(&[][..]);
        for share in behaviour.chunks(BEHAVIOUR_ITEMS_AN_ENTRY).chain(was_called) {
            let mut entry = template.clone();
            entry.baseline.behaviour = Some(share.to_vec());
            entries.push(entry);
        }
        let lists = self.surface.first_sight.lists_seen();
        if lists.is_empty() {
            return entries;
        }
        for items in split_items(self.surface.accepted(self.approved_through)) {
            let mut entry = template.clone();
            entry.past.absent = self.surface.absent_among(&items, self.approved_through);
            entry.baseline.lists.clone_from(&lists);
            entry.baseline.items = items;
            entries.push(entry);
        }
        entries
    }
}

fn inherited(name: &str, (digest, code): (&Hash, &Code)) -> Inherited {
    Inherited {
        baseline: Baseline {
            name: name.to_owned(),
            server: *digest,
            version: code.version.clone(),
            partial: code.partial.clone(),
            ..Baseline::default()
        },
        past: Past {
            earlier: Some(code.time),
            ..Past::default()
        },
    }
}
