//! What changed under a server's name, computed from the entries alone.

mod code;

use std::collections::BTreeMap;

pub use code::{Cause, PartChange};
use serde::{Deserialize, Serialize};

use crate::{
    Draft, DraftError, Hash, Manifest, Value,
    body::{self, Approval, Baseline, Body, Close, Definition, Session, Surface},
    entry::Entry,
    verify::Warnings,
};

/// What a log shows of each server. It grows with sessions and changes, not with calls.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Drift {
    servers: BTreeMap<String, Server>,
    /// Sessions that have not closed, by `seq`.
    sessions: BTreeMap<u64, OpenSession>,
    manifests: BTreeMap<Hash, Manifest>,
    #[serde(skip)]
    pub(crate) warnings: Warnings,
}

/// All that was seen under one name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Server {
    /// The digest that it last ran.
    pub current: Hash,
    /// Each digest that it ran.
    pub codes: BTreeMap<Hash, Code>,
    /// How many sessions it had.
    pub sessions: u64,
    /// The last entry that an approval accepts.
    pub approved_through: Option<u64>,
}

/// One digest of a server.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Code {
    /// The entry that first showed it.
    pub seq: u64,
    /// That entry's time.
    pub time: u64,
    /// The digest that ran before; none for a baseline.
    pub replaced: Option<Hash>,
    /// The version that it first reported.
    pub version: Option<String>,
    /// How many calls it served.
    pub calls: u64,
    /// Why the digest may not cover all the code. Empty if it does.
    pub partial: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct OpenSession {
    name: String,
    code: Hash,
}

/// One change under a server's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The server's name.
    pub server: String,
    /// What sort of thing changed.
    pub class: Class,
    /// The entry that first shows the change.
    pub seq: u64,
    /// That entry's time, in microseconds since 1970.
    pub time: u64,
    /// Whether the server reported no other version than before.
    pub silent: bool,
    /// Whether an approval covers it.
    pub approved: bool,
    /// New items, such as `package:zod`.
    pub added: Vec<String>,
    /// Items that are gone.
    pub removed: Vec<String>,
    /// Items that differ.
    pub changed: Vec<String>,
    /// The gravest reason for changed code, if the log defines both digests.
    pub cause: Option<Cause>,
    /// The server digest before.
    pub from: Hash,
    /// The server digest after.
    pub to: Hash,
    /// The parts that differ, with their versions.
    pub parts: Vec<PartChange>,
    /// How many calls the changed code served.
    pub calls: u64,
}

/// What sort of thing changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Class {
    /// The server digest.
    Code,
}

impl Drift {
    /// The servers, by name.
    pub fn servers(&self) -> &BTreeMap<String, Server> {
        &self.servers
    }

    /// What `digest` is the digest of, if the log defines it.
    pub fn manifest(&self, digest: &Hash) -> Option<&Manifest> {
        self.manifests.get(digest)
    }

