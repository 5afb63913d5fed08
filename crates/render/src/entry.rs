//! One entry in words.

use std::borrow::Cow;

use mcp_receipt_core::{
    Checkpoint, Hash, Manifest, Value,
    body::{Enclosure, GrantRecord, Observation},
};
use mcp_receipt_text::Row;
use mcp_receipt_text::visible;
use mcp_receipt_verify::{
    finding, releases, time,
    words::{clip, count},
};

use super::{
    behaviour,
    taint::{self, Marks},
};

/// A line of `show`, ready to print.
pub fn line(row: &Row<'_>) -> String {
    let server = row
        .server
        .as_deref()
        .map(|name| format!("{}: ", clip(name)))
        .unwrap_or_default();
    let seq = row.seq;
    let time = time::format(row.time);
    let kind = clip(row.kind);
    visible(format!("{seq:>6}  {time}  {kind:<10}  {server}{}", detail(row)).trim_end())
        .into_owned()
}

/// It still holds untrusted text.
pub fn detail(row: &Row<'_>) -> String {
    let body = Fields(row.body);
    match row.kind {
        "genesis" => format!("log {}", body.text("origin")),
        "rotate" => format!("to the key {}", body.text("key")),
        "checkpoint" => format!("covers {}", count(row.seq, "entry")),
        "session" => session(body),
        "observation" => observation(body),
        "revocation" => format!("of grant {}{}", body.short("grant"), attribution(body)),
        "tape" => "what the guest got from outside".to_owned(),
        "spent" => spent(body),
        "taint" => tainting(body),
        "taint-clear" => clearing(body),
        "baseline" => format!("code {}", body.short("server")),
        "pending" => pending(body),
        "awaited" => format!(
            "{}, from entry {} of an earlier log",
            target(row),
            body.number("entry")
        ),
        "tasks" => "that were started under grants in an earlier log".to_owned(),
        "archive" => format!("goes on in the log {}", body.text("successor")),
        "shown" => format!("what a client last got from {}", body.text("list")),
        "update" => format!(
            "the files or the endpoint changed: code {}",
            body.short("server")
        ),
        "close" => body.text("reason").into_owned(),
        "call" => call(row),
        "refusal" => refusal(row),
        "result" => result(row),
        "notice" if row.method.is_none() => format!("a response to no open call{}", target(row)),
        "notice" => target(row),
        "surface" => surface(body),
        "definition" => definition(body),
        "approval" | "narrow-approval" => approval(body),
        "release" => body
            .0
            .decode()
            .as_ref()
            .map(releases::step)
            .unwrap_or_default(),
        "variance" => variance(body),
        "cosignature" => cosignature(body),
        "erasure" => erasure(body),
        "recovery" => recovery(body),
        _ => String::new(),
    }
}

/// An entry's body, in which a field that is missing or of another type reads as empty.
#[derive(Clone, Copy)]
struct Fields<'a>(Value<'a>);

impl<'a> Fields<'a> {
    fn get(self, key: &str) -> Option<Value<'a>> {
        self.0.get(key)
    }

    fn has(self, key: &str) -> bool {
        self.get(key).is_some()
    }

    fn text(self, key: &str) -> Cow<'a, str> {
        clip(self.get(key).and_then(Value::text).unwrap_or_default())
    }

    fn number(self, key: &str) -> u64 {
        self.get(key).and_then(Value::uint).unwrap_or_default()
    }

    fn short(self, key: &str) -> String {
        let hash = self.get(key).and_then(Value::hash);
        hash.as_ref().map(Hash::short).unwrap_or_default()
    }

    /// `lead` and the field's text, or nothing without that field.
    fn clause(self, lead: &str, key: &str) -> String {
        if self.has(key) {
            format!("{lead}{}", self.text(key))
        } else {
            String::new()
        }
    }
}

/// The method and the tool of a message, and who sent it.
fn target(row: &Row<'_>) -> String {
    let body = Fields(row.body);
    let names: Vec<_> = [&row.method, &row.name]
        .into_iter()
        .flatten()
        .map(|part| clip(part))
        .collect();
    let mut target = names.join(" ");
    if body.has("own") {
        target += " (sent by the proxy)";
    } else if body.has("from") {
        target += &format!(" (from the {})", body.text("from"));
    }
    if body.has("principal") {
        target += &format!(" (for {})", body.text("principal"));
    }
    target
}

fn attribution(body: Fields<'_>) -> String {
    body.clause(", by ", "by") + &body.clause(": ", "reason")
}

