//! The headers in which a request of 2026-07-28 repeats parts of its body.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use mcp_receipt_host::Side;
use mcp_receipt_json::{Json, canonical};
use mcp_receipt_recorder::Envelope;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

pub(super) const VERSION: &str = "mcp-protocol-version";
pub(super) const SESSION: &str = "mcp-session-id";
const METHOD: &str = "mcp-method";
const NAME: &str = "mcp-name";
const BASE64_START: &str = "=?base64?";
const BASE64_END: &str = "?=";
const MAX_TOOLS: usize = 10_000;
const MAX_SCHEMA_DEPTH: usize = 32;

/// What the transport keeps of a host's message, as the recorder reads it.
#[derive(Default)]
pub(super) struct Outline {
    /// In canonical JSON.
    pub(super) id: Option<Vec<u8>>,
    pub(super) method: String,
    /// The id of the request that it cancels.
    pub(super) cancels: Option<Vec<u8>>,
    version: Option<String>,
    /// The tool, prompt, resource or task.
    name: Option<String>,
    arguments: Bytes,
}

/// For each tool, the headers that its schema asks for, and where in the arguments their values are.
#[derive(Default)]
pub(super) struct Parameters(HashMap<String, Vec<(HeaderName, Vec<String>)>>);

impl Outline {
    /// Empty for a batch, or for what can't be read.
    pub(super) fn of(message: &Bytes) -> Self {
        let envelope = Envelope::of(Side::Host, message);
        let param = |key| envelope.params?.get(key);
        let name = match envelope.method.as_str() {
            "tools/call" | "prompts/get" => param("name"),
            "resources/read" => param("uri"),
            method if method.starts_with("tasks/") => param("taskId"),
            _ => None,
        };
        let cancels = match envelope.method.as_str() {
            "notifications/cancelled" => param("requestId"),
            _ => None,
        };
        Self {
            id: envelope.id.map(canonical),
            cancels: cancels.map(canonical),
            version: envelope.revision(),
            name: name.and_then(Json::string),
            arguments: param("arguments")
                .map(|json| message.slice_ref(json.raw()))
                .unwrap_or_default(),
            method: envelope.method,
        }
    }

    /// The revision that the request itself states, as only modern ones do.
    pub(super) fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    /// Whether its response may rightly take for ever.
    pub(super) fn is_endless(&self) -> bool {
        self.method == "subscriptions/listen"
    }

    pub(super) fn mirror(&self, parameters: &Parameters, headers: &mut HeaderMap) {
        let Some(version) = self.version() else {
            return;
        };
        let own = [
            (VERSION, Some(version)),
            (METHOD, Some(&self.method)),
            (NAME, self.name()),
        ];
        headers
            .extend(own.into_iter().filter_map(|(name, value)| {
                Some((HeaderName::from_static(name), encode(value?)?))
            }));
        if self.method == "tools/call" {
            self.mirror_arguments(parameters, headers);
        }
    }

    fn mirror_arguments(&self, parameters: &Parameters, headers: &mut HeaderMap) {
        let Some(wanted) = self.name().and_then(|tool| parameters.0.get(tool)) else {
            return;
        };
        let Some(arguments) = Json::parse(&self.arguments) else {
            return;
        };
        headers.extend(wanted.iter().filter_map(|(name, path)| {
            let value = path
                .iter()
                .try_fold(arguments, |object, key| object.get(key))?;
            Some((name.clone(), encode(&plain_text(value)?)?))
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
        self.name.as_deref()
    }
}

impl Parameters {
    /// Takes in a response to `tools/list`.
    pub(super) fn learn(&mut self, response: &[u8]) {
        let result = Envelope::of(Side::Server, response).result;
        for tool in result
            .and_then(|result| result.get("tools"))
            .into_iter()
            .flat_map(Json::items)
        {
            let name = tool.get("name").and_then(Json::string).unwrap_or_default();
            let wanted = tool
                .get("inputSchema")
                .map(|schema| annotated(schema, &[]))
                .unwrap_or_default();
            self.0.remove(&name);
            if !wanted.is_empty() && self.0.len() < MAX_TOOLS {
                self.0.insert(name, wanted);
            }
        }
    }
}

fn annotated(schema: Json<'_>, path: &[String]) -> Vec<(HeaderName, Vec<String>)> {
    let mut found = Vec::new();
    if let Some(name) = schema.get("x-mcp-header").and_then(Json::string)
        && let Ok(name) = HeaderName::try_from(format!("mcp-param-{name}"))
    {
        found.push((name, path.to_vec()));
    }
    if path.len() < MAX_SCHEMA_DEPTH {
        for (key, inner) in schema.get("properties").into_iter().flat_map(Json::members) {
            found.extend(annotated(
                inner,
                &[path, &[key.string().unwrap_or_default()]].concat(),
            ));
        }
    }
    found
}

/// A string, a number or a boolean, as a header has it.
fn plain_text(value: Json<'_>) -> Option<String> {
    if value.is_object() || value.is_array() || value.is_null() {
        return None;
    }
    value
        .string()
        .or_else(|| String::from_utf8(canonical(value)).ok())
}

fn encode(text: &str) -> Option<HeaderValue> {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && !(text.starts_with(BASE64_START) && text.ends_with(BASE64_END));
    if is_plain {
        text.try_into().ok()
    } else {
        format!("{BASE64_START}{}{BASE64_END}", BASE64_STANDARD.encode(text))
            .try_into()
            .ok()
    }
}

fn decode(value: &HeaderValue) -> Option<Vec<u8>> {
    let wrapped = value
        .as_bytes()
        .strip_prefix(BASE64_START.as_bytes())
        .and_then(|rest| rest.strip_suffix(BASE64_END.as_bytes()));
    wrapped.map_or(Some(value.as_bytes().to_vec()), |encoded| {
        BASE64_STANDARD.decode(encoded).ok()
    })
}
