//! Tells the host that a list changed, once something that was hidden from it is accepted.

use mcp_receipt_core::{
    body::{Notice, OwnNotice, Side},
    drift::Standing,
};
use mcp_receipt_json::Json;

use super::{
    OpenCall, Recorder,
    step::{Effect, Step},
};
use crate::{
    Entry, Packet, View,
    envelope::{Id, Invocation, Slot},
    listener::{Listener, Topic},
    mcp,
};

impl Recorder {
    /// Whether [`announce`](Self::announce) might have something for the host in `scope`.
    /// If not, the log can be left alone.
    pub fn would_announce(&self, scope: u64) -> bool {
        self.listeners_in(scope).any(|listener| {
            !listener.owed().is_empty() || self.hidden.topics().any(|topic| listener.hears(topic))
        })
    }

    /// The notifications for the host in `scope`, as the step's payloads, with an entry for each.
    /// They stay due until [`announced`](Self::announced). The log has `size` entries.
    pub fn announce(&mut self, scope: u64, size: u64, view: &View<'_>) -> Step<'static> {
        // Only a new entry can accept anything, and thousands of definitions may be hidden.
        if self.approvals_read_to != size {
            self.approvals_read_to = size;
            self.note_approvals(view);
        }
        let mut step = Step::default();
        for listener in self.listeners_in(scope) {
            for &topic in listener.owed() {
                let notice = Notice {
                    session: self.session,
                    method: Some(topic.method()),
                    message: step.commit_to_own(&listener.notification(topic)),
                    from: Side::Server,
                    ..Notice::default()
                };
                step.entries.push(Entry::OwnNotice(OwnNotice::from(notice)));
            }
        }
        step
    }

    /// The entries of [`announce`](Self::announce) are written.
    pub fn announced(&mut self, scope: u64) {
        for listener in self.listeners_mut() {
            if listener.scope == scope {
                listener.note_told();
            }
        }
    }

    /// Takes note of the `result` of the host's own greeting, if `call` is that.
    pub(super) fn note_capabilities(&mut self, slot: Slot, call: &OpenCall, result: Json<'_>) {
        let (_, key) = slot;
        if call.method == "initialize" && !call.is_own {
            self.greeted = Some(Listener::greeted(key.scope, result));
        }
    }

    /// The effect of a notification by which the server acknowledges a subscription.
    pub(super) fn acknowledgment<'a>(
        &self,
        packet: &Packet<'_>,
        invocation: &Invocation<'_>,
    ) -> Option<Effect<'a>> {
        if packet.from != Side::Server || invocation.method != mcp::ACKNOWLEDGED {
            return None;
        }
        let params = invocation.params?;
        let id = Id::read(params.get("_meta")?.get(mcp::META_SUBSCRIPTION)?);
        let slot = self.answered_slot(packet, Some(id))?;
        Some(Effect::Acknowledges(slot, Topic::in_filter(params)))
    }

    pub(super) fn subscription_mut(&mut self, slot: Slot) -> Option<&mut Listener> {
        self.open.get_mut(&slot)?.subscription.as_mut()
    }

    fn note_approvals(&mut self, view: &View<'_>) {
        // While the code awaits approval, the listing that a notification asks for would be refused.
        let standing = view.drift.standing(self.session);
        let Some(standing) = standing.filter(Standing::accepts_code) else {
            return;
        };
        for topic in Vec::from_iter(self.hidden.topics()) {
            // What nobody hears of yet is kept for the first who listens.
            let is_heard = self.listeners().any(|listener| listener.hears(topic));
            if is_heard && self.hidden.release(topic, standing) {
                for listener in self.listeners_mut() {
                    listener.note_change(topic);
                }
            }
        }
    }

    fn listeners_in(&self, scope: u64) -> impl Iterator<Item = &Listener> {
        self.listeners()
            .filter(move |listener| listener.scope == scope)
    }

    fn listeners(&self) -> impl Iterator<Item = &Listener> {
        let calls = self.open.values();
        let subscriptions = calls.filter_map(|call| call.subscription.as_ref());
        subscriptions.chain(&self.greeted)
    }

    fn listeners_mut(&mut self) -> impl Iterator<Item = &mut Listener> {
        let calls = self.open.values_mut();
        let subscriptions = calls.filter_map(|call| call.subscription.as_mut());
        subscriptions.chain(&mut self.greeted)
    }
}
