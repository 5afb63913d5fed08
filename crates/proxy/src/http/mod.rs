//! Remote servers: Streamable HTTP or HTTP+SSE upstream, facing the host on stdio or on HTTP.

mod address;
mod answer;
mod cookies;
mod events;
mod exchange;
mod failure;
mod link;
mod listen;
mod mirror;
mod network;
mod oauth;
mod parameters;
mod retry;
mod sse;
mod stdio;
mod upstream;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

pub use address::Address;
use mcp_receipt_host::{Home, Session};
pub use oauth::LoginOptions;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use upstream::Upstream;

use crate::{Error, say};

/// How long the end of a session waits for the log, once a signal has asked to stop.
const STOP_LIMIT: Duration = Duration::from_secs(3);
const ASKED_TO_STOP: &str = "the proxy was asked to stop";
const POST_LIMIT: Duration = Duration::from_secs(10);
const MAX_POST_ANSWER_BYTES: usize = 1 << 20;

/// A remote server, and what is needed to reach it.
#[derive(Clone)]
pub struct Remote {
    address: Address,
    headers: HeaderMap,
    home: Home,
    /// How long the server may be silent while it owes a response.
    pub timeout: Duration,
    /// The name under which errors suggest a `login`.
    pub name: String,
    /// The only transport to use; by default whichever the server speaks.
    pub transport: Option<Transport>,
}

/// How messages travel to a remote server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// That of 2025-03-26 and later.
    StreamableHttp,
    /// HTTP+SSE, that of 2024-11-05.
    Sse,
}

/// Starts a session with the remote server.
pub type Sessions = Arc<dyn Fn() -> Result<Session, mcp_receipt_host::Error> + Send + Sync>;

impl Remote {
    /// `home` has the tokens from [`login`](Self::login).
    pub fn new(address: Address, home: Home) -> Self {
        Self {
            name: address.name(),
            address,
            headers: HeaderMap::new(),
            home,
            timeout: Duration::from_secs(600),
            transport: None,
        }
    }

    /// Sends this header to the URL's origin, and to no other.
    pub fn add_header(&mut self, name: &str, value: &str) -> Result<(), Error> {
        let (Ok(key), Ok(mut value)) = (
            HeaderName::try_from(name),
            HeaderValue::try_from(value.trim()),
        ) else {
            return Err(Error::Remote(format!(
                "the header `{name}` has a name or a value that HTTP doesn't allow"
            )));
        };
        value.set_sensitive(true);
        self.address
            .keep_secret(&String::from_utf8_lossy(value.as_bytes()));
        self.headers.insert(key, value);
        Ok(())
    }

    /// Relays between stdio and the server until stdin ends, and closes the session.
    pub fn serve_stdio(self, session: Session) -> Result<(), Error> {
        block_on(async { stdio::run(Upstream::new(self)?, session).await })?
    }

    /// Relays for any number of HTTP clients, until a signal asks to stop. Besides loopback and
    /// `address`, a request's `Host` and `Origin` may name only `hosts`.
    pub fn listen(
        self,
        address: SocketAddr,
        hosts: Vec<String>,
        sessions: Sessions,
    ) -> Result<(), Error> {
        block_on(async { listen::run(Upstream::new(self)?, address, hosts, sessions).await })?
    }

    /// Gets tokens by OAuth, and stores them for this URL. `visit` must take the user to the page that it is given.
    pub fn login(&self, options: LoginOptions, visit: impl FnOnce(&str)) -> Result<(), Error> {
        block_on(oauth::login(self, options, visit))?
    }
}

/// Posts text, follows no redirect, and returns the answer's status and text within 10 s.
pub fn post(url: &str, body: &str) -> Result<(u16, String), Error> {
    let exchange = async {
        let request = network::client()?
            .post(address::parse_url(url)?)
            .timeout(POST_LIMIT)
            .body(body.to_owned());
        let mut response = request
            .send()
            .await
            .map_err(|error| Error::Remote(network::explain(error)))?;
        let text = answer::read_all(&mut response, MAX_POST_ANSWER_BYTES, POST_LIMIT)
            .await
            .map_err(|failure| Error::Remote(failure.to_string()))?;
        Ok((
            response.status().as_u16(),
            String::from_utf8_lossy(&text).into_owned(),
        ))
    };
    block_on(exchange)?
}

fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    #[allow(deprecated, reason = "the other provider takes minutes to build")]
    let _already = rustls::crypto::ring::default_provider().install_default();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(work);
    // A thread may be stuck on a pipe that nobody reads.
    runtime.shutdown_background();
    Ok(outcome)
}

/// Runs file work where it holds up no stream.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work)
        .await
        .map_err(tokio::task::JoinError::try_into_panic)
    {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and this task with it.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// A suspended process may hold the log's lock, and we must still end.
async fn close_all(
    sessions: Vec<Arc<Session>>,
    reason: String,
    limit: Duration,
) -> Result<(), Error> {
    // Each is closed, whatever became of those before it.
    let closing =
        blocking(move || Vec::from_iter(sessions.iter().map(|session| session.close(&reason))));
    match tokio::time::timeout(limit, closing).await {
        Ok(outcomes) => {
            for outcome in outcomes {
                outcome?;
            }
            Ok(())
        }
        Err(_) => {
            say("mcp-receipt: couldn't record the end of the session: the log stays locked");
            Ok(())
        }
    }
}

async fn stop_signal() {
    #[cfg(unix)]
    if let Ok(mut terminate) =
        tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())
    {
        return tokio::select! { _ = terminate.recv() => (), Ok(()) = tokio::signal::ctrl_c() => () };
    }
    if tokio::signal::ctrl_c().await.is_err() {
        std::future::pending().await
    }
}
