//! What a proxy asks before it lets something through.

use super::{Drift, Finding, OpenSession, Server, surface::FirstSight};
use crate::Hash;

/// What is accepted of the server behind one open session.
#[derive(Clone, Copy, Debug)]
pub struct Standing<'a> {
    drift: &'a Drift,
    session: &'a OpenSession,
    server: &'a Server,
    seq: u64,
}

impl Drift {
    /// The standing of the session whose entry is at `session`, while it is open.
    pub fn standing(&self, session: u64) -> Option<Standing<'_>> {
        let open = self.sessions.get(session)?;
        Some(Standing {
            drift: self,
            session: open,
            server: self.servers.get(&open.name)?,
            seq: session,
        })
    }
}

impl Standing<'_> {
    /// Whether the code that is on disk is a baseline or was approved.
    pub fn accepts_code(&self) -> bool {
        self.server
            .codes
            .get(&self.session.code)
            .is_some_and(|code| self.server.accepts(code))
    }

    /// Whether no observed session of this server has had a tool call yet.
    pub fn is_learning(&self) -> bool {
        self.server.behaviour.is_learning()
    }

    /// Whether what this session is shown of the list `method` may still become its baseline, or
    /// is its release's first listing.
    pub fn has_first_sight(&self, method: &str) -> bool {
        self.first_sight().is_open(method, self.seq)
    }

    /// Whether the server has said that it has no list `method`, and has shown none.
    pub fn lacks(&self, method: &str) -> bool {
        self.first_sight().is_lacking(method)
    }

    fn first_sight(&self) -> &FirstSight {
        let reviewed = self
            .session
            .release()
            .and_then(|digest| self.drift.releases.reviewed(&digest));
        reviewed
            .and_then(|reviewed| reviewed.first_listing.as_ref())
            .unwrap_or(&self.server.surface.first_sight)
    }

    /// Whether this definition of `item` is a baseline or was approved.
    pub fn accepts_definition(&self, item: &str, digest: Hash) -> bool {
        let origin = self
            .server
            .surface
            .origin_of(item, digest, &self.drift.definitions);
        origin.is_some_and(|origin| origin.is_accepted(self.server.approved_through))
    }

    /// Whether `item` has an unapproved definition: as this session was shown it, or else as it was last seen.
    pub fn has_changed(&self, item: &str) -> bool {
        let origin = self
            .session
            .listings
            .origin_of(item)
            .or_else(|| self.server.surface.latest_origin(item));
        origin.is_some_and(|origin| {
            !origin.is_accepted(self.server.approved_through)
                && !self.server.surface.was_reviewed(origin)
        })
    }

    /// The unapproved changes that this session runs, or was last shown.
    pub fn pending(&self) -> Vec<Finding> {
        let Self {
            drift,
            session,
            server,
            ..
        } = self;
        let name = &session.name;
        let mut findings = Vec::new();
        if !self.accepts_code() {
            findings.extend(server.code_finding(name, &session.code, &drift.definitions));
        }
        for change in session
            .behaviour
            .iter()
            .filter_map(|at| server.behaviour.changes.get(*at))
        {
            findings.extend(change.finding(name, server.approved_through, u64::MAX));
        }
        for change in session
            .listings
            .changes()
            .filter_map(|at| server.surface.changes.get(at))
        {
            findings.extend(change.finding(name, server.approved_through, u64::MAX));
        }
        findings.retain(|finding| !finding.approved);
        findings
    }
}
