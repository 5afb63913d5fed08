//! What the recorder is shown of the log, and what it asks to have written there.

use std::borrow::Cow;

use mcp_receipt_core::{
    Draft, DraftError, GrantUse, Hash,
    body::{
        Call, CallResult, Close, Definition, Notice, OpenEnded, Outcome, OwnNotice, Refusal,
        Surface, Taint,
    },
    drift::Drift,
};

/// The log just before its next entry, with what other processes wrote.
#[derive(Clone, Copy)]
pub struct View<'a> {
    /// That entry's time, in microseconds since 1970.
    pub time: u64,
    /// What the log shows of each server.
    pub drift: &'a Drift,
    /// What it shows of grants.
    pub grants: &'a GrantUse,
    /// Computes the stand-in for the value with this SHA-256, which is the same throughout the log.
    pub tag: &'a dyn Fn(&Hash) -> Hash,
}

/// An entry to write. A salt depends on the entry's `seq`, so its [commitments](Self::commitments)
/// are still the plain digests of [payloads](Payload), which the writer must salt.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each is the body of that name")]
pub enum Entry {
    Call(Call),
    Refusal(Refusal),
    Result(CallResult),
    Notice(Notice),
    OwnNotice(OwnNotice),
    Definition(Definition),
    Surface(Surface),
    OpenEnded(OpenEnded),
    Close(Close),
    Taint(Taint),
}

/// A message that an entry commits to.
#[derive(Debug)]
pub struct Payload<'a> {
    /// Its SHA-256.
    pub digest: Hash,
    /// Its bytes, for a session that keeps them.
    pub bytes: Cow<'a, [u8]>,
}

impl Entry {
    /// Each field that commits to a message.
    pub fn commitments(&mut self) -> impl Iterator<Item = &mut Hash> {
        let fields = match self {
            Self::Call(call) => [Some(&mut call.request), None],
            Self::Refusal(refusal) => [Some(&mut refusal.call.request), refusal.response.as_mut()],
            Self::Result(result) => [result.response.as_mut(), result.forwarded.as_mut()],
            Self::Notice(notice) => [Some(&mut notice.message), None],
            Self::OwnNotice(notice) => [Some(&mut notice.as_mut().message), None],
            Self::Definition(_)
            | Self::Surface(_)
            | Self::OpenEnded(_)
            | Self::Close(_)
            | Self::Taint(_) => [None, None],
        };
        fields.into_iter().flatten()
    }

    /// Whether it is that of a request, a response or a refusal.
    pub fn is_receipt(&self) -> bool {
        matches!(self, Self::Call(_) | Self::Result(_) | Self::Refusal(_))
    }

    /// Adds it to `draft`, and returns its `seq`.
    pub fn push_to(&self, draft: &mut Draft<'_>) -> Result<u64, DraftError> {
        match self {
            Self::Call(body) => draft.push(body),
            Self::Refusal(body) => draft.push(body),
            Self::Result(body) => draft.push(body),
            Self::Notice(body) => draft.push(body),
            Self::OwnNotice(body) => draft.push(body),
            Self::Definition(body) => draft.push(body),
            Self::Surface(body) => draft.push(body),
            Self::OpenEnded(body) => draft.push(body),
            Self::Close(body) => draft.push(body),
            Self::Taint(body) => draft.push(body),
        }
    }

    /// The result of a call that ends without a response.
    pub(crate) fn unanswered(call: u64, outcome: Outcome) -> Self {
        Self::Result(CallResult {
            call,
            outcome,
            response: None,
            forwarded: None,
            task: None,
            session: None,
            asks: Vec::new(),
        })
    }
}
