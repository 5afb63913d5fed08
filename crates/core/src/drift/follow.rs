//! Takes entries in, one at a time.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Code, Drift, Note, OpenSession, Server,
    releases::Releases,
    server::Heritage,
    surface::{Occasion, SessionListings},
};
use crate::{
    Hash, Manifest,
    body::{Observation, Session, Update},
    entry::Place,
    flaw::Flaw,
    receipt::Purpose,
    record::{CallRecord, Page, Record},
};

impl Drift {
    /// An error says why the entry was of no use.
    #[inline]
    pub(crate) fn observe(&mut self, place: Place, record: &Record<'_>) -> Result<(), Flaw> {
        self.observed += 1;
        if bears_on_pages(record) {
            self.epoch = place.seq;
        }
        match record {
            Record::Call(call) => self.call(place, call)?,
            Record::Session(session) => self.open(place, session),
            Record::Update(update) => self.update(place, update)?,
            Record::Close(close) => self.sessions.close(close.session),
            Record::Manifest(digest, manifest, ecosystems) => {
                self.definitions.manifests.add(*digest, manifest);
                self.definitions
                    .manifests
                    .add_ecosystems(digest, ecosystems);
            }
            Record::Definition(json) => self.definitions.add_text(json),
            Record::Surface(session, page) => self.surface(place, *session, page)?,
            Record::Observation(attempt) => self.observation(place, attempt)?,
            Record::Approval(approval) => self.approval(place, approval)?,
            Record::Release(release) => self.release(place, release),
            Record::Variance(variance) => self.variance(place, variance)?,
            Record::Baseline(baseline) => self.baseline(place, baseline)?,
            Record::Pending(pending) => self.resume(place, pending)?,
            Record::Shown(shown) => self.shown(shown)?,
            _ => {}
        }
        Ok(())
    }

    fn open(&mut self, place: Place, session: &Arc<Session>) {
        if let Some(command) = session.command {
            self.names
                .entry(command)
                .or_insert_with(|| session.name.clone());
        }
        let left_out_before = self.left_out(place);
        let server = self.servers.entry(session.name.clone()).or_default();
        server.sessions += 1;

        let before = (!server.codes.is_empty()).then_some(server.current);
        let code = server.run(session.server, before, place);
        code.ruling = self.releases.ruling(&session.server);
        code.met_blocking |= session.blocking && code.seq == place.seq;
        code.asserted |= session.asserted;
        code.doubt(&session.partial);
        server.end_first_sight_if_changed(&session.server);

        for text in server.starts.observe(session) {
            server.notes.push(Note {
                seq: place.seq,
                time: place.time,
                text,
            });
        }
        let open = OpenSession {
            name: session.name.clone(),
            started: session.server,
            code: session.server,
            loaded: BTreeSet::new(),
            protection: server.protection.observe(session, place.time),
            calls: 0,
            left_out_before,
            listings: SessionListings::default(),
            behaviour: BTreeSet::new(),
        };
        self.sessions.open(place.seq, open);
        self.protect_approved_code(session);
        self.note_start(place, session);
        if session.barred.is_none() {
            self.note_exceptions(place, place.seq, None);
        }
    }

    #[inline]
    fn call(&mut self, place: Place, call: &CallRecord<'_>) -> Result<(), Flaw> {
        let is_in_scope = self.scope.contains(place);
        let Ok((session, server, releases)) = self.session_mut(call.session, place) else {
            if is_in_scope {
                self.strays
                    .entry(call.server)
                    .or_default()
                    .add(place.time, call.purpose);
            }
            return Err(Flaw::NoSession);
        };
        session.calls = (session.calls + 1).min(2);
        if call.purpose == Purpose::Tool {
            server.protection.observe_tool_call(&session.protection);
        }
        let approved_through = server.approved_through;
        let code = switch(session, server, releases, call.server, place);
        code.calls += 1;
        if is_in_scope {
            let was_approved = code.is_approved(approved_through);
            code.served[usize::from(was_approved)].add(place.time, call.purpose);
            for digest in &session.loaded {
                server.codes.entry(*digest).or_default().may_have_served = true;
            }
        }
        if session.listings.has_met_a_change()
            && let Some(item) = call.item()
        {
            server.surface.count_call(&session.listings, &item);
        }
        if !session.loaded.is_empty() {
            self.note_changed_files(place, call.session);
        }
        self.note_exceptions(place, call.session, Some(call));
        Ok(())
    }

