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
    Client, Method, Response, StatusCode, Url,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION},
};
use tokio::time::timeout;

use super::{
    Remote, blocking,
    events::{Event, Parser},
    explain,
    mirror::SESSION,
    oauth::Login,
    place,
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

/// A response whose body is read as it comes. One that is no event stream is a single event.
pub(super) struct Answer {
    pub(super) response: Response,
    parser: Option<Parser>,
    is_over: bool,
    patience: Duration,
    heard: Instant,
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

    /// Errors are in words, for the host. With `is_endless`, the body may be silent for any time.
    pub(super) async fn send(
        &self,
        session: &Arc<Session>,
        (method, headers, body): (Method, &HeaderMap, Bytes),
        is_endless: bool,
    ) -> Result<Answer, String> {
        let (mut url, mut rejected, limit) = (self.remote.url.clone(), None, self.remote.timeout);
        let (mut is_home, headers_have_session) = (true, headers.contains_key(SESSION));
        for _ in 0..=MAX_REDIRECTS {
            // Once a chain has left, a stranger chooses what is asked of the first origin.
            is_home &= url.origin() == self.remote.url.origin();
            let mut headers = headers.clone();
            if !is_home
                && self.session_origin.lock().as_ref() != Some(&url.origin().ascii_serialization())
            {
                headers.remove(SESSION);
            }
            let mut request = self
                .client
                .request(method.clone(), url.clone())
                .headers(headers)
                .body(body.clone());
            let mut token = None;
            if is_home {
                request = request.headers(self.remote.headers.clone());
                if !self.remote.headers.contains_key(AUTHORIZATION) {
                    token = self.login.token(rejected.as_deref()).await?;
                }
            }
            let sent = token
                .iter()
                .fold(request, |request, token| request.bearer_auth(token))
                .send();
            let response = timeout(limit, sent).await.map_err(|_| silent(limit))?;
            let response = response
                .map_err(|error| format!("got no answer from the server: {}", explain(error)))?;
            match response.status().as_u16() {
                401 if token.is_some() && rejected.is_none() => rejected = token,
                401 => return Err(self.unauthorized(is_home, &url)),
                301 | 302 | 307 | 308 => {
                    url = next_stop(&url, &response)?;
                    let (session, place) = (Arc::clone(session), place(&url));
                    if place.trim_end_matches('/') == self.remote.endpoint().trim_end_matches('/') {
                        continue;
                    }
                    let recorded = blocking(move || {
                        session
                            .redirected(&place)
                            .map_err(|error| error.to_string())
                    });
                    recorded
                        .await
                        .map_err(|why| format!("didn't follow a redirect: {why}"))?;
                }
                _ => {
                    if !headers_have_session && response.headers().contains_key(SESSION) {
                        *self.session_origin.lock() = Some(url.origin().ascii_serialization());
                    }
                    return Ok(Answer::new(
                        response,
                        if is_endless { Duration::MAX } else { limit },
                    ));
                }
            }
        }
        Err(format!("gave up after {MAX_REDIRECTS} redirects"))
    }

    /// Why an `initialize` got this status and no message, if that is the old HTTP+SSE transport.
    pub(super) async fn diagnose(
        &self,
        session: &Arc<Session>,
        status: StatusCode,
    ) -> Option<String> {
        let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(EVENT_STREAM))]);
        let first_kind = async {
            let mut answer = self
                .send(session, (Method::GET, &headers, Bytes::new()), false)
                .await
                .ok()?;
            loop {
                let event = answer.next().await.ok()??;
                if event.data.is_some() {
                    return event.kind;
                }
            }
        };
        let probe =
            matches!(status.as_u16(), 400 | 404 | 405).then(|| timeout(PROBE_LIMIT, first_kind))?;
        (probe.await.ok()?? == b"endpoint").then(|| {
            "can't use this server: it speaks only the old HTTP+SSE transport; give its Streamable HTTP URL, which often ends in /mcp".to_owned()
        })
    }

    fn unauthorized(&self, is_home: bool, url: &Url) -> String {
        if !is_home {
            return format!(
                "got HTTP 401 from {}, where credentials don't follow a redirect; if that is the server now, use its URL",
                place(url)
            );
        }
        format!(
            "got HTTP 401 from the server; run `mcp-receipt login {}`, or check the --header-env values",
            shell_word(&self.remote.name)
        )
    }
}

fn next_stop(from: &Url, response: &Response) -> Result<Url, String> {
    let location = response
        .headers()
        .get(LOCATION)
        .and_then(|value| from.join(value.to_str().ok()?).ok());
    let is_safe = |to: &Url| to.scheme() == "https" || to.scheme() == from.scheme();
    location
        .filter(is_safe)
        .ok_or_else(|| "didn't follow a redirect that is malformed or drops TLS".to_owned())
}

impl Answer {
    fn new(response: Response, patience: Duration) -> Self {
        let kind = response
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok());
        let is_stream = kind.is_some_and(|kind| kind.to_ascii_lowercase().contains(EVENT_STREAM));
        Self {
            response,
            parser: is_stream.then(Parser::default),
            is_over: false,
            patience,
            heard: Instant::now(),
        }
    }

    pub(super) fn is_stream(&self) -> bool {
        self.parser.is_some()
    }

    pub(super) fn timed_out(&self) -> bool {
        self.heard.elapsed() >= self.patience
    }

    pub(super) async fn next(&mut self) -> Result<Option<Event>, String> {
        let Some(parser) = &mut self.parser else {
            if std::mem::replace(&mut self.is_over, true) {
                return Ok(None);
            }
            return read_all(&mut self.response, MAX_MESSAGE_BYTES, self.patience)
                .await
                .map(|body| Some(Event::of(body)));
        };
        while parser.ready.is_empty() {
            let Some(bytes) = chunk(&mut self.response, self.patience).await? else {
                break;
            };
            self.heard = Instant::now();
            parser.push(&bytes);
            if parser.held() > MAX_MESSAGE_BYTES {
                return Err(too_long(MAX_MESSAGE_BYTES));
            }
        }
        Ok(parser.ready.pop_front())
    }
}

pub(super) async fn read_all(
    response: &mut Response,
    most: usize,
    patience: Duration,
) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(bytes) = chunk(response, patience).await? {
        body.extend(&bytes);
        if body.len() > most {
            return Err(too_long(most));
        }
    }
    Ok(body)
}

async fn chunk(response: &mut Response, patience: Duration) -> Result<Option<Bytes>, String> {
    let chunk = timeout(patience, response.chunk())
        .await
        .map_err(|_| silent(patience))?;
    chunk.map_err(|error| format!("lost the connection to the server: {}", explain(error)))
}

fn silent(limit: Duration) -> String {
    format!(
        "gave up on the server, which was silent for {limit:?}; the call may have run (see --timeout)"
    )
}

fn too_long(most: usize) -> String {
    format!("refused an answer of over {} MiB", most >> 20)
}
