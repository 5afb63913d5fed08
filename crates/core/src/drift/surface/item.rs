//! One item's history: each state that it was seen in, whichever method or page brought it.

use std::{collections::BTreeMap, mem};

use serde::{Deserialize, Serialize};

use crate::{Hash, drift::definitions::Likeness};

/// How a state of an item came into the log. Later changes compare greater, and need a later approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::drift) enum Origin {
    /// Or approved before it was ever shown.
    Baseline,
    /// At this entry, as part of the change with this index.
    Change { seq: u64, index: usize },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct ItemHistory {
    /// By digest, and again by meaning.
    definitions: BTreeMap<Hash, Origin>,
    /// Its absence is a state too.
    absence: Option<Origin>,
    /// The definition that it was last seen with; none if it was last seen to be absent.
    pub(super) latest: Option<Hash>,
    /// Where it may have any value.
    pub(super) pointers: Vec<String>,
    /// Its definitions with those values left out.
    templates: BTreeMap<Hash, Origin>,
}

impl Origin {
    pub(in crate::drift) fn is_accepted(self, approved_through: Option<u64>) -> bool {
        match self {
            Self::Baseline => true,
            Self::Change { seq, .. } => approved_through >= Some(seq),
        }
    }

    pub(super) fn change(self) -> Option<usize> {
        match self {
            Self::Baseline => None,
            Self::Change { index, .. } => Some(index),
        }
    }
}

impl ItemHistory {
    /// None if nothing like this state was seen before. No definition stands for absence.
    pub(super) fn origin_of(&self, state: Option<Likeness>) -> Option<Origin> {
        let Some(Likeness {
            digest,
            meaning,
            template,
        }) = state
        else {
            return self.absence;
        };
        let by_template = template.and_then(|template| self.templates.get(&template));
        let origins = [
            self.definitions.get(&digest),
            self.definitions.get(&meaning),
            by_template,
        ];
        origins.into_iter().flatten().min().copied()
    }

    /// An absent item may still be called, so it is no better than the best of its definitions.
    pub(super) fn latest_origin(&self) -> Option<Origin> {
        match self.latest {
            Some(digest) => self.definitions.get(&digest).copied(),
            None => self.absence.max(self.definitions.values().min().copied()),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.definitions.is_empty()
    }

    pub(super) fn has_baseline(&self) -> bool {
        self.definitions
            .values()
            .any(|origin| *origin == Origin::Baseline)
    }

    /// The server lacked it before it was added, so a rollback brings nothing new.
    pub(super) fn was_absent(&mut self) {
        self.absence = Some(Origin::Baseline);
    }

    /// Returns whether that changed anything.
    pub(super) fn enter(&mut self, state: Option<Likeness>, origin: Origin) -> bool {
        let latest = state.map(|likeness| likeness.digest);
        let mut has_changed = mem::replace(&mut self.latest, latest) != latest;
        let mut note = |before: Option<Origin>| has_changed |= before != Some(origin);
        match state {
            None => note(self.absence.replace(origin)),
            Some(likeness) => {
                note(self.definitions.insert(likeness.digest, origin));
                note(self.definitions.insert(likeness.meaning, origin));
                if let Some(template) = likeness.template {
                    note(self.templates.insert(template, origin));
                }
            }
        }
        has_changed
    }

    /// Accepts each state that it was seen in and that `is_accepted` picks.
    pub(super) fn accept(&mut self, is_accepted: impl Fn(Option<Hash>) -> bool) {
        for (digest, origin) in &mut self.definitions {
            if is_accepted(Some(*digest)) {
                *origin = Origin::Baseline;
            }
        }
        if self.absence.is_some() && is_accepted(None) {
            self.was_absent();
        }
    }

    /// Accepts each definition that has one of `templates` at `pointers`, in place of earlier ones.
    pub(super) fn vary(&mut self, pointers: &[String], templates: &[Hash]) {
        self.pointers = pointers.to_vec();
        self.templates = templates
            .iter()
            .map(|template| (*template, Origin::Baseline))
            .collect();
    }

    pub(super) fn accepted_definitions(&self, approved_through: Option<u64>) -> Vec<Hash> {
        accepted(&self.definitions, approved_through)
    }

    pub(super) fn accepted_templates(&self, approved_through: Option<u64>) -> Vec<Hash> {
        accepted(&self.templates, approved_through)
    }
}

fn accepted(states: &BTreeMap<Hash, Origin>, approved_through: Option<u64>) -> Vec<Hash> {
    let accepted = states
        .iter()
        .filter(|(_, origin)| origin.is_accepted(approved_through));
    accepted.map(|(digest, _)| *digest).collect()
}
