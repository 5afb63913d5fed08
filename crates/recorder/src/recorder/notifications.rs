//! A notification gets a `notice` entry, and may end the call that it cancels.

use mcp_receipt_core::body::{Notice, Outcome, Side};

use super::{
    Recorder, refusals,
    step::{Effect, Step},
    turn::{Pending, Ruling},
};
use crate::{
    Entry, Forward, Packet, View,
    envelope::{Id, Invocation, Slot},
    mcp,
};

impl Recorder {
    /// Returns whether it passes without an entry.
    pub(super) fn pass_notification_without_entry(
        &mut self,
        pending: &Pending<'_>,
        invocation: &Invocation<'_>,
    ) -> bool {
        if let Some(sort) = mcp::counted_as(&invocation.method) {
            self.count(sort);
            return true;
        }
        self.surfaces.note_notification(&invocation.method);
        if pending.packet.from == Side::Host && invocation.method == mcp::INITIALIZED {
            self.inquirer.note_greeting();
        }
        false
    }

    pub(super) fn notification<'a>(
        &self,
        pending: &Pending<'a>,
        invocation: &Invocation<'_>,
        view: &View<'_>,
    ) -> Step<'a> {
        if let Some(refused) = self.deny_notification(pending, invocation, view) {
            return refused;
        }
        let task = mcp::task_of(&invocation.method, invocation.params);
        let cancelled = self.cancelled_slot(pending.packet, invocation);
        let cancelled_call = cancelled.and_then(|slot| self.open.get(&slot)?.seq);

        let mut step = Step::default();
        if let (Side::Server, Some(task)) = (pending.packet.from, &task) {
            self.taint_by_task_news(task, view, &mut step);
        }
        let notice = Notice {
            session: self.session,
            method: Some(mcp::recordable(&invocation.method)),
            message: step.commit_to(pending.message),
            from: pending.packet.from,
            call: cancelled_call
                .or_else(|| self.tasks.get(&(pending.packet.from.peer(), task?))?.call),
            task: task.as_ref().map(view.tag),
            ..Notice::default()
        };
        step.entries.push(Entry::Notice(notice));
        if let Some(call) = cancelled_call {
            step.entries
                .push(Entry::unanswered(call, Outcome::Cancelled));
        }
        step.effect = cancelled
            .map(Effect::Cancels)
            .or_else(|| self.acknowledgment(pending.packet, invocation))
            .unwrap_or_default();
        step.ruling = Some(Ruling::pass());
        step
    }

    /// A method outside MCP's notifications might run anything, and a task's news may hold requests.
    fn deny_notification<'a>(
        &self,
        pending: &Pending<'a>,
        invocation: &Invocation<'_>,
        view: &View<'_>,
    ) -> Option<Step<'a>> {
        self.rules.grant.as_ref()?;
        if !invocation.method.starts_with("notifications/") {
            let call = self.receipt(pending.packet, invocation);
            let objection = self.objection(&call, invocation.params, view)?;
            return Some(refusals::objected(pending.message, call, objection));
        }
        match pending.packet.from {
            Side::Server => self.deny_asks(pending, &mcp::asks(invocation.params, None), view),
            Side::Host => None,
        }
    }

    /// A side cancels its own request, and a server also the host's subscription.
    fn cancelled_slot(&self, packet: &Packet<'_>, invocation: &Invocation<'_>) -> Option<Slot> {
        if invocation.method != mcp::CANCELLED {
            return None;
        }
        let id = Id::read(invocation.params?.get("requestId")?).key;
        let own = packet.slot(packet.from, id);
        if self.open.contains_key(&own) {
            return Some(own);
        }
        let peers = packet.slot(packet.from.peer(), id);
        (self.open.get(&peers)?.method == mcp::LISTEN).then_some(peers)
    }
}

pub(super) fn unrecorded(invocation: &Invocation<'_>, reason: &str) -> Ruling {
    let mut ruling = Ruling::refuse(None, format!("couldn't record a notification: {reason}"));
    // Work must be stoppable even when nothing can be recorded.
    if invocation.method == mcp::CANCELLED {
        ruling.forward = Forward::Unchanged;
    }
    ruling
}
