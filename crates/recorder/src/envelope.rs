//! Reads the JSON-RPC envelope, and notices where two parsers could disagree on it.

use mcp_receipt_core::{Hash, body::Side};
use mcp_receipt_json::Json;

use crate::mcp;

const MAX_BATCH_MESSAGES: usize = 10_000;

/// What one side sent at once, without its framing: a message or a batch, parsed and hashed.
///
/// That is the costly part, and needs no [`Recorder`](crate::Recorder).
#[derive(Debug)]
pub struct Packet<'a> {
    pub(crate) from: Side,
    /// The recorder sends it, and the host doesn't know of it.
    pub is_own: bool,
    /// The host's ids are its own only within this: HTTP clients that share a session each have one.
    pub scope: u64,
    /// Its HTTP headers name another request, so it must be refused.
    pub is_misrouted: bool,
    pub(crate) is_batch: bool,
    pub(crate) principal: Option<String>,
    pub(crate) trace: Option<String>,
    pub(crate) messages: Vec<Message<'a>>,
}

#[derive(Debug)]
pub(crate) struct Message<'a> {
    pub(crate) raw: &'a [u8],
    pub(crate) digest: Hash,
    pub(crate) id: Option<Id<'a>>,
    pub(crate) shape: Shape<'a>,
}

#[derive(Debug)]
pub(crate) enum Shape<'a> {
    /// A request if it has an id, and else a notification.
    Call(Invocation<'a>),
    /// With no result, it is an error.
    Response {
        result: Option<Json<'a>>,
        error: Option<Json<'a>>,
    },
    /// Parsers could disagree on what it says.
    Ambiguous {
        invocation: Invocation<'a>,
        reason: String,
        is_response: bool,
    },
    /// No message at all.
    Noise { reason: &'static str },
}

#[derive(Debug, Default)]
pub(crate) struct Invocation<'a> {
    pub(crate) method: String,
    /// The tool or prompt.
    pub(crate) name: Option<String>,
    pub(crate) params: Option<Json<'a>>,
}

/// A request's id. `1` and `"1"` differ; `1` and `1.0`, or `"a"` and `"\u0061"`, don't.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Id<'a> {
    pub(crate) raw: &'a [u8],
    pub(crate) key: IdKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct IdKey {
    pub(crate) is_string: bool,
    /// Hashed, so that a long id costs no memory.
    value: Hash,
    pub(crate) scope: u64,
}

/// Where a request is kept while it is open. Each side numbers its requests by itself.
pub(crate) type Slot = (Side, IdKey);

impl<'a> Packet<'a> {
    /// Never fails: what is no message becomes something to refuse, or to set aside.
    pub fn parse(from: Side, bytes: &'a [u8]) -> Self {
        let mut packet = Self::read(from, bytes);
        for message in &mut packet.messages {
            message.digest = Hash::of(message.raw);
        }
        packet
    }

