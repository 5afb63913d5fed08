//! One entry in words.

use mcp_receipt_core::{
    Checkpoint, Hash, Manifest, Value,
    body::{Enclosure, GrantRecord, Observation},
};
use mcp_receipt_host::Row;
use mcp_receipt_text::visible;
use mcp_receipt_verify::{
    finding, time,
    words::{clip, count},
};

use super::behaviour;

/// A line of `show`, ready to print.
pub(crate) fn line(row: &Row<'_>) -> String {
    let server = row
        .server
        .as_deref()
        .map(|name| format!("{}: ", clip(name)))
        .unwrap_or_default();
    let (seq, time, kind) = (row.seq, time::format(row.time), clip(row.kind));
    visible(format!("{seq:>6}  {time}  {kind:<10}  {server}{}", detail(row)).trim_end())
        .into_owned()
}

/// It still holds untrusted text.
pub(crate) fn detail(row: &Row<'_>) -> String {
    let field = |key: &str| row.body.get(key);
    let text = |key: &str| clip(field(key).and_then(Value::text).unwrap_or_default());
    let number = |key: &str| field(key).and_then(Value::uint).unwrap_or_default();
    let short = |key: &str| {
        field(key)
            .and_then(Value::hash)
            .as_ref()
            .map(Hash::short)
            .unwrap_or_default()
    };
    let code = || short("server");
    let when = |key: &str, words: String| {
        if field(key).is_some() {
            words
        } else {
            String::new()
        }
    };
    let target: Vec<_> = [&row.method, &row.name]
        .into_iter()
        .flatten()
        .map(|part| clip(part))
        .collect();
    let target = target.join(" ")
        + &when("from", format!(" (from the {})", text("from")))
        + &when("own", " (sent by the proxy)".to_owned())
        + &when("principal", format!(" (for {})", text("principal")));
    match row.kind {
        "genesis" => format!("log {}", text("origin")),
        "rotate" => format!("to the key {}", text("key")),
        "checkpoint" => format!("covers {}", count(row.seq, "entry")),
        "session" => {
            let grant = field("grant")
                .and_then(Value::decode::<GrantRecord>)
                .and_then(|mut grant| grant.blocks.pop());
            let grant = grant
                .map(|block| format!(", under grant {}", block.id.short()))
                .unwrap_or_default();
            let barred = when("barred", format!(", not started: {}", text("barred")));
            let marks =
                ["partial", "asserted", "reencoded"].map(|mark| when(mark, format!(", {mark}")));
            let sandbox = field("sandbox")
                .and_then(Value::decode::<Enclosure>)
                .map(|sandbox| {
                    format!(
                        ", {} by {}",
                        if sandbox.enforced.is_empty() {
                            "observed"
                        } else {
                            "confined"
                        },
                        clip(&sandbox.by)
                    )
                });
            format!(
                "code {}{}{}{grant}{barred}",
                code(),
                marks.concat(),
                sandbox.unwrap_or_default()
            )
        }
        "observation" => row
            .body
            .decode::<Observation>()
            .map_or_else(String::new, |seen| {
                behaviour::attempt(&seen) + &mcp_receipt_verify::finding::during(&seen.calls)
            }),
        "revocation" => format!(
            "of grant {}{}{}",
            short("grant"),
            when("by", format!(", by {}", text("by"))),
            when("reason", format!(": {}", text("reason")))
        ),
        "tape" => "what the guest got from outside".to_owned(),
        "spent" => format!(
            "{} under grant {}",
            count(number("calls"), "call"),
            short("grant")
        ),
        "baseline" => format!("code {}", code()),
        "update" => format!("the files or the endpoint changed: code {}", code()),
        "close" => text("reason").into_owned(),
        "call" => {
            target
                + &when(
                    "continues",
                    format!(", continuing entry {}", number("continues")),
                )
        }
        "refusal" => format!("{target} refused: {}", text("reason"))
            .trim_start()
            .to_owned(),
        "result" => {
            let took = row
                .took
                .map(|micros| format!(", {:.1} ms", micros as f64 / 1000.0))
                .unwrap_or_default();
            format!(
                "{target} -> {} (entry {}{took})",
                text("outcome"),
                number("call")
            )
        }
        "notice" if row.method.is_none() => format!("a response to no open call{target}"),
        "notice" => target,
        "surface" if field("list").is_none() => {
            when("version", format!("reports version {}", text("version")))
        }
        "surface" => {
            let items = field("items")
                .and_then(Value::decode::<Vec<(String, Hash)>>)
                .unwrap_or_default();
            format!(
                "{} gave {}",
                text("list"),
                count(items.len() as u64, "definition")
            )
        }
        "definition" if field("json").is_some() => text("json").into_owned(),
        "approval" => format!(
            "through entry {}, by {}{}",
            number("through"),
            text("by"),
            when("reason", format!(": {}", text("reason")))
        ),
        "variance" => {
            let pointers = field("pointers")
                .and_then(Value::decode::<Vec<String>>)
                .unwrap_or_default();
            format!(
                "{} may have any value at {}{}{}",
                text("item"),
                clip(&finding::pointers(&pointers)),
                when("by", format!(", by {}", text("by"))),
                when("reason", format!(": {}", text("reason")))
            )
        }
        "cosignature" => {
            let note = field("note").and_then(Value::decode::<Checkpoint>);
            format!(
                "by {}, of {}",
                text("witness"),
                count(note.map_or(0, |note| note.size()), "entry")
            )
        }
        "erasure" => {
            let runs = field("entries")
                .and_then(Value::decode::<Vec<(u64, u64)>>)
                .unwrap_or_default();
            let runs: Vec<String> = runs
                .iter()
                .take(20)
                .map(|(first, last)| format!("{first}-{last}"))
                .collect();
            let reason = when("reason", format!(": {}", text("reason")));
            format!(
                "of the messages of entries {}, by {}{reason}",
                clip(&runs.join(" ")),
                text("by")
            )
        }
        "recovery" => format!(
            "{} moved to {}",
            count(number("length"), "byte"),
            text("file")
        ),
        "definition" => field("code")
            .and_then(Value::decode::<Manifest>)
            .map_or_else(String::new, |code| {
                format!(
                    "code {}: {}, {}",
                    code.digest().short(),
                    clip(&code.main),
                    count(code.parts.len() as u64, "part")
                )
            }),
        _ => String::new(),
    }
}
