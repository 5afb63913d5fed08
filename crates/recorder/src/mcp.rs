//! The few things that the recorder knows of MCP itself.

use mcp_receipt_core::{Hash, body::Outcome};
use mcp_receipt_json::{Json, canonical};

pub(crate) const PING: &str = "ping";
pub(crate) const DISCOVER: &str = "server/discover";
pub(crate) const INITIALIZED: &str = "notifications/initialized";
pub(crate) const CANCELLED: &str = "notifications/cancelled";
/// The one request of the host's that a server may cancel.
pub(crate) const LISTEN: &str = "subscriptions/listen";
pub(crate) const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";

pub(crate) const SAMPLE: &str = "sampling/createMessage";
pub(crate) const ELICIT: &str = "elicitation/create";
/// The error by which a server sends the user to a URL, in 2025-11-25.
const URL_ELICITATION_REQUIRED: &[u8] = b"-32042";

pub(crate) const META_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub(crate) const META_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub(crate) const META_CLIENT: &str = "io.modelcontextprotocol/clientInfo";
pub(crate) const META_SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

/// A name longer than this is recorded by digest.
const MAX_NAME_BYTES: usize = 64 << 10;
const DIGEST_PREFIX: &str = "sha256:";

/// Under which name a message is counted instead of recorded.
pub(crate) fn counted_as(method: &str) -> Option<&'static str> {
    match method {
        PING => Some("ping"),
        "notifications/progress" => Some("progress"),
        "notifications/message" => Some("log"),
        _ => None,
    }
}

/// Whether a peer might run this method even though no id came with it.
pub(crate) fn is_request_method(method: &str) -> bool {
    const FAMILIES: [&str; 12] = [
        "completion",
        "elicitation",
        "initialize",
        "logging",
        "prompts",
        "resources",
        "roots",
        "sampling",
        "server",
        "subscriptions",
        "tasks",
        "tools",
    ];
    let family = method.split('/').next().unwrap_or_default();
    FAMILIES
        .iter()
        .any(|known| family.eq_ignore_ascii_case(known))
}

/// The parameter that says what a method acts on.
pub(crate) fn target_key(method: &str) -> Option<&'static str> {
    match method {
        "tools/call" | "prompts/get" => Some("name"),
        "resources/read" | "resources/subscribe" => Some("uri"),
        _ if method.starts_with("tasks/") || method.starts_with("notifications/tasks") => {
            Some("taskId")
        }
        _ => None,
    }
}

/// `name`, or its digest if it is too long or could pass for one.
pub fn recordable(name: &str) -> String {
    if name.len() > MAX_NAME_BYTES || is_digest(name) {
        return format!("{DIGEST_PREFIX}{}", Hash::of(name.as_bytes()));
    }
    name.to_owned()
}

/// Whether a recorded name is a digest.
pub(crate) fn is_digest(name: &str) -> bool {
    name.starts_with(DIGEST_PREFIX)
}

/// The member of a result that holds the list which `method` asks for, or the instructions.
pub(crate) fn list_key(method: &str) -> Option<&'static str> {
    Some(match method {
        "tools/list" => "tools",
        "prompts/list" => "prompts",
        "resources/list" => "resources",
        "resources/templates/list" => "resourceTemplates",
        "tasks/list" => "tasks",
        "initialize" | "server/discover" => "instructions",
        _ => return None,
    })
}

/// The methods of the requests inside a server's result, notification or error, each once.
pub(crate) fn asks(body: Option<Json<'_>>, error: Option<Json<'_>>) -> Vec<String> {
    let requests = body
        .iter()
        .flat_map(|body| body.all("inputRequests"))
        .flat_map(|all| all.members().map(|(_, request)| request).chain(all.items()));
    let methods = requests.flat_map(|request| request.all("method"));
    let mut asks: Vec<String> = methods
        .map(|method| recordable(&method.string().unwrap_or_default()))
        .collect();
    let mut codes = error.iter().flat_map(|error| error.all("code"));
    if codes.any(|code| canonical(code) == URL_ELICITATION_REQUIRED) {
        asks.push(ELICIT.to_owned());
    }
    asks.sort();
    asks.dedup();
    asks
}

