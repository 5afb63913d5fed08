//! Runs a session's server in the native sandbox, and records what that sees.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::PathBuf,
    process::Command,
    sync::Arc,
};

use mcp_receipt_core::{
    Hash, PartKind,
    body::{Act, Enclosure, Observation},
};
use mcp_receipt_grant::Reach;
use mcp_receipt_identity::Identity;
use mcp_receipt_sandbox::{Decoy, Plan};

use super::Shared;
use crate::Error;

/// Of each act, in one session. Secrets are recorded past it.
const MAX_TARGETS: usize = 500;
const MAX_TARGET_CHARS: usize = 1000;
const MAX_LINKED_CALLS: usize = 64;

/// How a local server is run. Each needs Linux, and [`init_sandbox`](crate::init_sandbox) first in `main`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Sandbox {
    /// Record what it touches, starts and contacts.
    Observe,
    /// The same, and refuse all but its own code, its runtime and what the grant names.
    Confine,
    /// The same with a decoy, and with this reach in place of a grant's.
    Audit(Arc<Decoy>, Reach),
}

/// What a session has recorded already.
#[derive(Default)]
pub(super) struct Seen {
    /// By act, and then by target and whether it was refused.
    attempts: HashMap<Act, HashMap<(String, bool), Makers>>,
    was_called: bool,
}

/// The tools that made an attempt, and the calls that it was last recorded with.
type Makers = (HashSet<Hash>, Vec<u64>);

impl Sandbox {
    pub(super) fn check(&self, server: Option<&Identity>) -> Result<Enclosure, Error> {
        let is_local = |server: &Identity| {
            server.manifest().parts.iter().all(|part| part.kind != PartKind::Image)
        };
        if !server.is_some_and(is_local) {
            return Err(Error::Request(
                "only a server that runs as a local process can be observed or confined; a container has its own flags for that".to_owned(),
            ));
        }
        let enclosure = mcp_receipt_sandbox::check(!matches!(self, Self::Observe))?;
        Ok(Enclosure { audit: matches!(self, Self::Audit(..)), ..enclosure })
    }
}

impl Shared {
    pub(super) fn enclose(
        self: &Arc<Self>,
        command: Command,
        server: &Identity,
    ) -> Result<Command, Error> {
        let (reach, decoy) = match &self.sandbox {
            None => return Ok(command),
            Some(Sandbox::Observe) => (None, None),
            Some(Sandbox::Confine) => (Some(self.reach()), None),
            Some(Sandbox::Audit(decoy, reach)) => (Some(reach.clone()), Some(Arc::clone(decoy))),
        };
        let plan = Plan {
            code: server.coverage().iter().map(|covered| covered.path.clone()).collect(),
            scratch: server.bytecode().map(PathBuf::from),
            protected: [self.log.home().folder()]
                .into_iter()
                .chain(self.log.path())
                .map(PathBuf::from)
                .collect(),
            reach,
            decoy,
        };
        let shared = Arc::downgrade(self);
        let witness = move |seen| shared.upgrade().is_some_and(|shared| shared.observe(seen));
        Ok(mcp_receipt_sandbox::enclose(&command, &plan, Box::new(witness))?)
    }

    /// A folder that may be written is made if it is missing, since the server couldn't make it.
    pub(super) fn reach(&self) -> Reach {
        let Some(grant) = &self.grant else { return Reach::default() };
        let resolve = |folder: &std::path::Path| folder.canonicalize().ok();
        let planned = grant.reach(|folder| resolve(folder).or(Some(folder.to_owned())));
        // One that can't be made is left out below.
        planned
            .folders
            .iter()
            .filter(|(_, writes)| *writes)
            .for_each(|(folder, _)| drop(fs::create_dir_all(folder)));
        grant.reach(resolve)
    }

    /// Before a server's message is recorded, so that the call which it answers is still in flight.
    pub(super) fn look_for_canaries(&self, message: &[u8]) {
        let Some(Sandbox::Audit(decoy, _)) = &self.sandbox else { return };
        for (place, _) in decoy
            .canaries()
            .iter()
            .filter(|(_, value)| memchr::memmem::find(message, value.as_bytes()).is_some())
        {
            self.observe(Observation { secret: true, ..Observation::of(Act::Leak, place) });
        }
    }

    /// Marks the first tool call under this name, which a bundle of later calls couldn't show otherwise.
    pub(super) fn note_tool_call(&self) {
        let is_first =
            self.sandbox.is_some()
                && !self.seen.lock().was_called
                && self.recorder.lock().as_ref().is_some_and(|recorder| {
                    recorder.calls_in_flight().any(|(_, tool)| tool.is_some())
                });
        if is_first {
            let marked = self.log.write(|page| {
                let is_due =
                    page.drift().standing(self.seq).is_some_and(|standing| standing.is_learning());
                is_due
                    .then(|| {
                        page.push(&Observation {
                            session: self.seq,
                            ..Observation::of(Act::Called, "")
                        })
                    })
                    .transpose()
            });
            self.seen.lock().was_called = marked.is_ok();
        }
    }

    /// Records an attempt once for each tool, and one on a secret for each call. Returns whether the log has it.
    fn observe(&self, mut attempt: Observation) -> bool {
        let mut open: Vec<_> = match &*self.recorder.lock() {
            Some(recorder) => recorder.calls_in_flight().take(MAX_LINKED_CALLS).collect(),
            None => return false,
        };
        open.sort();
        let (calls, mut tools): (Vec<u64>, HashSet<Hash>) =
            open.into_iter().map(|(seq, tool)| (seq, tool.unwrap_or_default())).unzip();
        tools.extend(tools.is_empty().then(Hash::default));
        attempt.target = attempt.target.chars().take(MAX_TARGET_CHARS).collect();
        let mut seen = self.seen.lock();
        let targets = seen.attempts.entry(attempt.act).or_default();
        if targets.len() >= MAX_TARGETS
            && !attempt.secret
            && !targets.contains_key(&(attempt.target.clone(), attempt.refused))
        {
            (attempt.target, attempt.address) = ("(too many to record)".to_owned(), None);
        }
        let (known_tools, last_calls) =
            targets.entry((attempt.target.clone(), attempt.refused)).or_default();
        if tools.is_subset(known_tools) && (!attempt.secret || *last_calls == calls) {
            return true;
        }
        (attempt.session, attempt.calls) = (self.seq, calls);
        if self.log.write(|page| page.push(&attempt)).is_err() {
            return false;
        }
        known_tools.extend(tools);
        *last_calls = attempt.calls;
        drop(seen);
        self.announce();
        true
    }
}
