//! HTTP requests to the server: credentials, redirects and time limits.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use mcp_receipt_host::Session;
use mcp_receipt_text::shell_word;
use parking_lot::Mutex;
use reqwest::{
    Client, Method, RequestBuilder, Response, StatusCode, Url,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION},
};
use tokio::time::timeout;

use super::{
    Remote, blocking, endpoint_of,
    events::{Event, Parser},
    explain,
    failure::Failure,
    mirror::SESSION,
    oauth::Login,
};
use crate::{Error, MAX_MESSAGE_BYTES};

pub(super) const EVENT_STREAM: &str = "text/event-stream";
const MAX_REDIRECTS: usize = 10;
const PROBE_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct Upstream {
    remote: Remote,
    client: Client,
    login: Login,
    /// Who last gave out a session id. Nobody else may learn it by a redirect.
    session_origin: Mutex<Option<String>>,
}

/// How long a response's body may be silent.
#[derive(Clone, Copy)]
pub(super) enum Silence {
    /// For the remote's timeout.
    Limited,
    Unlimited,
}

/// A response whose body is read as it comes. One that is no event stream is a single event.
pub(super) struct Answer {
    pub(super) response: Response,
    parser: Option<Parser>,
    is_over: bool,
    silence_limit: Duration,
    last_heard: Instant,
}

impl Upstream {
    pub(super) fn new(remote: Remote) -> Result<Self, Error> {
        Ok(Self {
            client: super::client()?,
            login: Login::new(&remote),
            remote,
            session_origin: Mutex::default(),
        })
    }

    pub(super) async fn send(
        &self,
        session: &Arc<Session>,
        method: Method,
        headers: &HeaderMap,
        body: Bytes,
        silence: Silence,
    ) -> Result<Answer, Failure> {
        let mut url = self.remote.url.clone();
        let mut rejected = None;
        let mut is_home = true;
        for _ in 0..=MAX_REDIRECTS {
            // Once a chain has left, a stranger chooses what is asked of the first origin.
            is_home &= url.origin() == self.remote.url.origin();
            let mut hop_headers = headers.clone();
            if !is_home && !self.gave_out_session(&url) {
                hop_headers.remove(SESSION);
            }
            let mut request = self
                .client
                .request(method.clone(), url.clone())
                .headers(hop_headers)
                .body(body.clone());
            let mut token = None;
            if is_home {
                request = request.headers(self.remote.headers.clone());
                if !self.remote.headers.contains_key(AUTHORIZATION) {
                    token = self.login.token(rejected.as_deref()).await?;
                }
            }
            if let Some(token) = &token {
                request = request.bearer_auth(token);
            }
            let response = self.send_once(request).await?;
            match response.status().as_u16() {
                401 if token.is_some() && rejected.is_none() => rejected = token,
                401 if is_home => {
                    let quoted_name = shell_word(&self.remote.name).to_string();
                    return Err(Failure::Unauthorized { quoted_name });
                }
                401 => {
                    let endpoint = endpoint_of(&url);
                    return Err(Failure::UnauthorizedAfterRedirect { endpoint });
                }
                301 | 302 | 307 | 308 => {
                    url = redirect_target(&url, &response)?;
                    self.record_redirect(session, &url).await?;
                }
                _ => {
                    if !headers.contains_key(SESSION) && response.headers().contains_key(SESSION) {
                        *self.session_origin.lock() = Some(url.origin().ascii_serialization());
                    }
                    return Ok(Answer::new(response, self.silence_limit(silence)));
                }
            }
        }
        Err(Failure::TooManyRedirects(MAX_REDIRECTS))
    }

