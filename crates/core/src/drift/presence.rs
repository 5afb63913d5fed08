//! When code ran, whether or not it served a call: a package does its harm once it is loaded.

use super::Drift;
use crate::{Hash, body::Session, entry::Place};

/// What the entries that were asked about show of one digest under one name, apart from its calls.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Presence {
    /// The earliest and the latest time at which a session started it, met it on the disk, or served
    /// a call with it still loaded.
    pub ran: Option<(u64, u64)>,
    /// The same for the sessions that kept it from starting.
    pub blocked: Option<(u64, u64)>,
    /// The interpreter of the first session that named one for it, whenever that was.
    pub runtime: Option<String>,
}

impl Drift {
    pub(super) fn note_start(&mut self, place: Place, session: &Session) {
        let is_refused = session.blocking && !self.would_accept(&session.name, &session.server);
        let is_in_scope = self.scope.contains(place);
        let Some(presence) = self.presence_mut(place.seq, &session.server) else {
            return;
        };
        if presence.runtime.is_none() {
            presence.runtime.clone_from(&session.started.runtime);
        }
        if !is_in_scope {
            return;
        }
        if is_refused || session.barred.is_some() {
            widen(&mut presence.blocked, place.time);
        } else {
            widen(&mut presence.ran, place.time);
        }
    }

    /// Once the files have changed, the process may run both what it loaded and what is there now.
    pub(super) fn note_changed_files(&mut self, place: Place, session: u64) {
        let Some(open) = self.sessions.get(session) else {
            return;
        };
        let mut digests = vec![open.started];
        digests.extend(&open.loaded);
        digests.push(open.code);
        let is_in_scope = self.scope.contains(place);
        let mut runtime = None;
        for digest in digests {
            let Some(presence) = self.presence_mut(session, &digest) else {
                continue;
            };
            presence.runtime = presence.runtime.take().or(runtime);
            runtime = presence.runtime.clone();
            if is_in_scope {
                widen(&mut presence.ran, place.time);
            }
        }
    }

    fn presence_mut(&mut self, session: u64, digest: &Hash) -> Option<&mut Presence> {
        let server = self.servers.get_mut(&self.sessions.get(session)?.name)?;
        Some(&mut server.codes.get_mut(digest)?.presence)
    }
}

fn widen(span: &mut Option<(u64, u64)>, time: u64) {
    let (first, last) = span.unwrap_or((time, time));
    *span = Some((first.min(time), last.max(time)));
}
