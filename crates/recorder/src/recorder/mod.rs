//! The state of one session, and the way of a message through it.
//!
//! [`next`](Recorder::next) sorts a message, [`step`](Recorder::step) decides it and changes
//! nothing, and [`committed`](Recorder::committed) or [`failed`](Recorder::failed) moves on.

mod announcements;
mod enforcement;
mod inquiry;
mod notifications;
mod refusals;
mod requests;
mod responses;
mod step;
mod succession;
mod taint;
mod tickets;
mod turn;

use std::collections::{BTreeMap, HashMap};

use enforcement::Declared;
use inquiry::Inquirer;
pub use inquiry::{Inquiry, OWN_ID_PREFIX};
use mcp_receipt_core::{
    Hash,
    body::{Close, Outcome, Side},
};
use step::Effect;
pub use step::Step;
use taint::Source;
use turn::{Case, Ruling};
pub use turn::{Pending, Turn};

use crate::{
    Entry, Packet, Rules, View,
    envelope::{Shape, Slot},
    hidden::Hidden,
    listener::Listener,
    mcp,
    recent::Recent,
    surface::{Asked, Surfaces},
};

/// The state of one session.
#[derive(Debug, Default)]
pub struct Recorder {
    session: u64,
    server: Hash,
    rules: Rules,
    open: HashMap<Slot, OpenCall>,
    /// Calls to which a response may still come, late or again.
    ended: Recent<Slot, EndedCall>,
    /// The calls that started tasks or asked for another round, by hashed id or state.
    tasks: Recent<(Side, Hash), StartedTask>,
    rounds: Recent<Hash, u64>,
    surfaces: Surfaces,
    inquirer: Inquirer,
    declared: Declared,
    hidden: Hidden,
    /// How many entries the log had when `hidden` was last held against it.
    approvals_read_to: u64,
    /// The host, if it began with `initialize`.
    greeted: Option<Listener>,
    packets: u64,
    /// The messages that got no entry, by sort.
    counted: BTreeMap<&'static str, u64>,
}

#[derive(Debug)]
struct OpenCall {
    /// A ping has no entry.
    seq: Option<u64>,
    server: Hash,
    method: String,
    /// Its tool or prompt, if the name is short.
    name: Option<String>,
    /// The hashed name of the tool that it calls.
    tool: Option<Hash>,
    asked: Option<Asked>,
    /// For the host's `subscriptions/listen`.
    subscription: Option<Listener>,
    /// The host doesn't know of it.
    is_own: bool,
    /// It is our own, and nobody waits for it any more.
    is_abandoned: bool,
    packet: u64,
    /// What answers it is untrusted content.
    source: Option<Source>,
}

#[derive(Clone, Debug)]
struct StartedTask {
    /// None if it is in an earlier log.
    call: Option<u64>,
    source: Option<Source>,
}

#[derive(Clone, Copy, Debug)]
struct EndedCall {
    /// None if it is in an earlier log.
    call: Option<u64>,
    asked: Option<Asked>,
    was_answered: bool,
    was_tainting: bool,
}

impl Recorder {
    /// Records the session whose entry is at `session`, served by the code with digest `server`.
    pub fn new(session: u64, server: Hash, rules: Rules) -> Self {
        let inquirer = Inquirer::new(&rules.first_sight);
        let surfaces = Surfaces::lacking(&rules.lacking);
        Self {
            session,
            server,
            rules,
            inquirer,
            surfaces,
            ..Self::default()
        }
    }

    /// Starts on `packet`.
    pub fn begin<'a>(&mut self, packet: &'a Packet<'a>) -> Turn<'a> {
        self.packets += 1;
        let turn = Turn::new(packet, self.packets);
        if turn.is_stray() {
            self.count("stray");
        }
        turn
    }

