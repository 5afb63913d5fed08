//! What the server answers to one request, read as it comes.

use std::time::{Duration, Instant};

use bytes::Bytes;
use mcp_receipt_json::Json;
use reqwest::{
    Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderValue, TRANSFER_ENCODING},
};
use tokio::{
    sync::{OwnedMutexGuard, mpsc},
    time::timeout,
};

use super::{
    events::{Event, Parser},
    failure::Failure,
    network::explain,
};
use crate::MAX_MESSAGE_BYTES;

pub(super) const EVENT_STREAM: &str = "text/event-stream";

/// A body that is no event stream is a single event.
pub(super) struct Answer {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    body: Body,
    silence_limit: Duration,
    last_heard: Instant,
}

/// Events that the one stream of HTTP+SSE had for one reader.
pub(super) type Inbox = OwnedMutexGuard<mpsc::Receiver<Event>>;

enum Body {
    Unread(Response),
    /// None once it is handed out.
    Read(Option<Vec<u8>>),
    Stream(Response, Box<Parser>),
    Routed(Inbox),
}

impl Answer {
    pub(super) fn new(response: Response, silence_limit: Duration) -> Self {
        let headers = response.headers().clone();
        let status = response.status();
        let kind = headers
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok());
        let has_end =
            headers.contains_key(CONTENT_LENGTH) || headers.contains_key(TRANSFER_ENCODING);
        let body = if status == StatusCode::ACCEPTED && !has_end {
            // Clients don't read it, so a server may leave the connection open.
            Body::Read(Some(Vec::new()))
        } else if kind.is_some_and(|kind| kind.to_ascii_lowercase().contains(EVENT_STREAM)) {
            Body::Stream(response, Box::default())
        } else {
            Body::Unread(response)
        };
        Self {
            status,
            headers,
            body,
            silence_limit,
            last_heard: Instant::now(),
        }
    }

    pub(super) fn empty(status: StatusCode) -> Self {
        Self {
            status,
            headers: HeaderMap::new(),
            body: Body::Read(Some(Vec::new())),
            silence_limit: Duration::MAX,
            last_heard: Instant::now(),
        }
    }

    pub(super) fn routed(inbox: Inbox, silence_limit: Duration) -> Self {
        Self {
            headers: HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(EVENT_STREAM))]),
            body: Body::Routed(inbox),
            silence_limit,
            ..Self::empty(StatusCode::OK)
        }
    }

    pub(super) fn is_stream(&self) -> bool {
        matches!(self.body, Body::Stream(..) | Body::Routed(_))
    }

    pub(super) fn timed_out(&self) -> bool {
        self.last_heard.elapsed() >= self.silence_limit
    }

    /// The body, unless it is a stream or no JSON. It can still be read.
    pub(super) async fn json(&mut self) -> Result<Option<Json<'_>>, Failure> {
        self.read_whole().await?;
        Ok(match &self.body {
            Body::Read(Some(body)) => Json::parse(body),
            _ => None,
        })
    }

    /// The code of the JSON-RPC error that the body is, if it is one.
    pub(super) async fn error_code(&mut self) -> Result<Option<i64>, Failure> {
        let code = self
            .json()
            .await?
            .and_then(|message| message.at("/error/code"));
        Ok(code.and_then(|code| str::from_utf8(code.raw()).ok()?.parse().ok()))
    }

    pub(super) async fn next(&mut self) -> Result<Option<Event>, Failure> {
        self.read_whole().await?;
        let limit = self.silence_limit;
        match &mut self.body {
            Body::Unread(_) => Ok(None),
            Body::Read(body) => Ok(body.take().map(Event::of)),
            Body::Routed(inbox) => {
                let event = timeout(limit, inbox.recv()).await;
                let event = event.map_err(|_| Failure::Silent(limit))?;
                self.last_heard = Instant::now();
                Ok(event)
            }
            Body::Stream(response, parser) => {
                while parser.ready.is_empty()
                    && let Some(bytes) = chunk(response, limit).await?
                {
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
    }

    async fn read_whole(&mut self) -> Result<(), Failure> {
        if let Body::Unread(response) = &mut self.body {
            let body = read_all(response, MAX_MESSAGE_BYTES, self.silence_limit).await?;
            self.body = Body::Read(Some(body));
        }
        Ok(())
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
