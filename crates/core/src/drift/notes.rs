//! Notices another interpreter, other arguments or other variables.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    Hash,
    body::{Circumstances, Session},
    cbor,
};

const MAX_LISTED: usize = 8;
const RECENT_WAYS: usize = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Starts {
    /// Two hosts may take turns; each way of starting is noted once.
    seen: BTreeSet<Hash>,
    /// Sessions that were started in such ways, the latest first. It spares hashing them again.
    recent: Vec<Arc<Session>>,
}

impl Starts {
    pub(super) fn observe(&mut self, session: &Arc<Session>) -> Vec<String> {
        let new = &session.started;
        let mut recent = self.recent.iter();
        if let Some(at) = recent.position(|own| Arc::ptr_eq(own, session) || own.started == *new) {
            self.recent[at] = Arc::clone(session);
            self.recent[..=at].rotate_right(1);
            return Vec::new();
        }
        self.recent.truncate(RECENT_WAYS - 1);
        self.recent.insert(0, Arc::clone(session));
        let is_new = self
            .seen
            .insert(Hash::of(&cbor::encode(new).unwrap_or_default()));
        let old = match self.recent.get(1) {
            Some(old) if is_new => &old.started,
            _ => return Vec::new(),
        };
        let mut notes = Vec::new();
        match (&old.runtime, &new.runtime) {
            (Some(old), Some(new)) if old != new => {
                notes.push(format!("another interpreter: {old} -> {new}"))
            }
            _ if old.interpreter != new.interpreter => {
                notes.push("another interpreter file".to_owned())
            }
            _ => {}
        }
        if old.arguments != new.arguments {
            notes.push("other arguments".to_owned());
        }
        notes.extend(difference("variables", &old.variables, &new.variables));
        notes.extend(difference("--code", &old.code, &new.code));
        notes.extend(difference("--exclude", &old.exclude, &new.exclude));
        notes
    }

    pub(super) fn last(&self) -> Option<&Circumstances> {
        Some(&self.recent.first()?.started)
    }
}

fn difference(what: &str, old: &[String], new: &[String]) -> Option<String> {
    let old = BTreeSet::from_iter(old);
    let new = BTreeSet::from_iter(new);
    let added = new.difference(&old).map(|name| format!("+{name}"));
    let mut changes: Vec<String> = added
        .chain(old.difference(&new).map(|name| format!("-{name}")))
        .collect();
    if changes.len() > MAX_LISTED {
        let more = changes.drain(MAX_LISTED..).count();
        changes.push(format!("and {more} more"));
    }
    (!changes.is_empty()).then(|| format!("other {what}: {}", changes.join(" ")))
}
