//! Pairs requests with responses, and decides what may pass.

mod inquiry;
mod notifications;
mod responses;
mod rules;
mod tickets;

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
};

use inquiry::Inquirer;
pub use inquiry::Inquiry;
use mcp_receipt_core::{
    Hash,
    body::{Call, CallResult, Close, Notice, Outcome, Refusal, Side},
};
use rules::Declared;
pub use rules::{Objection, Rules};
pub use tickets::Ticket;

use crate::{
    Action, Forward, Journal, View,
    envelope::{Id, IdKey, Invocation, Message, Packet, Shape},
    mcp,
    recent::Recent,
    reply::{self, INTERNAL_ERROR, INVALID_REQUEST, PARSE_ERROR},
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
    rules: Rules,
    inquirer: Inquirer,
    declared: Declared,
    /// Those of the packet in hand, and its number.
    labels: [Option<String>; 2],
    scope: u64,
    packets: u64,
    has_answered: bool,
    may_have_drifted: bool,
    /// A listing is under way, or was broken off.
    has_untold_page: bool,
    counted: BTreeMap<&'static str, u64>,
}

#[derive(Debug)]
struct OpenCall {
    /// A ping has no entry.
    seq: Option<u64>,
    method: String,
    /// The hashed name of the tool that it calls.
    tool: Option<Hash>,
    asked: Option<Asked>,
    /// The host doesn't know of it.
    is_own: bool,
    packet: u64,
}