    /// The packet's next message that needs the log. Those before it, such as pings, pass at once.
    pub fn next<'a>(&mut self, turn: &mut Turn<'a>) -> Option<Pending<'a>> {
        loop {
            let pending = self.sort(turn)?;
            let needs_no_entry = match pending.case {
                Case::Request(id, invocation) => {
                    self.pass_request_without_entry(turn, id, invocation)
                }
                Case::Notification(invocation) => {
                    self.pass_notification_without_entry(&pending, invocation)
                }
                Case::Response(response) => self.pass_response_without_entry(&pending, response),
                Case::Flawed(_) => false,
            };
            if !needs_no_entry {
                return Some(pending);
            }
            turn.rule(Ruling::pass());
        }
    }

    /// The entries for a message, and what to do with it once they are written.
    /// No other entry may come between `view` and them.
    pub fn step<'a>(&self, pending: &Pending<'a>, view: &View<'_>) -> Step<'a> {
        match &pending.case {
            Case::Request(id, invocation) => self.request(pending, *id, invocation, view),
            Case::Notification(invocation) => self.notification(pending, invocation, view),
            Case::Response(response) => self.response(pending, *response, view),
            Case::Flawed(flaw) => self.refuse_flawed(pending, flaw),
        }
    }

    /// The step's entries are written, the last of them at `seq`.
    pub fn committed(&mut self, turn: &mut Turn<'_>, step: Step<'_>, seq: u64) {
        match step.effect {
            Effect::None => {}
            Effect::Opens(slot, call) => self.open_call(
                turn,
                slot,
                OpenCall {
                    seq: Some(seq),
                    ..*call
                },
            ),
            Effect::Advertises { surfaces, page } => {
                self.surfaces = *surfaces;
                if let Some(page) = page {
                    self.check_bounds(page);
                }
                turn.has_advertised = true;
            }
            Effect::Answers(slot, answer, result) => self.answered(slot, &answer, result),
            Effect::Acknowledges(slot, honoured) => {
                if let Some(subscription) = self.subscription_mut(slot) {
                    subscription.acknowledge(&honoured);
                }
            }
            Effect::Cancels(slot) => _ = self.end_call(slot),
            Effect::Loses(slot) => self.lose_call(slot),
        }
        self.hidden.remember(step.hidden);
        turn.has_tainted |= step.taints;
        turn.refused = turn.refused.max(step.refused);
        if let Some(ruling) = step.ruling {
            turn.rule(ruling);
        }
    }

    /// The log can't be written, for `reason`. What can't be recorded doesn't pass.
    pub fn failed(&mut self, turn: &mut Turn<'_>, pending: &Pending<'_>, reason: &str) {
        self.count_unrecorded();
        let ruling = match &pending.case {
            Case::Request(id, _) => requests::unrecorded(*id, reason),
            Case::Notification(invocation) => notifications::unrecorded(invocation, reason),
            Case::Response(response) => self.unrecorded_response(pending, *response, reason),
            Case::Flawed(flaw) => self.unrecorded_refusal(pending, flaw),
        };
        if ruling.forward != crate::Forward::Unchanged {
            turn.refused = Some(crate::Refused::Unrecorded);
        }
        turn.rule(ruling);
    }

    /// Forgets the calls of a turn whose entries could not be synced, and which so never go on.
    pub fn withdraw(&mut self, turn: &Turn<'_>) {
        for slot in &turn.opened {
            self.open.remove(slot);
        }
    }

    /// Ends the session. Returns a `lost` result for each open call, and the `close` entry.
    pub fn close(&self, reason: &str) -> Vec<Entry> {
        let mut lost = Vec::from_iter(self.open.values().filter_map(|call| call.seq));
        lost.sort_unstable();
        let counted = self
            .counted
            .iter()
            .map(|(sort, count)| ((*sort).to_owned(), *count));
        let close = Close {
            session: self.session,
            reason: reason.to_owned(),
            counted: counted.collect(),
        };
        let results = lost
            .into_iter()
            .map(|call| Entry::unanswered(call, Outcome::Lost));
        results.chain([Entry::Close(close)]).collect()
    }

    /// Later receipts carry this server digest.
    pub fn set_server(&mut self, server: Hash) {
        self.server = server;
    }

    /// Whether entries that may show drift were written since this was last asked.
    pub fn take_news(&mut self) -> bool {
        self.surfaces.take_news()
    }

    /// How many of the host's requests await a response, endless subscriptions aside.
    pub fn in_flight(&self) -> usize {
        self.hosts_calls().filter(|call| !call.is_own).count()
    }

    /// The `seq` of each of the host's calls that awaits its response, and its tool's hashed name.
    pub fn calls_in_flight(&self) -> impl Iterator<Item = (u64, Option<Hash>)> {
        self.hosts_calls()
            .filter_map(|call| Some((call.seq?, call.tool)))
    }

    /// Notes for the `close` entry that the log failed to take something.
    pub fn count_unrecorded(&mut self) {
        self.count("unrecorded");
    }

    /// What sort of message comes next in `turn`.
    fn sort<'a>(&self, turn: &Turn<'a>) -> Option<Pending<'a>> {
        let message = turn.message()?;
        let packet = turn.packet;
        let case = match (&message.shape, message.id) {
            (Shape::Noise { reason }, _) => Case::Flawed(refusals::noise(reason)),
            (
                Shape::Ambiguous {
                    invocation,
                    reason,
                    is_response,
                },
                id,
            ) => Case::Flawed(refusals::ambiguous(invocation, id, reason, *is_response)),
            (Shape::Call(invocation), id) if packet.is_misrouted => {
                Case::Flawed(refusals::misrouted(invocation, id))
            }
            (Shape::Call(invocation), Some(id)) => self.sort_request(packet, id, invocation),
            (Shape::Call(invocation), None) => Case::Notification(invocation),
            (Shape::Response { result, error }, id) => {
                self.sort_response(turn, id, *result, *error)
            }
        };
        Some(Pending {
            packet,
            number: turn.number,
            message,
            case,
        })
    }

    fn hosts_calls(&self) -> impl Iterator<Item = &OpenCall> {
        let open = self
            .open
            .iter()
            .filter(|((from, _), call)| *from == Side::Host && call.method != mcp::LISTEN);
        open.map(|(_, call)| call)
    }

    /// Ends a call that has had no response. One may still come.
    fn end_call(&mut self, slot: Slot) -> Option<OpenCall> {
        let open = self.open.remove(&slot)?;
        if open.seq.is_some() {
            self.ended.insert(
                slot,
                EndedCall {
                    call: open.seq,
                    asked: open.asked,
                    was_answered: false,
                    was_tainting: open.source.is_some(),
                },
            );
        }
        Some(open)
    }

    fn count(&mut self, sort: &'static str) {
        *self.counted.entry(sort).or_default() += 1;
    }
}

impl OpenCall {
    /// Whether the recorder sent it to see a list. A proxy's own greeting is no inquiry.
    fn is_inquiry(&self) -> bool {
        self.is_own && !self.is_abandoned && self.asked.is_some() && self.method != "initialize"
    }
}
