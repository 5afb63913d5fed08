//! One server's code: the first digest under a name is its baseline, and each new one a change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Class, Decision, Declined, Finding, Note, Presence, Safeguard,
    behaviour::BehaviourHistory,
    definitions::Definitions,
    difference,
    exceptions::Exceptions,
    notes::Starts,
    protection::ProtectionHistory,
    releases::{Releases, Ruling},
    served::Calls,
    surface::SurfaceHistory,
};
use crate::{Hash, Manifest, body::Circumstances, entry::Place};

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
    pub(super) heritage: Heritage,
    pub(super) starts: Starts,
    pub(super) surface: SurfaceHistory,
    pub(super) behaviour: BehaviourHistory,
    pub(super) protection: ProtectionHistory,
    #[serde(skip)]
    pub(super) exceptions: Exceptions,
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
    /// Whether the session that first showed it kept unapproved code from starting.
    pub met_blocking: bool,
    /// Whether the log that this one succeeds had accepted it.
    pub inherited: bool,
    /// When it ran, with or without a call.
    #[serde(skip)]
    pub presence: Presence,
    /// What was decided about this digest, under whichever name.
    pub(super) ruling: Option<Ruling>,
    /// The entry that an approval must reach. None while it is passed over.
    pub(super) needs: Option<u64>,
    /// The index of the first approval that reached that entry.
    pub(super) approval: Option<usize>,
    /// Its approval in a later file.
    #[serde(skip)]
    pub(super) approved_later: Option<Box<Decision>>,
    /// The calls in scope that it served before it was approved, and after.
    #[serde(skip)]
    pub(super) served: [Calls; 2],
    /// A call in scope names later code, but went to a process that may have loaded this.
    #[serde(skip)]
    pub(super) may_have_served: bool,
}

/// Where a server's baseline came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Heritage {
    #[default]
    ThisLog,
    /// From what `baseline` entries say of an earlier log.
    Stated,
    /// From that log itself, so such entries count for nothing.
    Checked,
}

impl Server {
    /// Whether `code` is a baseline or was approved, and is not rejected.
    pub fn accepts(&self, code: &Code) -> bool {
        let is_baseline = code.replaced.is_none() && code.ruling != Some(Ruling::Rejected);
        is_baseline || self.has_approved(code)
    }

    /// Whether an approval covers `code`.
    pub fn has_approved(&self, code: &Code) -> bool {
        code.is_approved(self.approved_through)
    }

    /// Why `code` awaits no approval, though it is not accepted.
    pub fn declined(&self, code: &Code) -> Option<Declined> {
        match code.ruling {
            Some(Ruling::Rejected) => Some(Declined::Rejected),
            _ if code.needs.is_none() && !self.accepts(code) => Some(Declined::PassedOver),
            _ => None,
        }
    }

    /// What its latest session had less of than an earlier one since its last approval. An approval accepts that.
    pub fn lost_protection(&self) -> Vec<Safeguard> {
        self.protection.lost_by_latest()
    }

    /// What that session had more of than when the server was last approved. An approval makes that the standard.
    pub fn gained_protection(&self) -> Vec<Safeguard> {
        self.protection.gained_by_latest()
    }

    /// How it was last started.
    pub fn circumstances(&self) -> Option<&Circumstances> {
        self.starts.last()
    }

    /// The digests of the definitions of `item` that are accepted once an approval reaches `through`.
    pub fn definitions_through(&self, item: &str, through: u64) -> Vec<Hash> {
        self.surface
            .accepted_definitions(item, self.approved_through.max(Some(through)))
    }

    /// Each item that it has now, with the digest of an accepted definition: the latest, if that is.
    pub fn items(&self) -> Vec<(String, Hash)> {
        self.surface.present(self.approved_through)
    }

    /// The JSON pointers at which the definition of `item` may have any value.
    pub fn varying(&self, item: &str) -> &[String] {
        self.surface.varying(item)
    }

    /// Notes that the server runs `digest` from this entry on. A new one replaces `before`.
    pub(super) fn run(&mut self, digest: Hash, before: Option<Hash>, place: Place) -> &mut Code {
        self.current = digest;
        let first_seen = || Code {
            seq: place.seq,
            time: place.time,
            replaced: before,
            ..Code::default()
        };
        let code = self.codes.entry(digest).or_insert_with(first_seen);
        // Code that was passed over, and comes back, awaits approval again.
        code.needs.get_or_insert(place.seq);
        code
    }

    /// By the approval with this `index`.
    pub(super) fn approve(&mut self, through: u64, index: usize) {
        self.approved_through = self.approved_through.max(Some(through));
        for code in self.codes.values_mut() {
            if code.needs.is_some_and(|needs| needs <= through) {
                code.approval.get_or_insert(index);
            }
        }
    }

    pub(super) fn apply(&mut self, releases: &Releases) {
        for (digest, code) in &mut self.codes {
            code.ruling = releases.ruling(digest);
        }
    }

    /// Other code must not bring a baseline of its own.
    pub(super) fn end_first_sight_if_changed(&mut self, digest: &Hash) {
        if self
            .codes
            .get(digest)
            .is_some_and(|code| code.replaced.is_some() || !self.accepts(code))
        {
            self.surface.first_sight.end();
        }
    }

    /// Code that was blocked, or caught halfway through an upgrade, reported no version.
    pub(super) fn version_before(&self, digest: Hash) -> Option<String> {
        const MAX_STEPS: usize = 64;
        let earlier = std::iter::successors(self.codes.get(&digest), |code| {
            self.codes.get(&code.replaced?)
        });
        earlier
            .take(MAX_STEPS)
            .find_map(|code| code.version.clone())
    }

    /// None for a baseline, unless that was rejected.
    pub(super) fn code_finding(
        &self,
        name: &str,
        digest: &Hash,
        definitions: &Definitions,
    ) -> Option<Finding> {
        let code = self.codes.get(digest)?;
        let from = code.replaced;
        if from.is_none() && self.accepts(code) {
            return None;
        }
        let manifest = definitions.manifests.passing(digest);
        let manifests = from
            .and_then(|from| definitions.manifests.passing(&from))
            .zip(manifest.as_ref());
        let difference = manifests
            .map(|(old, new)| difference::compare(&old, new))
            .unwrap_or_default();
        let (class, cause) = if manifest.as_ref().is_some_and(Manifest::is_remote) {
            (Class::Endpoint, None)
        } else {
            (Class::Code, difference.cause)
        };
        Some(Finding {
            server: name.to_owned(),
            class,
            cause,
            seq: code.seq,
            through: code.needs.unwrap_or(code.seq),
            time: code.time,
            approved: self.accepts(code),
            declined: self.declined(code),
            added: difference.items(|part| part.from.is_empty()),
            removed: difference.items(|part| part.to.is_empty()),
            changed: difference.items(|part| !part.from.is_empty() && !part.to.is_empty()),
            from,
            to: *digest,
            parts: difference.parts,
            calls: code.calls,
            ..Finding::between(
                from.and_then(|from| self.version_before(from)),
                code.version.clone(),
            )
        })
    }
}

impl Code {
    #[inline]
    pub(super) fn is_approved(&self, approved_through: Option<u64>) -> bool {
        match self.ruling {
            Some(ruling) => ruling == Ruling::Approved,
            None if self.approved_later.is_some() => true,
            None => self.needs.is_some() && approved_through >= self.needs,
        }
    }

    /// A digest that was partial in any session stays so: the same files may have loaded more.
    pub(super) fn doubt(&mut self, reasons: &[String]) {
        if self.partial.is_empty() {
            self.partial = reasons.to_vec();
        }
    }
}
