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
    server: Option<Arc<str>>,
    method: Option<Arc<str>>,
    name: Option<Arc<str>>,
    digest: Option<Hash>,
    session: Option<u64>,
    time: u64,
}

impl Rows {
    /// The row of the next entry.
    pub fn next<'a>(&mut self, entry: &VerifiedEntry<'a>) -> Row<'a> {
        let body = entry.body();
        let text = |key: &str| body.get(key).and_then(Value::text);
        let number = |key: &str| body.get(key).and_then(Value::uint);
        let session = number("session");
        let name = || text("name").map(Arc::from);
        // To look for a field is to step over all the items of a listing.
        let may_be_receipt = entry.kind() != body::Surface::KIND;
        let of_receipt = |key: &str| may_be_receipt.then(|| body.get(key)).flatten();
        let mut row = Row {
            seq: entry.seq(),
            time: entry.time(),
            kind: entry.kind(),
            server: session
                .and_then(|session| self.sessions.get(&session))
                .cloned(),
            method: of_receipt("method").and_then(Value::text).map(Arc::from),
            name: None,
            outcome: None,
            body,
            digest: of_receipt("server").and_then(Value::hash),
            session,
            call: None,
            took: None,
        };
        match row.kind {
            "genesis" => *self = Self::default(),
            body::Session::KIND => {
                row.server = name();
                self.open_session(&mut row);
            }
            body::Approval::KIND
            | body::NarrowApproval::KIND
            | body::Release::KIND
            | body::Variance::KIND
            | body::Baseline::KIND
            | body::Taint::KIND
            | "shown"
            | "pending" => row.server = name(),
            body::Close::KIND => self.close_session(&row),
            body::Refusal::KIND => {
                row.name = name();
                row.outcome = Some("refused");
            }
            body::Call::KIND | body::Awaited::KIND => {
                row.name = name();
                self.open_call(&mut row);
            }
            body::CallResult::KIND => {
                row.outcome = text("outcome");
                row.call = number("call");
                self.close_call(&mut row);
            }
            _ => {}
        }
        row
    }

    fn open_session(&mut self, row: &mut Row<'_>) {
        row.session = Some(row.seq);
        if let Some(name) = &row.server {
            self.sessions.insert(row.seq, name.clone());
        }
    }

    fn close_session(&mut self, row: &Row<'_>) {
        if let Some(session) = row.session {
            self.sessions.remove(&session);
        }
    }

    fn open_call(&mut self, row: &mut Row<'_>) {
        row.call = Some(row.seq);
        let call = OpenCall {
            server: row.server.clone(),
            method: row.method.clone(),
            name: row.name.clone(),
            digest: row.digest,
            session: row.session,
            time: row.time,
        };
        self.calls.insert(row.seq, call);
        if self.calls.len() > MAX_OPEN_CALLS {
            self.calls.pop_first();
        }
    }

    /// Fills a result's row in from its call.
    fn close_call(&mut self, row: &mut Row<'_>) {
        let Some(call) = row.call.and_then(|call| self.calls.remove(&call)) else {
            return;
        };
        row.server = call.server;
        row.method = call.method;
        row.name = call.name;
        row.digest = call.digest;
        row.session = call.session;
        row.took = row.time.checked_sub(call.time);
    }
}
