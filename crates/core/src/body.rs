//! The bodies of entries, as `spec/log.md` and `spec/entries.md` define them.
//!
//! `genesis`, `checkpoint` and `rotate` are absent: only a [`Draft`](crate::Draft) writes those.

use serde::{Deserialize, Serialize};

use crate::{Fault, Hash, Manifest, Value};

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
    Call = "call", Refusal = "refusal", CallResult = "result", Notice = "notice",
    Session = "session", Close = "close", Definition = "definition", Surface = "surface",
    Approval = "approval", Baseline = "baseline", Recovery = "recovery",
}

pub(crate) const GENESIS: &str = "genesis";
pub(crate) const CHECKPOINT: &str = "checkpoint";
pub(crate) const ROTATE: &str = "rotate";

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
#[derive(Clone, Debug, Default, Serialize)]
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
    #[serde(skip_serializing_if = "Side::is_host")]
    pub from: Side,
    /// The earlier call that this one is a further round of, or whose task it asks about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continues: Option<u64>,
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
    /// The tag of the task that the response started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<Hash>,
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
    /// The tag of the task that it reports on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<Hash>,
}

/// The start of one run of a server.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Session {
    /// The name by which the server is followed.
    pub name: String,
    /// The server digest.
    pub server: Hash,
    /// Why the digest may not cover all the code that runs. Empty if it does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partial: Vec<String>,
    /// Whether calls were passed on before they were synced.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unsynced: bool,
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
pub struct Definition {
    /// What a server digest is the digest of.
    pub code: Manifest,
}

/// What a server said of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Surface {
    /// The `seq` of the [`Session`].
    pub session: u64,
    /// The version that the server reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

/// Acceptance of all that the log saw of a server, up to an entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    /// The server's name.
    pub name: String,
    /// The last entry that is accepted.
    pub through: u64,
    /// Who approved, by their own account.
    pub by: String,
    /// Why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// Code that was accepted in the log that this one succeeds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Baseline {
    /// The server's name.
    pub name: String,
    /// The server digest.
    pub server: Hash,
    /// The version that this code reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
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

type Field = (&'static str, Presence, fn(Value<'_>) -> bool);

#[derive(PartialEq)]
enum Presence {
    Required,
    Optional,
}

/// The shapes of `refusal`, and without the last field, of `call`.
const REFUSAL_FIELDS: [Field; 6] = [
    ("session", Presence::Required, |value| value.uint().is_some()),
    ("server", Presence::Required, |value| value.hash().is_some()),
    ("method", Presence::Required, |value| value.is_text()),
    ("name", Presence::Optional, |value| value.is_text()),
    ("request", Presence::Required, |value| value.hash().is_some()),
    ("reason", Presence::Required, |value| value.is_text()),
];

const RESULT_FIELDS: [Field; 3] = [
    ("call", Presence::Required, |value| value.uint().is_some()),
    ("outcome", Presence::Required, |value| value.is_text()),
    ("response", Presence::Optional, |value| value.hash().is_some()),
];

/// Checks the fixed fields of a receipt. Other kinds and other fields pass.
pub(crate) fn check_receipt(kind: &str, body: Value<'_>) -> Result<(), Fault> {
    let fields: &[Field] = match kind {
        Call::KIND => &REFUSAL_FIELDS[..5],
        Refusal::KIND => &REFUSAL_FIELDS,
        CallResult::KIND => &RESULT_FIELDS,
        _ => return Ok(()),
    };
    let mut found = [None; REFUSAL_FIELDS.len()];
    for (key, value) in body.fields() {
        if let Some(at) = fields.iter().position(|(name, ..)| name.as_bytes() == key) {
            found[at] = Some(value);
        }
    }
    for ((name, presence, fits), value) in fields.iter().zip(found) {
        if !value.map_or(*presence == Presence::Optional, fits) {
            return Err(Fault::Field(name));
        }
    }
    Ok(())
}
