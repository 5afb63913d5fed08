//! What the recorder makes of one message.

use std::{borrow::Cow, collections::BTreeSet};

use mcp_receipt_core::Hash;
use mcp_receipt_json::Json;

use super::{OpenCall, turn::Ruling};
use crate::{
    Entry, Payload, Refused,
    envelope::{Message, Slot},
    hidden::Listed,
    listener::Topic,
    mcp::Answer,
    surface::Surfaces,
};

/// Entries to write, and what follows once they are written.
#[derive(Debug, Default)]
pub struct Step<'a> {
    /// In order, and all or none.
    pub entries: Vec<Entry>,
    /// The messages that they commit to.
    pub payloads: Vec<Payload<'a>>,
    /// None if the message needs another step.
    pub(super) ruling: Option<Ruling>,
    pub(super) effect: Effect<'a>,
    /// What is taken out of a page only because nobody has approved it.
    pub(super) hidden: Vec<Listed>,
    /// One of the entries is a `taint`.
    pub(super) taints: bool,
    pub(super) refused: Option<Refused>,
}

/// How a step changes the recorder.
#[derive(Debug, Default)]
pub(super) enum Effect<'a> {
    #[default]
    None,
    /// The last entry is that of this call.
    Opens(Slot, Box<OpenCall>),
    /// The server's version or a `page` of a list is recorded, and `surfaces` knows of that.
    Advertises {
        surfaces: Box<Surfaces>,
        page: Option<Json<'a>>,
    },
    /// With the result.
    Answers(Slot, Answer, Option<Json<'a>>),
    /// The server has agreed to tell this subscription of these topics.
    Acknowledges(Slot, BTreeSet<Topic>),
    Cancels(Slot),
    /// Its response was refused.
    Loses(Slot),
}

impl<'a> Step<'a> {
    /// Returns what an entry holds in the place of `message`.
    pub(super) fn commit_to(&mut self, message: &Message<'a>) -> Hash {
        self.payloads.push(Payload {
            digest: message.digest,
            bytes: Cow::Borrowed(message.raw),
        });
        message.digest
    }

    /// The same for a message that the recorder made.
    pub(super) fn commit_to_own(&mut self, message: &[u8]) -> Hash {
        let digest = Hash::of(message);
        self.payloads.push(Payload {
            digest,
            bytes: Cow::Owned(message.to_vec()),
        });
        digest
    }
}
