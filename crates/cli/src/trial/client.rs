//! Just enough of an MCP client to list and call, in either era.

use std::{
    io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write},
    sync::mpsc::{self, RecvTimeoutError},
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
const METHOD_NOT_FOUND: i32 = -32601;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ClientError {
    #[error("no response within {0:?}; see --timeout")]
    Timeout(Duration),
    #[error("the server has ended")]
    ServerEnded,
    /// The message of the server's error, which is untrusted.
    #[error("{0}")]
    Response(String),
    #[error("the client failed")]
    Panicked,
}

/// The kind of host that the client passes for. A server may show each kind other tools.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Manner {
    /// With no capabilities, in whichever era the server speaks.
    Plain,
    /// With sampling, elicitation and roots.
    Capable,
    /// Of the modern revision alone.
    Modern,
}

pub(crate) struct Client {
    output: PipeWriter,
    messages: mpsc::Receiver<Value>,
    timeout: Duration,
    requests: u64,
    answered: u64,
    /// What each request carries, if the server speaks only the modern revision.
    meta: Option<Value>,
}

/// The texts are untrusted.
#[derive(Default)]
pub(crate) struct Visit {
    /// Each as its list's key and its name.
    pub(crate) advertised: Vec<(&'static str, String)>,
    /// Each tool that was called, and what went wrong if something did.
    pub(crate) calls: Vec<(String, Option<String>)>,
    pub(crate) problem: Option<String>,
    /// Why it gave no list of tools, though it said that it has one.
    pub(super) unlisted: Option<String>,
    /// What it wrote to its standard error.
    pub(crate) errors: String,
}

impl Client {
    pub(crate) fn new(
        input: PipeReader,
        output: PipeWriter,
        timeout: Duration,
    ) -> io::Result<Self> {
        let (sender, messages) = mpsc::sync_channel(1);
        thread::Builder::new().spawn(move || {
            // To the end, even if nobody listens, so that the proxy is never stuck on us.
            for line in BufReader::new(input).split(b'\n').map_while(Result::ok) {
                if let Ok(message) = serde_json::from_slice(&line) {
                    let _ = sender.send(message);
                }
            }
        })?;
        Ok(Self {
            output,
            messages,
            timeout,
            requests: 0,
            answered: 0,
            meta: None,
        })
    }

    /// Fails if the server doesn't get as far as its greeting.
    pub(super) fn visit(
        mut self,
        manner: Manner,
        calls: &[(String, Value)],
    ) -> Result<Visit, ClientError> {
        let greeting = self.greet(manner)?;
        let mut visit = Visit::default();
        for (method, key) in LISTS {
            let mut names = Vec::new();
            // A server needn't have each list.
            if let Err(error) = self.list(method, key, &mut names)
                && key == "tools"
                && greeting["capabilities"].get(key).is_some()
            {
                visit.unlisted = Some(error.to_string());
            }
            visit
                .advertised
                .extend(names.into_iter().map(|name| (key, name)));
        }
        for (tool, arguments) in calls {
            let failure = self.call(tool, arguments);
            if self.answered != self.requests && visit.problem.is_none() {
                visit.problem = Some(format!("`{tool}` got no response"));
            }
            visit.calls.push((tool.clone(), failure));
        }
        Ok(visit)
    }

    /// Gets the answer to a greeting, and leaves before the handshake is complete. So a blocking
    /// proxy reads no list, and its first sight is left to the real host.
    pub(crate) fn knock(mut self) -> Result<(), ClientError> {
        match self.request("initialize", greeting(json!({}))) {
            Err(why @ ClientError::Response(_)) => self.discover().map(drop).map_err(|_| why),
            answer => answer.map(drop),
        }
    }

