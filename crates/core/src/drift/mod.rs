//! What changed under a server's name, computed from the entries alone.
//!
//! The verifier and the proxy use this same code; no entry carries a verdict.

// "Drift" in `spec/entries.md` is the normative text. `follow` hands each entry to one of its parts:
// `server` for code, `surface`, `behaviour`, `decisions` with `releases`, and `succession` with `pending` for what outlasts a log.
// `strict`, with `exceptions` and `protection`, and `story` answer an auditor.
mod behaviour;
mod decisions;
mod definitions;
mod difference;
mod exceptions;
mod finding;
mod follow;
mod manifests;
mod notes;
mod pending;
mod presence;
mod protection;
mod releases;
mod served;
mod server;
mod standing;
mod story;
mod strict;
mod succession;
mod surface;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use decisions::ApprovalEvent;
use definitions::Definitions;
pub use difference::{Cause, PartChange};
pub use exceptions::{Exception, Ground};
pub use finding::{Class, Declined, DefinitionChange, Finding, Note};
pub use presence::Presence;
pub(crate) use protection::ProtectionHistory;
pub use protection::{Protection, Safeguard};
pub use releases::{Decision, ReleaseEvent};
use releases::{Releases, Ruling};
use serde::{Deserialize, Serialize};
pub(crate) use served::Scope;
use served::Strays;
pub use served::{Acceptance, Served};
pub use server::{Code, Server};
pub use standing::Standing;
pub use story::{Stories, Story};
pub(crate) use succession::Legacy;
use surface::{Reviewed, SessionListings};

use crate::{Hash, Manifest, body::Variance, open_sessions::OpenSessions};

/// What a log shows of each server. It grows with sessions and changes, not with calls.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Drift {
    servers: BTreeMap<String, Server>,
    pub(crate) sessions: OpenSessions<OpenSession>,
    definitions: Definitions,
    releases: Releases,
    approvals: Vec<ApprovalEvent>,
    /// The names that were derived for commands, by tag.
    names: BTreeMap<Hash, String>,
    /// The latest entry that approves anything.
    pub(crate) last_approval: Option<u64>,
    /// It began with what the log's predecessor had decided, so restating that counts for nothing.
    has_read_predecessor: bool,
    /// How many entries were taken in. A bundle leaves some out.
    observed: u64,
    /// The latest entry that may have changed what is made of a page, other than a page of the same server.
    #[serde(skip)]
    epoch: u64,
    /// Only calls in this are tallied, in `strays` if their session is unknown.
    #[serde(skip)]
    pub(crate) scope: Scope,
    #[serde(skip)]
    strays: Strays,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenSession {
    name: String,
    /// The code that the process loaded, and so the code whose version it reports.
    started: Hash,
    code: Hash,
    /// The other code that the process may have loaded, and so may still run.
    loaded: BTreeSet<Hash>,
    protection: Arc<Protection>,
    /// Counted up to two, so that sessions come out alike.
    calls: u64,
    /// How many entries before its own were left out.
    left_out_before: u64,
    listings: SessionListings,
    /// The changes of behaviour that it has shown.
    behaviour: BTreeSet<usize>,
}

impl OpenSession {
    /// None once the files have changed, since the process may then run some of both.
    fn release(&self) -> Option<Hash> {
        (self.started == self.code).then_some(self.code)
    }
}

impl Drift {
    /// The servers, by name.
    pub fn servers(&self) -> &BTreeMap<String, Server> {
        &self.servers
    }

    /// What a server digest is the digest of, if the log defines it.
    pub fn manifest(&self, digest: &Hash) -> Option<&Manifest> {
        self.definitions.manifests.get(digest)
    }

    /// The [label](Manifest::label) of that manifest.
    pub fn label(&self, digest: &Hash) -> Option<String> {
        self.definitions.manifests.passing(digest)?.label()
    }

    /// The ecosystem of each part of that manifest, such as `npm`, if the log records them.
    pub fn ecosystems(&self, digest: &Hash) -> Option<&[String]> {
        self.definitions.manifests.ecosystems(digest)
    }

    /// The name that was first derived for the command with this tag. Code must not be able to
    /// become a new server, with a new baseline, by renaming itself.
    pub fn derived_name(&self, command: &Hash) -> Option<&str> {
        self.names.get(command).map(String::as_str)
    }

    /// Whether the log holds the definition with this digest. A text must be entered again after a
    /// `variance` with new pointers, since its template is made as it is read.
    pub fn defines(&self, digest: &Hash) -> bool {
        self.definitions.has(digest)
    }

    /// What was staged, approved, rejected and rolled back, in the order of the log.
    pub fn releases(&self) -> &[ReleaseEvent] {
        &self.releases.history
    }

    /// The `approval` entries, in the order of the log.
    pub fn approvals(&self) -> &[ApprovalEvent] {
        &self.approvals
    }

    /// This digest, and then each that it was derived from.
    pub fn lineage(&self, digest: Hash) -> impl Iterator<Item = Hash> {
        self.releases.lineage(digest)
    }

    /// The items that were approved along with this digest, each with the meaning of a definition.
    pub fn reviewed_items(&self, digest: &Hash) -> Vec<(String, Hash)> {
        let reviewed = self.releases.reviewed(digest);
        reviewed.map(Reviewed::items).unwrap_or_default()
    }

    /// The meaning of this definition of `item`, if that is accepted of the server `name`.
    pub fn accepted_meaning(&self, name: &str, item: &str, definition: Hash) -> Option<Hash> {
        let server = self.servers.get(name)?;
        let origin = server
            .surface
            .origin_of(item, definition, &self.definitions)?;
        let meaning = self.definitions.likeness(definition, &[]).meaning;
        origin
            .is_accepted(server.approved_through)
            .then_some(meaning)
    }

    /// The items of the server `name` that may vary, with their accepted templates.
    pub fn variances(&self, name: &str) -> Vec<Variance> {
        let variances = |server: &Server| server.surface.variances(name, server.approved_through);
        self.servers.get(name).map(variances).unwrap_or_default()
    }

    /// Whether code with this digest is rejected, under whichever name.
    pub fn rejects(&self, digest: &Hash) -> bool {
        self.releases.ruling(digest) == Some(Ruling::Rejected)
    }

    /// Whether code with this digest is approved under every name.
    pub fn approves(&self, digest: &Hash) -> bool {
        self.releases.ruling(digest) == Some(Ruling::Approved)
    }

    /// Whether code with this digest would be a baseline, or approved, if it ran as `name` now.
    pub fn would_accept(&self, name: &str, digest: &Hash) -> bool {
        let Some(server) = self.servers.get(name) else {
            return !self.rejects(digest);
        };
        match server.codes.get(digest) {
            Some(code) => server.accepts(code),
            None => self.approves(digest),
        }
    }

    /// Every change, in the order of the log.
    pub fn findings(&self) -> Vec<Finding> {
        self.findings_through(u64::MAX)
    }

    /// The changes as far as the entries up to `last` show them.
    pub(crate) fn findings_through(&self, last: u64) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (name, server) in &self.servers {
            let codes = server.codes.iter().filter(|(_, code)| code.seq <= last);
            findings
                .extend(codes.filter_map(|(digest, _)| {
                    server.code_finding(name, digest, &self.definitions)
                }));
            let changes = server.surface.changes.iter();
            findings.extend(
                changes.filter_map(|change| change.finding(name, server.approved_through, last)),
            );
            let changes = server.behaviour.changes.iter();
            findings.extend(
                changes.filter_map(|change| change.finding(name, server.approved_through, last)),
            );
        }
        findings.sort_by_key(|finding| finding.seq);
        findings
    }
}
