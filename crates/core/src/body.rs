//! The bodies of entries, as `spec/log.md` and `spec/entries.md` define them.
//!
//! `genesis`, `checkpoint` and `rotate` are absent: only a [`Draft`](crate::Draft) writes those.

use serde::{Deserialize, Serialize};

pub(crate) use crate::acceptance::Shown;
use crate::{
    Checkpoint, Hash, Manifest,
    legacy::{Closing, Inherited, Pending, Tasks},
    meaning,
};
pub use crate::{
    acceptance::{Approval, ApprovalOfCodes, Baseline, NarrowApproval, Variance},
    legacy::Awaited,
    observation::{Act, Enclosure, Observation},
    release::{Release, Step},
    session::{Circumstances, GrantBlock, GrantRecord, Session},
    tainting::{Taint, TaintClear},
};

/// The body of one kind of entry. It must serialize as a map with text keys and no floats.
pub trait Body: Serialize {
    /// The entry's `kind`.
    const KIND: &'static str;
}

macro_rules! kinds {
    ($($body:ty = $kind:literal),* $(,)?) => {
        $(impl Body for $body { const KIND: &'static str = $kind; })*
    };
}

kinds! {
    CodeWithEcosystems<'_> = "definition",
    Call = "call", Refusal = "refusal", CallResult = "result", Notice = "notice",
    Session = "session", Close = "close", Definition = "definition", Surface = "surface",
    Update = "update", Approval = "approval", Baseline = "baseline", Recovery = "recovery",
    Revocation = "revocation", Spent = "spent", Cosignature = "cosignature", Erasure = "erasure", Mark = "mark",
    Observation = "observation", Tape = "tape", Variance = "variance", OpenEnded = "surface", Shown = "shown",
    Release = "release", ApprovalOfCodes = "approval", NarrowApproval = "narrow-approval",
    OwnNotice = "notice", Taint = "taint", TaintClear = "taint-clear",
    Closing = "archive", Awaited = "awaited", Inherited = "baseline", Pending = "pending", Tasks = "tasks",
}

pub(crate) const GENESIS: &str = "genesis";
pub(crate) const CHECKPOINT: &str = "checkpoint";
pub(crate) const ROTATE: &str = "rotate";

pub(crate) const TOOL_CALL: &str = "tools/call";

/// One end of an MCP session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    /// The host, or client.
    #[default]
    Host,
    /// The server.
    Server,
}

impl Side {
    /// The other end.
    pub fn peer(self) -> Self {
        match self {
            Self::Host => Self::Server,
            Self::Server => Self::Host,
        }
    }

    fn is_host(&self) -> bool {
        *self == Self::Host
    }
}

/// A request that was passed on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Call {
    /// The `seq` of its [`Session`].
    pub session: u64,
    /// The server digest.
    pub server: Hash,
    /// The JSON-RPC method.
    pub method: String,
    /// The tool or prompt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The commitment to the request.
    pub request: Hash,
    /// Who sent it.
    #[serde(default, skip_serializing_if = "Side::is_host")]
    pub from: Side,
    /// Whether the recorder sent it, and not the host.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub own: bool,
    /// The earlier call that this one is a further round of, or whose task it asks about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continues: Option<u64>,
    /// Whom it was made for, by the host's account.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub principal: Option<String>,
    /// The host's own id for the work that it is part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<String>,
    /// The tag of the task that it asks about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<Hash>,
}

/// A message that was not passed on.
#[derive(Clone, Debug, Serialize)]
pub struct Refusal {
    /// What would have been called.
    #[serde(flatten)]
    pub call: Call,
    /// Why not.
    pub reason: String,
    /// If the session's grant denied it: which of its bounds did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub denied: Option<String>,
    /// The commitment to the error that was sent instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<Hash>,
}

/// How a call ended.
#[derive(Clone, Debug, Serialize)]
pub struct CallResult {
    /// The `seq` of the [`Call`].
    pub call: u64,
    /// How it ended.
    pub outcome: Outcome,
    /// The commitment to the response, if there was one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<Hash>,
    /// The commitment to what was passed on instead, with items of a list hidden.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forwarded: Option<Hash>,
    /// The tag of the task that the response started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<Hash>,
    /// With a task, the `seq` of the [`Session`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<u64>,
    /// The methods of the requests that the response holds, such as `elicitation/create`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub asks: Vec<String>,
}

/// The outcomes that this release writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Outcome {
    /// A result.
    Ok,
    /// A result with `isError`.
    ToolError,
    /// A JSON-RPC error, or a failed task.
    Error,
    /// A task that goes on, or a request for more input.
    Pending,
    /// The call or its task was cancelled.
    Cancelled,
    /// No answer was passed on.
    Lost,
}

/// A notification, or a response that answers no open call.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Notice {
    /// The `seq` of its [`Session`].
    pub session: u64,
    /// The JSON-RPC method; none for a response.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// The commitment to the message.
    pub message: Hash,
    /// Who sent it.
    #[serde(skip_serializing_if = "Side::is_host")]
    pub from: Side,
    /// The call that it cancels, reports on, or answers too late.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<u64>,
    /// Whether that call had a response already.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub again: bool,
    /// Whether it was kept from its receiver.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withheld: bool,
    /// The tag of the task that it reports on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<Hash>,
}

