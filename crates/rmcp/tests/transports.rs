//! The real SDK at both ends of a pipe, with the receipts at either.
#![allow(clippy::unwrap_used)]

use std::{
    path::Path,
    sync::{Arc, Mutex, mpsc},
};

use mcp_receipt_rmcp::{
    Config, Labels,
    host::{
        Home, SyncMode, Verdict,
        format::{Hash, SecretKey, SignError, Signer, VerifierKey},
        grant::{Bound, Term, Test},
    },
    spawn, wrap, wrap_in,
};
use rmcp::{
    ErrorData, RoleClient, RoleServer, ServerHandler, ServiceExt,
    model::*,
    service::{RequestContext, RunningService},
};
use serde_json::{Value, json};

struct Tools(&'static str);

impl ServerHandler for Tools {
    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = |name| json!({"name": name, "description": self.0, "inputSchema": {"properties": {"q": {}}}});
        Ok(serde_json::from_value(json!({"tools": [tool("search"), tool("shell")]})).unwrap())
    }

    async fn call_tool(
        &self,
        _: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        Ok(CallToolResult::success(Vec::new()).into())
    }
}

struct Pair(
    RunningService<RoleClient, ()>,
    RunningService<RoleServer, Tools>,
);

impl Pair {
    async fn connect(config: Config, at_server: bool, server: Tools) -> Self {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (client, server) = match at_server {
            true => tokio::join!(
                ().serve(near),
                server.serve(wrap(far, config).await.unwrap())
            ),
            false => tokio::join!(
                ().serve(wrap(near, config).await.unwrap()),
                server.serve(far)
            ),
        };
        Self(client.unwrap(), server.unwrap())
    }

    async fn call(&self, tool: &'static str, q: &str) -> Result<(), String> {
        let call = CallToolRequestParams::new(tool).with_arguments(object(json!({"q": q})));
        self.0
            .call_tool(call)
            .await
            .map(drop)
            .map_err(|error| error.to_string())
    }

    async fn close(self) {
        self.0.cancel().await.unwrap();
        self.1.waiting().await.unwrap();
    }
}

fn config(home: &Path) -> Config {
    Config::asserted("tools", Hash::of(b"image")).home(home)
}

fn bodies(home: &Home, kind: &str) -> Vec<Value> {
    let mut bodies = Vec::new();
    let mut reader = home.read(&home.default_log()).unwrap();
    reader
        .poll(|entry| bodies.extend((entry.kind() == kind).then(|| json!(entry.body()))))
        .unwrap();
    bodies
}

#[tokio::test]
async fn a_grant_holds_at_either_end_even_for_a_tool_that_was_not_listed() {
    for at_server in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let (home, bound) = (
            Home::at(folder.path()),
            Bound::new("*", "q", Test::Is, "yes").unwrap(),
        );
        let grant = home
            .issue(&[Term::Tool("search".into()), Term::Argument(bound)])
            .unwrap();
        let pair = Pair::connect(
            config(folder.path()).token(grant.expose()),
            at_server,
            Tools(""),
        )
        .await;
        let (first, second, third) = tokio::join!(
            pair.call("search", "yes"),
            pair.call("search", "no"),
            pair.call("shell", "yes")
        );
        assert_eq!(first, Ok(()));
        assert!(
            second.unwrap_err().contains("must be `yes`")
                && third.unwrap_err().contains("doesn't allow")
        );
        let listed = pair.0.list_all_tools().await.unwrap();
        assert_eq!(
            listed.iter().map(|tool| &*tool.name).collect::<Vec<_>>(),
            ["search"]
        );
        pair.close().await;

        let report = home
            .verify(home.default_log(), &Default::default(), |_| {})
            .unwrap();
        assert_eq!(
            (
                report.verdict(),
                report.count("refusal"),
                report.count("close"),
                report.lost
            ),
            (Verdict::Intact, 2, 1, 0)
        );
        assert_eq!(report.count("call"), report.count("result"));
        let session = &bodies(&home, "session")[0];
        assert_eq!([&session["reencoded"], &session["asserted"]], [true, true]);
    }
}

