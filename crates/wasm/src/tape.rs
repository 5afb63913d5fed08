//! What a tape holds, as `spec/entries.md` defines it.

use std::collections::HashMap;

use mcp_receipt_core::{Hash, body::Side};
use mcp_receipt_json::Json;
use mcp_receipt_recorder::Envelope;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const GREETINGS: [&str; 2] = ["initialize", "notifications/initialized"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Event {
    Start(Start),
    /// In nanoseconds.
    Clock(u64),
    /// It waited for input: until some came, or until something else woke it.
    Waited(bool),
    /// It found no input yet.
    Idle,
    /// It took the first message of the host's with this label that it had not taken yet.
    Took(Label),
    /// It was given the host's greeting again, after a restart.
    Retook(Label),
    /// It found that its input had ended.
    Ended,
    /// It wrote a line.
    Wrote,
    /// It exited, trapped or was stopped, for this reason.
    Stop(String),
    /// A message got an error, since the guest failed before taking it.
    Dropped(Label),
    Unrepeatable(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Start {
    pub(crate) seed: Hash,
    pub(crate) arguments: Vec<String>,
    pub(crate) memory: usize,
}

/// Enough of a message to tell it from the others, and nothing that was said in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Label {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) id: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) method: Option<String>,
}

/// What the request with this id gets in place of the guest's response.
pub(crate) fn error_for(id: &str, reason: &str) -> Vec<u8> {
    let message = Value::from(format!(
        "mcp-receipt got no response from the guest: {reason}"
    ));
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":-32603,"message":{message}}}}}"#).into()
}

/// A guest's lines are read as the host's too, since a server's would need a `jsonrpc` member.
fn envelope(message: &[u8]) -> Envelope<'_> {
    Envelope::of(Side::Host, message)
}

/// An id as a tape holds it. Two ids are the same if these print the same.
fn id_value(id: Json<'_>) -> Option<Value> {
    serde_json::from_slice(id.raw()).ok()
}

/// The responses in a line of a guest's, alone or in a batch, each with its id.
pub(crate) fn responses(line: &[u8]) -> Vec<(Value, &[u8])> {
    let Some(json) = Json::parse(line) else {
        return Vec::new();
    };
    if !json.is_array() {
        return Vec::from_iter(response_id(json).map(|id| (id, line)));
    }
    json.items()
        .filter_map(|item| Some((response_id(item)?, item.raw())))
        .collect()
}

fn response_id(message: Json<'_>) -> Option<Value> {
    // An envelope doesn't tell an error from a message that has only an id.
    let [result, error] = message.pick(["result", "error"]).values;
    if result.is_none() && error.is_none() {
        return None;
    }
    id_value(envelope(message.raw()).id?)
}

/// The id of the request that a cancellation names.
pub(crate) fn cancelled_id(message: &[u8]) -> Option<String> {
    let id = envelope(message).params?.get("requestId")?;
    Some(id_value(id)?.to_string())
}

/// Takes out the open call that a response answers. Clients, and so the log, take "1" and 1.0 for 1.
pub(crate) fn settle<T>(open: &mut HashMap<String, T>, id: &Value) -> Option<T> {
    let exact = id.to_string();
    if let Some(call) = open.remove(&exact) {
        return Some(call);
    }
    let number = as_number(&exact)?;
    let alike = open
        .keys()
        .filter(|own| as_number(own) == Some(number))
        .min()?
        .clone();
    open.remove(&alike)
}

fn as_number(id: &str) -> Option<f64> {
    id.trim_matches('"').parse().ok()
}

/// An envelope's method is empty both if there is none and if it is `""`.
fn has_empty_method(message: &[u8]) -> bool {
    let method = Json::parse(message).and_then(|json| json.get("method"));
    method.is_some_and(|method| method.raw() == b"\"\"")
}

impl Label {
    /// Empty for a batch, and for a message whose id a tape can't hold.
    pub(crate) fn of(message: &[u8]) -> Self {
        let envelope = envelope(message);
        let id = envelope.id.and_then(id_value);
        if envelope.id.is_some() && id.is_none() {
            return Self::default();
        }
        let has_method = !envelope.method.is_empty() || has_empty_method(message);
        Self {
            id,
            method: has_method.then_some(envelope.method),
        }
    }

    /// The label of each message in a batch.
    pub(crate) fn of_batch(batch: &[u8]) -> impl Iterator<Item = Self> {
        let items = Json::parse(batch).into_iter().flat_map(Json::items);
        items.map(|item| Self::of(item.raw()))
    }

    /// Whether a stored tape may have the empty label for this message, since it is not strict JSON.
    pub(crate) fn may_be_empty_for(message: &[u8]) -> bool {
        serde_json::from_slice::<Self>(message).is_err()
    }

    pub(crate) fn is(&self, method: &str) -> bool {
        self.method.as_deref() == Some(method)
    }

    pub(crate) fn is_greeting(&self) -> bool {
        GREETINGS.iter().any(|method| self.is(method))
    }

    /// Its id, if it is a request.
    pub(crate) fn request_id(&self) -> Option<String> {
        match (&self.id, &self.method) {
            (Some(id), Some(_)) => Some(id.to_string()),
            _ => None,
        }
    }

    /// Its id, if it is a response.
    pub(crate) fn response_id(&self) -> Option<String> {
        match (&self.id, &self.method) {
            (Some(id), None) => Some(id.to_string()),
            _ => None,
        }
    }
}