/// A [`Notice`] of a notification that the recorder itself sent.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OwnNotice {
    #[serde(flatten)]
    notice: Notice,
    own: bool,
}

impl From<Notice> for OwnNotice {
    fn from(notice: Notice) -> Self {
        Self { notice, own: true }
    }
}

impl AsMut<Notice> for OwnNotice {
    fn as_mut(&mut self) -> &mut Notice {
        &mut self.notice
    }
}

/// The end of every grant that has a certain block.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Revocation {
    /// The block's ID.
    pub grant: Hash,
    /// Who revoked, by their own account; none if it was done in another log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// Why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// Tool calls that count against a grant, from the log that this one succeeds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spent {
    /// The block's ID.
    pub grant: Hash,
    /// How many.
    pub calls: u64,
}

/// The files of a running server changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Update {
    /// The `seq` of the [`Session`].
    pub session: u64,
    /// The server digest from now on.
    pub server: Hash,
    /// As in [`Session::partial`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partial: Vec<String>,
}

/// The end of a session.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Close {
    /// The `seq` of the [`Session`].
    pub session: u64,
    /// How it ended, in words.
    pub reason: String,
    /// How many messages got no entry of their own, by sort.
    #[serde(default)]
    pub counted: std::collections::BTreeMap<String, u64>,
}

/// Something that other entries refer to by digest. A log holds each once.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Definition {
    /// What a server digest is the digest of.
    Code(Manifest),
    /// A tool, prompt, resource template or the instructions, in canonical JSON.
    Json(String),
}

impl Definition {
    /// The most JSON that fits an entry. A longer definition is known by its digest alone.
    pub const MAX_JSON_BYTES: usize = crate::MAX_ENTRY_BYTES - 1024;

    /// The digest by which a [`Surface`] names a definition.
    pub fn digest_of_json(json: &[u8]) -> Hash {
        meaning::digest_of_text(json)
    }

    /// The digest that definitions share if they differ only in the order of a set.
    pub fn meaning_of_json(json: &str) -> Hash {
        meaning::digest(json)
    }
}

/// A [`Definition::Code`] that also says where its packages come from. The digest is the same.
#[derive(Clone, Debug, Serialize)]
pub struct CodeWithEcosystems<'a> {
    /// The manifest.
    pub code: &'a Manifest,
    /// For each of its parts, OSV's name for the package's ecosystem, or else the empty text.
    pub ecosystems: Vec<&'a str>,
}

/// What a server said of itself: its version, or one page of a list.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Surface {
    /// The `seq` of the [`Session`].
    pub session: u64,
    /// The version that the server reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The method that the page answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub list: Option<String>,
    /// The digest of the client's revision and capabilities.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<Hash>,
    /// The page's place in its listing, from 0, if all pages before it were seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub page: Option<u64>,
    /// Whether it ends such a listing, so that what was not listed is absent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub last: bool,
    /// Each item, such as `tool:search`, with the digest of its definition.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<(String, Hash)>,
    /// If the server stated its capabilities: the list methods that they leave out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lacks: Option<Vec<String>>,
}

/// A [`Surface`] whose page ends in an empty cursor. Most servers mean "no more" by that, and some
/// have more.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OpenEnded {
    #[serde(flatten)]
    page: Surface,
    empty_cursor: bool,
}

impl From<Surface> for OpenEnded {
    fn from(page: Surface) -> Self {
        Self {
            page,
            empty_cursor: true,
        }
    }
}

/// Splits items into at least one share, each of which fits an entry.
pub fn split_items(items: Vec<(String, Hash)>) -> Vec<Vec<(String, Hash)>> {
    let mut shares = Vec::new();
    let mut share = Vec::new();
    let mut bytes = 0;
    for item in items {
        if bytes > crate::MAX_ENTRY_BYTES / 2 {
            shares.push(std::mem::take(&mut share));
            bytes = 0;
        }
        bytes += item.0.len() + 40;
        share.push(item);
    }
    shares.push(share);
    shares
}

/// The item of the surface that a call of `method` uses, such as `tool:search`.
pub fn item_called(method: &str, name: &str) -> Option<String> {
    match method {
        TOOL_CALL => Some(format!("tool:{name}")),
        "prompts/get" => Some(format!("prompt:{name}")),
        _ => None,
    }
}

/// Bytes that were moved out of the log's way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    /// The name of the file that holds them now.
    pub file: String,
    /// How many there are.
    pub length: u64,
    /// Their SHA-256.
    pub digest: Hash,
    /// Why a whole log was set aside; none for an unfinished tail.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// A witness's word on an earlier checkpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cosignature {
    /// The name of the witness's key.
    pub witness: String,
    /// The checkpoint, with the witness's line after the log's own.
    pub note: Checkpoint,
}

/// Kept messages were destroyed on purpose.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Erasure {
    /// The first and last entry of each run whose messages are gone.
    pub entries: Vec<(u64, u64)>,
    /// Who erased them, by their own account.
    pub by: String,
    /// Why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// Shows only that the log had nothing more by its time, so that a bundle can hold a quiet period.
#[derive(Clone, Debug, Serialize)]
pub struct Mark {}

/// Part of what a WebAssembly guest got from outside, by which its session can be run again.
#[derive(Clone, Debug, Serialize)]
pub struct Tape {
    /// The `seq` of the [`Session`].
    pub session: u64,
    /// The commitment to it.
    pub message: Hash,
}