fn session(body: Fields<'_>) -> String {
    let mut text = format!("code {}", body.short("server"));
    for mark in ["partial", "asserted", "reencoded"] {
        if body.has(mark) {
            text += &format!(", {mark}");
        }
    }
    if let Some(sandbox) = body.get("sandbox").and_then(Value::decode::<Enclosure>) {
        let verb = if sandbox.enforced.is_empty() {
            "observed"
        } else {
            "confined"
        };
        text += &format!(", {verb} by {}", clip(&sandbox.by));
    }
    if let Some(grant) = body.get("grant").and_then(Value::decode::<GrantRecord>)
        && let Some(block) = grant.blocks.last()
    {
        text += &format!(", under grant {}", block.id.short());
        for marks in Marks::recorded(&grant).lines() {
            text += &format!(", {}", clip(&marks));
        }
    }
    if body.has("resumes") {
        text += ", going on from an earlier log";
    }
    text + &body.clause(", not started: ", "barred")
}

fn pending(body: Fields<'_>) -> String {
    let what = ["code", "definitions", "behaviour"]
        .into_iter()
        .find(|key| body.has(key));
    format!(
        "a change of {}, with code {}, found {} in an earlier log",
        what.unwrap_or_default(),
        body.short("server"),
        time::format(body.number("earlier"))
    )
}

fn observation(body: Fields<'_>) -> String {
    match body.0.decode::<Observation>() {
        Some(seen) => behaviour::attempt(&seen) + &finding::during(&seen.calls),
        None => String::new(),
    }
}

fn spent(body: Fields<'_>) -> String {
    let calls = count(body.number("calls"), "call");
    format!("{calls} under grant {}", body.short("grant"))
}

fn tainting(body: Fields<'_>) -> String {
    let scope = taint::whose(body.get("principal").and_then(Value::text));
    let mut text = format!("of {scope}{}", body.clause(", by ", "tool"));
    if body.has("call") {
        text += &format!(" (entry {})", body.number("call"));
    }
    text
}

fn clearing(body: Fields<'_>) -> String {
    let scope = match body.get("principal").and_then(Value::text) {
        Some(principal) => taint::whose(Some(principal)),
        None => "every scope".to_owned(),
    };
    format!("of {scope}{}", attribution(body))
}

fn call(row: &Row<'_>) -> String {
    let body = Fields(row.body);
    let mut text = target(row);
    if body.has("continues") {
        text += &format!(", continuing entry {}", body.number("continues"));
    }
    text
}

fn refusal(row: &Row<'_>) -> String {
    let reason = Fields(row.body).text("reason");
    let text = format!("{} refused: {reason}", target(row));
    text.trim_start().to_owned()
}

fn result(row: &Row<'_>) -> String {
    let body = Fields(row.body);
    let took = row
        .took
        .map(|micros| format!(", {:.1} ms", micros as f64 / 1000.0))
        .unwrap_or_default();
    format!(
        "{} -> {} (entry {}{took})",
        target(row),
        body.text("outcome"),
        body.number("call")
    )
}

fn surface(body: Fields<'_>) -> String {
    if !body.has("list") {
        return body.clause("reports version ", "version");
    }
    let items: Vec<(String, Hash)> = body
        .get("items")
        .and_then(Value::decode)
        .unwrap_or_default();
    let definitions = count(items.len() as u64, "definition");
    format!("{} gave {definitions}", body.text("list"))
}

fn definition(body: Fields<'_>) -> String {
    if body.has("json") {
        return body.text("json").into_owned();
    }
    let Some(code) = body.get("code").and_then(Value::decode::<Manifest>) else {
        return String::new();
    };
    format!(
        "code {}: {}, {}",
        code.digest().short(),
        clip(&code.main),
        count(code.parts.len() as u64, "part")
    )
}

fn approval(body: Fields<'_>) -> String {
    format!(
        "through entry {}, by {}{}",
        body.number("through"),
        body.text("by"),
        body.clause(": ", "reason")
    )
}

fn variance(body: Fields<'_>) -> String {
    let pointers: Vec<String> = body
        .get("pointers")
        .and_then(Value::decode)
        .unwrap_or_default();
    format!(
        "{} may have any value at {}{}",
        body.text("item"),
        clip(&finding::pointers(&pointers)),
        attribution(body)
    )
}

fn cosignature(body: Fields<'_>) -> String {
    let note = body.get("note").and_then(Value::decode::<Checkpoint>);
    let entries = count(note.map_or(0, |note| note.size()), "entry");
    format!("by {}, of {entries}", body.text("witness"))
}

fn erasure(body: Fields<'_>) -> String {
    let runs: Vec<(u64, u64)> = body
        .get("entries")
        .and_then(Value::decode)
        .unwrap_or_default();
    let runs: Vec<String> = runs
        .iter()
        .take(20)
        .map(|(first, last)| format!("{first}-{last}"))
        .collect();
    format!(
        "of the messages of entries {}, by {}{}",
        clip(&runs.join(" ")),
        body.text("by"),
        body.clause(": ", "reason")
    )
}

fn recovery(body: Fields<'_>) -> String {
    let bytes = count(body.number("length"), "byte");
    format!("{bytes} moved to {}", body.text("file"))
}
