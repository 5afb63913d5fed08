//! Finds what ran without having been approved beforehand, or with less protection.
//! "The strict verdict" in `spec/evidence.md` is the normative text.

use std::mem;

use super::{
    Definitions, Drift, Exception, Ground, OpenSession, Releases, Server, exceptions::add,
    surface::Origin,
};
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
        let Some(open) = self.sessions.get(session) else {
            return;
        };
        let Some(server) = self.servers.get_mut(&open.name) else {
            return;
        };
        let is_tool_call = call.is_some_and(|call| call.purpose == Purpose::Tool);
        let mut exceptions = mem::take(&mut server.exceptions);
        let known = Known {
            server,
            releases: &self.releases,
            definitions: &self.definitions,
        };
        known.find_grounds(open, call, |ground| {
            add(&mut exceptions, &open.name, ground, place, is_tool_call);
        });
        server.exceptions = exceptions;
    }

    /// As things stand now.
    pub(super) fn grounds(&self, session: u64, call: Option<&CallRecord<'_>>) -> Vec<Ground> {
        let mut grounds = Vec::new();
        if let Some(open) = self.sessions.get(session)
            && let Some(server) = self.servers.get(&open.name)
        {
            let known = Known {
                server,
                releases: &self.releases,
                definitions: &self.definitions,
            };
            known.find_grounds(open, call, |ground| grounds.push(ground));
        }
        grounds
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

/// What the log has said so far that bears on one server's approvals.
struct Known<'a> {
    server: &'a Server,
    releases: &'a Releases,
    definitions: &'a Definitions,
}

impl Known<'_> {
    /// It runs for each call, so it collects nothing.
    fn find_grounds(
        &self,
        open: &OpenSession,
        call: Option<&CallRecord<'_>>,
        mut found: impl FnMut(Ground),
    ) {
        if let Some(call) = call {
            let mut is_code_approved = true;
            unapproved_code(self.server, open).for_each(|ground| {
                is_code_approved = false;
                found(ground);
            });
            if is_code_approved
                && let Some(item) = call.item()
                && !self.has_approved_item(open, &item)
            {
                found(Ground::Tool { item: Some(item) });
            }
        }
        if let Some(ground) = less_protection(self.server, open) {
            found(ground);
        }
    }

    fn has_approved_item(&self, open: &OpenSession, item: &str) -> bool {
        let reviewed = open.release().and_then(|own| self.releases.reviewed(&own));
        self.server.surface.has_approved(
            item,
            open.listings.origin_of(item),
            self.server.approved_through,
            reviewed,
            self.definitions,
        )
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
