//! The part of `status` that is about held servers.

use std::path::Path;

use mcp_receipt_core::drift::Drift;
use mcp_receipt_host::Home;
use mcp_receipt_releases::Copy;
use mcp_receipt_text::server_command;
use mcp_receipt_verify::{time, words::clip};
use serde_json::{Value, json};

use crate::{
    held::{self, Held},
    output::Failure,
};

/// The lines, which still hold untrusted text, and a JSON object for each server of `log`.
pub(crate) fn of(
    home: &Home,
    log: &Path,
    drift: &Drift,
) -> Result<(Vec<String>, Vec<Value>), Failure> {
    let store = held::store(home);
    let only_blocked = held::only_blocked(home, log)?;
    let mut lines = Vec::new();
    let mut described = Vec::new();
    for server in held::all(home, Some(log))? {
        let holding = &server.holding;
        if only_blocked.contains(&holding.name) {
            continue;
        }
        let running = store.open(&holding.running)?;
        let staged = store.open(&holding.staged)?;
        let waiting = staged.filter(|copy| !drift.rejects(&copy.fetched()));
        lines.push(headline(&server, running.as_ref()));
        lines.extend(next_steps(
            &server,
            running.as_ref(),
            waiting.as_ref(),
            drift,
        ));
        lines.extend(
            server
                .note_on_displaced(home)
                .map(|note| format!("  {note}")),
        );
        // Programs rely on these fields.
        described.push(json!({
            "name": holding.name,
            "held": holding.holds,
            "running": running.as_ref().map(copy_json),
            "waiting": waiting.as_ref().map(copy_json),
            "previous": store.open(&holding.previous)?.as_ref().map(copy_json),
            "checked": holding.checked.as_ref().map(|(_, time)| time),
            "asks_for": holding.asks_for_another().then_some(&holding.order.spec.packages),
        }));
    }
    for name in only_blocked {
        lines.push(format!(
            "{}: can't be held, {}",
            clip(&name),
            why_unheld(drift, &name)
        ));
        described.push(json!({"name": name, "held": false}));
    }
    Ok((lines, described))
}

fn why_unheld(drift: &Drift, name: &str) -> String {
    let server = drift.servers().get(name);
    let code = server.and_then(|server| server.codes.get(&server.current));
    match code.and_then(|code| code.partial.first()) {
        Some(reason) => format!(
            "and changes to its code MAY NOT BE BLOCKED either: {}",
            clip(reason)
        ),
        None => {
            "since npx, uvx or a container engine doesn't fetch it; it is treated as under block"
                .to_owned()
        }
    }
}

fn headline(server: &Held, running: Option<&Copy>) -> String {
    let holding = &server.holding;
    let copy = match running {
        Some(copy) => format!(
            "runs {}, fetched {}",
            clip(copy.label()),
            time::ago(copy.time())
        ),
        None => "has no accepted copy to run".to_owned(),
    };
    let checked = match &holding.checked {
        Some((_, checked)) => format!("last checked {}", time::ago(*checked)),
        None => "never checked".to_owned(),
    };
    let mode = if holding.holds { "" } else { " (under block)" };
    format!("{}{mode}: {copy}, {checked}", clip(&holding.name))
}

fn next_steps(
    server: &Held,
    running: Option<&Copy>,
    waiting: Option<&Copy>,
    drift: &Drift,
) -> Vec<String> {
    let holding = &server.holding;
    let command = |verb| server_command(verb, &holding.name, server.named_log());
    let mut lines = Vec::new();
    if running.is_some_and(|copy| drift.rejects(&copy.digest())) {
        lines.push(format!(
            "  that was REJECTED, so it won't start: {}",
            command("rollback")
        ));
    }
    if holding.is_ahead() {
        lines.push(
            "  the release that you chose is not in the lock yet: mcp-receipt lock --out FILE"
                .to_owned(),
        );
    }
    if let Some(note) = server.note_on_other_version() {
        lines.push(format!("  {note}"));
    } else if let Some(copy) = waiting {
        let label = clip(copy.label());
        lines.push(if drift.approves(&copy.fetched()) {
            format!(
                "  {label} is approved, but not installed yet: {}",
                command("approve")
            )
        } else {
            format!(
                "  {label} waits, staged {}: {}",
                time::ago(copy.time()),
                command("review")
            )
        });
    }
    lines
}

fn copy_json(copy: &Copy) -> Value {
    json!({
        "label": copy.label(),
        "digest": copy.digest(),
        "time": copy.time(),
        "folder": copy.tree().to_string_lossy(),
    })
}