    /// Without the digests.
    fn read(from: Side, bytes: &'a [u8]) -> Self {
        let single = |message| Self {
            from,
            is_own: false,
            scope: 0,
            is_misrouted: false,
            is_batch: false,
            principal: None,
            trace: None,
            messages: vec![message],
        };
        let noise = |reason| single(Message::noise(bytes, reason));
        let Some(json) = Json::parse(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
        else {
            return noise("it is not one JSON value");
        };
        let mut packet = single(Message::read(from, json, bytes));
        if json.is_array() {
            let items = json.items().take(MAX_BATCH_MESSAGES + 1);
            packet.messages = items
                .map(|item| Message::read(from, item, item.raw()))
                .collect();
            packet.is_batch = true;
            if packet.messages.len() > MAX_BATCH_MESSAGES {
                return noise("a batch holds at most 10,000 messages");
            }
            if packet.is_noise() {
                return noise("the batch holds no message");
            }
        }
        if hides_a_line(bytes) {
            for message in &mut packet.messages {
                message.mark_ambiguous("a carriage return sets part of it apart");
            }
        }
        packet
    }

    /// Its receipts will name this principal and this trace.
    pub fn labelled(self, principal: Option<&str>, trace: Option<&str>) -> Self {
        Self {
            principal: principal.map(mcp::recordable),
            trace: trace.map(mcp::recordable),
            ..self
        }
    }

    /// The slot of the request that `side` sent with this id.
    pub(crate) fn slot(&self, side: Side, mut key: IdKey) -> Slot {
        key.scope = if side == Side::Host { self.scope } else { 0 };
        (side, key)
    }

    /// A request of the recorder's own, from [`Inquiry::Send`](crate::Inquiry::Send).
    pub fn own(request: &'a [u8], scope: u64) -> Self {
        Self {
            is_own: true,
            scope,
            ..Self::parse(Side::Host, request)
        }
    }

    pub(crate) fn is_noise(&self) -> bool {
        self.messages
            .iter()
            .all(|message| matches!(message.shape, Shape::Noise { .. }))
    }
}

/// What a transport needs of one message, as the recorder reads it. A batch has an empty one.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Envelope<'a> {
    /// Its id, as it was written.
    pub id: Option<Json<'a>>,
    /// Empty for a response.
    pub method: String,
    /// A request's or a notification's parameters.
    pub params: Option<Json<'a>>,
    /// A response's result.
    pub result: Option<Json<'a>>,
}

impl<'a> Envelope<'a> {
    /// Reads what `from` sent.
    pub fn of(from: Side, bytes: &'a [u8]) -> Self {
        let mut packet = Packet::read(from, bytes);
        if packet.is_batch {
            return Self::default();
        }
        let Some(message) = packet.messages.pop() else {
            return Self::default();
        };
        let id = message.id.and_then(|id| Json::parse(id.raw));
        match message.shape {
            Shape::Call(invocation) | Shape::Ambiguous { invocation, .. } => Self {
                id,
                method: invocation.method,
                params: invocation.params,
                result: None,
            },
            Shape::Response { result, .. } => Self {
                id,
                result,
                ..Self::default()
            },
            Shape::Noise { .. } => Self::default(),
        }
    }

    /// The revision that a request states of itself, as only those of 2026-07-28 and later do.
    pub fn revision(&self) -> Option<String> {
        mcp::revision_of(self.params?)
    }
}

/// Python's and Node's line readers also end a line at a lone carriage return.
fn hides_a_line(bytes: &[u8]) -> bool {
    let bytes = bytes.trim_ascii();
    let is_container =
        |piece| Json::parse(piece).is_some_and(|json| json.is_object() || json.is_array());
    memchr::memchr(b'\r', bytes).is_some() && bytes.split(|&byte| byte == b'\r').any(is_container)
}

impl<'a> Message<'a> {
    fn noise(raw: &'a [u8], reason: &'static str) -> Self {
        Self {
            raw,
            digest: Hash::default(),
            id: None,
            shape: Shape::Noise { reason },
        }
    }

    fn read(from: Side, json: Json<'a>, raw: &'a [u8]) -> Self {
        const KEYS: [&str; 6] = ["method", "id", "params", "result", "error", "jsonrpc"];
        let picked = json.pick(KEYS);
        let [method, id, params, result, error, version] = picked.values;
        let is_log_line = from == Side::Server && version.is_none();
        if is_log_line || [method, id, result, error].iter().all(Option::is_none) {
            return Self::noise(raw, "it is not a JSON-RPC message");
        }
        let id = given(id);
        let (shape, flaw) = match given(method) {
            Some(method) => {
                let (invocation, mut flaw) = Invocation::read(method, params);
                if id.is_none() && mcp::is_request_method(&invocation.method) {
                    flaw.get_or_insert("it is a request without an id".to_owned());
                }
                if given(result).or(given(error)).is_some() {
                    flaw.get_or_insert("it is both a request and a response".to_owned());
                }
                (Shape::Call(invocation), flaw)
            }
            None => Shape::without_method(result, error),
        };
        let mut message = Self {
            raw,
            digest: Hash::default(),
            id: id.map(Id::read),
            shape,
        };
        let ambiguous = picked.ambiguous[..5]
            .iter()
            .position(|is_ambiguous| *is_ambiguous);
        if let Some(reason) = ambiguous.map(|at| repeated(KEYS[at])).or(flaw) {
            message.mark_ambiguous(&reason);
        }
        message
    }

