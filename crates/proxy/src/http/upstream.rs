//! HTTP requests to the server: credentials, cookies, redirects, retries and time limits.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use mcp_receipt_host::Session;
use mcp_receipt_text::shell_word;
use parking_lot::Mutex;
use reqwest::{
    Client, Method, Response, Url,
    header::{AUTHORIZATION, HeaderMap, LOCATION},
};
use tokio::time::timeout;

use super::{
    Remote, address,
    answer::Answer,
    blocking,
    cookies::Cookies,
    failure::Failure,
    mirror::SESSION,
    network,
    oauth::{Challenge, Tokens},
    retry::{self, Backoff},
};
use crate::Error;

const MAX_REDIRECTS: usize = 10;

pub(super) struct Upstream {
    pub(super) remote: Remote,
    client: Client,
    tokens: Tokens,
    /// Who last gave out a session id. Nobody else may learn it by a redirect.
    session_origin: Mutex<Option<String>>,
}

#[derive(Clone)]
pub(super) struct Request<'a> {
    /// Where redirects are recorded.
    pub(super) session: &'a Arc<Session>,
    pub(super) cookies: &'a Cookies,
    pub(super) method: Method,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
    /// How long the answer's body may be silent.
    pub(super) silence_limit: Duration,
    /// It does no harm if the server runs it twice.
    pub(super) is_repeatable: bool,
}

/// Where a request goes.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) url: Url,
    /// Credentials go along. Once a chain of redirects has left the server's origin, a stranger
    /// chooses what is asked of that origin, so they never do again.
    is_home: bool,
}

impl Target {
    pub(super) fn leading_to(&self, url: Url) -> Self {
        Self {
            is_home: self.is_home && url.origin() == self.url.origin(),
            url,
        }
    }
}

impl Upstream {
    pub(super) fn new(remote: Remote) -> Result<Self, Error> {
        Ok(Self {
            client: network::client()?,
            tokens: Tokens::new(&remote),
            remote,
            session_origin: Mutex::default(),
        })
    }

    pub(super) fn home(&self) -> Target {
        Target {
            url: self.remote.address.url.clone(),
            is_home: true,
        }
    }

    /// Tries again after a passing failure, unless that might run a call twice. Also returns who answered.
    pub(super) async fn send(
        &self,
        request: &Request<'_>,
        target: &Target,
    ) -> Result<(Answer, Target), Failure> {
        let mut backoff = Backoff::default();
        // A retry goes to where the redirects have led, so that no earlier place gets the request again.
        let mut target = target.clone();
        loop {
            let mut sent = self.follow_redirects(request, &mut target).await;
            let goes_again = match &mut sent {
                Err(Failure::Unreachable(_)) => backoff.wait(None).await,
                _ if !request.is_repeatable => false,
                Err(Failure::NoAnswer(_)) => backoff.wait(None).await,
                Ok(answer) => {
                    retry::is_passing(answer).await
                        && backoff.wait(retry::asked_pause(&answer.headers)).await
                }
                Err(_) => false,
            };
            if !goes_again {
                return Ok((sent?, target));
            }
        }
    }

    /// Fails if the server has asked for a login, and there was none since.
    pub(super) fn check_login(&self) -> Result<(), Failure> {
        if self.uses_login(&self.home()) && self.tokens.is_login_due() {
            return Err(self.unauthorized());
        }
        Ok(())
    }

    /// What may be said of a failure, which may quote the URL.
    pub(super) fn describe(&self, failure: &Failure) -> String {
        match failure {
            // The command in it must stay whole, though the server's name may be a word of the URL.
            Failure::Unauthorized { .. } | Failure::InsufficientScope { .. } => failure.to_string(),
            _ => self.remote.address.redact(&failure.to_string()),
        }
    }

    async fn follow_redirects(
        &self,
        request: &Request<'_>,
        target: &mut Target,
    ) -> Result<Answer, Failure> {
        let mut rejected = None;
        for _ in 0..=MAX_REDIRECTS {
            let token = if self.uses_login(target) {
                self.tokens.fresh(rejected.as_deref()).await?
            } else {
                None
            };
            let response = self.send_once(request, target, token.as_deref()).await?;
            match response.status().as_u16() {
                401 if token.is_some() && rejected.is_none() => rejected = token,
                301 | 302 | 307 | 308 => {
                    *target = target.leading_to(redirect_target(&target.url, &response)?);
                    self.record_redirect(request.session, &target.url).await?;
                }
                _ => {
                    self.check_access(&response, target)?;
                    self.note_session_origin(request, &response);
                    return Ok(Answer::new(response, request.silence_limit));
                }
            }
        }
        Err(Failure::TooManyRedirects(MAX_REDIRECTS))
    }

