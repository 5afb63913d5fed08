//! The bodies by which a log goes on from another. "Successors" in `spec/entries.md` is the normative text.

use serde::{Deserialize, Serialize};

use crate::{
    Hash, Value,
    body::{ApprovalOfCodes, Baseline},
    drift::{DefinitionChange, ProtectionHistory},
};

/// The end of a log that is archived.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Closing {
    /// The origin of the log that takes its place.
    pub(crate) successor: String,
}

/// Stands for a call of an earlier log that has no result yet, so that its result can name it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Awaited {
    /// The `seq` of the [`Session`](crate::body::Session) in this log.
    pub session: u64,
    /// The origin of the earlier log.
    pub log: String,
    /// The `seq` of the call there, or of the entry that stood for it.
    pub entry: u64,
    /// The server digest.
    pub server: Hash,
    /// The JSON-RPC method.
    pub method: String,
    /// The tool or prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// A `baseline` entry, with the fields that [`Baseline`] lacks.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Inherited {
    #[serde(flatten)]
    pub(crate) baseline: Baseline,
    #[serde(flatten)]
    pub(crate) past: Past,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Past {
    /// When the code was first seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) earlier: Option<u64>,
    /// The tags of the commands whose name this is.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) commands: Vec<Hash>,
    /// Those of its items that are gone, and may be.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) absent: Vec<String>,
    /// What bounded the server, lately and when it was last approved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) protection: Option<ProtectionHistory>,
}

/// A change that awaited a decision in the earlier log.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Pending {
    pub(crate) name: String,
    /// The changed code, or that under which the change was seen.
    pub(crate) server: Hash,
    /// When it was found.
    pub(crate) earlier: u64,
    /// Before and after.
    pub(crate) versions: [Option<String>; 2],
    pub(crate) calls: u64,
    /// The server was last seen so.
    pub(crate) current: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) code: Option<PendingCode>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) definitions: Vec<DefinitionChange>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) behaviour: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PendingCode {
    pub(crate) replaced: Hash,
    pub(crate) partial: Vec<String>,
    pub(crate) blocked: bool,
}

/// The tasks that were started under grants, the latest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tasks {
    pub(crate) started: Vec<Hash>,
}

// Serde would buffer the fields of a flattened struct, and then take their hashes for text.
impl Inherited {
    pub(crate) fn decode(body: Value<'_>) -> Option<Self> {
        Some(Self {
            baseline: body.decode()?,
            past: body.decode()?,
        })
    }
}

impl ApprovalOfCodes {
    pub(crate) fn decode(body: Value<'_>) -> Option<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Rest {
            codes: Vec<Hash>,
            earlier: Option<u64>,
        }
        let Rest { codes, earlier } = body.decode()?;
        Some(Self {
            approval: body.decode()?,
            codes,
            earlier,
        })
    }
}

impl From<Baseline> for Inherited {
    fn from(baseline: Baseline) -> Self {
        Self {
            baseline,
            past: Past::default(),
        }
    }
}
