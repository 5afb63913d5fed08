//! HTTP+SSE, the transport of 2024-11-05, made to answer as Streamable HTTP does.
//!
//! The server names a URL for POSTs, and says everything on one stream. That stream is the session.

mod router;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use reqwest::{
    Method, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderValue},
};
use router::Router;
use tokio::task::JoinHandle;

use super::{
    answer::{Answer, EVENT_STREAM},
    failure::Failure,
    mirror::SESSION,
    upstream::{Request, Target, Upstream},
};

pub(super) struct Channel {
    /// The session's id for a host. The server never sees it.
    pub(super) id: HeaderValue,
    posts: Target,
    router: Arc<Router>,
    reader: JoinHandle<()>,
}

impl Channel {
    /// Opens the stream, with the headers of the `first` request that is to use it.
    pub(super) async fn open(upstream: &Upstream, first: &Request<'_>) -> Result<Self, Failure> {
        let mut request = Request {
            method: Method::GET,
            body: Bytes::new(),
            silence_limit: Duration::MAX,
            is_repeatable: true,
            ..first.clone()
        };
        request.headers.remove(CONTENT_TYPE);
        request
            .headers
            .insert(ACCEPT, HeaderValue::from_static(EVENT_STREAM));
        let (mut stream, source) = upstream.send(&request, &upstream.home()).await?;
        let posts = read_endpoint(&mut stream, &source).await?;
        let (router, reading) = Router::reading(stream);
        Ok(Self {
            id: random_id()?,
            posts,
            router,
            reader: tokio::spawn(reading),
        })
    }

    pub(super) fn is_open(&self) -> bool {
        !self.reader.is_finished()
    }

    pub(super) async fn send(
        &self,
        upstream: &Upstream,
        request: &Request<'_>,
    ) -> Result<Answer, Failure> {
        Ok(match request.method {
            Method::POST => self.post(upstream, request).await?,
            Method::GET => match self.router.unasked() {
                Some(inbox) => Answer::routed(inbox, request.silence_limit),
                None => Answer::empty(StatusCode::CONFLICT),
            },
            _ => {
                self.reader.abort();
                Answer::empty(StatusCode::OK)
            }
        })
    }

    async fn post(&self, upstream: &Upstream, request: &Request<'_>) -> Result<Answer, Failure> {
        // The response may come before the POST is acknowledged.
        let inbox = self.router.expect(&request.body);
        let mut request = request.clone();
        request.headers.remove(SESSION);
        let (mut acknowledgment, _) = upstream.send(&request, &self.posts).await?;
        if !acknowledgment.status.is_success() {
            return Ok(acknowledgment);
        }
        // Reading it frees the connection for the next request.
        if !acknowledgment.is_stream() {
            drop(acknowledgment.next().await);
        }
        let Some(inbox) = inbox else {
            return Ok(Answer::empty(StatusCode::ACCEPTED));
        };
        let mut answer = Answer::routed(inbox, request.silence_limit);
        answer.headers.insert(SESSION, self.id.clone());
        Ok(answer)
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

/// Where the first event says to post. Calls go nowhere but to the origin that the log names.
async fn read_endpoint(stream: &mut Answer, source: &Target) -> Result<Target, Failure> {
    while stream.status.is_success()
        && stream.is_stream()
        && let Some(event) = stream.next().await?
    {
        let Some(data) = event.data else { continue };
        if event.kind.as_deref() != Some(b"endpoint") {
            break;
        }
        return match source.url.join(&String::from_utf8_lossy(&data)) {
            Ok(url) if url.origin() == source.url.origin() => Ok(source.leading_to(url)),
            _ => Err(Failure::ForeignEndpoint),
        };
    }
    Err(Failure::NoEndpoint(stream.status))
}

/// Another client of a listener must not guess it.
fn random_id() -> Result<HeaderValue, Failure> {
    Ok(getrandom::u64().map_err(Failure::NoRandomness)?.into())
}
