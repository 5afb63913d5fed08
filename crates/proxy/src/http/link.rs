//! One client's way to the server: its cookies, and the transport that the server speaks.

use std::{sync::Arc, time::Duration};

use reqwest::{Method, StatusCode};
use tokio::{sync::Mutex, time::timeout};

use super::{
    Transport,
    answer::Answer,
    cookies::Cookies,
    failure::Failure,
    mirror::{HEADER_MISMATCH, Outline, SESSION},
    sse::Channel,
    upstream::{Request, Upstream},
};

const PROBE_LIMIT: Duration = Duration::from_secs(10);
/// The errors by which a server of 2026-07-28 refuses a greeting: a header, a capability, the
/// revision or the method.
const MODERN_ERRORS: [i64; 4] = [HEADER_MISMATCH, -32021, -32022, -32601];

/// Whichever transport it uses, its answers are those of Streamable HTTP.
#[derive(Default)]
pub(super) struct Link {
    pub(super) cookies: Cookies,
    /// For HTTP+SSE.
    channel: Mutex<Option<Arc<Channel>>>,
}

impl Link {
    pub(super) async fn send(
        &self,
        upstream: &Upstream,
        request: &Request<'_>,
        outline: &Outline,
    ) -> Result<Answer, Failure> {
        let is_sse = upstream.remote.transport == Some(Transport::Sse);
        if is_sse || self.channel.lock().await.is_some() {
            return match self.channel_for(upstream, request, outline).await? {
                Some(channel) => channel.send(upstream, request).await,
                None if request.headers.contains_key(SESSION) => {
                    Ok(Answer::empty(StatusCode::NOT_FOUND))
                }
                None => Ok(Answer::empty(StatusCode::METHOD_NOT_ALLOWED)),
            };
        }
        let (mut answer, _) = upstream.send(request, &upstream.home()).await?;
        if !outline.is_greeting() || !matches!(answer.status.as_u16(), 400 | 404 | 405) {
            return Ok(answer);
        }
        let code = answer.error_code().await?;
        if code.is_some_and(|code| MODERN_ERRORS.contains(&code)) {
            // A host also falls back to this greeting when its modern request fails for want of a login.
            upstream.check_login()?;
            return Ok(answer);
        }
        match self.fall_back(upstream, request).await? {
            Some(channel) => channel.send(upstream, request).await,
            None => Ok(answer),
        }
    }

    /// A channel is a session, so a greeting opens a new one. None if the request's has ended.
    async fn channel_for(
        &self,
        upstream: &Upstream,
        request: &Request<'_>,
        outline: &Outline,
    ) -> Result<Option<Arc<Channel>>, Failure> {
        let mut slot = self.channel.lock().await;
        let open = slot.clone().filter(|channel| channel.is_open());
        if let Some(id) = request.headers.get(SESSION) {
            return Ok(open.filter(|channel| channel.id == id));
        }
        if request.method != Method::POST {
            return Ok(None);
        }
        if open.is_none() || outline.is_greeting() {
            let limit = upstream.remote.timeout;
            let opened = timeout(limit, Channel::open(upstream, request)).await;
            *slot = Some(Arc::new(opened.map_err(|_| Failure::Silent(limit))??));
        }
        Ok(slot.clone())
    }

    /// None if the server doesn't speak HTTP+SSE either.
    async fn fall_back(
        &self,
        upstream: &Upstream,
        request: &Request<'_>,
    ) -> Result<Option<Arc<Channel>>, Failure> {
        let channel = match timeout(PROBE_LIMIT, Channel::open(upstream, request)).await {
            Ok(Ok(channel)) => Arc::new(channel),
            Ok(Err(why @ (Failure::Unauthorized { .. } | Failure::ForeignEndpoint))) => {
                return Err(why);
            }
            Ok(Err(_)) | Err(_) => return Ok(None),
        };
        if upstream.remote.transport == Some(Transport::StreamableHttp) {
            return Err(Failure::OldTransport);
        }
        *self.channel.lock().await = Some(Arc::clone(&channel));
        Ok(Some(channel))
    }
}
