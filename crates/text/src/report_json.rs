//! `verify --json`. Programs rely on these fields: add, but never rename or remove.

use std::path::Path;

use mcp_receipt_core::{Checkpoint, Held, Report};
use serde_json::{Value, json};

/// The object that `mcp-receipt verify --json` prints for the file `log`.
pub fn report_json(log: &Path, report: &Report) -> Value {
    let follows = |note: &Checkpoint| {
        json!({
            "predecessor": report.predecessor,
            "origin": note.origin(),
            "size": note.size(),
            "root": note.root().to_base64(),
        })
    };
    let anchor = report.anchor.as_ref().map(|held| {
        let source = if matches!(held, Held::Remembered(_)) {
            "remembered"
        } else {
            "given"
        };
        json!({"size": held.checkpoint().size(), "source": source})
    });
    let servers = report.servers.servers().iter().map(|(name, server)| {
        let code = server.codes.get(&server.current);
        json!({
            "name": name,
            "digest": server.current,
            "partial": code.map(|code| &code.partial),
            "asserted": code.map(|code| code.asserted),
            "sessions": server.sessions,
        })
    });
    json!({
        "file": log.to_string_lossy(),
        "status": report.status,
        "exit_code": report.verdict().exit_code(),
        "objections": report.objections(),
        "form": report.form,
        "size": report.size,
        "period": report.period,
        "ends_early": report.ends_early(),
        "gaps": report.gaps,
        "unaccounted": report.unaccounted,
        "refuted": report.refuted,
        "served": report.served,
        "strict": report.strict,
        "exceptions": report.exceptions,
        "together": report.together,
        "witnessed": report.witnessed,
        "drift_evaluated": report.form.shows_drift(),
        "entries": report.entries,
        "origin": report.origin,
        "root": report.root.to_base64(),
        "signer": {"key": report.keys.last(), "trusted": report.trusted, "succession": report.keys, "rotated_to": report.rotated_to},
        "problem": report.problem,
        "drift": report.drift,
        "releases": report.servers.releases(),
        "approvals": report.servers.approvals(),
        "taint": report.taint,
        "anchor": anchor,
        "follows": report.follows.as_ref().map(follows),
        "successor": report.successor,
        "unfinished_bytes": report.unfinished_bytes,
        "kinds": report.kinds,
        "tool_calls": report.tool_calls,
        "housekeeping": report.housekeeping,
        "servers": servers.collect::<Vec<_>>(),
        "warnings": report.warnings,
        "warning_count": report.warning_count,
    })
}
