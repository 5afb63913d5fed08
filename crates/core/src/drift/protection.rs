//! What bounds a server while it runs, and whether a session has less of that than earlier ones.
//! "Protection" in `spec/evidence.md` is the normative text.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::session::{GrantBlock, GrantRecord, Session};

/// The facts of a grant by which it allows something.
const ALLOWING: [&str; 10] = [
    "tool", "prompt", "resource", "method", "ask", "read", "write", "host", "program", "variable",
];
/// These say where and how long a grant holds. Anywhere else it allows nothing, so renewing it loses nothing.
const SCOPING: [&str; 3] = ["server", "digest", "expires"];

/// One of the things that bound a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Safeguard {
    /// Its grant, or part of what that forbids.
    Grant,
    /// Its sandbox, or part of what that enforces.
    Confinement,
    /// The blocking of changes that nobody approved.
    Blocking,
}

/// What bounds one session.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Protection {
    /// Its grant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<GrantRecord>,
    /// What its sandbox enforces.
    pub enforced: Vec<String>,
    /// Whether it blocks changes.
    pub blocking: bool,
}

/// A successor log is told of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ProtectionHistory {
    #[serde(skip_serializing_if = "Option::is_none")]
    latest: Option<Arc<Protection>>,
    /// The time of the first session in a row that had it.
    since: u64,
    /// That of the last session before the last approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) approved: Option<Arc<Protection>>,
    /// The most that any session has had since, if that is more.
    #[serde(skip_serializing_if = "Option::is_none")]
    best: Option<Arc<Protection>>,
}

impl ProtectionHistory {
    /// Returns the session's own.
    pub(super) fn observe(&mut self, session: &Session, time: u64) -> Arc<Protection> {
        let mut own = Protection::of(session);
        // A server that was not started may have had no grant or sandbox for that very reason.
        if let Some(latest) = self.latest.as_ref().filter(|_| session.barred.is_some()) {
            own.grant = own.grant.or_else(|| latest.grant.clone());
            if own.enforced.is_empty() {
                own.enforced.clone_from(&latest.enforced);
            }
        }
        if let Some(latest) = self.latest.as_ref().filter(|latest| ***latest == own) {
            return Arc::clone(latest);
        }
        // `doctor` blocks in its trial of any remote server, so that counts only once a tool is called.
        self.raise_best(&Arc::new(Protection {
            blocking: own.blocking && self.best().is_some_and(|best| best.blocking),
            ..own.clone()
        }));
        self.since = time;
        Arc::clone(self.latest.insert(Arc::new(own)))
    }

    #[inline]
    pub(super) fn observe_tool_call(&mut self, own: &Arc<Protection>) {
        if own.blocking && !self.best().is_some_and(|best| best.blocking) {
            self.raise_best(own);
        }
    }

    fn best(&self) -> Option<&Arc<Protection>> {
        self.best.as_ref().or(self.approved.as_ref())
    }

    fn raise_best(&mut self, own: &Arc<Protection>) {
        if self.lost_since_best(own).is_empty() && self.best() != Some(own) {
            self.best = Some(Arc::clone(own));
        }
    }

    /// The server is approved as it was last started. If that was `decided` before it was ever started so, or
    /// elsewhere, nobody has agreed to less protection.
    pub(super) fn approve(&mut self, decided: Option<u64>) {
        let Some(latest) = self.latest.clone() else {
            return;
        };
        if decided >= Some(self.since) || self.lost_since_approval(&latest).is_empty() {
            self.set_approved(latest);
        }
    }

    pub(super) fn set_approved(&mut self, protection: Arc<Protection>) {
        self.best = None;
        self.approved = Some(protection);
    }

    pub(super) fn lost_since_approval(&self, now: &Arc<Protection>) -> Vec<Safeguard> {
        let approved = self.approved.as_ref();
        approved.map(|then| lost(then, now)).unwrap_or_default()
    }

    pub(super) fn lost_since_best(&self, now: &Arc<Protection>) -> Vec<Safeguard> {
        self.best().map(|best| lost(best, now)).unwrap_or_default()
    }

    /// What an approval would give up now.
    pub(super) fn lost_by_latest(&self) -> Vec<Safeguard> {
        let latest = self.latest.as_ref();
        latest
            .map(|now| self.lost_since_best(now))
            .unwrap_or_default()
    }

    /// What it would add.
    pub(super) fn gained_by_latest(&self) -> Vec<Safeguard> {
        let both = self.latest.as_ref().zip(self.approved.as_ref());
        both.map(|(now, then)| lost(now, then)).unwrap_or_default()
    }
}