    async fn send_once(
        &self,
        request: &Request<'_>,
        target: &Target,
        token: Option<&str>,
    ) -> Result<Response, Failure> {
        let mut headers = self.headers_for(request, target);
        if token.is_some() {
            headers.remove(AUTHORIZATION);
        }
        let mut builder = self
            .client
            .request(request.method.clone(), target.url.clone())
            .headers(headers)
            .body(request.body.clone());
        if let Some(token) = token {
            builder = builder.bearer_auth(token);
        }
        let limit = self.remote.timeout;
        let sent = timeout(limit, builder.send()).await;
        let response = sent.map_err(|_| Failure::Silent(limit))??;
        request.cookies.keep(response.headers(), &target.url);
        Ok(response)
    }

    fn headers_for(&self, request: &Request<'_>, target: &Target) -> HeaderMap {
        let mut headers = request.headers.clone();
        if target.is_home {
            let basic = self.remote.address.basic.clone();
            headers.extend(basic.map(|basic| (AUTHORIZATION, basic)));
            headers.extend(self.remote.headers.clone());
        } else if !self.gave_out_session(&target.url) {
            headers.remove(SESSION);
        }
        let is_led_back =
            !target.is_home && target.url.origin() == self.remote.address.url.origin();
        if !is_led_back {
            request.cookies.add_to(&mut headers, &target.url);
        }
        headers
    }

    fn unauthorized(&self) -> Failure {
        Failure::Unauthorized {
            quoted_name: self.quoted_name(),
        }
    }

    fn quoted_name(&self) -> String {
        shell_word(&self.remote.name).to_string()
    }

    fn uses_login(&self, target: &Target) -> bool {
        target.is_home && !self.remote.headers.contains_key(AUTHORIZATION)
    }

    /// Fails if the answer asks for credentials, which are ours to give and not the host's.
    fn check_access(&self, response: &Response, target: &Target) -> Result<(), Failure> {
        let challenge = Challenge::of(response);
        let failure = match (response.status().as_u16(), &challenge) {
            (401, _) if target.is_home => self.unauthorized(),
            (401, _) => Failure::UnauthorizedAfterRedirect {
                endpoint: self.remote.address.mask(&target.url),
            },
            (403, Some(challenge)) if self.uses_login(target) && challenge.is_step_up() => {
                Failure::InsufficientScope {
                    scope: challenge.scopes().join(" "),
                    quoted_name: self.quoted_name(),
                }
            }
            (407, _) => Failure::ProxyUnauthorized,
            _ => return Ok(()),
        };
        if let Some(challenge) = challenge
            && self.uses_login(target)
        {
            self.tokens.keep_for_login(&challenge);
        }
        Err(failure)
    }

    async fn record_redirect(&self, session: &Arc<Session>, to: &Url) -> Result<(), Failure> {
        let own = &self.remote.address;
        let unmasked = address::unmasked(to);
        if unmasked.trim_end_matches('/') == own.unmasked().trim_end_matches('/') {
            return Ok(());
        }
        let masked = own.mask(to);
        let session = Arc::clone(session);
        let record = move || {
            // Masking what the log has already would only make drift.
            let is_known = masked != unmasked && session.knows_endpoint(&unmasked);
            let place = if is_known { unmasked } else { masked };
            session.redirected(&place).map_err(Box::new)
        };
        blocking(record).await.map_err(Failure::UnrecordedRedirect)
    }

    fn note_session_origin(&self, request: &Request<'_>, response: &Response) {
        if !request.headers.contains_key(SESSION) && response.headers().contains_key(SESSION) {
            *self.session_origin.lock() = Some(response.url().origin().ascii_serialization());
        }
    }

    fn gave_out_session(&self, url: &Url) -> bool {
        *self.session_origin.lock() == Some(url.origin().ascii_serialization())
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