    /// Every change, in the order of the log.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings: Vec<Finding> = Vec::new();
        for (name, server) in &self.servers {
            findings
                .extend(server.codes.keys().filter_map(|digest| self.code_finding(name, digest)));
        }
        findings.sort_by_key(|finding| finding.seq);
        findings
    }

    /// The change that brought `digest` under `name`; none for a baseline.
    pub fn code_finding(&self, name: &str, digest: &Hash) -> Option<Finding> {
        let server = self.servers.get(name)?;
        let code = server.codes.get(digest)?;
        let from = code.replaced?;
        let difference = self.manifest(&from).zip(self.manifest(digest));
        let difference = difference.map(|(old, new)| code::compare(old, new)).unwrap_or_default();
        let old_version = server.codes.get(&from).and_then(|old| old.version.as_ref());
        Some(Finding {
            server: name.to_owned(),
            class: Class::Code,
            seq: code.seq,
            time: code.time,
            silent: code.version.as_ref().zip(old_version).is_none_or(|(new, old)| new == old),
            approved: server.accepts(code),
            added: difference.items(|part| part.from.is_empty()),
            removed: difference.items(|part| part.to.is_empty()),
            changed: difference.items(|part| !part.from.is_empty() && !part.to.is_empty()),
            cause: difference.cause,
            from,
            to: *digest,
            parts: difference.parts,
            calls: code.calls,
        })
    }

    /// Writes what was accepted into a successor log. What awaits approval is left out, and so
    /// is found again when it is next seen.
    pub fn carry_over(&self, successor: &mut Draft<'_>) -> Result<(), DraftError> {
        let mut undefined = self.manifests.clone();
        for (name, server) in &self.servers {
            let mut accepted: Vec<_> =
                server.codes.iter().filter(|(_, code)| server.accepts(code)).collect();
            accepted.sort_by_key(|(_, code)| code.seq);
            for (digest, code) in accepted {
                if let Some(code) = undefined.remove(digest) {
                    successor.push(&Definition { code })?;
                }
                successor.push(&Baseline {
                    name: name.clone(),
                    server: *digest,
                    version: code.version.clone(),
                })?;
            }
        }
        Ok(())
    }

    pub(crate) fn observe(&mut self, entry: &Entry<'_>) {
        let used = match entry.kind {
            body::Call::KIND => {
                self.call(entry).ok_or("its session is not open, so drift can't account for it")
            }
            _ => self.other(entry).ok_or("this release can't read its body"),
        };
        if let Err(reason) = used {
            self.warnings.add(entry.seq, reason);
        }
    }

    fn call(&mut self, entry: &Entry<'_>) -> Option<()> {
        let session = self.sessions.get_mut(&entry.body.get("session")?.uint()?)?;
        let digest = entry.body.get("server")?.hash()?;
        let server = self.servers.get_mut(&session.name)?;
        if digest != session.code {
            server.sight(digest, Some(session.code), entry);
            session.code = digest;
        }
        server.codes.get_mut(&digest)?.calls += 1;
        Some(())
    }

    fn other(&mut self, entry: &Entry<'_>) -> Option<()> {
        match entry.kind {
            Session::KIND => {
                let Session { name, server: digest, partial, .. } = entry.body.decode()?;
                let server = self.servers.entry(name.clone()).or_default();
                let replaced = (!server.codes.is_empty()).then_some(server.current);
                server.sessions += 1;
                let code = server.sight(digest, replaced, entry);
                if code.partial.is_empty() {
                    code.partial = partial;
                }
                self.sessions.insert(entry.seq, OpenSession { name, code: digest });
            }
            Close::KIND => drop(self.sessions.remove(&entry.body.decode::<Close>()?.session)),
            Definition::KIND => {
                let encoded: Value<'_> = entry.body.get("code")?;
                self.manifests
                    .insert(Manifest::digest_of_encoded(encoded.encoded()), encoded.decode()?);
            }
            Surface::KIND => {
                let surface: Surface = entry.body.decode()?;
                let session = self.sessions.get(&surface.session)?;
                let code = self.servers.get_mut(&session.name)?.codes.get_mut(&session.code)?;
                code.version = code.version.take().or(surface.version);
            }
            Approval::KIND => {
                let approval: Approval = entry.body.decode()?;
                let server = self.servers.get_mut(&approval.name)?;
                // Nobody can approve what the log has not seen yet.
                server.approved_through =
                    server.approved_through.max(Some(approval.through.min(entry.seq)));
            }
            Baseline::KIND => {
                let Baseline { name, server: digest, version } = entry.body.decode()?;
                // After a server's first session, a baseline would be an approval in disguise.
                let server = Some(self.servers.entry(name).or_default())
                    .filter(|server| server.sessions == 0)?;
                server.sight(digest, None, entry).version = version;
            }
            _ => {}
        }
        Some(())
    }
}

impl Server {
    /// Whether `code` is a baseline or was approved.
    pub fn accepts(&self, code: &Code) -> bool {
        code.replaced.is_none() || self.approved_through >= Some(code.seq)
    }

    fn sight(&mut self, digest: Hash, replaced: Option<Hash>, entry: &Entry<'_>) -> &mut Code {
        self.current = digest;
        let first_sight = || Code { seq: entry.seq, time: entry.time, replaced, ..Code::default() };
        self.codes.entry(digest).or_insert_with(first_sight)
    }
}
