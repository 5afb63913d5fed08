//! What the transport reads of a host's message, and the headers in which 2026-07-28 repeats that.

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
pub(super) const INITIALIZED: &str = "notifications/initialized";
/// The error by which a server refuses a request whose headers are not those of its body.
pub(super) const HEADER_MISMATCH: i64 = -32020;
/// Besides the lists, the methods that do no harm if they run twice.
const REPEATABLE: [&str; 12] = [
    "initialize",
    INITIALIZED,
    "notifications/cancelled",
    "server/discover",
    "ping",
    "completion/complete",
    "logging/setLevel",
    "resources/subscribe",
    "resources/unsubscribe",
    "subscriptions/listen",
    "tasks/get",
    "tasks/result",
];
const LISTS: [&str; 5] = [
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "tasks/list",
];

/// What the transport keeps of a host's message, as the recorder reads it.
#[derive(Clone, Default)]
pub(super) struct Outline {
    pub(super) body: Bytes,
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

impl Outline {
    /// It has only the body of a batch, or of what can't be read.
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
            body: message.clone(),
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

    pub(super) fn is_greeting(&self) -> bool {
        self.method == "initialize"
    }

    pub(super) fn is_response(&self) -> bool {
        self.method.is_empty() && self.id.is_some()
    }

    pub(super) fn is_repeatable(&self) -> bool {
        let method = self.method.as_str();
        self.is_response() || LISTS.contains(&method) || REPEATABLE.contains(&method)
    }

    /// Whether it can also be repeated once its answer has begun, and so a session or a subscription.
    pub(super) fn can_start_over(&self) -> bool {
        self.is_repeatable() && !self.is_greeting() && !self.is_endless()
    }

    /// The tool that it calls, if it is of a revision that repeats arguments in headers.
    pub(super) fn mirrored_tool(&self) -> Option<&str> {
        self.version()?;
        (self.method == "tools/call").then(|| self.name())?
    }

    pub(super) fn arguments(&self) -> Option<Json<'_>> {
        Json::parse(&self.arguments)
    }

    pub(super) fn mirror(&self, headers: &mut HeaderMap) {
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

pub(super) fn encode(text: &str) -> Option<HeaderValue> {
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
