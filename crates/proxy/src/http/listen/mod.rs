//! Faces any number of hosts on HTTP. Their requests and the server's answers keep their shape.

mod body;
mod guard;
mod relay;

use std::{
    collections::HashMap,
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use hyper::{
    Request,
    body::Incoming,
    header::{HeaderMap, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use mcp_receipt_host::{Session, format::Hash};
use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::Semaphore};

use super::{
    ASKED_TO_STOP, STOP_LIMIT, Sessions, blocking, close_all, exchange::Exchange, mirror::SESSION,
    stop_signal, upstream::Upstream,
};
use crate::{Error, say};

/// Past this, the client that was quiet longest goes on in the session that all share.
const MAX_CLIENTS: usize = 256;
/// Past this, a new connection waits for another to end.
const MAX_CONNECTIONS: usize = 1000;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

struct Listener {
    upstream: Arc<Upstream>,
    hosts: Vec<String>,
    start: Sessions,
    /// For requests without an MCP session that we saw begin: each modern one, for instance.
    shared: Mutex<Arc<Session>>,
    clients: Mutex<HashMap<HeaderValue, (Arc<Session>, Instant)>>,
    exchanges: AtomicU64,
    bodies: body::Budget,
}

pub(super) async fn run(
    upstream: Upstream,
    address: SocketAddr,
    mut hosts: Vec<String>,
    start: Sessions,
) -> Result<(), Error> {
    let socket = TcpListener::bind(address).await;
    let socket = socket.map_err(|error| {
        Error::Remote(format!(
            "can't listen on {address}: {error}; try another port"
        ))
    })?;
    hosts.push(address.ip().to_string());
    let (upstream, shared) = (Arc::new(upstream), Arc::new(start()?));
    shared.obstacle().inspect(|why| {
        say(&format!(
            "mcp-receipt: every request will be refused: {why}"
        ))
    });
    let listener = Arc::new(Listener {
        upstream,
        hosts,
        start,
        shared: Mutex::new(shared),
        clients: Mutex::default(),
        exchanges: 0.into(),
        bodies: body::Budget::new(),
    });
    if !address.ip().is_loopback() {
        say(
            "mcp-receipt: whoever can reach this address can use the server, with your credentials",
        );
    }
    let accept = async {
        say(&format!(
            "mcp-receipt: listening on http://{}/mcp",
            socket.local_addr().unwrap_or(address)
        ));
        let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = Arc::clone(&connections).acquire_owned().await {
            // As when there are no file descriptors left.
            let Ok((stream, _)) = socket.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            drop(stream.set_nodelay(true));
            let listener = Arc::clone(&listener);
            let service = service_fn(move |request: Request<Incoming>| {
                let listener = Arc::clone(&listener);
                async move { Ok::<_, Infallible>(relay::respond(listener, request).await) }
            });
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(async move { (connection.await, drop(place)) });
        }
    };
    tokio::select! { biased; () = stop_signal() => {}, () = accept => {} }
    let mut sessions: Vec<_> = listener
        .clients
        .lock()
        .drain()
        .map(|(_, (session, _))| session)
        .collect();
    sessions.push(listener.shared());
    close_all(sessions, ASKED_TO_STOP.to_owned(), STOP_LIMIT).await
}

impl Listener {
    /// A greeting starts a session of its own, since the client's capabilities shape what it is shown.
    async fn exchange(&self, headers: &HeaderMap, method: &str) -> Result<Exchange, String> {
        if ["initialize", "server/discover"].contains(&method) {
            self.refresh_shared().await?;
        }
        let id = headers.get(SESSION);
        let known = id.and_then(|id| {
            let mut clients = self.clients.lock();
            let (session, used) = clients.get_mut(id)?;
            *used = Instant::now();
            Some(Arc::clone(session))
        });
        let (session, scope) = match (known, id) {
            (Some(session), _) => (session, 0),
            (None, None) if method == "initialize" => (self.start().await?, 0),
            (None, None) => (
                self.shared(),
                self.exchanges.fetch_add(1, Ordering::Relaxed),
            ),
            (None, Some(id)) => {
                let digest = Hash::of(id.as_bytes()).0;
                (
                    self.shared(),
                    u64::from_be_bytes(*digest.first_chunk().unwrap_or(&[0; 8])),
                )
            }
        };
        Ok(Exchange::new(&self.upstream, &session, scope, headers))
    }

    fn shared(&self) -> Arc<Session> {
        Arc::clone(&self.shared.lock())
    }

    async fn start(&self) -> Result<Arc<Session>, String> {
        let start = Arc::clone(&self.start);
        blocking(move || start().map(Arc::new).map_err(|error| error.to_string())).await
    }

    /// A new client may come after the server has changed, or after that was approved.
    async fn refresh_shared(&self) -> Result<(), String> {
        let old = self.shared();
        if old.obstacle().is_some() {
            let new = self.start().await?;
            *self.shared.lock() = new;
        }
        blocking(move || old.doubt_lists()).await;
        Ok(())
    }

    fn enrol(&self, id: HeaderValue, session: &Arc<Session>) {
        let mut clients = self.clients.lock();
        let quietest = clients
            .iter()
            .min_by_key(|(_, (_, used))| *used)
            .map(|(id, _)| id.clone());
        let evicted = quietest
            .filter(|_| clients.len() >= MAX_CLIENTS)
            .and_then(|id| clients.remove(&id));
        let replaced = clients.insert(id, (Arc::clone(session), Instant::now()));
        // Each closes once its last stream has ended.
        tokio::task::spawn_blocking(move || drop((evicted, replaced)));
    }

    async fn dismiss(&self, id: &HeaderValue, reason: &'static str) {
        let Some((session, _)) = self.clients.lock().remove(id) else {
            return;
        };
        if let Err(error) =
            blocking(move || session.close(reason).map_err(|error| error.to_string())).await
        {
            say(&format!(
                "mcp-receipt: couldn't record the end of a session: {error}"
            ));
        }
    }
}
