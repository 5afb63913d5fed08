//! Receipts and drift as events of the Open Cybersecurity Schema Framework.

use mcp_receipt_core::drift::Finding;
use mcp_receipt_host::Row;
use mcp_receipt_verify::finding;
use serde_json::{Value, json};

use super::entry;

const VERSION: &str = "1.3.0";
const API_ACTIVITY: u64 = 6003;
const DETECTION_FINDING: u64 = 2004;
const CREATE: u64 = 1;
const OTHER: u64 = 99;

const INFORMATIONAL: u8 = 1;
const LOW: u8 = 2;
const MEDIUM: u8 = 3;

/// None for an entry that is no receipt.
pub(crate) fn receipt(origin: &str, row: &Row<'_>) -> Option<Value> {
    let (status, severity) = match (row.kind, row.outcome) {
        ("call", _) | ("result", Some("pending")) => (0, INFORMATIONAL),
        ("result", Some("ok")) => (1, INFORMATIONAL),
        ("result", _) => (2, LOW),
        ("refusal", _) => (2, MEDIUM),
        _ => return None,
    };
    let server = row.server.as_deref().unwrap_or("unknown");
    let is_from_server = row.body.get("from").is_some();
    let source = if is_from_server { server } else { "host" };
    let destination = if is_from_server { "host" } else { server };
    let id = |seq: u64| format!("{origin}#{seq}");
    let mut event = event(origin, API_ACTIVITY, OTHER, row.seq, row.time, id(row.seq));
    event["metadata"]["correlation_uid"] = id(row.call.unwrap_or(row.seq)).into();
    let mut service = json!({"name": server});
    extend(&mut service, json!({"uid": row.digest}));
    extend(
        &mut event,
        json!({
            "activity_name": row.kind,
            "severity_id": severity,
            "status_id": status,
            "status_code": row.outcome,
            "status_detail": row.body.get("reason"),
            "message": entry::detail(row),
            "duration": row.took.map(|micros| micros / 1000),
            "actor": {"app_name": source},
            "src_endpoint": {"name": source},
            "dst_endpoint": {"name": destination},
            "api": {"operation": row.method.as_deref().unwrap_or("unknown"), "service": service},
            "resources": row.name.as_deref().map(|name| [json!({"name": name})]),
            "unmapped": serde_json::to_value(row.body).ok(),
        }),
    );
    Some(event)
}

pub(crate) fn finding(origin: &str, drift: &Finding) -> Value {
    let id = format!("{origin}#{}-drift", drift.seq);
    let title = finding::change(drift);
    let mut event = event(
        origin,
        DETECTION_FINDING,
        CREATE,
        drift.seq,
        drift.time,
        id.clone(),
    );
    extend(
        &mut event,
        json!({
            "severity_id": if drift.approved { INFORMATIONAL } else { MEDIUM },
            // Resolved, or new.
            "status_id": if drift.approved { 4 } else { 1 },
            "message": title,
            "finding_info": {"uid": id, "title": title, "desc": finding::gist(drift)},
            "resources": [{"name": drift.server, "uid": drift.to}],
            "unmapped": drift,
        }),
    );
    event
}

fn event(origin: &str, class: u64, activity: u64, seq: u64, time: u64, id: String) -> Value {
    let product = json!({"name": "mcp-receipt", "vendor_name": "mcp-receipt", "version": env!("CARGO_PKG_VERSION")});
    json!({
        "category_uid": class / 1000,
        "class_uid": class,
        "activity_id": activity,
        "type_uid": class * 100 + activity,
        "time": time / 1000,
        "metadata": {"version": VERSION, "product": product, "log_name": origin, "sequence": seq, "uid": id},
    })
}

/// The schema has no nulls.
fn extend(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more.into_iter().filter(|(_, value)| !value.is_null()));
    }
}
