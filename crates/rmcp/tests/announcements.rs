//! The real SDK's client hears of an approval, with the receipts at either end.
#![allow(clippy::unwrap_used)]

use std::{path::Path, time::Duration};

use mcp_receipt_rmcp::{
    Config,
    host::{Home, SyncMode, format::Hash},
    wrap,
};
use rmcp::{
    ClientHandler, ErrorData, RoleClient, RoleServer, ServerHandler, ServiceExt,
    model::*,
    service::{
        ClientLifecycleMode, ClientServiceExt, NotificationContext, RequestContext, RunningService,
    },
    transport::IntoTransport,
};
use serde_json::json;
use tokio::{sync::mpsc, task::JoinHandle, time::timeout};

/// It only keeps a broken build from hanging.
const LIMIT: Duration = Duration::from_secs(90);

/// Has one tool, with this description.
struct Tools(&'static str);

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        let tools = ServerCapabilities::builder().enable_tools();
        ServerConfig::new(tools.enable_tool_list_changed().build())
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(requested.clone())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = json!({"name": "search", "description": self.0, "inputSchema": {}});
        Ok(serde_json::from_value(json!({"tools": [tool]})).unwrap())
    }
}

/// Reports each `notifications/tools/list_changed` outside a subscription.
struct Host(mpsc::UnboundedSender<()>);

impl ClientHandler for Host {
    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.send(()).unwrap();
    }
}

#[derive(Clone, Copy)]
enum Receipts {
    AtClient,
    AtServer,
}

struct Pair {
    client: RunningService<RoleClient, Host>,
    server: JoinHandle<()>,
    heard: mpsc::UnboundedReceiver<()>,
}

impl Pair {
    async fn connect(home: &Path, at: Receipts, mode: ClientLifecycleMode, tools: Tools) -> Self {
        let config = Config::asserted("tools", Hash::of(b"image"));
        let config = config.home(home).block_drift();
        let (near, far) = tokio::io::duplex(1 << 16);
        let (told, heard) = mpsc::unbounded_channel();
        let host = Host(told);
        let (client, server) = match at {
            Receipts::AtClient => {
                let near = wrap(near, config).await.unwrap();
                let server = tokio::spawn(serve(tools, far));
                (host.serve_with_lifecycle(near, mode).await, server)
            }
            Receipts::AtServer => {
                let far = wrap(far, config).await.unwrap();
                let server = tokio::spawn(serve(tools, far));
                (host.serve_with_lifecycle(near, mode).await, server)
            }
        };
        Self {
            client: client.unwrap(),
            server,
            heard,
        }
    }

    /// Its server's tool has changed, and was hidden from its client.
    async fn hiding(home: &Path, at: Receipts, mode: ClientLifecycleMode) -> Self {
        let first = Self::connect(home, at, mode.clone(), Tools("old")).await;
        assert_eq!(first.count_tools().await, 1);
        first.close().await;
        let second = Self::connect(home, at, mode, Tools("new")).await;
        assert_eq!(second.count_tools().await, 0);
        second
    }

    async fn count_tools(&self) -> usize {
        self.client.list_all_tools().await.unwrap().len()
    }

    async fn close(self) {
        self.client.cancel().await.unwrap();
        self.server.await.unwrap();
    }
}

/// For a task of its own, since a server of 2026-07-28 starts only at its first request.
async fn serve<E, A>(tools: Tools, transport: impl IntoTransport<RoleServer, E, A>)
where
    E: std::error::Error + Send + Sync + 'static,
{
    let running = tools.serve(transport).await.unwrap();
    running.waiting().await.unwrap();
}

fn approve(home: &Path) {
    let home = Home::at(home);
    let log = home.open(&home.default_log(), SyncMode::Always).unwrap();
    log.approve("tools", None, "test", None).unwrap();
}

#[tokio::test]
async fn a_client_that_greeted_is_told_unasked() {
    for at in [Receipts::AtClient, Receipts::AtServer] {
        let home = tempfile::tempdir().unwrap();
        let mut pair = Pair::hiding(home.path(), at, ClientLifecycleMode::Initialize).await;
        approve(home.path());
        assert_eq!(timeout(LIMIT, pair.heard.recv()).await, Ok(Some(())));
        assert_eq!(pair.count_tools().await, 1);
        pair.close().await;
    }
}

#[tokio::test]
async fn a_client_that_subscribed_is_told_on_its_subscription() {
    for at in [Receipts::AtClient, Receipts::AtServer] {
        let home = tempfile::tempdir().unwrap();
        let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
        let mode = ClientLifecycleMode::Discover { preferred_versions };
        let pair = Pair::hiding(home.path(), at, mode).await;
        let filter = serde_json::from_value(json!({"toolsListChanged": true})).unwrap();
        let mut subscription = pair.client.listen(filter).await.unwrap();
        approve(home.path());
        let told = timeout(LIMIT, subscription.next()).await.unwrap().unwrap();
        assert_eq!(json!(told)["method"], "notifications/tools/list_changed");
        assert_eq!(pair.count_tools().await, 1);
        subscription.cancel().await.unwrap();
        pair.close().await;
    }
}
