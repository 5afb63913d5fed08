//! A response gets a `result` entry for its call. What it advertises is recorded in a step before
//! that, since what to hide from a page depends on what the log then makes of it.

use mcp_receipt_core::body::{CallResult, Notice, Side};
use mcp_receipt_json::Json;

use super::{
    EndedCall, OpenCall, Recorder, StartedTask, refusals,
    step::{Effect, Step},
    turn::{Case, Pending, Response, Ruling, Turn},
};
use crate::{
    Entry, Forward, Packet, View,
    envelope::{Id, Slot},
    hidden::Listed,
    mcp::{self, Answer},
    reply::{self, INTERNAL_ERROR},
    surface::Asked,
};

/// MCP has three such methods.
const MAX_RECORDED_ASKS: usize = 8;

impl Recorder {
    pub(super) fn sort_response<'a>(
        &self,
        turn: &Turn<'a>,
        id: Option<Id<'a>>,
        result: Option<Json<'a>>,
        error: Option<Json<'a>>,
    ) -> Case<'a> {
        let slot = self.answered_slot(turn.packet, id);
        let response = Response {
            slot,
            result,
            error,
            has_advertised: turn.has_advertised,
        };
        if let (Some(result), false) = (result, turn.has_advertised) {
            let lists = self.lists_answered(turn.packet, id, response);
            if lists
                .into_iter()
                .any(|asked| self.surfaces.is_too_long(asked, result))
            {
                return Case::Flawed(refusals::too_many_items(id));
            }
        }
        Case::Response(response)
    }

    /// Returns whether it passes without an entry, as the answer to a ping does.
    pub(super) fn pass_response_without_entry(
        &mut self,
        pending: &Pending<'_>,
        response: Response<'_>,
    ) -> bool {
        let Some((slot, OpenCall { seq: None, .. })) = self.call_of(response) else {
            return false;
        };
        let needs_decision = self.rules.grant.is_some() && !asks(pending, response).is_empty();
        !needs_decision && self.open.remove(&slot).is_some()
    }

    pub(super) fn response<'a>(
        &self,
        pending: &Pending<'a>,
        response: Response<'a>,
        view: &View<'_>,
    ) -> Step<'a> {
        let asks = asks(pending, response);
        if let Some(refused) = self.deny_asks(pending, &asks, view) {
            return self.answer_instead(response.slot, refused);
        }
        let Some((slot, call)) = self.call_of(response) else {
            return self
                .advertisement(pending, response, None, view)
                .unwrap_or_else(|| self.unasked(pending, response));
        };
        let Some(seq) = call.seq else {
            return Step {
                ruling: Some(Ruling::pass()),
                effect: Effect::Loses(slot),
                ..Step::default()
            };
        };
        let answer = Answer::read(&call.method, response.result);
        if let Some(step) = self.advertisement(pending, response, answer.version.as_deref(), view) {
            return step;
        }

        let from_server = pending.packet.from == Side::Server;
        let mut step = Step::default();
        self.taint_by_response(call, response.result, view, &mut step);
        let forward = self.forward_of(pending, call, response, view, &mut step.hidden);
        let result = CallResult {
            call: seq,
            outcome: answer.outcome,
            response: Some(step.commit_to(pending.message)),
            forwarded: match &forward {
                Forward::Replaced(filtered) => Some(step.commit_to_own(filtered)),
                _ => None,
            },
            task: answer.task.as_ref().map(view.tag),
            session: (from_server && answer.task.is_some()).then_some(self.session),
            asks: asks.into_iter().take(MAX_RECORDED_ASKS).collect(),
        };
        step.entries.push(Entry::Result(result));
        step.effect = Effect::Answers(slot, answer, response.result);
        step.ruling = Some(Ruling::forward(forward));
        step
    }

    pub(super) fn answered(&mut self, slot: Slot, answer: &Answer, result: Option<Json<'_>>) {
        let Some(open) = self.open.remove(&slot) else {
            return;
        };
        let Some(call) = open.seq else { return };
        self.ended.insert(
            slot,
            EndedCall {
                call: open.seq,
                asked: open.asked,
                was_answered: true,
                was_tainting: open.source.is_some(),
            },
        );
        if let Some(task) = answer.task {
            let source = open.source.clone();
            self.tasks.insert(
                (slot.0, task),
                StartedTask {
                    call: open.seq,
                    source,
                },
            );
        }
        if let Some(round) = answer.round {
            self.rounds.insert(round, call);
        }
        if slot.0 == Side::Host
            && let Some(result) = result
        {
            self.surfaces.note_result();
            self.note_capabilities(slot, &open, result);
        }
        if open.is_inquiry() {
            self.inquiry_answered(result);
        }
    }

    /// Its call stays open, to be `lost` if the log recovers before the session ends.
    pub(super) fn unrecorded_response(
        &mut self,
        pending: &Pending<'_>,
        response: Response<'_>,
        reason: &str,
    ) -> Ruling {
        let Some((_, call)) = self.call_of(response) else {
            return Ruling::refuse(None, format!("couldn't record a response: {reason}"));
        };
        if call.is_own {
            if call.is_inquiry() {
                self.inquiry_answered(None);
            }
            return Ruling::forward(Forward::Nothing);
        }
        let text = reply::withheld(reason);
        let error = reply::error(pending.message.id, INTERNAL_ERROR, &text);
        Ruling {
            forward: Forward::Replaced(error),
            reply: None,
            complaint: Some(text),
        }
    }

    /// The open call that a response in `packet` answers.
    pub(super) fn answered_slot(&self, packet: &Packet<'_>, id: Option<Id<'_>>) -> Option<Slot> {
        let exact = packet.slot(packet.from.peer(), id?.key);
        if self.open.contains_key(&exact) {
            return Some(exact);
        }
        // The official clients take "1" as the answer to 1, so the log must too.
        let retyped = (exact.0, exact.1.retyped());
        let is_still_owed = self
            .ended
            .get(&exact)
            .is_some_and(|ended| !ended.was_answered);
        (!is_still_owed && self.open.contains_key(&retyped)).then_some(retyped)
    }

    /// The step that records a new `version` and any page in the response, if that is still to do.
    fn advertisement<'a>(
        &self,
        pending: &Pending<'a>,
        response: Response<'a>,
        version: Option<&str>,
        view: &View<'_>,
    ) -> Option<Step<'a>> {
        if response.has_advertised || pending.packet.from != Side::Server {
            return None;
        }
        let version = version.filter(|version| self.surfaces.is_new_version(version));
        let lists = self.lists_answered(pending.packet, pending.message.id, response);
        if version.is_none() && lists.is_empty() {
            return None;
        }
        let mut step = Step::default();
        let mut surfaces = Box::new(self.surfaces.clone());
        if let Some(version) = version {
            step.entries
                .push(surfaces.record_version(self.session, version));
        }
        for &asked in &lists {
            if let Some(result) = response.result {
                surfaces.note_lifetime(asked, result, view.time);
            }
            step.entries.extend(match response.result {
                Some(result) => surfaces.record_page(self.session, asked, result, view.drift),
                None => surfaces.record_failure(self.session, asked, view.drift),
            });
        }
        let page = if lists.is_empty() {
            None
        } else {
            response.result
        };
        step.effect = Effect::Advertises { surfaces, page };
        Some(step)
    }

    /// What the receiver gets of the response to `call`. `unapproved` is as for [`hide`](Self::hide).
    fn forward_of(
        &self,
        pending: &Pending<'_>,
        call: &OpenCall,
        response: Response<'_>,
        view: &View<'_>,
        unapproved: &mut Vec<Listed>,
    ) -> Forward {
        if call.is_own {
            return Forward::Nothing;
        }
        if let Some(page) = response.result
            && pending.packet.from == Side::Server
            && self.rules.filters()
            && let Some(filtered) = self.hide(call, page, view, unapproved)
        {
            return Forward::Replaced(page.replaced_in(pending.message.raw, &filtered));
        }
        Forward::Unchanged
    }

    /// A response to no open call. Its receiver may still take it, by matching ids loosely or
    /// having dropped an earlier one, so under a grant or blocking a server's result goes no further.
    /// Nor does its error, if that may be untrusted content.
    fn unasked<'a>(&self, pending: &Pending<'a>, response: Response<'_>) -> Step<'a> {
        let from = pending.packet.from;
        let ended = self.ended_call(pending.packet, pending.message.id);
        let is_unsafe = match response.result {
            Some(_) => self.rules.filters(),
            None => self.may_be_untrusted(ended),
        };
        let withheld = from == Side::Server && is_unsafe;
        let mut step = Step::default();
        let notice = Notice {
            session: self.session,
            message: step.commit_to(pending.message),
            from,
            call: ended.and_then(|ended| ended.call),
            again: ended.is_some_and(|ended| ended.was_answered),
            withheld,
            ..Notice::default()
        };
        step.entries.push(Entry::Notice(notice));
        step.ruling = Some(Ruling::forward(if withheld {
            Forward::Nothing
        } else {
            Forward::Unchanged
        }));
        step
    }

    fn call_of(&self, response: Response<'_>) -> Option<(Slot, &OpenCall)> {
        let slot = response.slot?;
        Some((slot, self.open.get(&slot)?))
    }

    /// The call that a response in `packet` comes too late for.
    fn ended_call(&self, packet: &Packet<'_>, id: Option<Id<'_>>) -> Option<EndedCall> {
        let key = id?.key;
        [key, key.retyped()]
            .into_iter()
            .find_map(|key| self.ended.get(&packet.slot(packet.from.peer(), key)))
    }

    /// The list that a response answers; if it answers no open call, each that a client could take it for.
    fn lists_answered(
        &self,
        packet: &Packet<'_>,
        id: Option<Id<'_>>,
        response: Response<'_>,
    ) -> Vec<Asked> {
        if let Some((_, call)) = self.call_of(response) {
            return Vec::from_iter(call.asked);
        }
        let (Side::Server, Some(result)) = (packet.from, response.result) else {
            return Vec::new();
        };
        let mut awaited: Vec<Asked> = match self.ended_call(packet, id) {
            Some(ended) => Vec::from_iter(ended.asked),
            None => self.open.values().filter_map(|call| call.asked).collect(),
        };
        awaited.sort_by_key(|asked| asked.list.method);
        awaited.dedup_by_key(|asked| asked.list.method);
        awaited
            .into_iter()
            .filter_map(|asked| asked.mistaken_for(result))
            .collect()
    }
}

/// The methods of the requests inside a server's response.
fn asks(pending: &Pending<'_>, response: Response<'_>) -> Vec<String> {
    match pending.packet.from {
        Side::Server => mcp::asks(response.result, response.error),
        Side::Host => Vec::new(),
    }
}