impl OpenCall {
    /// Whether the recorder sent it to see a list. A proxy's own greeting is no inquiry.
    fn is_inquiry(&self) -> bool {
        self.is_own && self.asked.is_some() && self.method != "initialize"
    }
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
        Self {
            forward: Some(message.raw.into()),
            ..Self::default()
        }
    }

    fn objecting(call: &Call, id: Option<Id<'_>>, objection: &Objection) -> Self {
        let Objection {
            code,
            reason,
            advice,
            ..
        } = objection;
        let what: String = call
            .name
            .as_ref()
            .unwrap_or(&call.method)
            .chars()
            .take(128)
            .collect();
        let complaint = format!("refused `{what}`: {reason}");
        let reply =
            id.map(|id| reply::error(Some(id), *code, format!("{complaint}. {advice}").trim_end()));
        Self {
            reply,
            complaint: Some(complaint),
            ..Self::default()
        }
    }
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
                action: Action {
                    forward: Forward::Stray,
                    reply: None,
                    complaint: None,
                    ticket: Ticket::default(),
                },
                opened: Vec::new(),
            };
        }
        self.packets += 1;
        let rulings: Vec<Ruling<'_>> = packet
            .messages
            .iter()
            .map(|message| self.rule(packet, message, journal))
            .collect();
        let forward = if rulings
            .iter()
            .all(|ruling| matches!(ruling.forward, Some(Cow::Borrowed(_))))
        {
            Forward::Unchanged
        } else {
            let kept: Vec<_> = rulings
                .iter()
                .filter_map(|ruling| ruling.forward.as_ref())
                .collect();
            reply::join(packet.is_batch, &kept).map_or(Forward::Nothing, Forward::Replaced)
        };
        let replies: Vec<_> = rulings
            .iter()
            .filter_map(|ruling| ruling.reply.as_ref())
            .collect();
        let complaint = rulings.iter().find_map(|ruling| ruling.complaint.clone());
        let opened = rulings.iter().filter_map(|ruling| ruling.opened).collect();
        let passed = packet
            .messages
            .iter()
            .zip(&rulings)
            .filter(|(message, ruling)| {
                matches!(message.shape, Shape::Call(_)) && ruling.forward.is_some()
            });
        let requests = passed
            .filter_map(|(message, _)| message.id)
            .map(|id| (self.slot(packet.from, id.key), id.raw.to_vec()));
        let ticket = Ticket {
            packet: self.packets,
            is_batch: packet.is_batch,
            requests: requests.collect(),
        };
        Step {
            action: Action {
                forward,
                reply: reply::join(packet.is_batch, &replies),
                complaint,
                ticket,
            },
            opened,
        }
    }

    /// Forgets the calls of a `step` whose entries could not be synced, and which so never go on.
    pub fn withdraw(&mut self, step: &Step) {
        step.opened
            .iter()
            .for_each(|slot| drop(self.open.remove(slot)));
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

    /// The `seq` of each of the host's calls that awaits its response, and its tool's hashed name.
    pub fn calls_in_flight(&self) -> impl Iterator<Item = (u64, Option<Hash>)> {
        let open = self
            .open
            .iter()
            .filter(|((from, _), call)| *from == Side::Host && call.method != mcp::LISTEN);
        open.filter_map(|(_, call)| Some((call.seq?, call.tool)))
    }

    /// Ends the session: each open call gets a `lost` result.
    pub fn close(self, reason: &str, journal: &mut impl Journal) -> Result<(), String> {
        let mut lost: Vec<u64> = self
            .open
            .into_values()
            .filter_map(|call| call.seq)
            .collect();
        lost.sort_unstable();
        for call in lost {
            journal.append(|_| unanswered(call, Outcome::Lost))?;
        }
        let counted = self
            .counted
            .into_iter()
            .map(|(sort, count)| (sort.to_owned(), count))
            .collect();
        journal
            .append(|_| Close {
                session: self.session,
                reason: reason.to_owned(),
                counted,
            })
            .map(drop)
    }

    fn rule<'a>(
        &mut self,
        packet: &Packet<'_>,
        message: &Message<'a>,
        journal: &mut impl Journal,
    ) -> Ruling<'a> {
        let from = packet.from;
        self.labels.clone_from(&packet.labels);
        self.scope = packet.scope;
        match (&message.shape, message.id) {
            (Shape::Call(invocation), id) if packet.is_misrouted => {
                const REASON: &str = "its Mcp-Method or Mcp-Name header doesn't match its body";
                let error = reply::error(
                    id,
                    reply::HEADER_MISMATCH,
                    &format!("refused this request: {REASON}"),
                );
                self.refuse(from, message, invocation, REASON, Some(error), journal)
            }
            (Shape::Call(invocation), Some(id)) => {
                self.request(packet, message, id, invocation, journal)
            }
            (Shape::Call(invocation), None) => {
                self.notification(from, message, invocation, journal)
            }
            (Shape::Response { result, error }, _) => {
                self.response(from, message, *result, *error, journal)
            }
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
                Ruling {
                    reply: ruling.reply.filter(|_| from == Side::Host),
                    ..ruling
                }
            }
            (
                Shape::Ambiguous {
                    invocation,
                    reason,
                    is_response,
                },
                id,
            ) => {
                let text =
                    format!("refused a message that parsers could read differently: {reason}");
                let error = id.map(|id| reply::error(Some(id), INVALID_REQUEST, &text));
                let ruling = self.refuse(from, message, invocation, reason, error, journal);
                if *is_response {
                    self.answer_instead(from, id, ruling, journal)
                } else {
                    ruling
                }
            }
        }
    }

    #[expect(
        clippy::result_large_err,
        reason = "both sides are entries, and neither travels"
    )]
    fn request<'a>(
        &mut self,
        &Packet { from, is_own, .. }: &Packet<'_>,
        message: &Message<'a>,
        id: Id<'a>,
        invocation: &Invocation<'a>,
        journal: &mut impl Journal,
    ) -> Ruling<'a> {
        let slot = self.slot(from, id.key);
        if from == Side::Host && !is_own {
            self.inquirer.begun = 0;
            if !invocation.method.ends_with("/list") {
                self.may_have_drifted |= std::mem::take(&mut self.has_untold_page);
            }
        }
        let obstacle = if self.open.contains_key(&slot) {
            Some("its id belongs to a call that is still open")
        } else {
            (self.open.len() >= MAX_OPEN_CALLS).then_some("65,536 calls are open already")
        };
        if let Some(reason) = obstacle {
            let error = reply::error(
                Some(id),
                INVALID_REQUEST,
                &format!("refused this call: {reason}"),
            );
            return self.refuse(from, message, invocation, reason, Some(error), journal);
        }
        let task = mcp::task_of(&invocation.method, invocation.params);
        let mut open = OpenCall {
            seq: None,
            // Only short, known methods matter later.
            method: invocation.method.chars().take(64).collect(),
            tool: invocation
                .name
                .as_ref()
                .filter(|_| invocation.method == "tools/call")
                .map(|name| Hash::of(name.as_bytes())),
            asked: None,
            is_own,
            packet: self.packets,
        };
        if invocation.method == mcp::PING && self.rules.barred.is_none() {
            self.count("ping");
            self.open.insert(slot, open);
            return Ruling::pass(message);
        }
        let continues = match task {
            Some(task) => self.tasks.get(&task),
            None => mcp::round_of(invocation.params).and_then(|round| self.rounds.get(&round)),
        };
        // Decided under the log's lock, so that the decision fits the entry's time and place.
        let mut refused = None;
        let appended = journal.append_either(|view| {
            let call = Call {
                continues,
                task: task.map(|task| view.tag(&task)),
                own: is_own,
                ..self.call(
                    from,
                    invocation,
                    view.commit_to(message.raw, &message.digest),
                )
            };
            let Some(objection) = self.objection(&call, invocation.params, view) else {
                return Ok(call);
            };
            let ruling = refused.insert(Ruling::objecting(&call, Some(id), &objection));
            Err(refusal(call, objection, ruling.reply.as_deref(), view))
        });
        match (appended, refused) {
            (Ok(seq), None) => {
                if from == Side::Host {
                    open.asked = self.surfaces.ask(&invocation.method, invocation.params);
                }
                self.open.insert(
                    slot,
                    OpenCall {
                        seq: Some(seq),
                        ..open
                    },
                );
                Ruling {
                    opened: Some(slot),
                    ..Ruling::pass(message)
                }
            }
            (Ok(_), Some(ruling)) => ruling,
            (Err(reason), _) => self.unrecordable(Some(id), &reason),
        }
    }

    fn unrecordable<'a>(&mut self, id: Option<Id<'_>>, reason: &str) -> Ruling<'a> {
        let text = self.unrecorded(reply::unrecorded(reason));
        Ruling {
            reply: id.map(|id| reply::error(Some(id), INTERNAL_ERROR, &text)),
            complaint: Some(text),
            ..Ruling::default()
        }
    }

    /// Refuses a server's message if it holds a request that the grant denies.
    fn deny_asks<'a>(
        &mut self,
        message: &Message<'a>,
        asks: &[String],
        journal: &mut impl Journal,
    ) -> Option<Ruling<'a>> {
        self.rules.grant.as_ref().filter(|_| !asks.is_empty())?;
        self.deny(message, journal, |recorder, view| {
            let (method, objection) = recorder.denied_ask(asks, view)?;
            let asked = Invocation {
                method: method.to_owned(),
                ..Invocation::default()
            };
            Some((
                recorder.call(Side::Server, &asked, Hash::default()),
                objection,
            ))
        })
    }

    /// Refuses a message that is no request, if `object` finds a reason. So does a failure to look.
    fn deny<'a>(
        &mut self,
        message: &Message<'a>,
        journal: &mut impl Journal,
        object: impl FnOnce(&Self, &dyn View) -> Option<(Call, Objection)>,
    ) -> Option<Ruling<'a>> {
        let denied = journal.consult(|view| object(self, view)).transpose()?;
        let recorded = denied.and_then(|(call, objection)| {
            let ruling = Ruling::objecting(&call, message.id, &objection);
            journal.append(|view| {
                let call = Call {
                    request: view.commit_to(message.raw, &message.digest),
                    ..call
                };
                refusal(call, objection, ruling.reply.as_deref(), view)
            })?;
            Ok(ruling)
        });
        Some(recorded.unwrap_or_else(|reason| self.unrecordable(message.id, &reason)))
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
        let appended = journal.append(|view| Refusal {
            call: self.call(
                from,
                invocation,
                view.commit_to(message.raw, &message.digest),
            ),
            reason: reason.to_owned(),
            denied: None,
            response: reply
                .as_ref()
                .map(|reply| view.commit_to(reply, &Hash::of(reply))),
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
        let (method, name) = (
            mcp::recordable(&invocation.method),
            invocation.name.as_deref().map(mcp::recordable),
        );
        Call {
            session: self.session,
            server: self.server,
            method,
            name,
            request,
            from,
            principal: self.labels[0].clone(),
            trace: self.labels[1].clone(),
            ..Call::default()
        }
    }

    /// Where the request is kept that `side` sent with this id.
    fn slot(&self, side: Side, mut key: IdKey) -> Slot {
        key.scope = if side == Side::Host { self.scope } else { 0 };
        (side, key)
    }

    fn notice(&self, from: Side, message: Hash) -> Notice {
        Notice {
            session: self.session,
            message,
            from,
            ..Notice::default()
        }
    }

    fn unrecorded(&mut self, complaint: String) -> String {
        self.count("unrecorded");
        complaint
    }

    fn count(&mut self, sort: &'static str) {
        *self.counted.entry(sort).or_default() += 1;
    }
}

fn refusal(call: Call, objection: Objection, reply: Option<&[u8]>, view: &dyn View) -> Refusal {
    let response = reply.map(|reply| view.commit_to(reply, &Hash::of(reply)));
    Refusal {
        call,
        reason: objection.reason,
        denied: objection.denied,
        response,
    }
}

fn unanswered(call: u64, outcome: Outcome) -> CallResult {
    CallResult {
        call,
        outcome,
        response: None,
        forwarded: None,
        task: None,
        session: None,
        asks: Vec::new(),
    }
}