impl Protection {
    fn of(session: &Session) -> Self {
        let enforced = session.sandbox.as_ref().map(|own| own.enforced.clone());
        Self {
            grant: session.grant.clone(),
            enforced: enforced.unwrap_or_default(),
            blocking: session.blocking,
        }
    }
}

fn lost(before: &Arc<Protection>, now: &Arc<Protection>) -> Vec<Safeguard> {
    let mut lost = Vec::new();
    if before == now {
        return lost;
    }
    if let Some(old) = &before.grant
        && !now.grant.as_ref().is_some_and(|new| is_within(new, old))
    {
        lost.push(Safeguard::Grant);
    }
    if !before.enforced.iter().all(|own| now.enforced.contains(own)) {
        lost.push(Safeguard::Confinement);
    }
    if before.blocking && !now.blocking {
        lost.push(Safeguard::Blocking);
    }
    lost
}

/// Whether its facts alone show that `new` allows no more than `old`. Globs are compared as text.
fn is_within(new: &GrantRecord, old: &GrantRecord) -> bool {
    let new = Vec::from_iter(new.blocks.iter().map(Terms::of));
    let old = Vec::from_iter(old.blocks.iter().map(Terms::of));
    let ([new_first, new_later @ ..], [old_first, old_later @ ..]) = (&new[..], &old[..]) else {
        return false;
    };
    // A later block leaves alone the kinds that it doesn't mention, so to allow less may be to allow more.
    let is_kept = |old: &Terms<'_>| {
        let keeps = |new: &Terms<'_>| new.allowed == old.allowed && new.keeps_bounds_of(old);
        new_later.iter().any(keeps)
    };
    new_first.allowed.is_subset(&old_first.allowed)
        && new_first.keeps_bounds_of(old_first)
        && old_later.iter().all(is_kept)
}

/// The facts of one block.
#[derive(Default)]
struct Terms<'a> {
    allowed: BTreeSet<&'a [String]>,
    bounds: BTreeSet<&'a [String]>,
    calls: Option<u64>,
}

impl<'a> Terms<'a> {
    fn of(block: &'a GrantBlock) -> Self {
        let mut terms = Self::default();
        for fact in &block.facts {
            match &fact[..] {
                [name, ..] if SCOPING.contains(&name.as_str()) => {}
                [name, ..] if ALLOWING.contains(&name.as_str()) => _ = terms.allowed.insert(fact),
                [name, count] if name == "calls" => {
                    terms.calls = terms.calls.into_iter().chain(count.parse()).min();
                }
                _ => _ = terms.bounds.insert(fact),
            }
        }
        terms
    }

    fn keeps_bounds_of(&self, old: &Self) -> bool {
        // Bounds with the same glob and names are alternatives, so one more allows more.
        let is_alternative = |new: &&[String]| {
            new.len() > 3 && old.bounds.iter().any(|own| own.starts_with(&new[..3]))
        };
        self.bounds.is_superset(&old.bounds)
            && !self.bounds.difference(&old.bounds).any(is_alternative)
            && self.calls.unwrap_or(u64::MAX) <= old.calls.unwrap_or(u64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Hash;

    /// Blocks are parted by `|`, and facts by `;`.
    fn grant(text: &str) -> GrantRecord {
        let fact = |words: &str| words.split_whitespace().map(str::to_owned).collect();
        let block = |facts: &str| GrantBlock {
            id: Hash::of(text.as_bytes()),
            facts: facts.split(';').map(fact).collect(),
        };
        GrantRecord {
            issuer: String::new(),
            blocks: text.split('|').map(block).collect(),
        }
    }

    #[test]
    fn a_grant_may_be_renewed_or_narrowed_and_any_other_counts_as_wider() {
        for (old, new, expected) in [
            (
                "tool a; expires 1; digest x",
                "tool a; expires 2; digest y",
                true,
            ),
            ("tool a; tool b", "tool a", true),
            ("tool a", "tool a; tool b", false),
            ("tool a", "tool *", false),
            ("tool *", "tool * | tool a", true),
            ("tool * | tool a", "tool *", false),
            ("tool * | tool a", "tool * | calls 1", false),
            ("tool * | tool a", "tool * | calls 1 | tool a", true),
            ("tool a; calls 5", "tool a; calls 4", true),
            ("tool a; calls 5", "tool a; calls 6", false),
            ("tool a; calls 5", "tool a", false),
            ("tool a; taints a", "tool a", false),
            (
                "argument * p under /a",
                "argument * p under /a; argument * q is 1",
                true,
            ),
            (
                "argument * p under /a",
                "argument * p under /a; argument * p under /",
                false,
            ),
            ("argument * p under /a", "argument * p under /", false),
        ] {
            assert_eq!(
                is_within(&grant(new), &grant(old)),
                expected,
                "{old} -> {new}"
            );
        }
    }
}