    fn mark_ambiguous(&mut self, reason: &str) {
        let (invocation, is_response) = match &mut self.shape {
            Shape::Call(invocation) => (std::mem::take(invocation), false),
            Shape::Response { .. } => (Invocation::default(), true),
            Shape::Ambiguous { .. } | Shape::Noise { .. } => return,
        };
        self.shape = Shape::Ambiguous {
            invocation,
            reason: reason.to_owned(),
            is_response,
        };
    }
}

/// Some serializers write every field, and null for those that they don't use.
fn given(field: Option<Json<'_>>) -> Option<Json<'_>> {
    field.filter(|field| !field.is_null())
}

impl<'a> Shape<'a> {
    /// Also returns what makes it ambiguous, if anything does.
    fn without_method(result: Option<Json<'a>>, error: Option<Json<'a>>) -> (Self, Option<String>) {
        if result.is_none() && error.is_none() {
            let flaw = "it has neither a method nor a result".to_owned();
            return (Self::Call(Invocation::default()), Some(flaw));
        }
        if given(error).is_none() {
            return (Self::Response { result, error }, None);
        }
        let flaw = given(result).map(|_| "it has both a result and an error".to_owned());
        (
            Self::Response {
                result: None,
                error,
            },
            flaw,
        )
    }
}

impl<'a> Invocation<'a> {
    /// Also returns what makes it ambiguous, if anything does.
    fn read(method: Json<'a>, params: Option<Json<'a>>) -> (Self, Option<String>) {
        let Some(method) = method.string().filter(|method| !method.contains('\0')) else {
            return (
                Self::default(),
                Some("its method is not plain text".to_owned()),
            );
        };
        let mut invocation = Self {
            method,
            name: None,
            params,
        };
        let mut flaw = None;
        if let Some(key) = mcp::target_key(&invocation.method) {
            let picked = params.map(|params| params.pick([key, "arguments"]));
            let target = picked.as_ref().and_then(|picked| picked.values[0]);
            let text = target
                .and_then(Json::string)
                .filter(|text| !text.contains('\0'));
            flaw = match picked.map(|picked| picked.ambiguous) {
                Some([true, _]) => Some(repeated(key)),
                Some([_, true]) => Some(repeated("arguments")),
                _ if params.is_some_and(Json::is_array) => {
                    Some("its params are not an object".to_owned())
                }
                _ if target.is_some() && text.is_none() => {
                    Some(format!("its `{key}` is not plain text"))
                }
                _ => None,
            };
            if key == "name" {
                invocation.name = text;
            }
        }
        (invocation, flaw)
    }
}

fn repeated(key: &str) -> String {
    format!("its `{key}` key is repeated or misspelled")
}

impl<'a> Id<'a> {
    pub(crate) fn read(json: Json<'a>) -> Self {
        let raw = json.raw();
        let is_string = raw.starts_with(b"\"");
        let is_integer = raw
            .iter()
            .all(|byte| byte.is_ascii_digit() || *byte == b'-');
        let text = if is_string {
            json.string()
        } else if is_integer {
            None
        } else {
            let number = str::from_utf8(raw)
                .ok()
                .and_then(|number| number.parse::<f64>().ok());
            number.map(|number| number.to_string())
        };
        let value = Hash::of(text.as_ref().map_or(raw, String::as_bytes));
        Self {
            raw,
            key: IdKey {
                is_string,
                value,
                scope: 0,
            },
        }
    }
}

impl IdKey {
    /// The same id as a string if it is a number, and the other way round.
    pub(crate) fn retyped(self) -> Self {
        Self {
            is_string: !self.is_string,
            ..self
        }
    }
}
