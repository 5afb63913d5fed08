//! An entry, with what earlier entries say about it.

use std::{collections::BTreeMap, sync::Arc};

use mcp_receipt_core::{
    Hash, Value, VerifiedEntry,
    body::{self, Body},
};
use serde::Serialize;

/// Calls that a killed proxy left open are never answered, and must not pile up.
const MAX_OPEN_CALLS: usize = 100_000;

/// One entry, with the server and the call that it belongs to. It serializes as a line of
/// `mcp-receipt show --json`. Its texts are untrusted.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Row<'a> {
    /// Its place in the log.
    pub seq: u64,
    /// Microseconds since 1970, as the writer claimed.
    pub time: u64,
    /// Such as `call`.
    pub kind: &'a str,
    /// The server's name.
    pub server: Option<Arc<str>>,
    /// The JSON-RPC method.
    pub method: Option<Arc<str>>,
    /// The tool or prompt.
    pub name: Option<Arc<str>>,
    /// How the call ended, for a result; `refused` for a refusal.
    pub outcome: Option<&'a str>,
    /// The entry's own fields.
    pub body: Value<'a>,
    /// The server digest, for a receipt.
    #[serde(skip)]
    pub digest: Option<Hash>,
    /// The `seq` of its session.
    #[serde(skip)]
    pub session: Option<u64>,
    /// The `seq` of the call, for a call or a result.
    #[serde(skip)]
    pub call: Option<u64>,
    /// Microseconds since the call, for a result.
    #[serde(skip)]
    pub took: Option<u64>,
}

/// Turns a log's entries, taken in order, into rows.
#[derive(Debug, Default)]
pub struct Rows {
    sessions: BTreeMap<u64, Arc<str>>,
    calls: BTreeMap<u64, OpenCall>,
}

#[derive(Debug)]
struct OpenCall {
    names: [Option<Arc<str>>; 3],
    digest: Option<Hash>,
    session: Option<u64>,
    time: u64,
}

impl Rows {
    /// The row of the next entry.
    pub fn next<'a>(&mut self, entry: &VerifiedEntry<'a>) -> Row<'a> {
        let (seq, time, kind, body) = (entry.seq(), entry.time(), entry.kind(), entry.body());
        let text = |key: &str| body.get(key).and_then(Value::text);
        let number = |key: &str| body.get(key).and_then(Value::uint);
        let session = number("session");
        let mut row = Row {
            seq,
            time,
            kind,
            server: session
                .and_then(|session| self.sessions.get(&session))
                .cloned(),
            method: text("method").map(Arc::from),
            name: None,
            outcome: None,
            body,
            digest: body.get("server").and_then(Value::hash),
            session,
            call: None,
            took: None,
        };
        match kind {
            body::Session::KIND => {
                (row.server, row.session) = (text("name").map(Arc::from), Some(seq));
                self.sessions
                    .extend(row.server.clone().map(|name| (seq, name)));
            }
            body::Approval::KIND | body::Variance::KIND | body::Baseline::KIND => {
                row.server = text("name").map(Arc::from)
            }
            body::Close::KIND => drop(session.map(|session| self.sessions.remove(&session))),
            body::Refusal::KIND => {
                (row.name, row.outcome) = (text("name").map(Arc::from), Some("refused"))
            }
            body::Call::KIND => {
                (row.name, row.call) = (text("name").map(Arc::from), Some(seq));
                let names = [&row.server, &row.method, &row.name].map(Clone::clone);
                self.calls.insert(
                    seq,
                    OpenCall {
                        names,
                        digest: row.digest,
                        session,
                        time,
                    },
                );
                if self.calls.len() > MAX_OPEN_CALLS {
                    self.calls.pop_first();
                }
            }
            body::CallResult::KIND => {
                (row.outcome, row.call) = (text("outcome"), number("call"));
                if let Some(call) = row.call.and_then(|call| self.calls.remove(&call)) {
                    [row.server, row.method, row.name] = call.names;
                    (row.digest, row.session) = (call.digest, call.session);
                    row.took = time.checked_sub(call.time);
                }
            }
            _ => {}
        }
        row
    }
}
