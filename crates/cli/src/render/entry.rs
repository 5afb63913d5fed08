//! One entry of `show`, with what earlier entries say about it.

use std::{collections::BTreeMap, fmt, rc::Rc};

use mcp_receipt_core::{Hash, Manifest, Value, VerifiedEntry, body::GrantRecord};
use mcp_receipt_host::text::visible;
use serde::Serialize;

use super::{clip, count};
use crate::time;

/// Calls that a killed proxy left open are never answered, and must not pile up.
const MAX_OPEN_CALLS: usize = 100_000;

#[derive(Default)]
pub(crate) struct Context {
    sessions: BTreeMap<u64, Rc<str>>,
    calls: BTreeMap<u64, OpenCall>,
}

struct OpenCall {
    server: Option<Rc<str>>,
    method: Option<Rc<str>>,
    name: Option<Rc<str>>,
    time: u64,
}

/// Programs rely on these fields in `show --json`.
#[derive(Serialize)]
pub(crate) struct Row<'a> {
    seq: u64,
    pub(crate) time: u64,
    kind: &'a str,
    pub(crate) server: Option<Rc<str>>,
    method: Option<Rc<str>>,
    pub(crate) name: Option<Rc<str>>,
    pub(crate) outcome: Option<&'a str>,
    body: Value<'a>,
    /// Microseconds since the call, for a result.
    #[serde(skip)]
    took: Option<u64>,
}

impl Context {
    pub(crate) fn row<'a>(&mut self, entry: &VerifiedEntry<'a>) -> Row<'a> {
        let (seq, time, kind, body) = (entry.seq(), entry.time(), entry.kind(), entry.body());
        let text = |key: &str| body.get(key).and_then(Value::text);
        let number = |key: &str| body.get(key).and_then(Value::uint);
        let server = number("session").and_then(|session| self.sessions.get(&session)).cloned();
        let mut row = Row {
            seq,
            time,
            kind,
            server,
            method: text("method").map(Rc::from),
            name: None,
            outcome: None,
            body,
            took: None,
        };
        match kind {
            "session" | "approval" | "baseline" => {
                row.server = text("name").map(Rc::from);
                self.sessions.extend(
                    row.server.clone().filter(|_| kind == "session").map(|name| (seq, name)),
                );
            }
            "close" => drop(number("session").map(|session| self.sessions.remove(&session))),
            "refusal" => (row.name, row.outcome) = (text("name").map(Rc::from), Some("refused")),
            "call" => {
                row.name = text("name").map(Rc::from);
                self.calls.insert(
                    seq,
                    OpenCall {
                        server: row.server.clone(),
                        method: row.method.clone(),
                        name: row.name.clone(),
                        time,
                    },
                );
                if self.calls.len() > MAX_OPEN_CALLS {
                    self.calls.pop_first();
                }
            }
            "result" => {
                row.outcome = text("outcome");
                if let Some(call) = number("call").and_then(|call| self.calls.remove(&call)) {
                    (row.server, row.method, row.name) = (call.server, call.method, call.name);
                    row.took = time.checked_sub(call.time);
                }
            }
            _ => {}
        }
        row
    }
}

impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server =
            self.server.as_deref().map(|name| format!("{}: ", clip(name))).unwrap_or_default();
        let line = format!(
            "{:>6}  {}  {:<10}  {server}{}",
            self.seq,
            time::format(self.time),
            clip(self.kind),
            self.detail()
        );
        f.write_str(&visible(line.trim_end()))
    }
}

impl Row<'_> {
    fn detail(&self) -> String {
        let field = |key: &str| self.body.get(key);
        let text = |key: &str| clip(field(key).and_then(Value::text).unwrap_or_default());
        let number = |key: &str| field(key).and_then(Value::uint).unwrap_or_default();
        let short = |key: &str| {
            field(key).and_then(Value::hash).as_ref().map(Hash::short).unwrap_or_default()
        };
        let code = || short("server");
        let when =
            |key: &str, words: String| if field(key).is_some() { words } else { String::new() };
        let target: Vec<_> =
            [&self.method, &self.name].into_iter().flatten().map(|part| clip(part)).collect();
        let target = target.join(" ")
            + &when("from", format!(" (from the {})", text("from")))
            + &when("own", " (sent by the proxy)".to_owned());
        match self.kind {
            "genesis" => format!("log {}", text("origin")),
            "rotate" => format!("to the key {}", text("key")),
            "checkpoint" => format!("covers {}", count(self.seq, "entry")),
            "session" => {
                let grant = field("grant")
                    .and_then(Value::decode::<GrantRecord>)
                    .and_then(|mut grant| grant.blocks.pop());
                let grant = grant
                    .map(|block| format!(", under grant {}", block.id.short()))
                    .unwrap_or_default();
                let barred = when("barred", format!(", not started: {}", text("barred")));
                format!("code {}{}{grant}{barred}", code(), when("partial", ", partial".to_owned()))
            }
            "revocation" => format!(
                "of grant {}{}{}",
                short("grant"),
                when("by", format!(", by {}", text("by"))),
                when("reason", format!(": {}", text("reason")))
            ),
            "spent" => format!("{} under grant {}", count(number("calls"), "call"), short("grant")),
            "baseline" => format!("code {}", code()),
            "update" => format!("the files changed: code {}", code()),
            "close" => text("reason").into_owned(),
            "call" => {
                target + &when("continues", format!(", continuing entry {}", number("continues")))
            }
            "refusal" => format!("{target} refused: {}", text("reason")).trim_start().to_owned(),
            "result" => {
                let took = self
                    .took
                    .map(|micros| format!(", {:.1} ms", micros as f64 / 1000.0))
                    .unwrap_or_default();
                format!("{target} -> {} (entry {}{took})", text("outcome"), number("call"))
            }
            "notice" if self.method.is_none() => format!("a response to no open call{target}"),
            "notice" => target,
            "surface" if field("list").is_none() => {
                when("version", format!("reports version {}", text("version")))
            }
            "surface" => {
                let items = field("items")
                    .and_then(Value::decode::<Vec<(String, Hash)>>)
                    .unwrap_or_default();
                format!("{} gave {}", text("list"), count(items.len() as u64, "definition"))
            }
            "definition" if field("json").is_some() => text("json").into_owned(),
            "approval" => format!(
                "through entry {}, by {}{}",
                number("through"),
                text("by"),
                when("reason", format!(": {}", text("reason")))
            ),
            "recovery" => format!("{} moved to {}", count(number("length"), "byte"), text("file")),
            "definition" => {
                field("code").and_then(Value::decode::<Manifest>).map_or_else(String::new, |code| {
                    format!(
                        "code {}: {}, {}",
                        code.digest().short(),
                        clip(&code.main),
                        count(code.parts.len() as u64, "part")
                    )
                })
            }
            _ => String::new(),
        }
    }
}
