//! The headers in which a request of 2026-07-28 repeats parts of its body.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

pub(super) const VERSION: &str = "mcp-protocol-version";
pub(super) const SESSION: &str = "mcp-session-id";
const METHOD: &str = "mcp-method";
const NAME: &str = "mcp-name";
const SENTINEL: (&str, &str) = ("=?base64?", "?=");
const MAX_TOOLS: usize = 10_000;

/// What the transport needs of a message. The recorder alone decides what it means.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Outline {
    pub(super) id: Option<Value>,
    pub(super) method: String,
    params: Params,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    name: Value,
    uri: Value,
    task_id: Value,
    request_id: Value,
    arguments: Option<Box<RawValue>>,
    #[serde(rename = "_meta")]
    meta: Value,
}

/// For each tool, the headers that its schema asks for, and where in the arguments their values are.
#[derive(Default)]
pub(super) struct Parameters(HashMap<String, Vec<(HeaderName, Vec<String>)>>);

impl Outline {
    /// Empty for a batch, or for what can't be read.
    pub(super) fn of(message: &[u8]) -> Self {
        let object = Some(message.trim_ascii_start()).filter(|text| text.starts_with(b"{"));
        object.and_then(|text| serde_json::from_slice(text).ok()).unwrap_or_default()
    }

    /// The revision that the request itself states, as only modern ones do.
    pub(super) fn version(&self) -> Option<&str> {
        self.params.meta["io.modelcontextprotocol/protocolVersion"].as_str()
    }

    /// The id of the request that it cancels.
    pub(super) fn cancels(&self) -> Option<String> {
        (self.method == "notifications/cancelled").then(|| self.params.request_id.to_string())
    }

    /// Whether its response may rightly take for ever.
    pub(super) fn is_endless(&self) -> bool {
        self.method == "subscriptions/listen"
    }

    pub(super) fn mirror(&self, parameters: &Parameters, headers: &mut HeaderMap) {
        let Some(version) = self.version() else { return };
        let own = [(VERSION, Some(version)), (METHOD, Some(&self.method)), (NAME, self.name())];
        headers
            .extend(own.into_iter().filter_map(|(name, value)| {
                Some((HeaderName::from_static(name), encode(value?)?))
            }));
        let Some(wanted) = self
            .name()
            .filter(|_| self.method == "tools/call")
            .and_then(|tool| parameters.0.get(tool))
        else {
            return;
        };
        let arguments =
            self.params.arguments.as_ref().and_then(|raw| serde_json::from_str(raw.get()).ok());
        let arguments: Value = arguments.unwrap_or_default();
        headers.extend(wanted.iter().filter_map(|(name, path)| {
            let value = match path.iter().try_fold(&arguments, |object, key| object.get(key))? {
                Value::String(text) => encode(text),
                plain @ (Value::Bool(_) | Value::Number(_)) => encode(&plain.to_string()),
                _ => None,
            };
            Some((name.clone(), value?))
        }));
    }

    /// Whether something that routes by these headers would see another request than the body.
    pub(super) fn contradicts(&self, headers: &HeaderMap) -> bool {
        let differs = |name, own: &str| {
            headers
                .get_all(name)
                .iter()
                .any(|value| decode(value).as_deref() != Some(own.as_bytes()))
        };
        (differs(METHOD, &self.method) && !self.method.is_empty())
            || self.name().is_some_and(|own| differs(NAME, own))
    }

    /// Of an outline that is empty, they could say anything.
    pub(super) fn strip_unchecked(&self, headers: &mut HeaderMap) {
        if self.method.is_empty() {
            headers.remove(METHOD);
            headers.remove(NAME);
        }
    }

    fn name(&self) -> Option<&str> {
        match self.method.as_str() {
            "tools/call" | "prompts/get" => self.params.name.as_str(),
            "resources/read" => self.params.uri.as_str(),
            method => self.params.task_id.as_str().filter(|_| method.starts_with("tasks/")),
        }
    }
}

impl Parameters {
    /// Takes in a response to `tools/list`.
    pub(super) fn learn(&mut self, response: &[u8]) {
        let response: Value = serde_json::from_slice(response).unwrap_or_default();
        for tool in response["result"]["tools"].as_array().into_iter().flatten() {
            let (name, wanted) =
                (tool["name"].as_str().unwrap_or_default(), annotated(&tool["inputSchema"], &[]));
            self.0.remove(name);
            if !wanted.is_empty() && self.0.len() < MAX_TOOLS {
                self.0.insert(name.to_owned(), wanted);
            }
        }
    }
}

fn annotated(schema: &Value, path: &[String]) -> Vec<(HeaderName, Vec<String>)> {
    let own = schema["x-mcp-header"]
        .as_str()
        .and_then(|name| HeaderName::try_from(format!("mcp-param-{name}")).ok());
    let properties = schema["properties"].as_object().into_iter().flatten();
    let inner = properties
        .flat_map(|(key, inner)| annotated(inner, &[path, std::slice::from_ref(key)].concat()));
    own.map(|name| (name, path.to_vec())).into_iter().chain(inner).collect()
}

fn encode(text: &str) -> Option<HeaderValue> {
    let (start, end) = SENTINEL;
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && !(text.starts_with(start) && text.ends_with(end));
    if is_plain {
        text.try_into().ok()
    } else {
        format!("{start}{}{end}", BASE64_STANDARD.encode(text)).try_into().ok()
    }
}

fn decode(value: &HeaderValue) -> Option<Vec<u8>> {
    let wrapped = value
        .as_bytes()
        .strip_prefix(SENTINEL.0.as_bytes())
        .and_then(|rest| rest.strip_suffix(SENTINEL.1.as_bytes()));
    wrapped.map_or(Some(value.as_bytes().to_vec()), |encoded| BASE64_STANDARD.decode(encoded).ok())
}
