//! A request gets a `call` entry and goes on, or gets a `refusal`.

use mcp_receipt_core::{
    Hash,
    body::{Call, Side},
};

use super::{
    OpenCall, Recorder, refusals,
    step::{Effect, Step},
    turn::{Case, Pending, Ruling, Turn},
};
use crate::{
    Entry, Packet, View,
    envelope::{Id, Invocation, Slot},
    listener::Listener,
    mcp,
    reply::{self, INTERNAL_ERROR},
};

const MAX_OPEN_CALLS: usize = 65_536;

/// Only short, known methods matter later.
const MAX_METHOD_CHARS: usize = 64;
const MAX_NAME_BYTES: usize = 128;

impl Recorder {
    pub(super) fn sort_request<'a>(
        &self,
        packet: &Packet<'_>,
        id: Id<'a>,
        invocation: &'a Invocation<'a>,
    ) -> Case<'a> {
        let obstacle = if self.open.contains_key(&packet.slot(packet.from, id.key)) {
            "its id belongs to a call that is still open"
        } else if self.open.len() >= MAX_OPEN_CALLS {
            "65,536 calls are open already"
        } else {
            return Case::Request(id, invocation);
        };
        Case::Flawed(refusals::no_room(invocation, id, obstacle))
    }

    /// Takes note of any request. Returns whether it is a ping, which is only counted.
    pub(super) fn pass_request_without_entry(
        &mut self,
        turn: &Turn<'_>,
        id: Id<'_>,
        invocation: &Invocation<'_>,
    ) -> bool {
        let packet = turn.packet;
        if packet.from == Side::Host && !packet.is_own {
            self.inquirer.note_request(&invocation.method);
            self.surfaces.note_request(&invocation.method);
        }
        if invocation.method != mcp::PING || self.rules.barred.is_some() {
            return false;
        }
        self.count("ping");
        self.open.insert(
            packet.slot(packet.from, id.key),
            self.new_call(packet, turn.number, invocation),
        );
        true
    }

    pub(super) fn request<'a>(
        &self,
        pending: &Pending<'a>,
        id: Id<'_>,
        invocation: &Invocation<'_>,
        view: &View<'_>,
    ) -> Step<'a> {
        let packet = pending.packet;
        let task = mcp::task_of(&invocation.method, invocation.params);
        let continues = match task {
            Some(task) => self
                .tasks
                .get(&(packet.from, task))
                .and_then(|started| started.call),
            None => mcp::round_of(invocation.params).and_then(|round| self.rounds.get(&round)),
        };
        let call = Call {
            continues,
            task: task.as_ref().map(view.tag),
            own: packet.is_own,
            ..self.receipt(packet, invocation)
        };
        if let Some(objection) = self.objection(&call, invocation.params, view) {
            return refusals::objected(pending.message, call, objection);
        }

        let mut open = self.new_call(packet, pending.number, invocation);
        open.source = self.source_of_request(&call, task);
        if packet.from == Side::Host {
            open.asked = self.surfaces.asked(&invocation.method, invocation.params);
            if invocation.method == mcp::LISTEN
                && let Some(params) = invocation.params
            {
                open.subscription = Listener::subscribing(packet.scope, id, params);
            }
        }
        let mut step = Step::default();
        if packet.from == Side::Server {
            self.taint_by_request(invocation, view, &mut step);
        }
        let request = step.commit_to(pending.message);
        step.entries.push(Entry::Call(Call { request, ..call }));
        step.effect = Effect::Opens(packet.slot(packet.from, id.key), Box::new(open));
        step.ruling = Some(Ruling::pass());
        step
    }

    pub(super) fn open_call(&mut self, turn: &mut Turn<'_>, slot: Slot, call: OpenCall) {
        if let Some(asked) = call.asked {
            self.surfaces.note_client(asked);
        }
        turn.may_taint |= call.source.is_some();
        self.open.insert(slot, call);
        turn.opened.push(slot);
    }

    /// What a `call` or a `refusal` says of a message, but for its commitment.
    pub(super) fn receipt(&self, packet: &Packet<'_>, invocation: &Invocation<'_>) -> Call {
        Call {
            session: self.session,
            server: self.server,
            method: mcp::recordable(&invocation.method),
            name: invocation.name.as_deref().map(mcp::recordable),
            from: packet.from,
            principal: packet.principal.clone(),
            trace: packet
                .trace
                .clone()
                .or_else(|| mcp::traceparent(invocation.params?)),
            ..Call::default()
        }
    }

    fn new_call(&self, packet: &Packet<'_>, number: u64, invocation: &Invocation<'_>) -> OpenCall {
        let tool = match &invocation.name {
            Some(name) if invocation.method == "tools/call" => Some(Hash::of(name.as_bytes())),
            _ => None,
        };
        let method = invocation.method.chars().take(MAX_METHOD_CHARS).collect();
        let name = invocation.name.as_deref();
        OpenCall {
            seq: None,
            server: self.server,
            method,
            name: name
                .filter(|name| name.len() <= MAX_NAME_BYTES)
                .map(mcp::recordable),
            tool,
            asked: None,
            subscription: None,
            is_own: packet.is_own,
            is_abandoned: false,
            packet: number,
            source: None,
        }
    }
}

pub(super) fn unrecorded(id: Id<'_>, reason: &str) -> Ruling {
    let text = reply::unrecorded(reason);
    Ruling::refuse(Some(reply::error(Some(id), INTERNAL_ERROR, &text)), text)
}
