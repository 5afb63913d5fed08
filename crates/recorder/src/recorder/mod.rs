//! Pairs requests with responses, and decides what may pass.

mod blocking;
mod responses;

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
};

use blocking::Blocking;
pub use blocking::Inquiry;
use mcp_receipt_core::{
    Hash,
    body::{Call, CallResult, Close, Notice, Outcome, Refusal, Side},
};

use crate::{
    Action, Forward, Journal,
    envelope::{Id, IdKey, Invocation, Message, Packet, Shape},
    json::Json,
    mcp,
    recent::Recent,
    reply::{self, INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR, UNAPPROVED},
    surface::{Asked, Surfaces},
};

const MAX_OPEN_CALLS: usize = 65_536;

/// Each side numbers its requests by itself.
type Slot = (Side, IdKey);

/// The state of one session.
#[derive(Debug, Default)]
pub struct Recorder {
    session: u64,
    server: Hash,
    open: HashMap<Slot, OpenCall>,
    /// Calls to which a response may still come, late or again.
    ended: Recent<Slot, Ended>,
    /// The calls that started tasks or asked for another round, by hashed id or state.
    tasks: Recent<Hash, u64>,
    rounds: Recent<Hash, u64>,
    surfaces: Surfaces,
    blocking: Option<Blocking>,
    /// The request that is being stepped is the recorder's own.
    is_own: bool,
    has_answered: bool,
    may_have_drifted: bool,
    counted: BTreeMap<&'static str, u64>,
}

#[derive(Debug)]
struct OpenCall {
    /// A ping has no entry.
    seq: Option<u64>,
    method: String,
    asked: Option<Asked>,
    /// The host doesn't know of it.
    is_own: bool,
}

#[derive(Clone, Copy, Debug)]
struct Ended {
    call: u64,
    asked: Option<Asked>,
    was_answered: bool,
}

/// The recorder's decision on one packet.
#[derive(Debug)]
#[non_exhaustive]
pub struct Step {
    /// What to do, once the journal is durable if [`needs_sync`](Self::needs_sync).
    pub action: Action,
    opened: Vec<Slot>,
}

impl Step {
    /// Whether a call was recorded, which must not go on before its entry is durable.
    pub fn needs_sync(&self) -> bool {
        !self.opened.is_empty()
    }
}

/// The decision on one message.
#[derive(Default)]
struct Ruling<'a> {
    forward: Option<Cow<'a, [u8]>>,
    reply: Option<Vec<u8>>,
    complaint: Option<String>,
    opened: Option<Slot>,
}

impl<'a> Ruling<'a> {
    fn pass(message: &Message<'a>) -> Self {
        Self { forward: Some(message.raw.into()), ..Self::default() }
    }
}

impl Recorder {
    /// Records the session whose entry is at `session`, served by the code with digest `server`.
    pub fn new(session: u64, server: Hash) -> Self {
        Self { session, server, ..Self::default() }
    }

    /// Later receipts carry this server digest.
    pub fn set_server(&mut self, server: Hash) {
        self.server = server;
    }

