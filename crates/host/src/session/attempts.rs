//! Records what the native sandbox sees a server try, without repeating itself.

use std::collections::{HashMap, HashSet};

use mcp_receipt_core::{
    Hash,
    body::{Act, Body, Observation},
};
use mcp_receipt_recorder::Recorder;
use serde::Serialize;

use super::seat::Seat;

/// Of each act, in one session. Secrets are recorded past it.
const MAX_TARGETS: usize = 500;
const MAX_TARGET_CHARS: usize = 1000;
const MAX_LINKED_CALLS: usize = 64;

/// What a session has recorded already.
#[derive(Default)]
pub(super) struct Attempts {
    /// By act, and then by target and whether it was refused.
    seen: HashMap<Act, HashMap<(String, bool), Seen>>,
    was_called: bool,
}

#[derive(Default)]
struct Seen {
    /// The tools that made the attempt.
    tools: HashSet<Hash>,
    /// The calls that it was last recorded with.
    calls: Vec<u64>,
    /// Whether the log shows that a grant would have to allow it.
    is_needed: bool,
}

/// What `grant suggest` must know of an attempt, beyond its target.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Needs {
    /// A confined server does without it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) optional: bool,
    /// It makes, renames or removes a file directly in the user's folder.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) in_home: bool,
}

/// An `observation` entry.
#[derive(Serialize)]
struct Marked<'a> {
    #[serde(flatten)]
    attempt: &'a Observation,
    #[serde(flatten)]
    needs: Needs,
}

impl Body for Marked<'_> {
    const KIND: &'static str = Observation::KIND;
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Recorded {
    Before,
    Now,
    Failed,
}

impl Attempts {
    /// Marks the first tool call under this name, which a bundle of later calls couldn't show otherwise.
    pub(super) fn note_tool_call(&mut self, seat: &mut Seat, recorder: &mut Recorder) {
        if self.was_called || recorder.calls_in_flight().all(|(_, tool)| tool.is_none()) {
            return;
        }
        let marked = seat.write(recorder, |commit, _| {
            if commit.standing().is_some_and(|own| own.is_learning()) {
                commit.page.push(&Observation {
                    session: commit.session,
                    ..Observation::of(Act::Called, "")
                })?;
            }
            Ok(())
        });
        self.was_called = marked.is_ok();
    }

    /// Records an attempt once for each tool, and one on a secret for each call.
    pub(super) fn record(
        &mut self,
        mut attempt: Observation,
        needs: Needs,
        seat: &mut Seat,
        recorder: &mut Recorder,
    ) -> Recorded {
        let (calls, tools) = in_flight(recorder);
        let targets = self.seen.entry(attempt.act).or_default();
        attempt.target = attempt.target.chars().take(MAX_TARGET_CHARS).collect();
        let is_known = targets.contains_key(&(attempt.target.clone(), attempt.refused));
        if targets.len() >= MAX_TARGETS && !attempt.secret && !is_known {
            attempt.target = "(too many to record)".to_owned();
            attempt.address = None;
        }
        let seen = targets
            .entry((attempt.target.clone(), attempt.refused))
            .or_default();
        let is_repeated = tools.is_subset(&seen.tools) && (!attempt.secret || seen.calls == calls);
        if is_repeated && (needs.optional || seen.is_needed) {
            return Recorded::Before;
        }
        let written = seat.write(recorder, |commit, recorder| {
            attempt.session = commit.session;
            // They have other numbers by now if the log was archived.
            (attempt.calls, _) = in_flight(recorder);
            commit.page.push(&Marked {
                attempt: &attempt,
                needs,
            })
        });
        if written.is_err() {
            return Recorded::Failed;
        }
        seen.is_needed |= !needs.optional;
        seen.tools.extend(tools);
        seen.calls = attempt.calls;
        Recorded::Now
    }
}

/// The host's open calls, and their tools. A zero stands for no tool.
fn in_flight(recorder: &Recorder) -> (Vec<u64>, HashSet<Hash>) {
    let mut open = Vec::from_iter(recorder.calls_in_flight().take(MAX_LINKED_CALLS));
    open.sort();
    let calls = open.iter().map(|(seq, _)| *seq).collect();
    let mut tools = HashSet::from_iter(open.iter().map(|(_, tool)| tool.unwrap_or_default()));
    if tools.is_empty() {
        tools.insert(Hash::default());
    }
    (calls, tools)
}
