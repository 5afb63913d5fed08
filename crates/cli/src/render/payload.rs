//! What is known of a message, in words.

use mcp_receipt_core::Hash;
use mcp_receipt_host::Payload;
use serde_json::{Value, json};

/// The word that JSON has for it.
pub(crate) fn state(payload: &Payload) -> &'static str {
    match payload {
        Payload::Disclosed(_) => "disclosed",
        Payload::Erased(_) => "erased",
        Payload::NeverKept => "never kept",
        Payload::Missing => "missing",
        Payload::Altered => "altered",
        _ => "withheld",
    }
}

/// Programs rely on these fields.
pub(crate) fn json(field: &str, payload: &Payload) -> Value {
    let mut fields = json!({"field": field, "state": state(payload)});
    match payload {
        Payload::Erased(seq) => fields["erasure"] = json!(seq),
        Payload::Disclosed(own) => {
            fields["message"] = json!(String::from_utf8_lossy(&own.message));
            fields["salt"] = json!(Hash(own.salt));
        }
        _ => {}
    }
    fields
}

pub(crate) fn explain(payload: &Payload) -> String {
    let why = match payload {
        Payload::Disclosed(_) => "it matches the commitment".to_owned(),
        Payload::Erased(seq) => format!("entry {seq} records that"),
        Payload::NeverKept => "the session ran without --keep-payloads".to_owned(),
        Payload::Missing => "it was kept, and no erasure is recorded".to_owned(),
        Payload::Altered => "the kept file is not what the log commits to".to_owned(),
        _ => "the log's owner may have it, and can add it with `bundle --disclose`".to_owned(),
    };
    format!("{}: {why}", state(payload))
}
