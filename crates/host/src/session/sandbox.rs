//! Runs a session's server in the native sandbox, and records what that sees.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use mcp_receipt_core::{
    Hash, PartKind,
    body::{Act, Enclosure, Observation, Tape},
};
use mcp_receipt_grant::{Policy, Reach, Term};
use mcp_receipt_identity::{Coverage, Identity};
use mcp_receipt_recorder::Journal;
use mcp_receipt_sandbox::{Decoy, Plan};

use super::{Session, SessionOptions, Shared};
use crate::{Error, Log};

/// Of each act, in one session. Secrets are recorded past it.
const MAX_TARGETS: usize = 500;
const MAX_TARGET_CHARS: usize = 1000;
const MAX_LINKED_CALLS: usize = 64;

/// How a local server is run. The first three need Linux, and [`init_sandbox`](crate::init_sandbox) first in `main`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Sandbox {
    /// Record what it touches, starts and contacts.
    Observe,
    /// The same, and refuse all but its own code, its runtime and what the grant names.
    Confine,
    /// The same with a decoy, and with this reach in place of a grant's.
    Audit(Arc<Decoy>, Reach),
    /// The host has one of its own, on any system, which gives the server no more than [`Session::reach`].
    Own(Enclosure),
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
        if let Self::Own(enclosure) = self {
            return Ok(enclosure.clone());
        }
        let is_local = |server: &Identity| {
            server
                .manifest()
                .parts
                .iter()
                .all(|part| part.kind != PartKind::Image)
        };
        if !server.is_some_and(is_local) {
            return Err(Error::Request(
                "only a server that runs as a local process can be observed or confined; a container has its own flags for that".to_owned(),
            ));
        }
        let enclosure = mcp_receipt_sandbox::check(!matches!(self, Self::Observe))?;
        Ok(Enclosure {
            audit: matches!(self, Self::Audit(..)),
            ..enclosure
        })
    }
}

/// Only the native sandbox can leave the key and the log out of a folder that it grants.
pub(super) fn keep_out(
    log: &Log,
    options: &SessionOptions,
    policy: Policy,
) -> Result<Policy, Error> {
    let folders = policy
        .reach(|folder| folder.canonicalize().ok().or(Some(folder.to_owned())))
        .folders;
    let overlaps = |own: PathBuf| {
        folders
            .iter()
            .any(|(folder, _)| own.starts_with(folder) || folder.starts_with(&own))
    };
    if matches!(options.sandbox, Some(Sandbox::Own(_)))
        && protected(log).flat_map(fs::canonicalize).any(overlaps)
    {
        return Err(Error::Request("a folder of the grant holds the signing key or the log; grant the folders below it instead".to_owned()));
    }
    Ok(policy)
}

/// A project that is the user's whole home folder is not all the server's own.
fn own_paths(covered: &Coverage) -> Vec<PathBuf> {
    match std::env::home_dir().and_then(|home| home.canonicalize().ok()) {
        Some(home) if home.starts_with(&covered.path) => covered
            .files
            .iter()
            .map(|(name, _)| covered.path.join(name))
            .collect(),
        _ => vec![covered.path.clone()],
    }
}

fn protected(log: &Log) -> impl Iterator<Item = PathBuf> {
    [log.home().folder()]
        .into_iter()
        .chain(log.path())
        .map(PathBuf::from)
}

impl Session {
    /// What the grant lets the server itself touch; nothing without one. Each folder is there by
    /// its real path, and as the grant spells it.
    pub fn reach(&self) -> Reach {
        let mut reach = self.shared.reach();
        // The server has it anyway, and could put a link in its place before it is opened again.
        let all = reach.folders.clone();
        reach.folders.retain(|(inner, _)| {
            !all.iter()
                .any(|(outer, writes)| *writes && outer != inner && inner.starts_with(outer))
        });
        let terms = self
            .shared
            .grant
            .iter()
            .flat_map(Policy::blocks)
            .flat_map(|(_, terms)| terms);
        for spelled in terms.filter_map(|term| {
            if let Term::Read(folder) | Term::Write(folder) = term {
                Some(PathBuf::from(folder))
            } else {
                None
            }
        }) {
            let real = spelled.canonicalize().ok();
            let same = reach
                .folders
                .iter()
                .filter(|(folder, _)| Some(folder) == real.as_ref());
            reach.folders.extend(
                same.map(|(_, writes)| *writes)
                    .max()
                    .map(|writes| (spelled, writes)),
            );
        }
        reach.folders.sort_by(|a, b| b.cmp(a));
        reach.folders.dedup_by(|a, b| a.0 == b.0);
        reach
    }

    /// Commits to the next part of a WebAssembly guest's tape, and keeps it as a message is kept.
    pub fn keep_tape(&self, tape: &[u8]) -> Result<(), Error> {
        let session = self.shared.seq;
        let body = |view: &dyn mcp_receipt_recorder::View| Tape {
            session,
            message: view.commit_to(tape, &Hash::of(tape)),
        };
        let kept = self.shared.while_open(|| self.shared.pages().append(body));
        kept.transpose().map(drop).map_err(Error::Request)
    }
}

