//! Just enough of an MCP client to list and call, in either era.

use std::{
    io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

const LISTS: [(&str, &str); 3] = [
    ("tools/list", "tools"),
    ("prompts/list", "prompts"),
    ("resources/templates/list", "resourceTemplates"),
];
const MAX_PAGES: usize = 1000;

pub(super) struct Client {
    output: PipeWriter,
    messages: mpsc::Receiver<Value>,
    patience: Duration,
    requests: u64,
    answered: u64,
    /// What each request carries, if the server speaks only the modern revision.
    meta: Option<Value>,
}

/// The texts are untrusted.
#[derive(Default)]
pub(super) struct Visit {
    /// Each as its list's key and its name.
    pub(super) advertised: Vec<(&'static str, String)>,
    /// Each tool that was called, and what went wrong if something did.
    pub(super) calls: Vec<(String, Option<String>)>,
    pub(super) problem: Option<String>,
}

impl Client {
    pub(super) fn new(
        input: PipeReader,
        output: PipeWriter,
        patience: Duration,
    ) -> io::Result<Self> {
        let (sender, messages) = mpsc::sync_channel(1);
        thread::Builder::new().spawn(move || {
            // To the end, even if nobody listens, so that the proxy is never stuck on us.
            for line in BufReader::new(input).split(b'\n').map_while(Result::ok) {
                drop(serde_json::from_slice(&line).map(|message| sender.send(message)));
            }
        })?;
        Ok(Self {
            output,
            messages,
            patience,
            requests: 0,
            answered: 0,
            meta: None,
        })
    }

    /// Fails if the server doesn't get as far as its greeting.
    pub(super) fn visit(mut self, calls: &[(String, Value)]) -> Result<Visit, String> {
        self.greet()?;
        let mut visit = Visit::default();
        for (method, key) in LISTS {
            let mut params = json!({});
            for _ in 0..MAX_PAGES {
                // A server needn't have each list.
                let Ok(page) = self.request(method, params.clone()) else {
                    break;
                };
                let names = page[key]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|item| item["name"].as_str());
                visit
                    .advertised
                    .extend(names.map(|name| (key, name.to_owned())));
                if page["nextCursor"].is_null() || page["nextCursor"] == params["cursor"] {
                    break;
                }
                params = json!({"cursor": page["nextCursor"]});
            }
        }
        for (tool, arguments) in calls {
            let failure =
                match self.request("tools/call", json!({"name": tool, "arguments": arguments})) {
                    Ok(result) => (result["isError"] == true).then(|| {
                        result["content"][0]["text"]
                            .as_str()
                            .unwrap_or("an error")
                            .to_owned()
                    }),
                    Err(why) => Some(why),
                };
            if self.answered != self.requests {
                visit
                    .problem
                    .get_or_insert(format!("`{tool}` got no response"));
            }
            visit.calls.push((tool.clone(), failure));
        }
        Ok(visit)
    }

    fn greet(&mut self) -> Result<(), String> {
        let info = json!({"name": "mcp-receipt", "version": env!("CARGO_PKG_VERSION")});
        let greeting =
            json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info});
        let Err(why) = self.request("initialize", greeting) else {
            return self.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        };
        self.meta = Some(json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": info,
        }));
        self.request("server/discover", json!({}))
            .map(drop)
            .map_err(|_| why)
    }

    fn request(&mut self, method: &str, mut params: Value) -> Result<Value, String> {
        self.requests += 1;
        self.meta
            .iter()
            .for_each(|meta| params["_meta"] = meta.clone());
        self.send(
            &json!({"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params}),
        )?;
        let start = Instant::now();
        loop {
            let left = self
                .patience
                .checked_sub(start.elapsed())
                .ok_or(mpsc::RecvTimeoutError::Timeout);
            let message = left
                .and_then(|left| self.messages.recv_timeout(left))
                .map_err(|error| match error {
                    mpsc::RecvTimeoutError::Timeout => {
                        format!("no response within {:?}; see --timeout", self.patience)
                    }
                    mpsc::RecvTimeoutError::Disconnected => "the server has ended".to_owned(),
                })?;
            match (message.get("method"), message.get("id")) {
                (Some(method), Some(id)) if method == "ping" => self.send(&json!({"jsonrpc": "2.0", "id": id, "result": {}}))?,
                (Some(_), Some(id)) => self.send(&json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "not in an audit"}}))?,
                (None, Some(id)) if *id == self.requests => {
                    self.answered = self.requests;
                    return message.get("result").cloned().ok_or_else(|| message["error"]["message"].as_str().unwrap_or("an error").to_owned());
                }
                _ => {}
            }
        }
    }

    fn send(&mut self, message: &Value) -> Result<(), String> {
        self.output
            .write_all(format!("{message}\n").as_bytes())
            .map_err(|_| "the server has ended".to_owned())
    }
}
