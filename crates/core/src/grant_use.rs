//! What a log shows of grants: which are revoked, how much of each is used, and what is tainted.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use crate::{
    Hash, Taints, VerifiedEntry,
    body::{Session, Taint},
    entry::Place,
    legacy::Tasks,
    open_sessions::OpenSessions,
    receipt::Purpose,
    record::{CallRecord, Record},
};

/// Older tasks are forgotten, so that memory doesn't grow with calls.
const MAX_TASKS: usize = 4096;

/// What a log shows of grants. Each block of a grant is known by its ID, which narrowed copies share.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GrantUse {
    pub(crate) revoked: BTreeSet<Hash>,
    pub(crate) calls: BTreeMap<Hash, u64>,
    /// The open sessions that have a grant: the server's name, and the IDs of the blocks.
    pub(crate) sessions: OpenSessions<(String, Vec<Hash>)>,
    pub(crate) tasks: VecDeque<Hash>,
    pub(crate) taints: Taints,
}

impl GrantUse {
    /// Whether the block with this ID was revoked.
    pub fn is_revoked(&self, block: &Hash) -> bool {
        self.revoked.contains(block)
    }

    /// How many tool calls went on under grants that have this block.
    pub fn calls(&self, block: &Hash) -> u64 {
        self.calls.get(block).copied().unwrap_or(0)
    }

    /// Whether `server` started the task with this tag under the grant whose last block is `grant`.
    pub fn started(&self, task: &Hash, grant: &Hash, server: &str) -> bool {
        self.tasks.contains(&task_key(task, grant, server))
    }

    /// The scopes that have been given untrusted content.
    pub fn taints(&self) -> &Taints {
        &self.taints
    }

    /// Takes the next entry into account.
    pub fn add(&mut self, entry: &VerifiedEntry<'_>) {
        self.observe(entry.entry.place(), &Record::read(&entry.entry));
    }

    pub(crate) fn observe(&mut self, place: Place, record: &Record<'_>) {
        match record {
            Record::Session(session) => self.open(place.seq, session),
            Record::Close(close) => self.sessions.close(close.session),
            Record::Call(call) => self.count(call),
            Record::Result {
                task: Some((session, task)),
                ..
            } => self.note_task(*session, task),
            Record::Revocation(revocation) => _ = self.revoked.insert(revocation.grant),
            Record::Spent(spent) => {
                let calls = self.calls.entry(spent.grant).or_default();
                *calls = calls.saturating_add(spent.calls);
            }
            Record::Tasks(Tasks { started }) => {
                self.tasks.extend(started);
                self.tasks.truncate(MAX_TASKS);
            }
            Record::Taint(Some(taint)) => self.taints.add(place, taint),
            // It may be anybody's.
            Record::Taint(None) => self.taints.add(place, &Taint::default()),
            Record::TaintClear(clear) => self.taints.clear(clear),
            _ => {}
        }
    }

    fn open(&mut self, seq: u64, session: &Session) {
        if let Some(grant) = &session.grant {
            let blocks = grant.blocks.iter().map(|block| block.id).collect();
            self.sessions.open(seq, (session.name.clone(), blocks));
        }
    }

    fn count(&mut self, call: &CallRecord<'_>) {
        let Some((_, blocks)) = self.sessions.get(call.session) else {
            return;
        };
        if call.purpose == Purpose::Tool {
            for block in blocks {
                let calls = self.calls.entry(*block).or_default();
                *calls = calls.saturating_add(1);
            }
        }
    }

    fn note_task(&mut self, session: u64, task: &Hash) {
        let Some((server, blocks)) = self.sessions.get(session) else {
            return;
        };
        if let Some(grant) = blocks.last() {
            self.tasks.truncate(MAX_TASKS - 1);
            self.tasks.push_front(task_key(task, grant, server));
        }
    }
}

fn task_key(task: &Hash, grant: &Hash, server: &str) -> Hash {
    Hash::of_parts(&[&task.0, &grant.0, server.as_bytes()])
}
