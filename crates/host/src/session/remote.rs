//! What a session with a remote server needs: where its redirects led, and calls that break off.

use std::time::{Duration, Instant};

use mcp_receipt_core::{Hash, Manifest, Part, PartKind, body::Outcome};
use mcp_receipt_grant::{Decision, Situation, Use};
use mcp_receipt_ledger::Page;
use mcp_receipt_recorder::Ticket;

use super::Session;
use crate::Error;

pub(super) const UNKNOWN_CODE: &str = "it is a remote server, so its code is unknown";
const MAX_PLACES: usize = 32;
/// A remote server is deployed anew without a word, so its lists hold only this long.
const LIST_LIFETIME: Duration = Duration::from_secs(60);

pub(super) fn manifest(endpoint: &str) -> Manifest {
    let part = part(endpoint);
    Manifest {
        main: part.item(),
        entry: String::new(),
        parts: vec![part],
    }
}

fn part(place: &str) -> Part {
    Part {
        name: place.to_owned(),
        version: String::new(),
        digest: Hash::of(place.as_bytes()),
        kind: PartKind::Endpoint,
    }
}

impl Session {
    /// Records that the server's endpoint redirects to `place`, a URL without credentials or a
    /// query. Fails if the redirect must not be followed.
    pub fn redirected(&self, place: &str) -> Result<(), Error> {
        let (shared, refused) = (&*self.shared, |why: &str| {
            Error::Request(format!("the server redirects to {place}, {why}"))
        });
        let mut guard = shared.endpoint.lock();
        let known = guard
            .as_mut()
            .ok_or_else(|| refused("but this session has no endpoint"))?;
        if let Err(at) = known.parts.binary_search(&part(place)) {
            if known.parts.len() >= MAX_PLACES {
                return Err(refused("which makes over 32 places in one session"));
            }
            let mut wider = known.clone();
            wider.parts.insert(at, part(place));
            shared.update(wider.clone(), vec![UNKNOWN_CODE.to_owned()])?;
            *known = wider;
        }
        let digest = known.digest();
        drop(guard);
        shared.announce();
        let judge = |page: &mut Page<'_, '_>| {
            let is_accepted = page
                .drift()
                .standing(shared.seq)
                .is_some_and(|standing| standing.accepts_code());
            let now = Situation {
                server: &shared.name,
                digest,
                time: page.time(),
                used: page.grants(),
            };
            Ok(
                match shared
                    .grant
                    .as_ref()
                    .map(|grant| grant.decide(&Use::Any, &now))
                {
                    Some(Decision::Denied(denial)) => Some(format!("and {denial}")),
                    _ => (shared.blocks && !is_accepted).then(|| {
                        format!(
                            "and nobody approved that. {}",
                            shared.log.advice(&shared.name)
                        )
                    }),
                },
            )
        };
        let objection = shared
            .while_open(|| shared.log.write(judge))
            .ok_or_else(|| refused("but the session has ended"))??;
        objection.map_or(Ok(()), |why| Err(refused(&why)))
    }

    /// Says that the server may have changed, so the next call that is judged by a list needs a
    /// new one. Returns whether the session blocks drift or has a grant.
    pub fn doubt_lists(&self) -> bool {
        *self.shared.doubted.lock() = Instant::now();
        self.shared
            .recorder
            .lock()
            .as_mut()
            .is_some_and(|recorder| recorder.doubt_lists())
    }

    pub(super) fn doubt_old_lists(&self) {
        if self.shared.doubted.lock().elapsed() > LIST_LIFETIME
            && self.shared.endpoint.lock().is_some()
        {
            self.doubt_lists();
        }
    }

    /// Whether a request of that [`Action`](crate::Action) still awaits its response.
    pub fn awaits(&self, ticket: &Ticket) -> bool {
        self.shared
            .recorder
            .lock()
            .as_ref()
            .is_some_and(|recorder| recorder.awaits(ticket))
    }

    /// Gives each such request the result `lost`, and returns the error that tells its sender `reason`.
    pub fn give_up(&self, ticket: &Ticket, reason: &str) -> Option<Vec<u8>> {
        self.shared.recorder.lock().as_mut()?.give_up(
            ticket,
            Outcome::Lost,
            reason,
            &mut self.shared.pages(),
        )
    }

    /// Gives each such request the result `cancelled`, as when its sender hung up.
    pub fn cancel(&self, ticket: &Ticket) {
        if let Some(recorder) = self.shared.recorder.lock().as_mut() {
            recorder.give_up(ticket, Outcome::Cancelled, "", &mut self.shared.pages());
        }
    }

    /// Says that no answer will come to the last [`Progress::Ask`](super::Progress::Ask), unless one has.
    pub fn give_up_asking(&self) {
        if let Some(recorder) = self.shared.recorder.lock().as_mut() {
            recorder.give_up_inquiry(&mut self.shared.pages());
        }
        self.shared.server_spoke.notify_all();
    }
}
