//! What the recorder tells a transport to do.

use crate::{
    envelope::{Packet, Shape, Slot},
    reply::{INTERNAL_ERROR, error, join, unrecorded, withheld},
};

/// What to do with a message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Action {
    /// What the receiver gets.
    pub forward: Forward,
    /// What the sender gets back.
    pub reply: Option<Vec<u8>>,
    /// Why something was held back, for the operator. It may quote the peers: treat it as untrusted.
    pub complaint: Option<String>,
    /// Stands for the requests that go on, should their responses fail to come.
    pub ticket: Ticket,
    /// The entry of each request, response or refusal, in order. Only a batch has several.
    pub receipts: Vec<Receipt>,
    /// Why it doesn't go on, if it was refused. A batch has the gravest cause.
    pub refused: Option<Refused>,
}

/// Where an entry is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Receipt {
    /// The origin of its log.
    pub origin: String,
    /// Its place there.
    pub seq: u64,
}

/// Why a message was refused. Graver causes compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Refused {
    /// It is malformed or ambiguous, or over a limit.
    Invalid,
    /// The grant doesn't allow it.
    Denied,
    /// The server's code or the tool has changed, and nobody has approved that.
    Unapproved,
    /// The log, the signer or the session has failed, so it has no receipt. A later try may work.
    Unrecorded,
}

impl Receipt {
    /// For one that you have stored.
    pub fn new(origin: impl Into<String>, seq: u64) -> Self {
        Self {
            origin: origin.into(),
            seq,
        }
    }
}

/// What the receiver of a message gets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Forward {
    /// The bytes as they came.
    Unchanged,
    /// These bytes instead.
    Replaced(Vec<u8>),
    /// Nothing.
    Nothing,
    /// Nothing, since the server printed something other than a message. Show it as its stderr.
    Stray,
}

/// Stands for the requests that one packet passed on, even if their ids are used again later.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ticket {
    pub(crate) packet: u64,
    pub(crate) is_batch: bool,
    /// With each id as it was spelled.
    pub(crate) requests: Vec<(Slot, Vec<u8>)>,
    pub(crate) may_taint: bool,
}

impl Ticket {
    /// Whether the packet held no request that went on.
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// Whether what answers one of them is untrusted content. A transport must then pass on nothing
    /// that the session has not let through, not even part of an error page.
    pub fn may_taint(&self) -> bool {
        self.may_taint
    }
}

impl Action {
    /// Passes nothing of `packet` on, for when nothing can be recorded. Each request in it gets an
    /// error, and each response is replaced by one, so that nobody is left waiting.
    pub fn refusing(packet: &Packet<'_>, reason: &str) -> Self {
        let mut replies = Vec::new();
        let mut replacements = Vec::new();
        for message in packet
            .messages
            .iter()
            .filter(|message| message.id.is_some())
        {
            match message.shape {
                Shape::Call(_)
                | Shape::Ambiguous {
                    is_response: false, ..
                } => {
                    replies.push(error(message.id, INTERNAL_ERROR, &unrecorded(reason)));
                }
                Shape::Response { .. } | Shape::Ambiguous { .. } => {
                    replacements.push(error(message.id, INTERNAL_ERROR, &withheld(reason)));
                }
                Shape::Noise { .. } => {}
            }
        }
        Self {
            forward: join(packet.is_batch, &replacements)
                .map_or(Forward::Nothing, Forward::Replaced),
            reply: join(packet.is_batch, &replies),
            complaint: Some(unrecorded(reason)),
            ticket: Default::default(),
            receipts: Vec::new(),
            refused: Some(Refused::Unrecorded),
        }
    }
}