/// The revision that a request states of itself, as only those of 2026-07-28 and later do.
pub(crate) fn revision_of(params: Json<'_>) -> Option<String> {
    params.get("_meta")?.get(META_VERSION)?.string()
}

/// A request's W3C trace context. Any other text there stays out of the log, which has it in the clear.
pub(crate) fn traceparent(params: Json<'_>) -> Option<String> {
    const DIGITS: [usize; 4] = [2, 32, 16, 2];
    let text = params.get("_meta")?.get("traceparent")?.string()?;
    let is_allowed = |byte| matches!(byte, b'-' | b'0'..=b'9' | b'a'..=b'f');
    (text.bytes().all(is_allowed) && text.split('-').map(str::len).eq(DIGITS)).then_some(text)
}

/// The hashed id of the task that a request or notification is about.
pub(crate) fn task_of(method: &str, params: Option<Json<'_>>) -> Option<Hash> {
    target_key(method)
        .filter(|key| *key == "taskId")
        .and_then(|key| hash_string(params?.get(key)?))
}

/// The hashed id of the task on whose behalf a request is made.
pub(crate) fn related_task(params: Option<Json<'_>>) -> Option<Hash> {
    let related = params?
        .get("_meta")?
        .get("io.modelcontextprotocol/related-task")?;
    hash_string(related.get("taskId")?)
}

/// The hashed state that a further round of a call sends back.
pub(crate) fn round_of(params: Option<Json<'_>>) -> Option<Hash> {
    hash_string(params?.get("requestState")?)
}

/// What a response says, as far as the log cares.
#[derive(Debug)]
pub(crate) struct Answer {
    pub(crate) outcome: Outcome,
    /// The hashed id of a task that it started.
    pub(crate) task: Option<Hash>,
    /// The hashed state that the next round must send back.
    pub(crate) round: Option<Hash>,
    /// The version that the sender reports of itself.
    pub(crate) version: Option<String>,
}

impl Answer {
    pub(crate) fn read(method: &str, result: Option<Json<'_>>) -> Self {
        let mut answer = Self {
            outcome: Outcome::Error,
            task: None,
            round: None,
            version: None,
        };
        let Some(result) = result else { return answer };
        let [
            is_error,
            result_type,
            task,
            task_id,
            state,
            info,
            meta,
            status,
            inner,
        ] = result
            .pick([
                "isError",
                "resultType",
                "task",
                "taskId",
                "requestState",
                "serverInfo",
                "_meta",
                "status",
                "result",
            ])
            .values;
        let finished = |is_error: Option<Json<'_>>| {
            if is_error.is_some_and(Json::is_true) {
                Outcome::ToolError
            } else {
                Outcome::Ok
            }
        };

        let result_type = result_type.and_then(Json::string);
        answer.task = match result_type.as_deref() {
            Some("task") => task_id.and_then(hash_string),
            // Before 2026-07-28 a task came wrapped, and there was no `resultType`.
            None => task.and_then(|task| hash_string(task.get("taskId")?)),
            Some(_) => None,
        };
        answer.outcome = if result_type.as_deref() == Some("input_required") {
            answer.round = state.and_then(hash_string);
            Outcome::Pending
        } else if answer.task.is_some() {
            Outcome::Pending
        } else if matches!(method, "tasks/get" | "tasks/cancel") {
            match status.and_then(Json::string).as_deref() {
                Some("working" | "input_required") => Outcome::Pending,
                Some("failed") => Outcome::Error,
                Some("cancelled") => Outcome::Cancelled,
                _ => finished(inner.and_then(|inner| inner.get("isError"))),
            }
        } else {
            finished(is_error)
        };

        let info = if method == "initialize" { info } else { None };
        let info = info.or_else(|| meta?.get("io.modelcontextprotocol/serverInfo"));
        answer.version = info
            .and_then(|info| info.get("version")?.string())
            .as_deref()
            .map(recordable);
        answer
    }
}

pub(crate) fn hash_string(value: Json<'_>) -> Option<Hash> {
    Some(Hash::of(value.string()?.as_bytes()))
}
