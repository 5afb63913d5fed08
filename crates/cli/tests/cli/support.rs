use std::{
    fs,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf, absolute},
    process::{Child, ChildStdout, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_mcp-receipt");

/// As one of the puppet's [answers](User::answers), it makes the response an error.
pub(crate) const FAILURE: &str = r#"null,"error":{"code":-32603,"message":"no"}"#;

pub(crate) fn puppet() -> String {
    let name = format!("examples/puppet{}", std::env::consts::EXE_SUFFIX);
    let path = absolute(Path::new(BINARY).with_file_name(name)).unwrap();
    assert!(
        path.exists(),
        "run `cargo test` without `--test`, or `cargo build --examples` first"
    );
    path.to_str().unwrap().to_owned()
}

/// With its drive, which a path from the compiler lacks under Wine.
pub(crate) fn vectors() -> PathBuf {
    absolute(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../test-vectors")).unwrap()
}

/// A user with a working folder and a home folder of their own.
pub(crate) struct User(tempfile::TempDir);

pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl User {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn log(&self) -> PathBuf {
        self.path("home/log.cbor")
    }

    pub(crate) fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub(crate) fn program(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(self.0.path())
            .stdin(Stdio::null());
        command
            .env("MCP_RECEIPT_HOME", self.path("home"))
            .env("RECEIVED", self.path("received"));
        command
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Ran {
        let output = self.program(BINARY, arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            code: output.status.code().unwrap(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    #[track_caller]
    pub(crate) fn ok(&self, arguments: &[&str]) -> String {
        let ran = self.run(arguments);
        assert_eq!(ran.code, 0, "{}{}", ran.out, ran.err);
        ran.out
    }

    pub(crate) fn verify(&self, arguments: &[&str]) -> (i32, Value) {
        let ran = self.run(&[&["verify", "--json"], arguments].concat());
        (ran.code, serde_json::from_str(&ran.out).unwrap())
    }

    /// The entries of a kind in the default log, as `show --json` gives them.
    pub(crate) fn entries(&self, kind: &str) -> Vec<Value> {
        let shown = self.ok(&["show", "--json"]);
        shown
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|row| row["kind"] == kind)
            .collect()
    }

    /// Each result, as "tool outcome".
    pub(crate) fn results(&self) -> Vec<String> {
        let line = |row: &Value| {
            format!(
                "{} {}",
                row["name"].as_str().or(row["method"].as_str()).unwrap(),
                row["outcome"].as_str().unwrap()
            )
        };
        self.entries("result").iter().map(line).collect()
    }

    pub(crate) fn wrap(&self, arguments: &[&str]) -> Proxy {
        self.start(self.program(BINARY, &[&["wrap"], arguments].concat()))
    }

    pub(crate) fn wrap_puppet(&self) -> Proxy {
        self.wrap(&["--name", "puppet", "--", &puppet()])
    }

    /// `flags` are parted by spaces.
    pub(crate) fn issue(&self, file: &str, flags: &str) {
        self.ok(&["grant", "issue", "--out", file]
            .into_iter()
            .chain(flags.split(' '))
            .collect::<Vec<_>>());
    }

    pub(crate) fn wrap_under(&self, grant: &str) -> Proxy {
        self.wrap(&["--name", "puppet", "--grant", grant, "--", &puppet()])
    }

    /// Its stderr goes to the file `stderr`.
    pub(crate) fn start(&self, mut command: Command) -> Proxy {
        let stderr = fs::File::options()
            .create(true)
            .append(true)
            .open(self.path("stderr"))
            .unwrap();
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr)
            .spawn()
            .unwrap();
        Proxy {
            output: BufReader::new(child.stdout.take().unwrap()),
            child,
        }
    }

    /// Sets the puppet's results, by method.
    pub(crate) fn answers(&self, results: &[(&str, String)]) {
        self.write(
            "answers",
            results
                .iter()
                .map(|(method, result)| (*method, result.as_str()))
                .collect::<Value>()
                .to_string(),
        );
    }

    /// Makes the puppet report `version` and list these tools.
    pub(crate) fn offer(&self, version: &str, tools: &[Value]) {
        let hello = json!({"serverInfo": {"version": version}, "capabilities": {"tools": {}}});
        self.answers(&[
            ("initialize", hello.to_string()),
            ("tools/list", json!({"tools": tools}).to_string()),
        ]);
    }

    /// Each finding of `verify`, as its class and lists.
    pub(crate) fn findings(&self) -> Vec<String> {
        let line = |finding: &Value| {
            let items = [("added", "+"), ("removed", "-"), ("changed", "~")].map(|(list, mark)| {
                finding[list]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|item| format!(" {mark}{item}"))
                    .collect::<String>()
            });
            format!("{}{}", finding["class"], items.concat()).replace('"', "")
        };
        self.verify(&[]).1["drift"]
            .as_array()
            .unwrap()
            .iter()
            .map(line)
            .collect()
    }

    /// One whole session that calls these tools.
    pub(crate) fn session(&self, tools: &[&str]) {
        let mut proxy = self.wrap_puppet();
        tools
            .iter()
            .for_each(|tool| assert!(proxy.ask(call(1, tool, json!({})))["result"].is_object()));
        assert!(proxy.finish().success());
    }
}

pub(crate) struct Proxy {
    pub(crate) child: Child,
    pub(crate) output: BufReader<ChildStdout>,
}

impl Proxy {
    pub(crate) fn send_bytes(&mut self, bytes: &[u8]) {
        self.child.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }

    pub(crate) fn send(&mut self, message: impl ToString) {
        self.send_bytes(format!("{}\n", message.to_string()).as_bytes());
    }

    /// Empty at the end.
    pub(crate) fn line(&mut self) -> Vec<u8> {
        let mut line = Vec::new();
        self.output.read_until(b'\n', &mut line).unwrap();
        line
    }

    pub(crate) fn receive(&mut self) -> Value {
        serde_json::from_slice(&self.line()).unwrap()
    }

    pub(crate) fn ask(&mut self, message: impl ToString) -> Value {
        self.send(message);
        self.receive()
    }

    pub(crate) fn request(&mut self, method: &str, params: Value) -> Value {
        self.ask(json!({"jsonrpc": "2.0", "id": 0, "method": method, "params": params}))
    }

    pub(crate) fn greet(&mut self, capabilities: Value) -> Value {
        self.request(
            "initialize",
            json!({"protocolVersion": "2025-11-25", "capabilities": capabilities}),
        )
    }

    /// The names of the tools on all pages.
    pub(crate) fn list(&mut self) -> Vec<String> {
        let (mut names, mut params) = (Vec::new(), json!({}));
        loop {
            let page = self.request("tools/list", params)["result"].take();
            names.extend(
                page["tools"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|tool| tool["name"].as_str().unwrap().to_owned()),
            );
            let Some(cursor) = page.get("nextCursor") else {
                return names;
            };
            params = json!({"cursor": cursor});
        }
    }

    /// Closes stdin and waits.
    pub(crate) fn finish(mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub(crate) fn call(id: impl Into<Value>, tool: &str, arguments: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": "tools/call", "params": {"name": tool, "arguments": arguments}})
}

/// A call that makes the puppet write these lines, and no response of its own.
pub(crate) fn say(id: impl Into<Value>, tool: &str, lines: &[String]) -> Value {
    call(
        id,
        tool,
        json!({"say": lines.iter().map(|line| format!("{line}\n")).collect::<Vec<_>>()}),
    )
}

pub(crate) fn tool(name: &str, description: &str) -> Value {
    json!({"name": name, "description": description, "inputSchema": {"type": "object"}})
}

pub(crate) fn taking(name: &str, arguments: &[&str]) -> Value {
    let properties: Value = arguments
        .iter()
        .map(|argument| (*argument, json!({})))
        .collect();
    json!({"name": name, "inputSchema": {"type": "object", "properties": properties}})
}

pub(crate) fn response(id: impl Into<Value>, result: Value) -> String {
    json!({"jsonrpc": "2.0", "id": id.into(), "result": result}).to_string()
}

/// The limit only keeps a broken build from hanging.
#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(
            start.elapsed() < Duration::from_secs(90),
            "it never happened"
        );
        thread::sleep(Duration::from_millis(20));
    }
}

/// Git keeps no modes, and keys must be private.
pub(crate) fn copy_folder(from: &Path, to: &Path) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        match entry.path().is_dir() {
            true => copy_folder(&entry.path(), &target),
            false => {
                mcp_receipt_ledger::save_private(&target, fs::File::open(entry.path()).unwrap())
                    .unwrap()
            }
        }
    }
}
