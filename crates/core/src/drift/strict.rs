//! Finds what ran without having been approved beforehand, or with less protection.
//! "The strict verdict" in `spec/evidence.md` is the normative text.

use super::{Drift, Exception, Ground, OpenSession, Server, exceptions::add, surface::Origin};
use crate::{entry::Place, receipt::Purpose, record::CallRecord};

impl Drift {
    /// By server, and then by their first entry.
    pub(crate) fn exceptions(&self) -> Vec<Exception> {
        let all = self
            .servers
            .values()
            .flat_map(|own| own.exceptions.values());
        let mut exceptions = Vec::from_iter(all.cloned());
        exceptions.sort_by(|a, b| (&a.server, &a.entries).cmp(&(&b.server, &b.entries)));
        exceptions
    }

    /// For a `call` in that session, or else for its start.
    pub(super) fn note_exceptions(
        &mut self,
        place: Place,
        session: u64,
        call: Option<&CallRecord<'_>>,
    ) {
        if !self.scope.has_exceptions || !self.scope.contains(place) {
            return;
        }
        let grounds = self.grounds(session, call);
        let Some(open) = self.sessions.get(session).filter(|_| !grounds.is_empty()) else {
            return;
        };
        let Some(server) = self.servers.get_mut(&open.name) else {
            return;
        };
        let is_tool_call = call.is_some_and(|call| call.purpose == Purpose::Tool);
        for ground in grounds {
            add(
                &mut server.exceptions,
                &open.name,
                ground,
                place,
                is_tool_call,
            );
        }
    }

    /// As things stand now.
    pub(super) fn grounds(&self, session: u64, call: Option<&CallRecord<'_>>) -> Vec<Ground> {
        let open = self.sessions.get(session);
        let server = open.and_then(|open| self.servers.get(&open.name));
        let (Some(open), Some(server)) = (open, server) else {
            return Vec::new();
        };
        let mut grounds = Vec::new();
        if let Some(call) = call {
            grounds.extend(unapproved_code(server, open));
            if grounds.is_empty()
                && let Some(item) = call.item()
                && !self.has_approved_item(server, open, &item)
            {
                grounds.push(Ground::Tool { item: Some(item) });
            }
        }
        grounds.extend(less_protection(server, open));
        grounds
    }

    fn has_approved_item(&self, server: &Server, open: &OpenSession, item: &str) -> bool {
        let reviewed = open.release().and_then(|own| self.releases.reviewed(&own));
        let shown = open.listings.origin_of(item);
        server.surface.has_approved(
            item,
            shown,
            server.approved_through,
            reviewed,
            &self.definitions,
        )
    }

    /// The items that the server `name` has now, and that are only a baseline, though its code is approved.
    pub fn unapproved_items(&self, name: &str) -> Vec<String> {
        let is_of_use = |own: &&Server| self.approval_of(name, &own.current).is_some();
        let Some(server) = self.servers.get(name).filter(is_of_use) else {
            return Vec::new();
        };
        let reviewed = self.releases.reviewed(&server.current);
        let is_approved = |item: &str| {
            server.surface.has_approved(
                item,
                Some(Origin::Baseline),
                server.approved_through,
                reviewed,
                &self.definitions,
            )
        };
        let items = server.items().into_iter().map(|(item, _)| item);
        items.filter(|item| !is_approved(item)).collect()
    }
}

/// Once the files have changed, a process may still run what it had loaded.
fn unapproved_code(server: &Server, open: &OpenSession) -> impl Iterator<Item = Ground> {
    let earlier = open.loaded.iter().filter(|digest| **digest != open.code);
    let is_approved = |digest| {
        server
            .codes
            .get(digest)
            .is_some_and(|own| server.has_approved(own))
    };
    let digests = earlier.chain([&open.code]);
    digests
        .filter(move |digest| !is_approved(*digest))
        .map(|&digest| Ground::Code { digest })
}

fn less_protection(server: &Server, open: &OpenSession) -> Option<Ground> {
    let lost = server.protection.lost_since_approval(&open.protection);
    if !lost.is_empty() {
        return Some(Ground::Protection { lost });
    }
    let lost = server.protection.lost_since_best(&open.protection);
    (!lost.is_empty()).then_some(Ground::Weakened { lost })
}
