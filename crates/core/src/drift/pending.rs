//! The changes that await a decision when a log ends. They await it in the successor too, and what is
//! decided there counts for the log before.

use std::collections::BTreeSet;

use super::{Decision, Declined, Drift, Server, succession::BEHAVIOUR_ITEMS_AN_ENTRY};
use crate::{
    Hash, Manifest,
    entry::Place,
    flaw::Flaw,
    legacy::{Pending, PendingCode},
};

impl Drift {
    /// In the order in which they were found.
    pub(crate) fn pending(&self) -> Vec<Pending> {
        let mut all = Vec::new();
        for (name, server) in &self.servers {
            let mut own = server.pending_codes();
            own.extend(
                server
                    .surface
                    .pending(server.approved_through, &self.definitions),
            );
            for change in server.behaviour.pending(server.approved_through) {
                let shares = change.behaviour.chunks(BEHAVIOUR_ITEMS_AN_ENTRY);
                own.extend(shares.map(|share| Pending {
                    behaviour: share.to_vec(),
                    ..change.clone()
                }));
            }
            all.extend(own.into_iter().map(|pending| Pending {
                name: name.clone(),
                ..pending
            }));
        }
        all.sort_by_key(|pending| pending.earlier);
        all
    }

    /// The accepted definitions that servers have now, and both sides of each pending change.
    pub(crate) fn current_definitions(&self) -> BTreeSet<Hash> {
        let items = self.servers.values().flat_map(Server::items);
        let changes = self.pending().into_iter().flat_map(|own| own.definitions);
        let sides = changes
            .flat_map(|change| [change.from, change.to])
            .flatten();
        items.map(|(_, digest)| digest).chain(sides).collect()
    }

    /// A `pending` entry accepts nothing, so it counts whoever wrote it.
    pub(super) fn resume(&mut self, place: Place, pending: &Pending) -> Result<(), Flaw> {
        let server = self.servers.get_mut(&pending.name);
        let server = server.ok_or(Flaw::UnknownServer)?;
        if server.sessions > 0 {
            return Err(Flaw::LateBaseline);
        }
        let place = Place {
            time: pending.earlier,
            ..place
        };
        if let Some(code) = &pending.code {
            server.resume_code(place, pending, code);
            server.apply(&self.releases);
        }
        server.surface.resume(place, pending, &self.definitions);
        server.behaviour.resume(place, pending);
        Ok(())
    }

    /// Takes in what the log's successor, or a later range of it, has decided by its end.
    pub(crate) fn learn_from(&mut self, successor: &Self) {
        self.releases.adopt_rulings(&successor.releases);
        self.apply_rulings();
        for (name, server) in &mut self.servers {
            let Some(later) = successor.servers.get(name) else {
                continue;
            };
            server.learn_of_code(later, |digest| successor.approval_of(name, digest));
            let accepts = |item: &str, state| {
                let surface = &later.surface;
                surface.accepts(item, state, later.approved_through, &successor.definitions)
            };
            server.surface.accept(accepts, &self.definitions);
            let accepted = later.behaviour.accepted(later.approved_through);
            server.behaviour.accept(&BTreeSet::from_iter(accepted));
        }
    }
}

impl Server {
    /// Code that was turned down awaits nothing, but the server may still run it.
    fn pending_codes(&self) -> Vec<Pending> {
        let mut pending = Vec::new();
        for (digest, code) in &self.codes {
            let current = *digest == self.current;
            let is_pending = match self.declined(code) {
                None => !self.accepts(code),
                Some(Declined::Rejected) => current,
                Some(Declined::PassedOver) => false,
            };
            if !is_pending {
                continue;
            }
            let version_before = code.replaced.and_then(|from| self.version_before(from));
            pending.push(Pending {
                server: *digest,
                earlier: code.time,
                versions: [version_before, code.version.clone()],
                calls: code.calls,
                current,
                code: Some(PendingCode {
                    replaced: code.replaced.unwrap_or(Manifest::default().digest()),
                    partial: code.partial.clone(),
                    blocked: code.met_blocking,
                }),
                ..Pending::default()
            });
        }
        pending
    }

    fn resume_code(&mut self, place: Place, pending: &Pending, stated: &PendingCode) {
        let current = self.current;
        if !self.codes.contains_key(&pending.server) {
            let code = self.run(pending.server, Some(stated.replaced), place);
            code.version.clone_from(&pending.versions[1]);
            code.calls = pending.calls;
            code.partial.clone_from(&stated.partial);
            code.met_blocking = stated.blocked;
        }
        self.current = if pending.current {
            pending.server
        } else {
            current
        };
        self.surface.first_sight.end();
    }

    fn learn_of_code(&mut self, later: &Self, approval_of: impl Fn(&Hash) -> Option<Decision>) {
        for (digest, code) in &mut self.codes {
            let Some(there) = later.codes.get(digest) else {
                continue;
            };
            code.approved_later = approval_of(digest).map(|own| Box::new(own.elsewhere()));
            if later.declined(there) == Some(Declined::PassedOver) {
                code.needs = None;
            }
        }
    }
}