impl Shared {
    pub(super) fn enclose(
        self: &Arc<Self>,
        command: Command,
        server: &Identity,
    ) -> Result<Command, Error> {
        let (reach, decoy) = match &self.sandbox {
            None | Some(Sandbox::Own(_)) => return Ok(command),
            Some(Sandbox::Observe) => (None, None),
            Some(Sandbox::Confine) => (Some(self.reach()), None),
            Some(Sandbox::Audit(decoy, reach)) => (Some(reach.clone()), Some(Arc::clone(decoy))),
        };
        let plan = Plan {
            code: server.coverage().iter().flat_map(own_paths).collect(),
            scratch: server.bytecode().map(PathBuf::from),
            protected: protected(&self.log).collect(),
            reach,
            decoy,
        };
        let shared = Arc::downgrade(self);
        let witness = move |seen| shared.upgrade().is_some_and(|shared| shared.observe(seen));
        Ok(mcp_receipt_sandbox::enclose(
            &command,
            &plan,
            Box::new(witness),
        )?)
    }

    /// A folder that may be written is made if it is missing, since the server couldn't make it.
    pub(super) fn reach(&self) -> Reach {
        let Some(grant) = &self.grant else {
            return Reach::default();
        };
        let terms = grant.blocks().flat_map(|(_, terms)| terms);
        let writable: Vec<PathBuf> = terms
            .filter_map(|term| {
                if let Term::Write(folder) = term {
                    fs::canonicalize(folder).ok()
                } else {
                    None
                }
            })
            .collect();
        // The server could have put such a link there itself, to widen its next session.
        let is_suspect = |link: &Path| {
            let place = link
                .parent()
                .filter(|_| link.is_symlink())
                .and_then(|folder| folder.canonicalize().ok());
            place.is_some_and(|place| writable.iter().any(|folder| place.starts_with(folder)))
        };
        let is_sound = |folder: &&Path| !folder.ancestors().any(is_suspect);
        let resolve = |folder: &Path| Some(folder).filter(is_sound)?.canonicalize().ok();
        let planned = grant
            .reach(|folder| resolve(folder).or(Some(folder).filter(is_sound).map(PathBuf::from)));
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
        let Some(Sandbox::Audit(decoy, _)) = &self.sandbox else {
            return;
        };
        for (place, _) in decoy
            .canaries()
            .iter()
            .filter(|(_, value)| memchr::memmem::find(message, value.as_bytes()).is_some())
        {
            self.observe(Observation {
                secret: true,
                ..Observation::of(Act::Leak, place)
            });
        }
    }

    /// Marks the first tool call under this name, which a bundle of later calls couldn't show otherwise.
    pub(super) fn note_tool_call(&self) {
        let is_first =
            !matches!(self.sandbox, None | Some(Sandbox::Own(_)))
                && !self.seen.lock().was_called
                && self.recorder.lock().as_ref().is_some_and(|recorder| {
                    recorder.calls_in_flight().any(|(_, tool)| tool.is_some())
                });
        if is_first {
            let mark = || {
                self.log.write(|page| {
                    let is_due = page
                        .drift()
                        .standing(self.seq)
                        .is_some_and(|standing| standing.is_learning());
                    is_due
                        .then(|| {
                            page.push(&Observation {
                                session: self.seq,
                                ..Observation::of(Act::Called, "")
                            })
                        })
                        .transpose()
                })
            };
            let is_marked = self.while_open(mark).is_some_and(|marked| marked.is_ok());
            self.seen.lock().was_called = is_marked;
        }
    }

    /// Records an attempt once for each tool, and one on a secret for each call. Returns whether the log has it.
    fn observe(&self, mut attempt: Observation) -> bool {
        // Held over the write, so that no entry follows the session's `close`.
        let recorder = self.recorder.lock();
        let mut open: Vec<_> = match &*recorder {
            Some(recorder) => recorder.calls_in_flight().take(MAX_LINKED_CALLS).collect(),
            None => return false,
        };
        open.sort();
        let (calls, mut tools): (Vec<u64>, HashSet<Hash>) = open
            .into_iter()
            .map(|(seq, tool)| (seq, tool.unwrap_or_default()))
            .unzip();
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
        let (known_tools, last_calls) = targets
            .entry((attempt.target.clone(), attempt.refused))
            .or_default();
        if tools.is_subset(known_tools) && (!attempt.secret || *last_calls == calls) {
            return true;
        }
        (attempt.session, attempt.calls) = (self.seq, calls);
        if self.log.write(|page| page.push(&attempt)).is_err() {
            return false;
        }
        known_tools.extend(tools);
        *last_calls = attempt.calls;
        drop((seen, recorder));
        self.announce();
        true
    }
}
