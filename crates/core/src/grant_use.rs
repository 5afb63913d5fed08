//! What a log shows of grants: which are revoked, and how much of each is used.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use crate::{
    Draft, DraftError, Hash, Value, VerifiedEntry,
    body::{Body, Call, CallResult, Close, GrantRecord, Revocation, Session, Spent, TOOL_CALL},
    entry::Entry,
};

/// Older tasks are forgotten, so that memory doesn't grow with calls.
const MAX_TASKS: usize = 4096;

/// What a log shows of grants. Each block of a grant is known by its ID, which narrowed copies share.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GrantUse {
    revoked: BTreeSet<Hash>,
    calls: BTreeMap<Hash, u64>,
    /// The open sessions that have a grant: the server's name, and the IDs of the blocks.
    sessions: BTreeMap<u64, (String, Vec<Hash>)>,
    tasks: VecDeque<Hash>,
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

    /// Takes the next entry into account.
    pub fn add(&mut self, entry: &VerifiedEntry<'_>) {
        self.observe(&entry.entry);
    }

    pub(crate) fn observe(&mut self, entry: &Entry<'_>) -> Option<()> {
        let field = |key: &str| entry.body.get(key);
        match entry.kind {
            Call::KIND | CallResult::KIND if self.sessions.is_empty() => {}
            Call::KIND => {
                let (_, blocks) = self.sessions.get(&field("session")?.uint()?)?;
                if field("method")?.text()? == TOOL_CALL {
                    for block in blocks {
                        let calls = self.calls.entry(*block).or_default();
                        *calls = calls.saturating_add(1);
                    }
                }
            }
            CallResult::KIND => {
                let (server, blocks) = self.sessions.get(&field("session")?.uint()?)?;
                self.tasks.truncate(MAX_TASKS - 1);
                self.tasks.push_front(task_key(&field("task")?.hash()?, blocks.last()?, server));
            }
            Session::KIND => {
                let grant: GrantRecord = field("grant")?.decode()?;
                let blocks = grant.blocks.iter().map(|block| block.id).collect();
                self.sessions.insert(entry.seq, (field("name")?.text()?.to_owned(), blocks));
            }
            Close::KIND => drop(self.sessions.remove(&field("session")?.uint()?)),
            Revocation::KIND => drop(self.revoked.insert(field("grant")?.hash()?)),
            Spent::KIND => {
                let calls = self.calls.entry(field("grant")?.hash()?).or_default();
                *calls = calls.saturating_add(field("calls").and_then(Value::uint)?);
            }
            _ => {}
        }
        Some(())
    }

    /// Without this, `recover` would bring revoked and spent grants back to life.
    pub(crate) fn carry_over(&self, successor: &mut Draft<'_>) -> Result<(), DraftError> {
        for &grant in &self.revoked {
            successor.push(&Revocation { grant, by: None, reason: None })?;
        }
        for (&grant, &calls) in &self.calls {
            successor.push(&Spent { grant, calls })?;
        }
        Ok(())
    }
}

fn task_key(task: &Hash, grant: &Hash, server: &str) -> Hash {
    Hash::of_parts(&[&task.0, &grant.0, server.as_bytes()])
}
