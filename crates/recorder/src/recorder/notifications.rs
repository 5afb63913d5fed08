//! Records notifications, and ends the calls that they cancel.

use mcp_receipt_core::{
    Hash,
    body::{Notice, Outcome, Side},
};
use mcp_receipt_json::Json;

use super::{Ended, Recorder, Ruling, Slot, unanswered};
use crate::{
    Journal,
    envelope::{Id, Invocation, Message},
    mcp,
};

impl Recorder {
    pub(super) fn notification<'a>(
        &mut self,
        from: Side,
        message: &Message<'a>,
        invocation: &Invocation<'a>,
        journal: &mut impl Journal,
    ) -> Ruling<'a> {
        let Invocation { method, params, .. } = invocation;
        if let Some(sort) = mcp::counted_as(method) {
            self.count(sort);
            return Ruling::pass(message);
        }
        if let Some(ruling) = self.ungranted_notification(from, message, invocation, journal) {
            return ruling;
        }
        self.surfaces.note_notification(method);
        let task = mcp::task_of(method, *params);
        let cancelled = if method == mcp::CANCELLED {
            self.cancelled_call(from, *params)
        } else {
            None
        };
        let mut recorded = journal.append(|view| Notice {
            method: Some(mcp::recordable(method)),
            call: cancelled
                .map(|(_, call)| call)
                .or_else(|| self.tasks.get(&task?)),
            task: task.map(|task| view.tag(&task)),
            ..self.notice(from, view.commit_to(message.raw, &message.digest))
        });
        if let Some((slot, call)) = cancelled {
            recorded =
                recorded.and_then(|_| journal.append(|_| unanswered(call, Outcome::Cancelled)));
            if recorded.is_ok() {
                let asked = self.open.remove(&slot).and_then(|open| open.asked);
                self.ended.insert(
                    slot,
                    Ended {
                        call,
                        asked,
                        was_answered: false,
                    },
                );
            }
        }
        let Err(reason) = recorded else {
            return Ruling::pass(message);
        };
        let complaint = Some(self.unrecorded(format!("couldn't record a notification: {reason}")));
        // Work must be stoppable even when nothing can be recorded.
        Ruling {
            forward: (method == mcp::CANCELLED).then_some(message.raw.into()),
            complaint,
            ..Ruling::default()
        }
    }

    /// A method outside MCP's notifications might run anything, and a task's news may hold requests.
    fn ungranted_notification<'a>(
        &mut self,
        from: Side,
        message: &Message<'a>,
        invocation: &Invocation<'a>,
        journal: &mut impl Journal,
    ) -> Option<Ruling<'a>> {
        self.rules.grant.as_ref()?;
        if invocation.method.starts_with("notifications/") {
            let asks = mcp::asks(invocation.params.filter(|_| from == Side::Server), None);
            return self
                .deny_asks(message, &asks, journal)
                .map(|ruling| Ruling {
                    reply: None,
                    ..ruling
                });
        }
        self.deny(message, journal, |recorder, view| {
            let call = recorder.call(from, invocation, Hash::default());
            recorder
                .objection(&call, invocation.params, view)
                .map(|objection| (call, objection))
        })
    }

    fn cancelled_call(&mut self, from: Side, params: Option<Json<'_>>) -> Option<(Slot, u64)> {
        let id = Id::read(params?.get("requestId")?).key;
        let own = self.open.get_key_value(&self.slot(from, id));
        let listen = || {
            self.open
                .get_key_value(&self.slot(from.peer(), id))
                .filter(|(_, call)| call.method == mcp::LISTEN)
        };
        let (slot, seq) = own.or_else(listen).map(|(slot, call)| (*slot, call.seq))?;
        if seq.is_none() {
            // A ping has no entry to close.
            self.open.remove(&slot);
        }
        Some((slot, seq?))
    }
}
