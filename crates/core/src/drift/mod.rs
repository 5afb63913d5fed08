//! What changed under a server's name, computed from the entries alone.
//!
//! The verifier and the proxy use this same code; no entry carries a verdict.

mod behaviour;
mod code;
mod finding;
mod notes;
mod observe;
mod served;
mod surface;

use std::collections::{BTreeMap, BTreeSet};

use behaviour::Habits;
pub use code::{Cause, PartChange};
pub use finding::{Class, DefinitionChange, Finding, Note};
use notes::Starts;
use serde::{Deserialize, Serialize};
pub(crate) use served::Scope;
pub use served::{Acceptance, Served};
use served::{Calls, Strays};
use surface::{Offer, Sighting, Viewer};

use crate::{
    Draft, DraftError, Hash, Manifest,
    body::{Baseline, Circumstances, Definition, split_items},
    report::Warnings,
};

/// Each has at most 4 kB.
const ITEMS_AN_ENTRY: usize = 200;

/// What a log shows of each server. It grows with sessions and changes, not with calls.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Drift {
    servers: BTreeMap<String, Server>,
    /// Sessions that have not closed, by `seq`.
    sessions: BTreeMap<u64, OpenSession>,
    manifests: BTreeMap<Hash, Manifest>,
    /// The names that were derived for commands, by tag.
    names: BTreeMap<Hash, String>,
    /// The digests of the definitions of tools and the like; their text stays in the log.
    definitions: BTreeSet<Hash>,
    #[serde(skip)]
    pub(crate) warnings: Warnings,
    /// Only calls in this are tallied, in `strays` if their session is unknown.
    #[serde(skip)]
    pub(crate) scope: Scope,
    #[serde(skip)]
    strays: Strays,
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
    /// Changes in how it was started.
    pub notes: Vec<Note>,
    starts: Starts,
    offer: Offer,
    habits: Habits,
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
    /// Whether it first appeared under a running session.
    pub while_running: bool,
    /// The version that it first reported.
    pub version: Option<String>,
    /// How many calls it served.
    pub calls: u64,
    /// Why the digest may not cover all the code. Empty if it does.
    pub partial: Vec<String>,
    /// Whether a host stated it in some session, and hashed nothing.
    pub asserted: bool,
    /// The calls in scope that it served before it was approved, and after.
    #[serde(skip)]
    served: [Calls; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct OpenSession {
    name: String,
    /// The code that the process loaded, and so the code whose version it reports.
    started: Hash,
    code: Hash,
    viewer: Viewer,
    /// The changes of behaviour that it has shown.
    met: BTreeSet<usize>,
}

/// What is accepted of the server behind one open session.
#[derive(Clone, Copy, Debug)]
pub struct Standing<'a> {
    drift: &'a Drift,
    session: &'a OpenSession,
    server: &'a Server,
}

impl Drift {
    /// The servers, by name.
    pub fn servers(&self) -> &BTreeMap<String, Server> {
        &self.servers
    }

    /// What a server digest is the digest of, if the log defines it.
    pub fn manifest(&self, digest: &Hash) -> Option<&Manifest> {
        self.manifests.get(digest)
    }

    /// The name that was first derived for the command with this tag. Code must not be able to
    /// become a new server, with a new baseline, by renaming itself.
    pub fn derived_name(&self, command: &Hash) -> Option<&str> {
        self.names.get(command).map(String::as_str)
    }

    /// Whether the log holds the definition with this digest.
    pub fn defines(&self, digest: &Hash) -> bool {
        self.definitions.contains(digest) || self.manifests.contains_key(digest)
    }

