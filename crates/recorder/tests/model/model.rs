//! The promise behind exit code 0, in the plainest form: all in memory, and nothing of the log.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Thing {
    Code(u8),
    /// An item and its description.
    Definition(String, String),
    /// An entry that can't be read or tied to a session. No approval accepts it.
    Unaccounted,
}

#[derive(Default)]
pub(crate) struct Model {
    first_code: Option<u8>,
    /// For each list, the first session that got an answer.
    first_sessions: BTreeMap<String, usize>,
    first_sight_is_over: bool,
    accepted: BTreeSet<Thing>,
    /// All that the present log has met.
    met: BTreeSet<Thing>,
    /// What it may have been told of besides, by a log that was itself lied to.
    hearsay: BTreeSet<Thing>,
}

impl Model {
    pub(crate) fn runs(&mut self, code: u8) {
        if *self.first_code.get_or_insert(code) == code {
            self.accepted.insert(Thing::Code(code));
        } else {
            self.first_sight_is_over = true;
        }
        self.meets(Thing::Code(code));
    }

    pub(crate) fn answers(&mut self, session: usize, list: &str, definitions: &[Thing]) {
        let first = *self
            .first_sessions
            .entry(list.to_owned())
            .or_insert(session);
        if first == session && !self.first_sight_is_over {
            self.accepted.extend(definitions.iter().cloned());
        }
        self.met.extend(definitions.iter().cloned());
    }

    pub(crate) fn meets(&mut self, thing: Thing) {
        self.met.insert(thing);
    }

    /// `reviewed` is what had been met when the approver looked.
    pub(crate) fn approves(&mut self, reviewed: BTreeSet<Thing>) {
        self.accepted.extend(
            reviewed
                .into_iter()
                .filter(|thing| *thing != Thing::Unaccounted),
        );
        self.first_sight_is_over = true;
    }

    /// An honest one is told of what awaits approval, which only a log in an honest series knows for sure.
    pub(crate) fn starts_a_successor(&mut self, is_honest: bool, is_series_honest: bool) {
        let mut awaiting = self.reviewable();
        awaiting.retain(|thing| is_honest && *thing != Thing::Unaccounted && !self.accepts(thing));
        self.met.clear();
        self.hearsay.clear();
        match is_series_honest {
            true => self.met = awaiting,
            false => self.hearsay = awaiting,
        }
    }

    pub(crate) fn reviewable(&self) -> BTreeSet<Thing> {
        &self.met | &self.hearsay
    }

    pub(crate) fn met(&self) -> BTreeSet<Thing> {
        self.met.clone()
    }

    pub(crate) fn accepts(&self, thing: &Thing) -> bool {
        self.accepted.contains(thing)
    }

    /// What nobody has accepted of `met`, in any log.
    pub(crate) fn unaccepted(&self, met: &BTreeSet<Thing>) -> Vec<Thing> {
        met.difference(&self.accepted).cloned().collect()
    }
}
