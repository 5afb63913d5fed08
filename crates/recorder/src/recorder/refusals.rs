//! A message that is not passed on gets a `refusal` entry, and whoever waits for it gets an error.

use mcp_receipt_core::body::{Call, Outcome, Refusal, Side};

use super::{
    OpenCall, Recorder,
    step::{Effect, Step},
    turn::{Flaw, Pending, Ruling},
};
use crate::{
    Entry, Forward, Objection, Refused, View,
    envelope::{Id, Invocation, Message, Slot},
    reply::{self, HEADER_MISMATCH, INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR, UNAPPROVED},
    surface::TOO_MANY_ITEMS,
};

const MAX_QUOTED_CHARS: usize = 128;

pub(super) fn noise(reason: &str) -> Flaw<'_> {
    let error = reply::error(None, PARSE_ERROR, &format!("refused a line: {reason}"));
    Flaw {
        invocation: None,
        reason,
        error: Some(error),
        is_response: false,
    }
}

pub(super) fn ambiguous<'a>(
    invocation: &'a Invocation<'a>,
    id: Option<Id<'_>>,
    reason: &'a str,
    is_response: bool,
) -> Flaw<'a> {
    let text = format!("refused a message that parsers could read differently: {reason}");
    let error = id.map(|id| reply::error(Some(id), INVALID_REQUEST, &text));
    Flaw {
        invocation: Some(invocation),
        reason,
        error,
        is_response,
    }
}

pub(super) fn misrouted<'a>(invocation: &'a Invocation<'a>, id: Option<Id<'_>>) -> Flaw<'a> {
    let reason = "its Mcp-Method or Mcp-Name header doesn't match its body";
    let error = reply::error(
        id,
        HEADER_MISMATCH,
        &format!("refused this request: {reason}"),
    );
    Flaw {
        invocation: Some(invocation),
        reason,
        error: Some(error),
        is_response: false,
    }
}

pub(super) fn no_room<'a>(invocation: &'a Invocation<'a>, id: Id<'_>, reason: &'a str) -> Flaw<'a> {
    let error = reply::error(
        Some(id),
        INVALID_REQUEST,
        &format!("refused this call: {reason}"),
    );
    Flaw {
        invocation: Some(invocation),
        reason,
        error: Some(error),
        is_response: false,
    }
}

pub(super) fn too_many_items<'a>(id: Option<Id<'_>>) -> Flaw<'a> {
    let text = format!("refused a response: {TOO_MANY_ITEMS}");
    let error = id.map(|id| reply::error(Some(id), INTERNAL_ERROR, &text));
    Flaw {
        invocation: None,
        reason: TOO_MANY_ITEMS,
        error,
        is_response: true,
    }
}

/// Refuses a message that the session's rules object to.
pub(super) fn objected<'a>(message: &Message<'a>, call: Call, objection: Objection) -> Step<'a> {
    let Objection {
        code,
        reason,
        advice,
        denied,
        advises_operator,
    } = objection;
    let what = String::from_iter(
        call.name
            .as_ref()
            .unwrap_or(&call.method)
            .chars()
            .take(MAX_QUOTED_CHARS),
    );
    let complaint = format!("refused `{what}`: {reason}");
    let text = format!("{complaint}. {advice}");
    let complaint = if advises_operator {
        text.clone()
    } else {
        complaint
    };
    let error = message
        .id
        .map(|id| reply::error(Some(id), code, text.trim_end()));
    let refusal = Refusal {
        call,
        reason,
        denied,
        response: None,
    };
    let cause = match code {
        UNAPPROVED => Refused::Unapproved,
        _ => Refused::Denied,
    };
    Step {
        refused: Some(cause),
        ..refused(message, refusal, Ruling::refuse(error, complaint))
    }
}

fn refused<'a>(message: &Message<'a>, mut refusal: Refusal, ruling: Ruling) -> Step<'a> {
    let mut step = Step::default();
    refusal.call.request = step.commit_to(message);
    refusal.response = ruling.reply.as_ref().map(|error| step.commit_to_own(error));
    step.entries.push(Entry::Refusal(refusal));
    step.ruling = Some(ruling);
    step.refused = Some(Refused::Invalid);
    step
}

impl Recorder {
    pub(super) fn refuse_flawed<'a>(&self, pending: &Pending<'a>, flaw: &Flaw<'_>) -> Step<'a> {
        let Pending {
            packet, message, ..
        } = pending;
        let call = self.receipt(packet, flaw.invocation.unwrap_or(&Invocation::default()));
        let refusal = Refusal {
            call,
            reason: flaw.reason.to_owned(),
            denied: None,
            response: None,
        };
        let mut ruling = Ruling::refuse(
            flaw.error.clone(),
            format!("refused a message: {}", flaw.reason),
        );
        if flaw.is_response {
            return self.answer_instead(
                self.answered_slot(packet, message.id),
                refused(message, refusal, ruling),
            );
        }
        // A server's noise in a batch may be a line of its own log, which expects no answer.
        if packet.from == Side::Server && flaw.invocation.is_none() {
            ruling.reply = None;
        }
        refused(message, refusal, ruling)
    }

    /// The refusal stands. A call that it answers stays open, to be `lost` if the log recovers.
    pub(super) fn unrecorded_refusal(&mut self, pending: &Pending<'_>, flaw: &Flaw<'_>) -> Ruling {
        let step = self.refuse_flawed(pending, flaw);
        if let Effect::Loses(slot) = step.effect
            && self.open.get(&slot).is_some_and(OpenCall::is_inquiry)
        {
            self.inquiry_answered(None);
        }
        step.ruling
            .unwrap_or_else(|| Ruling::forward(Forward::Nothing))
    }

    /// Refuses a server's message if it holds a request that the grant denies.
    pub(super) fn deny_asks<'a>(
        &self,
        pending: &Pending<'a>,
        asks: &[String],
        view: &View<'_>,
    ) -> Option<Step<'a>> {
        let (method, objection) = self.denied_ask(asks, view)?;
        let asked = Invocation {
            method: method.to_owned(),
            ..Invocation::default()
        };
        Some(objected(
            pending.message,
            self.receipt(pending.packet, &asked),
            objection,
        ))
    }

    /// Sends the error for a refused response on to whoever waits for that response.
    pub(super) fn answer_instead<'a>(&self, slot: Option<Slot>, mut step: Step<'a>) -> Step<'a> {
        let error = step.ruling.as_mut().and_then(|ruling| ruling.reply.take());
        let Some((slot, waiting)) = slot.and_then(|slot| self.open.get_key_value(&slot)) else {
            return step;
        };
        if let Some(call) = waiting.seq {
            step.entries.push(Entry::unanswered(call, Outcome::Lost));
        }
        if let (Some(ruling), Some(error), false) = (&mut step.ruling, error, waiting.is_own) {
            ruling.forward = Forward::Replaced(error);
        }
        step.effect = Effect::Loses(*slot);
        step
    }

    pub(super) fn lose_call(&mut self, slot: Slot) {
        if self
            .open
            .remove(&slot)
            .is_some_and(|call| call.is_inquiry())
        {
            self.inquiry_answered(None);
        }
    }
}
