//! What a tape holds, as `spec/entries.md` defines it.

use std::collections::HashMap;

use mcp_receipt_core::Hash;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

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

/// The responses in a line of a guest's, alone or in a batch, each with its id.
pub(crate) fn responses(line: &[u8]) -> Vec<(Value, &[u8])> {
    let members = serde_json::from_slice::<Vec<&RawValue>>(line)
        .map(|all| all.iter().map(|one| one.get().as_bytes()).collect());
    let response = |message| {
        let fields: HashMap<String, &RawValue> = serde_json::from_slice(message).ok()?;
        let id = fields
            .get("id")
            .filter(|_| fields.contains_key("result") || fields.contains_key("error"))?;
        Some((serde_json::from_str(id.get()).ok()?, message))
    };
    members
        .unwrap_or(vec![line])
        .into_iter()
        .filter_map(response)
        .collect()
}

/// Takes out the open call that a response answers. Clients, and so the log, take "1" and 1.0 for 1.
pub(crate) fn settle<T>(open: &mut HashMap<String, T>, id: &Value) -> Option<T> {
    let number = |id: &str| id.trim_matches('"').parse::<f64>().ok();
    let exact = id.to_string();
    open.remove(&exact).or_else(|| {
        let alike = open
            .keys()
            .filter(|own| number(own).is_some_and(|own| Some(own) == number(&exact)))
            .min()?
            .clone();
        open.remove(&alike)
    })
}

impl Label {
    /// Empty for a batch.
    pub(crate) fn of(message: &[u8]) -> Self {
        let object = Some(message.trim_ascii_start()).filter(|text| text.starts_with(b"{"));
        object
            .and_then(|text| serde_json::from_slice(text).ok())
            .unwrap_or_default()
    }

    pub(crate) fn is(&self, method: &str) -> bool {
        self.method.as_deref() == Some(method)
    }

    pub(crate) fn is_greeting(&self) -> bool {
        GREETINGS.iter().any(|method| self.is(method))
    }

    /// Its id, if it is a request.
    pub(crate) fn asks(&self) -> Option<String> {
        self.id
            .as_ref()
            .filter(|_| self.method.is_some())
            .map(Value::to_string)
    }

    /// Its id, if it is a response.
    pub(crate) fn answers(&self) -> Option<String> {
        self.id
            .as_ref()
            .filter(|_| self.method.is_none())
            .map(Value::to_string)
    }
}
