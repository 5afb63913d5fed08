//! Faces any number of hosts on HTTP. Their requests and the server's answers keep their shape.

mod body;
mod guard;
mod relay;
mod response;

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
    ASKED_TO_STOP, STOP_LIMIT, Sessions, blocking, close_all, exchange::Exchange, link::Link,
    mirror::SESSION, stop_signal, upstream::Upstream,
};
use crate::{Error, say};

/// Past this, the client that was quiet longest goes on in the session that all share.
const MAX_CLIENTS: usize = 256;
/// Past this, a new connection waits for another to end.
const MAX_CONNECTIONS: usize = 1000;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

type StartError = Box<mcp_receipt_host::Error>;

struct Listener {
    upstream: Arc<Upstream>,
    hosts: Vec<String>,
    start: Sessions,
    /// For requests without an MCP session that we saw begin: each modern one, for instance.
    shared: Mutex<Arc<Session>>,
    clients: Mutex<HashMap<HeaderValue, Client>>,
    exchanges: AtomicU64,
    bodies: body::Budget,
}

struct Client {
    session: Arc<Session>,
    link: Arc<Link>,
    last_used: Instant,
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
    let upstream = Arc::new(upstream);
    let shared = Arc::new(start()?);
    if let Some(why) = shared.obstacle() {
        say(&format!(
            "mcp-receipt: every request will be refused: {why}"
        ));
    }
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
        accept_connections(&listener, &socket).await;
    };
    tokio::select! { biased; () = stop_signal() => {}, () = accept => {} }
    let mut sessions: Vec<_> = listener
        .clients
        .lock()
        .drain()
        .map(|(_, client)| client.session)
        .collect();
    sessions.push(listener.shared());
    close_all(sessions, ASKED_TO_STOP.to_owned(), STOP_LIMIT).await
}

async fn accept_connections(listener: &Arc<Listener>, socket: &TcpListener) {
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = Arc::clone(&connections).acquire_owned().await {
        // As when there are no file descriptors left.
        let Ok((stream, _)) = socket.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        drop(stream.set_nodelay(true));
        let listener = Arc::clone(listener);
        let link = Arc::new(Link::default());
        let service = service_fn(move |request: Request<Incoming>| {
            let responding = relay::respond(Arc::clone(&listener), Arc::clone(&link), request);
            async move { Ok::<_, Infallible>(responding.await) }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move { (connection.await, drop(permit)) });
    }
}

impl Listener {
    /// A greeting starts a session of its own, since the client's capabilities shape what it is shown.
    /// Without an MCP session, only its connection tells a client's cookies from another's.
    async fn exchange(
        &self,
        headers: &HeaderMap,
        method: &str,
        connection: Arc<Link>,
    ) -> Result<Exchange, StartError> {
        if ["initialize", "server/discover"].contains(&method) {
            self.refresh_shared().await?;
        }
        let (session, link, scope) = match headers.get(SESSION) {
            Some(id) => match self.client_of(id) {
                Some((session, link)) => (session, link, 0),
                None => (self.shared(), Arc::default(), scope_of(id)),
            },
            None if method == "initialize" => (self.start().await?, Arc::default(), 0),
            None => {
                let scope = self.exchanges.fetch_add(1, Ordering::Relaxed);
                (self.shared(), connection, scope)
            }
        };
        Ok(Exchange::new(
            &self.upstream,
            &link,
            &session,
            scope,
            headers,
        ))
    }

    /// Counts as a use of that session.
    fn client_of(&self, id: &HeaderValue) -> Option<(Arc<Session>, Arc<Link>)> {
        let mut clients = self.clients.lock();
        let client = clients.get_mut(id)?;
        client.last_used = Instant::now();
        Some((Arc::clone(&client.session), Arc::clone(&client.link)))
    }

    fn shared(&self) -> Arc<Session> {
        Arc::clone(&self.shared.lock())
    }

    async fn start(&self) -> Result<Arc<Session>, StartError> {
        let start = Arc::clone(&self.start);
        blocking(move || start().map(Arc::new).map_err(Box::new)).await
    }

    /// A new client may come after the server has changed, or after that was approved.
    async fn refresh_shared(&self) -> Result<(), StartError> {
        let old = self.shared();
        if old.obstacle().is_some() {
            let new = self.start().await?;
            *self.shared.lock() = new;
        }
        blocking(move || old.doubt_lists()).await;
        Ok(())
    }

    fn enrol(&self, id: HeaderValue, exchange: &Exchange) {
        let mut clients = self.clients.lock();
        let mut evicted = None;
        if clients.len() >= MAX_CLIENTS {
            let quietest = clients
                .iter()
                .min_by_key(|(_, client)| client.last_used)
                .map(|(id, _)| id.clone());
            evicted = quietest.and_then(|id| clients.remove(&id));
        }
        let client = Client {
            session: Arc::clone(&exchange.session),
            link: Arc::clone(&exchange.link),
            last_used: Instant::now(),
        };
        let replaced = clients.insert(id, client);
        // Each closes once its last stream has ended.
        tokio::task::spawn_blocking(move || drop((evicted, replaced)));
    }

    async fn dismiss(&self, id: &HeaderValue, reason: &'static str) {
        let Some(Client { session, .. }) = self.clients.lock().remove(id) else {
            return;
        };
        if let Err(error) = blocking(move || session.close(reason).map_err(Box::new)).await {
            say(&format!(
                "mcp-receipt: couldn't record the end of a session: {error}"
            ));
        }
    }
}

fn scope_of(id: &HeaderValue) -> u64 {
    let digest = Hash::of(id.as_bytes()).0;
    u64::from_be_bytes(*digest.first_chunk().unwrap_or(&[0; 8]))
}