    /// Adds the names on all pages of a list.
    fn list(
        &mut self,
        method: &str,
        key: &str,
        names: &mut Vec<String>,
    ) -> Result<(), ClientError> {
        let mut params = json!({});
        for _ in 0..MAX_PAGES {
            let page = self.request(method, params.clone())?;
            for item in page[key].as_array().into_iter().flatten() {
                if let Some(name) = item["name"].as_str() {
                    names.push(name.to_owned());
                }
            }
            if page["nextCursor"].is_null() || page["nextCursor"] == params["cursor"] {
                break;
            }
            params = json!({"cursor": page["nextCursor"]});
        }
        Ok(())
    }

    /// Returns what went wrong, if something did.
    fn call(&mut self, tool: &str, arguments: &Value) -> Option<String> {
        match self.request("tools/call", json!({"name": tool, "arguments": arguments})) {
            Ok(result) if result["isError"] == true => {
                Some(error_text(&result["content"][0]["text"]))
            }
            Ok(_) => None,
            Err(error) => Some(error.to_string()),
        }
    }

    /// Returns the server's greeting.
    fn greet(&mut self, manner: Manner) -> Result<Value, ClientError> {
        match manner {
            Manner::Plain => self
                .initialize(json!({}))
                .or_else(|why| self.discover().map_err(|_| why)),
            Manner::Capable => self.initialize(
                json!({"sampling": {}, "elicitation": {"form": {}, "url": {}}, "roots": {}}),
            ),
            Manner::Modern => self.discover(),
        }
    }

    fn initialize(&mut self, capabilities: Value) -> Result<Value, ClientError> {
        let answer = self.request("initialize", greeting(capabilities))?;
        self.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))?;
        Ok(answer)
    }

    fn discover(&mut self) -> Result<Value, ClientError> {
        self.meta = Some(json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": own_info(),
        }));
        self.request("server/discover", json!({}))
    }

    fn request(&mut self, method: &str, mut params: Value) -> Result<Value, ClientError> {
        self.requests += 1;
        if let Some(meta) = &self.meta {
            params["_meta"] = meta.clone();
        }
        self.send(
            &json!({"jsonrpc": "2.0", "id": self.requests, "method": method, "params": params}),
        )?;
        let response = self.await_response()?;
        self.answered = self.requests;
        match response.get("result") {
            Some(result) => Ok(result.clone()),
            None => Err(ClientError::Response(error_text(
                &response["error"]["message"],
            ))),
        }
    }

    /// Waits for the response to the latest request, and answers the server's own requests meanwhile.
    fn await_response(&mut self) -> Result<Value, ClientError> {
        let start = Instant::now();
        loop {
            let message = self.receive(start)?;
            match (message.get("method"), message.get("id")) {
                (Some(method), Some(id)) => self.send(&answer(method, id))?,
                (None, Some(id)) if *id == self.requests => return Ok(message),
                _ => {}
            }
        }
    }

    fn receive(&self, waiting_since: Instant) -> Result<Value, ClientError> {
        let Some(left) = self.timeout.checked_sub(waiting_since.elapsed()) else {
            return Err(ClientError::Timeout(self.timeout));
        };
        self.messages
            .recv_timeout(left)
            .map_err(|error| match error {
                RecvTimeoutError::Timeout => ClientError::Timeout(self.timeout),
                RecvTimeoutError::Disconnected => ClientError::ServerEnded,
            })
    }

    fn send(&mut self, message: &Value) -> Result<(), ClientError> {
        self.output
            .write_all(format!("{message}\n").as_bytes())
            .map_err(|_| ClientError::ServerEnded)
    }
}

fn greeting(capabilities: Value) -> Value {
    json!({"protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": own_info()})
}

fn own_info() -> Value {
    json!({"name": "mcp-receipt", "version": env!("CARGO_PKG_VERSION")})
}

/// The response to a request of the server's.
fn answer(method: &Value, id: &Value) -> Value {
    if method == "ping" {
        return json!({"jsonrpc": "2.0", "id": id, "result": {}});
    }
    let error = json!({"code": METHOD_NOT_FOUND, "message": "not in an audit"});
    json!({"jsonrpc": "2.0", "id": id, "error": error})
}

fn error_text(text: &Value) -> String {
    text.as_str().unwrap_or("an error").to_owned()
}