    /// Every change, in the order of the log.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings: Vec<Finding> = Vec::new();
        for (name, server) in &self.servers {
            findings
                .extend(server.codes.keys().filter_map(|digest| self.code_finding(name, digest)));
            findings.extend(
                server
                    .offer
                    .revisions
                    .iter()
                    .map(|revision| revision.finding(name, server.approved_through)),
            );
            findings.extend(server.habits.findings(name, server.approved_through));
        }
        findings.sort_by_key(|finding| finding.seq);
        findings
    }

    /// The standing of the session whose entry is at `session`, while it is open.
    pub fn standing(&self, session: u64) -> Option<Standing<'_>> {
        let session = self.sessions.get(&session)?;
        Some(Standing { drift: self, session, server: self.servers.get(&session.name)? })
    }

    /// Writes what was accepted into a successor log. What awaits approval is left out, and so
    /// is found again when it is next seen.
    pub(crate) fn carry_over(&self, successor: &mut Draft<'_>) -> Result<(), DraftError> {
        let mut undefined = self.manifests.clone();
        for (name, server) in &self.servers {
            let mut accepted: Vec<_> =
                server.codes.iter().filter(|(_, code)| server.accepts(code)).collect();
            accepted.sort_by_key(|(_, code)| code.seq);
            let mut baseline = Baseline { name: name.clone(), ..Baseline::default() };
            for (digest, code) in accepted {
                if let Some(manifest) = undefined.remove(digest) {
                    successor.push(&Definition::Code(manifest))?;
                }
                baseline = Baseline {
                    server: *digest,
                    version: code.version.clone(),
                    partial: code.partial.clone(),
                    ..baseline
                };
                successor.push(&baseline)?;
            }
            let habits = server.habits.accepted(server.approved_through);
            for share in habits.chunks(ITEMS_AN_ENTRY).chain(server.habits.settled.map(|_| &[][..]))
            {
                successor
                    .push(&Baseline { behaviour: Some(share.to_vec()), ..baseline.clone() })?;
            }
            let (lists, items) = server.offer.accepted(|sighting| server.accepts_change(sighting));
            for items in split_items(items).into_iter().filter(|_| !lists.is_empty()) {
                successor.push(&Baseline { lists: lists.clone(), items, ..baseline.clone() })?;
            }
        }
        Ok(())
    }

    fn code_finding(&self, name: &str, digest: &Hash) -> Option<Finding> {
        let server = self.servers.get(name)?;
        let code = server.codes.get(digest)?;
        let from = code.replaced?;
        let difference = self.manifest(&from).zip(self.manifest(digest));
        let is_remote = self.manifest(digest).is_some_and(Manifest::is_remote);
        let difference = difference.map(|(old, new)| code::compare(old, new)).unwrap_or_default();
        Some(Finding {
            server: name.to_owned(),
            seq: code.seq,
            through: code.seq,
            time: code.time,
            approved: server.accepts(code),
            added: difference.items(|part| part.from.is_empty()),
            removed: difference.items(|part| part.to.is_empty()),
            changed: difference.items(|part| !part.from.is_empty() && !part.to.is_empty()),
            class: if is_remote { Class::Endpoint } else { Class::Code },
            cause: difference.cause.filter(|_| !is_remote),
            from: Some(from),
            to: *digest,
            parts: difference.parts,
            calls: code.calls,
            ..Finding::between(server.version_before(from), code.version.clone())
        })
    }
}

impl Server {
    /// Whether `code` is a baseline or was approved.
    pub fn accepts(&self, code: &Code) -> bool {
        code.replaced.is_none() || self.has_approved(code)
    }

    /// Whether an approval covers `code`.
    pub fn has_approved(&self, code: &Code) -> bool {
        self.approved_through >= Some(code.seq)
    }

    /// How it was last started.
    pub fn circumstances(&self) -> Option<&Circumstances> {
        self.starts.last()
    }

    fn accepts_change(&self, sighting: Option<Sighting>) -> bool {
        sighting.is_none_or(|sighting| self.approved_through >= Some(sighting.seq))
    }

    /// Code that was blocked, or caught halfway through an upgrade, reported no version.
    fn version_before(&self, digest: Hash) -> Option<String> {
        const MAX_STEPS: usize = 64;
        let earlier =
            std::iter::successors(self.codes.get(&digest), |code| self.codes.get(&code.replaced?));
        earlier.take(MAX_STEPS).find_map(|code| code.version.clone())
    }
}

impl Standing<'_> {
    /// Whether the code that is on disk is a baseline or was approved.
    pub fn accepts_code(&self) -> bool {
        self.server.codes.get(&self.session.code).is_some_and(|code| self.server.accepts(code))
    }

    /// Whether no observed session of this server has had a tool call yet.
    pub fn is_learning(&self) -> bool {
        self.server.habits.settled.is_none()
    }

    /// Whether this definition of `item` is a baseline or was approved.
    pub fn accepts_definition(&self, item: &str, digest: Hash) -> bool {
        self.server
            .offer
            .sighting(item, Some(digest))
            .is_some_and(|sighting| self.server.accepts_change(sighting))
    }

    /// Whether `item` has an unapproved definition: as this session was shown it, or else as it was last seen.
    pub fn has_changed(&self, item: &str) -> bool {
        let sighting =
            self.session.viewer.sighting(item).or_else(|| self.server.offer.sighting(item, None));
        !self.server.accepts_change(sighting.flatten())
    }

    /// The unapproved changes that this session runs, or was last shown.
    pub fn pending(&self) -> Vec<Finding> {
        let Self { drift, session, server } = self;
        let code = Some(&session.code)
            .filter(|_| !self.accepts_code())
            .and_then(|code| drift.code_finding(&session.name, code));
        let met = session.viewer.met().into_iter().filter_map(|at| server.offer.revisions.get(at));
        let unapproved = met.filter(|revision| server.approved_through < Some(revision.through));
        let habits = session
            .met
            .iter()
            .filter_map(|at| server.habits.finding(*at, &session.name, server.approved_through));
        code.into_iter()
            .chain(habits.filter(|finding| !finding.approved))
            .chain(
                unapproved.map(|revision| revision.finding(&session.name, server.approved_through)),
            )
            .collect()
    }
}