    /// Whether entries that may show drift were written since this was last asked.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.may_have_drifted)
    }

    /// Records `packet` and says what to do with it. What can't be recorded doesn't pass.
    pub fn step(&mut self, packet: &Packet<'_>, journal: &mut impl Journal) -> Step {
        if packet.from == Side::Server && packet.is_noise() {
            self.count("stray");
            return Step {
                action: Action { forward: Forward::Stray, reply: None, complaint: None },
                opened: Vec::new(),
            };
        }
        let rulings: Vec<Ruling<'_>> = packet
            .messages
            .iter()
            .map(|message| self.rule(packet.from, message, journal))
            .collect();
        let forward =
            if rulings.iter().all(|ruling| matches!(ruling.forward, Some(Cow::Borrowed(_)))) {
                Forward::Unchanged
            } else {
                let kept: Vec<_> =
                    rulings.iter().filter_map(|ruling| ruling.forward.as_ref()).collect();
                reply::join(packet.is_batch, &kept).map_or(Forward::Nothing, Forward::Replaced)
            };
        let replies: Vec<_> = rulings.iter().filter_map(|ruling| ruling.reply.as_ref()).collect();
        let complaint = rulings.iter().find_map(|ruling| ruling.complaint.clone());
        let opened = rulings.iter().filter_map(|ruling| ruling.opened).collect();
        Step {
            action: Action { forward, reply: reply::join(packet.is_batch, &replies), complaint },
            opened,
        }
    }

    /// Forgets the calls of a `step` whose entries could not be synced, and which so never go on.
    pub fn withdraw(&mut self, step: &Step) {
        step.opened.iter().for_each(|slot| drop(self.open.remove(slot)));
    }

    /// How many of the host's requests await a response, endless subscriptions aside.
    pub fn in_flight(&self) -> usize {
        self.open
            .iter()
            .filter(|((from, _), call)| {
                *from == Side::Host && call.method != mcp::LISTEN && !call.is_own
            })
            .count()
    }

    /// Ends the session: each open call gets a `lost` result.
    pub fn close(self, reason: &str, journal: &mut impl Journal) -> Result<(), String> {
        let mut lost: Vec<u64> = self.open.into_values().filter_map(|call| call.seq).collect();
        lost.sort_unstable();
        for call in lost {
            journal.append(|_| unanswered(call, Outcome::Lost))?;
        }
        let counted =
            self.counted.into_iter().map(|(sort, count)| (sort.to_owned(), count)).collect();
        journal
            .append(|_| Close { session: self.session, reason: reason.to_owned(), counted })
            .map(drop)
    }

    fn rule<'a>(
        &mut self,
        from: Side,
        message: &Message<'a>,
        journal: &mut impl Journal,
    ) -> Ruling<'a> {
        match (&message.shape, message.id) {
            (Shape::Call(invocation), Some(id)) => {
                self.request(from, message, id, invocation, journal)
            }
            (Shape::Call(invocation), None) => {
                self.notification(from, message, invocation, journal)
            }
            (Shape::Response { result }, _) => self.response(from, message, *result, journal),
            (Shape::Noise { reason }, _) => {
                let error = reply::error(None, PARSE_ERROR, &format!("refused a line: {reason}"));
                let ruling = self.refuse(
                    from,
                    message,
                    &Invocation::default(),
                    reason,
                    Some(error),
                    journal,
                );
                Ruling { reply: ruling.reply.filter(|_| from == Side::Host), ..ruling }
            }
            (Shape::Ambiguous { invocation, reason, is_response }, id) => {
                let text =
                    format!("refused a message that parsers could read differently: {reason}");
                let error = id.map(|id| reply::error(Some(id), INVALID_REQUEST, &text));
                let ruling = self.refuse(from, message, invocation, reason, error, journal);
                if *is_response { self.answer_instead(from, id, ruling, journal) } else { ruling }
            }
        }
    }

    fn request<'a>(
        &mut self,
        from: Side,
        message: &Message<'a>,
        id: Id<'a>,
        invocation: &Invocation<'a>,
        journal: &mut impl Journal,
    ) -> Ruling<'a> {
        let slot = (from, id.key);
        let obstacle = if self.open.contains_key(&slot) {
            Some("its id belongs to a call that is still open")
        } else {
            (self.open.len() >= MAX_OPEN_CALLS).then_some("65,536 calls are open already")
        };
        if let Some(reason) = obstacle {
            let error =
                reply::error(Some(id), INVALID_REQUEST, &format!("refused this call: {reason}"));
            return self.refuse(from, message, invocation, reason, Some(error), journal);
        }
        match if from == Side::Host { self.objection(invocation, journal) } else { Ok(None) } {
            Ok(None) => {}
            Ok(Some(reason)) => {
                let advice = self.blocking.as_ref().map_or("", |blocking| &blocking.advice);
                let error = reply::error(
                    Some(id),
                    UNAPPROVED,
                    &format!("refused this call: {reason}. {advice}"),
                );
                return self.refuse(from, message, invocation, reason, Some(error), journal);
            }
            Err(reason) => return self.unrecordable(id, &reason),
        }
        let asked = if from == Side::Host {
            self.surfaces.ask(&invocation.method, invocation.params)
        } else {
            None
        };
        // Only short, known methods matter later.
        let open = OpenCall {
            seq: None,
            method: invocation.method.chars().take(64).collect(),
            asked,
            is_own: self.is_own,
        };
        if invocation.method == mcp::PING {
            self.count("ping");
            self.open.insert(slot, open);
            return Ruling::pass(message);
        }
        let task = mcp::task_of(&invocation.method, invocation.params);
        let continues = match task {
            Some(task) => self.tasks.get(&task),
            None => mcp::round_of(invocation.params).and_then(|round| self.rounds.get(&round)),
        };
        let appended = journal.append(|seal| Call {
            continues,
            task: task.map(|task| seal.tag(&task)),
            ..self.call(from, invocation, seal.commit_to(&message.digest))
        });
        match appended {
            Ok(seq) => {
                self.open.insert(slot, OpenCall { seq: Some(seq), ..open });
                Ruling { opened: Some(slot), ..Ruling::pass(message) }
            }
            Err(reason) => self.unrecordable(id, &reason),
        }
    }

    fn unrecordable<'a>(&mut self, id: Id<'_>, reason: &str) -> Ruling<'a> {
        let text = self.unrecorded(reply::unrecorded(reason));
        Ruling {
            reply: Some(reply::error(Some(id), INTERNAL_ERROR, &text)),
            complaint: Some(text),
            ..Ruling::default()
        }
    }

    fn notification<'a>(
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
        self.surfaces.note_notification(method);
        let task = mcp::task_of(method, *params);
        let cancelled =
            if method == mcp::CANCELLED { self.cancelled_call(from, *params) } else { None };
        let mut recorded = journal.append(|seal| Notice {
            method: Some(mcp::recordable(method)),
            call: cancelled.map(|(_, call)| call).or_else(|| self.tasks.get(&task?)),
            task: task.map(|task| seal.tag(&task)),
            ..self.notice(from, seal.commit_to(&message.digest))
        });
        if let Some((slot, call)) = cancelled {
            recorded =
                recorded.and_then(|_| journal.append(|_| unanswered(call, Outcome::Cancelled)));
            if recorded.is_ok() {
                let asked = self.open.remove(&slot).and_then(|open| open.asked);
                self.ended.insert(slot, Ended { call, asked, was_answered: false });
            }
        }
        let Err(reason) = recorded else { return Ruling::pass(message) };
        let complaint = Some(self.unrecorded(format!("couldn't record a notification: {reason}")));
        // Work must be stoppable even when nothing can be recorded.
        Ruling {
            forward: (method == mcp::CANCELLED).then_some(message.raw.into()),
            complaint,
            ..Ruling::default()
        }
    }

    fn cancelled_call(&mut self, from: Side, params: Option<Json<'_>>) -> Option<(Slot, u64)> {
        let id = Id::read(params?.get("requestId")?).key;
        let own = self.open.get_key_value(&(from, id));
        let listen = || {
            self.open
                .get_key_value(&(from.peer(), id))
                .filter(|(_, call)| call.method == mcp::LISTEN)
        };
        let (slot, seq) = own.or_else(listen).map(|(slot, call)| (*slot, call.seq))?;
        if seq.is_none() {
            // A ping has no entry to close.
            self.open.remove(&slot);
        }
        Some((slot, seq?))
    }

    fn refuse<'a>(
        &mut self,
        from: Side,
        message: &Message<'a>,
        invocation: &Invocation<'a>,
        reason: &str,
        reply: Option<Vec<u8>>,
        journal: &mut impl Journal,
    ) -> Ruling<'a> {
        let appended = journal.append(|seal| Refusal {
            call: self.call(from, invocation, seal.commit_to(&message.digest)),
            reason: reason.to_owned(),
            response: reply.as_ref().map(|reply| seal.commit_to(&Hash::of(reply))),
        });
        if appended.is_err() {
            self.count("unrecorded");
        }
        Ruling {
            reply,
            complaint: Some(format!("refused a message: {reason}")),
            ..Ruling::default()
        }
    }

    fn call(&self, from: Side, invocation: &Invocation<'_>, request: Hash) -> Call {
        let (method, name) =
            (mcp::recordable(&invocation.method), invocation.name.as_deref().map(mcp::recordable));
        Call {
            session: self.session,
            server: self.server,
            method,
            name,
            request,
            from,
            own: self.is_own,
            ..Call::default()
        }
    }

    fn notice(&self, from: Side, message: Hash) -> Notice {
        Notice { session: self.session, message, from, ..Notice::default() }
    }

    fn unrecorded(&mut self, complaint: String) -> String {
        self.count("unrecorded");
        complaint
    }

    fn count(&mut self, sort: &'static str) {
        *self.counted.entry(sort).or_default() += 1;
    }
}

fn unanswered(call: u64, outcome: Outcome) -> CallResult {
    CallResult { call, outcome, response: None, forwarded: None, task: None }
}