#[tokio::test]
async fn a_changed_tool_is_blocked_and_announced() {
    let (folder, found) = (
        tempfile::tempdir().unwrap(),
        Arc::new(Mutex::new(Vec::new())),
    );
    for (description, runs) in [("old", true), ("new", false)] {
        let found = Arc::clone(&found);
        let blocking = config(folder.path())
            .block_drift()
            .on_drift(move |drift| found.lock().unwrap().push(drift.changed.clone()));
        let pair = Pair::connect(blocking, false, Tools(description)).await;
        assert_eq!(pair.call("search", "").await.is_ok(), runs);
        pair.close().await;
    }
    assert_eq!(*found.lock().unwrap(), [["tool:search", "tool:shell"]]);
}

#[tokio::test]
async fn changed_code_is_not_started_and_the_handshake_says_why() {
    let folder = tempfile::tempdir().unwrap();
    drop(config(folder.path()).start().unwrap());
    let changed = Config::command([std::env::current_exe().unwrap()])
        .name("tools")
        .home(folder.path());
    let error = ().serve(spawn(changed.block_drift()).await.unwrap()).await.err().unwrap();
    assert!(
        error.to_string().contains("mcp-receipt approve tools"),
        "{error}"
    );
}

#[tokio::test]
async fn receipts_name_the_principal_and_the_trace() {
    let folder = tempfile::tempdir().unwrap();
    let pair = Pair::connect(config(folder.path()).principal("service"), false, Tools("")).await;
    let mut request = CallToolRequest::new(CallToolRequestParams::new("search"));
    request.extensions.insert(Labels {
        principal: Some("tenant-7".into()),
        trace: Some("t1".into()),
    });
    pair.0
        .send_request(ClientRequest::CallToolRequest(request))
        .await
        .unwrap();
    pair.close().await;
    let labels = bodies(&Home::at(folder.path()), "call")
        .into_iter()
        .map(|call| json!([call["principal"], call["trace"]]));
    assert_eq!(
        labels.collect::<Value>(),
        json!([["service", null], ["tenant-7", "t1"]])
    );
}

/// Once armed, it holds the log until a task on the runtime lets it go, and then answers wrongly.
struct Stubborn {
    key: SecretKey,
    gate: Mutex<Option<(tokio::sync::oneshot::Sender<()>, mpsc::Receiver<()>)>>,
}

impl Signer for Stubborn {
    fn key(&self) -> Result<VerifierKey, SignError> {
        self.key.key()
    }

    fn sign(&self, key: &VerifierKey, message: &[u8]) -> Result<[u8; 64], SignError> {
        let Some((stuck, release)) = self.gate.lock().unwrap().take() else {
            return self.key.sign(key, message);
        };
        stuck.send(()).unwrap();
        release.recv().unwrap();
        Ok([0; 64])
    }
}

#[tokio::test(flavor = "current_thread")]
async fn a_stuck_write_leaves_the_runtime_free_and_a_false_signature_refuses_one_call() {
    let folder = tempfile::tempdir().unwrap();
    let (home, key) = (
        Home::at(folder.path()),
        SecretKey::from_seed("service", &[1; 32]).unwrap(),
    );
    let signer = Arc::new(Stubborn {
        key,
        gate: Mutex::default(),
    });
    let store = home.file_store(&home.default_log()).unwrap();
    let log = home
        .open_with(store, signer.clone(), SyncMode::Always)
        .unwrap();
    let (near, far) = tokio::io::duplex(1 << 16);
    let near = wrap_in(near, config(folder.path()), log).await.unwrap();
    let (client, server) = tokio::join!(().serve(near), Tools("").serve(far));
    let pair = Pair(client.unwrap(), server.unwrap());

    let ((stuck, is_stuck), (release, released)) =
        (tokio::sync::oneshot::channel(), mpsc::channel());
    *signer.gate.lock().unwrap() = Some((stuck, released));
    let (refused, _) = tokio::join!(pair.call("search", ""), async {
        is_stuck.await.map(|()| release.send(()))
    });
    assert!(refused.unwrap_err().contains("is no signature by"));
    assert_eq!(pair.call("search", "").await, Ok(()));
    pair.close().await;

    let mut options = mcp_receipt_rmcp::host::VerifyOptions::default();
    (options.signers, options.every_signature) = (vec![signer.key().unwrap()], true);
    assert_eq!(
        home.verify(home.default_log(), &options, |_| {})
            .unwrap()
            .verdict(),
        Verdict::Intact
    );
}
