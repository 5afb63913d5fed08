//! The errors that stand in for messages. Their form is the same in every revision.

use crate::envelope::Id;

pub(crate) const PARSE_ERROR: i32 = -32700;
pub(crate) const INVALID_REQUEST: i32 = -32600;
pub(crate) const INTERNAL_ERROR: i32 = -32603;
pub(crate) const HEADER_MISMATCH: i32 = -32020;
/// Outside the range that JSON-RPC and MCP reserve.
pub(crate) const UNAPPROVED: i32 = -31000;
pub(crate) const DENIED: i32 = -31001;

pub(crate) fn withheld(reason: &str) -> String {
    format!("withheld the response to a call that ran, because it can't be recorded: {reason}")
}

pub(crate) fn unrecorded(reason: &str) -> String {
    format!("refused this call, because it can't be recorded: {reason}")
}

/// Echoes the id byte for byte.
pub(crate) fn error(id: Option<Id<'_>>, code: i32, message: &str) -> Vec<u8> {
    error_for(id.map(|id| id.raw), code, message)
}

pub(crate) fn error_for(id: Option<&[u8]>, code: i32, message: &str) -> Vec<u8> {
    let error = serde_json::json!({ "code": code, "message": format!("mcp-receipt {message}") });
    let id = id.filter(|raw| can_echo(raw)).unwrap_or(b"null");
    [
        br#"{"jsonrpc":"2.0","id":"#,
        id,
        br#","error":"#,
        error.to_string().as_bytes(),
        b"}",
    ]
    .concat()
}

/// An array or object as id could hold a whole message.
pub(crate) fn can_echo(id: &[u8]) -> bool {
    !matches!(id.first(), Some(b'[' | b'{'))
}

pub(crate) fn join(is_batch: bool, messages: &[impl AsRef<[u8]>]) -> Option<Vec<u8>> {
    if messages.is_empty() {
        return None;
    }
    let joined = messages
        .iter()
        .map(AsRef::as_ref)
        .collect::<Vec<_>>()
        .join(&b',');
    if is_batch {
        Some([b"[", joined.as_slice(), b"]"].concat())
    } else {
        Some(joined)
    }
}
