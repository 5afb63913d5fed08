//! One packet on its way through the recorder, message by message.

use mcp_receipt_core::body::Side;
use mcp_receipt_json::Json;

use crate::{
    Action, Forward, Packet, Receipt, Refused, Ticket,
    envelope::{Id, Invocation, Message, Shape, Slot},
    reply,
};

/// How far the recorder has got with one packet.
#[derive(Debug)]
pub struct Turn<'a> {
    pub(super) packet: &'a Packet<'a>,
    /// The packet's place among those of the session.
    pub(super) number: u64,
    /// One for each message so far.
    rulings: Vec<Ruling>,
    receipts: Vec<Receipt>,
    pub(super) refused: Option<Refused>,
    /// The calls that were recorded.
    pub(super) opened: Vec<Slot>,
    /// What the next message advertises is in the log already.
    pub(super) has_advertised: bool,
    /// One of those is a tainting call.
    pub(super) may_taint: bool,
    pub(super) has_tainted: bool,
    is_stray: bool,
}

/// A message that awaits its [`Step`](super::Step).
#[derive(Debug)]
pub struct Pending<'a> {
    pub(super) packet: &'a Packet<'a>,
    pub(super) number: u64,
    pub(super) message: &'a Message<'a>,
    pub(super) case: Case<'a>,
}

#[derive(Debug)]
pub(super) enum Case<'a> {
    Request(Id<'a>, &'a Invocation<'a>),
    Notification(&'a Invocation<'a>),
    Response(Response<'a>),
    /// It is refused, whatever the log says.
    Flawed(Flaw<'a>),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Response<'a> {
    /// The open call that it answers.
    pub(super) slot: Option<Slot>,
    pub(super) result: Option<Json<'a>>,
    pub(super) error: Option<Json<'a>>,
    pub(super) has_advertised: bool,
}

#[derive(Debug)]
pub(super) struct Flaw<'a> {
    /// What it would have called, as far as that can be told.
    pub(super) invocation: Option<&'a Invocation<'a>>,
    pub(super) reason: &'a str,
    /// The error that stands in for it.
    pub(super) error: Option<Vec<u8>>,
    pub(super) is_response: bool,
}

/// The decision on one message.
#[derive(Debug)]
pub(super) struct Ruling {
    pub(super) forward: Forward,
    pub(super) reply: Option<Vec<u8>>,
    pub(super) complaint: Option<String>,
}

impl Ruling {
    pub(super) fn pass() -> Self {
        Self::forward(Forward::Unchanged)
    }

    pub(super) fn forward(forward: Forward) -> Self {
        Self {
            forward,
            reply: None,
            complaint: None,
        }
    }

    pub(super) fn refuse(reply: Option<Vec<u8>>, complaint: String) -> Self {
        Self {
            forward: Forward::Nothing,
            reply,
            complaint: Some(complaint),
        }
    }
}

impl<'a> Turn<'a> {
    pub(super) fn new(packet: &'a Packet<'a>, number: u64) -> Self {
        let is_stray = packet.from == Side::Server && packet.is_noise();
        Self {
            packet,
            number,
            is_stray,
            rulings: Vec::new(),
            receipts: Vec::new(),
            refused: None,
            opened: Vec::new(),
            has_advertised: false,
            may_taint: false,
            has_tainted: false,
        }
    }

    /// Whether a call was recorded and allowed. It must not go on before its entry is synced.
    pub fn has_opened_a_call(&self) -> bool {
        !self.opened.is_empty()
    }

    /// Whether a `taint` was entered. The packet must not go on before a checkpoint covers that,
    /// since a host's conversation may outlast a power cut or the log's loss.
    pub fn has_tainted(&self) -> bool {
        self.has_tainted
    }

    /// Where the entry of one of its messages went.
    pub fn note_receipt(&mut self, receipt: Receipt) {
        self.receipts.push(receipt);
    }

    /// What to do with the packet, once no message of it is pending.
    pub fn action(&self) -> Action {
        let replies = Vec::from_iter(
            self.rulings
                .iter()
                .filter_map(|ruling| ruling.reply.as_ref()),
        );
        Action {
            forward: self.forward(),
            reply: reply::join(self.packet.is_batch, &replies),
            complaint: self
                .rulings
                .iter()
                .find_map(|ruling| ruling.complaint.clone()),
            ticket: self.ticket(),
            receipts: self.receipts.clone(),
            refused: self.refused,
        }
    }

    /// The server printed something other than a message, which gets no entry.
    pub(super) fn is_stray(&self) -> bool {
        self.is_stray
    }

    /// The first that has no ruling yet.
    pub(super) fn message(&self) -> Option<&'a Message<'a>> {
        if self.is_stray() {
            None
        } else {
            self.packet.messages.get(self.rulings.len())
        }
    }

    pub(super) fn rule(&mut self, ruling: Ruling) {
        self.rulings.push(ruling);
        self.has_advertised = false;
    }

    fn forward(&self) -> Forward {
        if self.is_stray() {
            return Forward::Stray;
        }
        if self
            .rulings
            .iter()
            .all(|ruling| ruling.forward == Forward::Unchanged)
        {
            return Forward::Unchanged;
        }
        let kept = self
            .ruled()
            .filter_map(|(message, ruling)| match &ruling.forward {
                Forward::Unchanged => Some(message.raw),
                Forward::Replaced(bytes) => Some(bytes.as_slice()),
                Forward::Nothing | Forward::Stray => None,
            });
        reply::join(self.packet.is_batch, &Vec::from_iter(kept))
            .map_or(Forward::Nothing, Forward::Replaced)
    }

    fn ticket(&self) -> Ticket {
        let passed = self.ruled().filter(|(message, ruling)| {
            matches!(message.shape, Shape::Call(_)) && ruling.forward == Forward::Unchanged
        });
        let ids = passed.filter_map(|(message, _)| message.id);
        let requests = ids.map(|id| (self.packet.slot(self.packet.from, id.key), id.raw.to_vec()));
        Ticket {
            packet: self.number,
            is_batch: self.packet.is_batch,
            requests: requests.collect(),
            may_taint: self.may_taint,
        }
    }

    fn ruled(&self) -> impl Iterator<Item = (&Message<'a>, &Ruling)> {
        self.packet.messages.iter().zip(&self.rulings)
    }
}
