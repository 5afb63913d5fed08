//! Takes entries in, one at a time.

use super::{Code, Drift, Note, OpenSession, Server, Viewer};
use crate::{
    Hash, Manifest, Value,
    body::{
        self, Approval, Baseline, Body, Close, Definition, Notice, Observation, Session, Surface,
        Update,
    },
    entry::Entry,
};

impl Drift {
    pub(crate) fn observe(&mut self, entry: &Entry<'_>) {
        let used = match entry.kind {
            body::Call::KIND => {
                self.call(entry).ok_or("its session is not open, so drift can't account for it")
            }
            Notice::KIND if entry.body.get("again").is_some() => Err(
                "a call was answered again, so its result may not be the response that was used",
            ),
            _ => self.other(entry).ok_or("this release can't read its body"),
        };
        if let Err(reason) = used {
            self.warnings.add(entry.seq, reason);
        }
    }

    fn call(&mut self, entry: &Entry<'_>) -> Option<()> {
        let [digest, session, method, name] =
            entry.body.pick(["server", "session", "method", "name"]);
        let (digest, counts) = (digest?.hash()?, self.scope.contains(entry.seq, entry.time));
        let Some(session) = self.sessions.get_mut(&session?.uint()?) else {
            counts.then(|| self.strays.entry(digest).or_default().add(entry.time));
            return None;
        };
        let server = self.servers.get_mut(&session.name)?;
        let approved_through = server.approved_through;
        let code = server.run(session, digest, entry);
        code.calls += 1;
        if counts {
            code.served[usize::from(approved_through >= Some(code.seq))].add(entry.time);
        }
        if session.viewer.has_met_any() {
            let item = method
                .and_then(Value::text)
                .zip(name.and_then(Value::text))
                .and_then(|(method, name)| body::item_called(method, name));
            let sighting = item.and_then(|item| session.viewer.sighting(&item)?);
            sighting
                .and_then(|sighting| server.offer.revisions.get_mut(sighting.revision))
                .into_iter()
                .for_each(|revision| revision.calls += 1);
        }
        Some(())
    }

    fn other(&mut self, entry: &Entry<'_>) -> Option<()> {
        match entry.kind {
            Session::KIND => {
                let Session { name, server: digest, partial, command, started, asserted, .. } =
                    entry.body.decode()?;
                if let Some(command) = command {
                    self.names.entry(command).or_insert_with(|| name.clone());
                }
                let server = self.servers.entry(name.clone()).or_default();
                let replaced = (!server.codes.is_empty()).then_some(server.current);
                server.sessions += 1;
                let code = server.sight(digest, replaced, entry);
                code.asserted |= asserted;
                code.doubt(partial);
                let notes = server.starts.observe(started).into_iter();
                server.notes.extend(notes.map(|text| Note {
                    seq: entry.seq,
                    time: entry.time,
                    text,
                }));
                self.sessions.insert(
                    entry.seq,
                    OpenSession {
                        name,
                        started: digest,
                        code: digest,
                        viewer: Viewer::default(),
                        met: Default::default(),
                    },
                );
            }
            Update::KIND => {
                let update: Update = entry.body.decode()?;
                let session = self.sessions.get_mut(&update.session)?;
                let server = self.servers.get_mut(&session.name)?;
                // Where the very first call is redirected is part of the first sight.
                let is_first_sight = server.sessions == 1
                    && server
                        .codes
                        .values()
                        .all(|code| code.replaced.is_none() && code.seq >= update.session)
                    && server.codes.values().map(|code| code.calls).sum::<u64>() <= 1
                    && self.manifests.get(&update.server).is_some_and(Manifest::is_remote);
                let code = server.run(session, update.server, entry);
                code.replaced = code.replaced.filter(|_| !is_first_sight);
                code.doubt(update.partial);
            }
            Close::KIND => drop(self.sessions.remove(&entry.body.decode::<Close>()?.session)),
            Definition::KIND => match entry.body.get("code") {
                Some(code) => drop(
                    self.manifests
                        .insert(Manifest::digest_of_encoded(code.encoded()), code.decode()?),
                ),
                None => drop(self.definitions.insert(Definition::digest_of_json(
                    entry.body.get("json")?.text()?.as_bytes(),
                ))),
            },
            Surface::KIND => {
                let mut surface: Surface = entry.body.decode()?;
                let session = self.sessions.get_mut(&surface.session)?;
                let server = self.servers.get_mut(&session.name)?;
                if let Some(version) = surface.version.take() {
                    server
                        .codes
                        .get_mut(&session.started)?
                        .version
                        .get_or_insert_with(|| version.clone());
                    session.viewer.version = Some(version);
                }
                server.offer.observe(
                    surface,
                    &mut session.viewer,
                    session.code,
                    server.approved_through,
                    entry,
                );
            }
            Observation::KIND => {
                let seen: Observation = entry.body.decode()?;
                let session = self.sessions.get_mut(&seen.session)?;
                let server = self.servers.get_mut(&session.name)?;
                let code = server.codes.get(&session.started)?;
                let before = server.version_before(code.replaced.unwrap_or(session.started));
                let ran = (session.code, [before, code.version.clone()]);
                session.met.extend(server.habits.observe(
                    seen,
                    ran,
                    server.approved_through,
                    entry,
                ));
            }
            Approval::KIND => {
                let approval: Approval = entry.body.decode()?;
                let server = self.servers.get_mut(&approval.name)?;
                // Nobody can approve what the log has not seen yet.
                server.approved_through =
                    server.approved_through.max(Some(approval.through.min(entry.seq)));
            }
            Baseline::KIND => {
                let Baseline { name, server: digest, version, partial, lists, items, behaviour } =
                    entry.body.decode()?;
                // After a server's first session, a baseline would be an approval in disguise.
                let server = Some(self.servers.entry(name).or_default())
                    .filter(|server| server.sessions == 0)?;
                server.habits.inherit(behaviour, entry);
                server.offer.inherit(lists, items, &version);
                let code = server.sight(digest, None, entry);
                (code.version, code.partial) = (version, partial);
            }
            _ => {}
        }
        Some(())
    }
}

impl Server {
    /// Notes that `session` now runs `digest`.
    fn run(&mut self, session: &mut OpenSession, digest: Hash, entry: &Entry<'_>) -> &mut Code {
        let before = std::mem::replace(&mut session.code, digest);
        if before != digest {
            let code = self.sight(digest, Some(before), entry);
            code.while_running |= code.seq == entry.seq;
        }
        self.codes.entry(digest).or_default()
    }

    fn sight(&mut self, digest: Hash, replaced: Option<Hash>, entry: &Entry<'_>) -> &mut Code {
        self.current = digest;
        let first_sight = || Code { seq: entry.seq, time: entry.time, replaced, ..Code::default() };
        self.codes.entry(digest).or_insert_with(first_sight)
    }
}

impl Code {
    /// A digest that was partial in any session stays so: the same files may have loaded more.
    fn doubt(&mut self, reasons: Vec<String>) {
        if self.partial.is_empty() {
            self.partial = reasons;
        }
    }
}