    /// Why an `initialize` got this status and no message, if that is the old HTTP+SSE transport.
    pub(super) async fn diagnose(
        &self,
        session: &Arc<Session>,
        status: StatusCode,
    ) -> Option<Failure> {
        if !matches!(status.as_u16(), 400 | 404 | 405) {
            return None;
        }
        let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(EVENT_STREAM))]);
        let first_kind = async {
            let mut answer = self
                .send(
                    session,
                    Method::GET,
                    &headers,
                    Bytes::new(),
                    Silence::Limited,
                )
                .await
                .ok()?;
            loop {
                let event = answer.next().await.ok()??;
                if event.data.is_some() {
                    return event.kind;
                }
            }
        };
        let kind = timeout(PROBE_LIMIT, first_kind).await.ok()??;
        (kind == b"endpoint").then_some(Failure::OldTransport)
    }

    async fn send_once(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let limit = self.remote.timeout;
        let sent = timeout(limit, request.send())
            .await
            .map_err(|_| Failure::Silent(limit))?;
        sent.map_err(|error| Failure::NoAnswer(explain(error)))
    }

    async fn record_redirect(&self, session: &Arc<Session>, to: &Url) -> Result<(), Failure> {
        let endpoint = endpoint_of(to);
        if endpoint.trim_end_matches('/') == self.remote.endpoint().trim_end_matches('/') {
            return Ok(());
        }
        let session = Arc::clone(session);
        blocking(move || session.redirected(&endpoint).map_err(Box::new))
            .await
            .map_err(Failure::UnrecordedRedirect)
    }

    fn gave_out_session(&self, url: &Url) -> bool {
        *self.session_origin.lock() == Some(url.origin().ascii_serialization())
    }

    fn silence_limit(&self, silence: Silence) -> Duration {
        match silence {
            Silence::Limited => self.remote.timeout,
            Silence::Unlimited => Duration::MAX,
        }
    }
}

fn redirect_target(from: &Url, response: &Response) -> Result<Url, Failure> {
    let location = response
        .headers()
        .get(LOCATION)
        .and_then(|value| from.join(value.to_str().ok()?).ok());
    let is_safe = |to: &Url| to.scheme() == "https" || to.scheme() == from.scheme();
    location.filter(is_safe).ok_or(Failure::UnsafeRedirect)
}

impl Answer {
    fn new(response: Response, silence_limit: Duration) -> Self {
        let kind = response
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok());
        let is_stream = kind.is_some_and(|kind| kind.to_ascii_lowercase().contains(EVENT_STREAM));
        Self {
            response,
            parser: is_stream.then(Parser::default),
            is_over: false,
            silence_limit,
            last_heard: Instant::now(),
        }
    }

    pub(super) fn is_stream(&self) -> bool {
        self.parser.is_some()
    }

    pub(super) fn timed_out(&self) -> bool {
        self.last_heard.elapsed() >= self.silence_limit
    }

    pub(super) async fn next(&mut self) -> Result<Option<Event>, Failure> {
        let Some(parser) = &mut self.parser else {
            if std::mem::replace(&mut self.is_over, true) {
                return Ok(None);
            }
            return read_all(&mut self.response, MAX_MESSAGE_BYTES, self.silence_limit)
                .await
                .map(|body| Some(Event::of(body)));
        };
        while parser.ready.is_empty() {
            let Some(bytes) = chunk(&mut self.response, self.silence_limit).await? else {
                break;
            };
            self.last_heard = Instant::now();
            parser.push(&bytes);
            if parser.held() > MAX_MESSAGE_BYTES {
                return Err(Failure::TooLong {
                    max_bytes: MAX_MESSAGE_BYTES,
                });
            }
        }
        Ok(parser.ready.pop_front())
    }
}

pub(super) async fn read_all(
    response: &mut Response,
    max_bytes: usize,
    silence_limit: Duration,
) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    while let Some(bytes) = chunk(response, silence_limit).await? {
        body.extend(&bytes);
        if body.len() > max_bytes {
            return Err(Failure::TooLong { max_bytes });
        }
    }
    Ok(body)
}

async fn chunk(response: &mut Response, silence_limit: Duration) -> Result<Option<Bytes>, Failure> {
    let chunk = timeout(silence_limit, response.chunk())
        .await
        .map_err(|_| Failure::Silent(silence_limit))?;
    chunk.map_err(|error| Failure::ConnectionLost(explain(error)))
}
