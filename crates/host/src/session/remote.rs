//! What a proxy for a remote server needs: redirects, and calls that break off.

use std::{sync::Arc, time::Instant};

use mcp_receipt_core::{Hash, body::Outcome};
use mcp_receipt_grant::{Decision, Situation, Use};
use mcp_receipt_ledger::now;
use mcp_receipt_recorder::Ticket;

use super::{
    Session,
    commit::Commit,
    endpoint::{self, MAX_PLACES, UNKNOWN_CODE},
    open::{Open, Setup},
};
use crate::{Error, Log};

impl Log {
    /// Whether the server `name` was ever at `place`, or was redirected there.
    pub fn knows_endpoint(&self, name: &str, place: &str) -> bool {
        let known = self.inspect(|page| endpoint::is_known(page.drift(), name, place));
        // If the log fails, so does the next entry.
        known.unwrap_or(false)
    }
}

impl Session {
    /// Records that the server's endpoint redirects to `place`, a URL without credentials or a
    /// query. Fails if the redirect must not be followed.
    pub fn redirected(&self, place: &str) -> Result<(), Error> {
        let followed = self.shared.with_open(|open| open.redirect(place));
        followed.unwrap_or_else(|| Err(refused(place, "but the session has ended")))
    }

    /// [`Log::knows_endpoint`] for this session's server.
    pub fn knows_endpoint(&self, place: &str) -> bool {
        let Setup { log, name, .. } = &*self.shared.setup;
        log.knows_endpoint(name, place)
    }

    /// Has [`relay`](Self::relay) list the tools before the next call of one, for a transport that
    /// reads their schemas.
    pub fn need_tools(&self) {
        self.shared.with_open(|open| open.recorder.need_tools());
    }

    /// Says that the server may have changed, so the next call that is judged by a list needs a
    /// new one. Returns whether the session blocks drift or has a grant.
    pub fn doubt_lists(&self) -> bool {
        let doubt = |open: &mut Open| {
            if let Some(endpoint) = &mut open.endpoint {
                endpoint.doubted = Instant::now();
            }
            open.recorder.doubt_lists()
        };
        self.shared.with_open(doubt).unwrap_or(false)
    }

    /// Whether a request of the [`Action`](crate::Action) with this ticket still awaits its response.
    pub fn awaits(&self, ticket: &Ticket) -> bool {
        self.shared
            .with_open(|open| open.recorder.awaits(ticket))
            .unwrap_or(false)
    }

    /// Gives each such request the result `lost`, and returns the error that tells its sender `reason`.
    pub fn give_up(&self, ticket: &Ticket, reason: &str) -> Option<Vec<u8>> {
        self.shared
            .with_open(|open| open.give_up(ticket, Outcome::Lost, reason))?
    }

    /// Gives each such request the result `cancelled`, as when its sender hung up.
    pub fn cancel(&self, ticket: &Ticket) {
        self.shared
            .with_open(|open| open.give_up(ticket, Outcome::Cancelled, ""));
    }
}

impl Open {
    /// A remote server's list holds as long as its `ttlMs` says, and never long.
    pub(super) fn expire_remote_lists(&mut self) {
        let Some(endpoint) = &mut self.endpoint else {
            return;
        };
        if endpoint.have_lists_expired() {
            self.recorder.doubt_lists();
        }
        self.recorder.expire_lists(now());
    }

    fn redirect(&mut self, place: &str) -> Result<(), Error> {
        let Some(endpoint) = &self.endpoint else {
            return Err(refused(place, "but this session has no endpoint"));
        };
        let mut digest = endpoint.manifest.digest();
        if let Some(wider) = endpoint.with(place) {
            if wider.parts.len() > MAX_PLACES {
                return Err(refused(place, "which makes over 32 places in one session"));
            }
            self.update(wider.clone(), vec![UNKNOWN_CODE.to_owned()])?;
            digest = wider.digest();
            if let Some(endpoint) = &mut self.endpoint {
                endpoint.manifest = wider;
            }
        }
        let setup = Arc::clone(&self.setup);
        let objection = self.write(|commit, _| Ok(objection(&setup, digest, commit)))?;
        objection.map_or(Ok(()), |why| Err(refused(place, &why)))
    }

    fn give_up(&mut self, ticket: &Ticket, outcome: Outcome, reason: &str) -> Option<Vec<u8>> {
        if !self.recorder.awaits(ticket) {
            return None;
        }
        self.end_calls(|recorder| recorder.give_up(ticket, outcome, reason))
    }
}

/// Why the session must not talk to the endpoint with this digest, if it mustn't.
fn objection(setup: &Setup, digest: Hash, commit: &Commit<'_, '_, '_>) -> Option<String> {
    let page = &commit.page;
    let now = Situation {
        server: &setup.name,
        digest,
        time: page.time(),
        used: page.grants(),
    };
    if let Some(Decision::Denied(denial)) = setup
        .grant
        .as_ref()
        .map(|grant| grant.decide(&Use::Any, &now))
    {
        return Some(format!("and {denial}"));
    }
    let is_accepted = commit
        .standing()
        .is_some_and(|standing| standing.accepts_code());
    (setup.options.block && !is_accepted).then(|| {
        format!(
            "and nobody approved that. {}",
            setup.log.advice(&setup.name)
        )
    })
}

fn refused(place: &str, why: &str) -> Error {
    Error::Request(format!("the server redirects to {place}, {why}"))
}