    fn update(&mut self, place: Place, update: &Update) -> Result<(), Flaw> {
        let is_baseline = self.is_first_redirect(place, update);
        let (session, server, releases) = self.session_mut(update.session, place)?;
        let code = switch(session, server, releases, update.server, place);
        code.doubt(&update.partial);
        if is_baseline {
            code.replaced = None;
        }
        server.end_first_sight_if_changed(&update.server);
        self.note_changed_files(place, update.session);
        Ok(())
    }

    /// Where a remote server's very first call is redirected is part of its first sight.
    fn is_first_redirect(&self, place: Place, update: &Update) -> bool {
        let Some(session) = self.sessions.get(update.session) else {
            return false;
        };
        let Some(server) = self.servers.get(&session.name) else {
            return false;
        };
        // Each entry that a bundle leaves out may have been a call.
        let calls = session.calls + (self.left_out(place) - session.left_out_before);
        self.manifest(&update.server)
            .is_some_and(Manifest::is_remote)
            && server.sessions == 1
            && server.heritage == Heritage::ThisLog
            && !server.surface.first_sight.has_ended()
            && calls <= 1
    }

    fn surface(&mut self, place: Place, seq: u64, page: &Arc<Page>) -> Result<(), Flaw> {
        let session = self
            .sessions
            .get_mut(seq, place.seq)
            .ok_or(Flaw::NoSession)?;
        let server = self.servers.get_mut(&session.name).ok_or(Flaw::NoSession)?;
        if let Some(version) = &page.version {
            session.listings.version = Some(version.clone());
            if let Some(code) = server.codes.get_mut(&session.started) {
                code.version.get_or_insert_with(|| version.clone());
            }
        }
        let release = session.release();
        if let Some(reviewed) = release.and_then(|digest| self.releases.reviewed_mut(&digest))
            && reviewed.observe(seq, page, &self.definitions)
        {
            self.epoch = place.seq;
        }
        let occasion = Occasion {
            place,
            session: seq,
            epoch: self.epoch,
            release,
            code: session.code,
            approved_through: server.approved_through,
            definitions: &self.definitions,
            reviewed: release.and_then(|digest| self.releases.reviewed(&digest)),
            is_past_range: self.scope.seqs.is_some_and(|(_, last)| place.seq > last),
        };
        server
            .surface
            .observe(page, &mut session.listings, occasion);
        Ok(())
    }

    fn observation(&mut self, place: Place, attempt: &Observation) -> Result<(), Flaw> {
        let (session, server, _) = self.session_mut(attempt.session, place)?;
        let started = server.codes.get(&session.started).ok_or(Flaw::NoSession)?;
        let before = server.version_before(started.replaced.unwrap_or(session.started));
        let versions = [before, started.version.clone()];
        let change = server.behaviour.observe(
            attempt,
            place,
            session.code,
            versions,
            server.approved_through,
        );
        session.behaviour.extend(change);
        Ok(())
    }

    #[inline]
    fn session_mut(
        &mut self,
        seq: u64,
        place: Place,
    ) -> Result<(&mut OpenSession, &mut Server, &Releases), Flaw> {
        let session = self
            .sessions
            .get_mut(seq, place.seq)
            .ok_or(Flaw::NoSession)?;
        let server = self.servers.get_mut(&session.name).ok_or(Flaw::NoSession)?;
        Ok((session, server, &self.releases))
    }

    /// How many entries before the one at `place` were not taken in.
    fn left_out(&self, place: Place) -> u64 {
        place.seq.saturating_sub(self.observed - 1)
    }
}

/// Whether a page that was seen before this entry may come out otherwise after it.
#[inline]
fn bears_on_pages(record: &Record<'_>) -> bool {
    !matches!(
        record,
        Record::Call(_)
            | Record::Result { .. }
            | Record::Refusal
            | Record::Notice { .. }
            | Record::Session(_)
            | Record::Surface(..)
            | Record::Close(_)
            | Record::Checkpoint(_)
            | Record::Cosignature(_)
            | Record::Other
    )
}

/// Notes that `session` runs `digest` from this entry on.
#[inline]
fn switch<'a>(
    session: &mut OpenSession,
    server: &'a mut Server,
    releases: &Releases,
    digest: Hash,
    place: Place,
) -> &'a mut Code {
    let before = std::mem::replace(&mut session.code, digest);
    if before != digest {
        // A blocking session passes nothing on to code that came later and was not accepted.
        if before == session.started || !session.protection.blocking {
            session.loaded.insert(before);
        }
        let code = server.run(digest, Some(before), place);
        code.ruling = releases.ruling(&digest);
        code.while_running |= code.seq == place.seq;
        code.met_blocking |= session.protection.blocking && code.seq == place.seq;
    }
    server.codes.entry(digest).or_default()
}
