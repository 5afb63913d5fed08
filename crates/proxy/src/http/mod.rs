//! Remote servers: Streamable HTTP upstream, facing the host on stdio or on HTTP.

mod events;
mod exchange;
mod failure;
mod listen;
mod mirror;
mod oauth;
mod stdio;
mod upstream;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use mcp_receipt_host::{Home, Session};
pub use oauth::LoginOptions;
use reqwest::{
    Client, Url,
    header::{HeaderMap, HeaderName, HeaderValue},
    redirect::Policy,
};
use upstream::Upstream;

use crate::{Error, say};

const CONNECT_LIMIT: Duration = Duration::from_secs(15);
/// How long the end of a session waits for the log, once a signal has asked to stop.
const STOP_LIMIT: Duration = Duration::from_secs(3);
const ASKED_TO_STOP: &str = "the proxy was asked to stop";
const POST_LIMIT: Duration = Duration::from_secs(10);
const MAX_POST_ANSWER_BYTES: usize = 1 << 20;

/// A remote server, and what is needed to reach it.
#[derive(Clone)]
pub struct Remote {
    url: Url,
    headers: HeaderMap,
    home: Home,
    /// How long the server may be silent while it owes a response.
    pub timeout: Duration,
    /// The name under which errors suggest a `login`.
    pub name: String,
}

/// Starts a session with the remote server.
pub type Sessions = Arc<dyn Fn() -> Result<Session, mcp_receipt_host::Error> + Send + Sync>;

impl Remote {
    /// `home` has the tokens from [`login`](Self::login).
    pub fn new(url: &str, home: Home) -> Result<Self, Error> {
        let url = parse_url(url)?;
        let name = default_name(&url);
        Ok(Self {
            url,
            headers: HeaderMap::new(),
            home,
            timeout: Duration::from_secs(600),
            name,
        })
    }

    /// The URL as the log has it: without credentials or a query.
    pub fn endpoint(&self) -> String {
        endpoint_of(&self.url)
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
        let request = client()?
            .post(parse_url(url)?)
            .timeout(POST_LIMIT)
            .body(body.to_owned());
        let mut answer = request
            .send()
            .await
            .map_err(|error| Error::Remote(explain(error)))?;
        let text = upstream::read_all(&mut answer, MAX_POST_ANSWER_BYTES, POST_LIMIT)
            .await
            .map_err(|failure| Error::Remote(failure.to_string()))?;
        Ok((
            answer.status().as_u16(),
            String::from_utf8_lossy(&text).into_owned(),
        ))
    };
    block_on(exchange)?
}

fn parse_url(text: &str) -> Result<Url, Error> {
    let url = Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    // It isn't quoted, since it may hold a key.
    url.ok_or_else(|| {
        Error::Remote("the URL must start with https:// or http://, and name a host".to_owned())
    })
}

fn default_name(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    let path = url.path().trim_end_matches('/').trim_end_matches("/mcp");
    match url.port() {
        Some(port) => format!("{host}:{port}{path}"),
        None => format!("{host}{path}"),
    }
}

fn endpoint_of(url: &Url) -> String {
    url.origin().ascii_serialization() + url.path()
}

fn client() -> Result<Client, Error> {
    let builder = Client::builder()
        .redirect(Policy::none())
        .connect_timeout(CONNECT_LIMIT);
    let agent = concat!("mcp-receipt/", env!("CARGO_PKG_VERSION"));
    builder
        .user_agent(agent)
        .build()
        .map_err(|error| Error::Remote(explain(error)))
}

/// With its causes, and without the URL, whose query may be secret.
fn explain(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
        error.source()
    });
    causes
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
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
