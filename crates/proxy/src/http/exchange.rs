//! One request to the server and all that comes back on it, through a session.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use mcp_receipt_host::{Action, Forward, Message, Session, Side, Ticket};
use mcp_receipt_json::canonical;
use mcp_receipt_recorder::Envelope;
use reqwest::{
    Method, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use tokio::{sync::mpsc, time::timeout};

use super::{
    answer::Answer,
    blocking,
    failure::Failure,
    link::Link,
    mirror::{Outline, SESSION, VERSION},
    upstream::{Request, Upstream},
};
use crate::{outlet::Outlet, say};

pub(super) const JSON: &str = "application/json";
pub(super) const ACCEPTED: &str = "application/json, text/event-stream";
const LISTING_LIMIT: Duration = Duration::from_secs(10);

/// Sends a request of the session's own.
type Ask<'a> = &'a mut dyn FnMut(Vec<u8>) -> bool;

#[derive(Clone)]
pub(super) struct Exchange {
    pub(super) upstream: Arc<Upstream>,
    pub(super) link: Arc<Link>,
    pub(super) session: Arc<Session>,
    /// Tells this client's ids from those of others in the same session.
    pub(super) scope: u64,
    /// The MCP session's id and revision, for requests of our own.
    pub(super) base: HeaderMap,
    /// A host on stdio.
    pub(super) host: Option<Arc<Outlet>>,
}

/// How long an answer's body may be silent.
#[derive(Clone, Copy)]
pub(super) enum Silence {
    /// For the remote's timeout.
    Limited,
    Unlimited,
}

/// What became of something that the server sent.
pub(super) enum Received {
    Pass(Vec<u8>),
    Withheld,
    /// It is no JSON-RPC message.
    Stray(Vec<u8>),
}

impl Received {
    /// What goes on to the host.
    pub(super) fn passed(self) -> Option<Vec<u8>> {
        match self {
            Self::Pass(message) => Some(message),
            Self::Withheld | Self::Stray(_) => None,
        }
    }
}

impl Exchange {
    /// `headers` are a client's own, or those that it should have.
    pub(super) fn new(
        upstream: &Arc<Upstream>,
        link: &Arc<Link>,
        session: &Arc<Session>,
        scope: u64,
        headers: &HeaderMap,
    ) -> Self {
        let kept = [SESSION, VERSION]
            .into_iter()
            .filter_map(|name| Some((HeaderName::from_static(name), headers.get(name)?.clone())));
        let usual = [(ACCEPT, ACCEPTED), (CONTENT_TYPE, JSON)];
        let base = kept
            .chain(usual.map(|(name, value)| (name, HeaderValue::from_static(value))))
            .collect();
        Self {
            upstream: Arc::clone(upstream),
            link: Arc::clone(link),
            session: Arc::clone(session),
            scope,
            base,
            host: None,
        }
    }

    /// Records a message of the host's, having listed first if the session must. `mark` may add to it.
    pub(super) async fn admit(
        &self,
        body: &Bytes,
        mark: fn(Message<'_>) -> Message<'_>,
        listed: impl FnMut(StatusCode, &[u8]),
    ) -> Option<Action> {
        let body = body.clone();
        let scope = self.scope;
        let relay = move |session: &Session, ask: Ask<'_>| {
            let mut ruled = None;
            let message = mark(Message::from(&body).scope(scope));
            session.relay(Side::Host, &[message], ask, |_, action| {
                ruled = Some(action)
            });
            ruled
        };
        self.carrying_requests(relay, listed)
            .await
            .inspect(complain)
    }

    /// Has the session read the server's lists, if the host's greeting has just gone on.
    pub(super) async fn ask_ahead(&self, listed: impl FnMut(StatusCode, &[u8])) {
        self.carrying_requests(|session, ask| session.ask_ahead(ask), listed)
            .await;
    }

    /// Does `work` on a thread that may block, and meanwhile carries its requests to the server.
    async fn carrying_requests<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Session, Ask<'_>) -> T + Send + 'static,
        mut listed: impl FnMut(StatusCode, &[u8]),
    ) -> T {
        let (asks, mut requests) = mpsc::unbounded_channel::<Vec<u8>>();
        let working = self
            .with_session(move |session| work(session, &mut |request| asks.send(request).is_ok()));
        let carrying = async {
            while let Some(request) = requests.recv().await {
                let listing = timeout(
                    LISTING_LIMIT,
                    self.send_own_request(request.into(), &mut listed),
                );
                if let Err(why) = listing.await.unwrap_or(Err(Failure::ListingTimedOut)) {
                    self.report(&why);
                    self.with_session(Session::give_up_asking).await;
                }
            }
        };
        tokio::join!(working, carrying).0
    }

    pub(super) async fn post(
        &self,
        headers: &HeaderMap,
        message: &Outline,
    ) -> Result<Answer, Failure> {
        let silence = if message.is_endless() {
            Silence::Unlimited
        } else {
            Silence::Limited
        };
        self.send(Method::POST, headers, message, silence).await
    }

    pub(super) async fn send(
        &self,
        method: Method,
        headers: &HeaderMap,
        message: &Outline,
        silence: Silence,
    ) -> Result<Answer, Failure> {
        let request = Request {
            session: &self.session,
            cookies: &self.link.cookies,
            is_repeatable: method != Method::POST || message.is_repeatable(),
            method,
            headers: headers.clone(),
            body: message.body.clone(),
            silence_limit: match silence {
                Silence::Limited => self.upstream.remote.timeout,
                Silence::Unlimited => Duration::MAX,
            },
        };
        self.link.send(&self.upstream, &request, message).await
    }

    /// Records something that the server sent, and answers it if it is a request that is refused.
    pub(super) async fn receive(&self, message: Vec<u8>) -> Received {
        if message.trim_ascii().is_empty() {
            return Received::Stray(message);
        }
        let (action, message) = self.record(Side::Server, message).await;
        if let Some(reply) = action.reply {
            self.reply(reply).await;
        }
        match action.forward {
            Forward::Unchanged => Received::Pass(message),
            Forward::Replaced(message) => Received::Pass(message),
            Forward::Nothing => Received::Withheld,
            Forward::Stray => Received::Stray(message),
        }
    }

    /// Records a message without listing first, and hands it back.
    pub(super) async fn record<T>(&self, from: Side, message: T) -> (Action, T)
    where
        T: AsRef<[u8]> + Send + 'static,
    {
        let scope = self.scope;
        let record = move |session: &Session| {
            let action = session.record(from, Message::from(&message).scope(scope));
            (action, message)
        };
        let (action, message) = self.with_session(record).await;
        complain(&action);
        (action, message)
    }

    /// Says on stderr what failed.
    pub(super) fn report(&self, failure: &Failure) {
        say(&format!("mcp-receipt {}", self.upstream.describe(failure)));
    }

    /// The error for the requests that still await their responses, if any do.
    pub(super) async fn give_up(&self, ticket: &Ticket, failure: &Failure) -> Option<Vec<u8>> {
        let ticket = ticket.clone();
        let reason = self.upstream.describe(failure);
        self.with_session(move |session| {
            session
                .give_up(&ticket, &reason)
                .inspect(|_| say(&format!("mcp-receipt {reason}")))
        })
        .await
    }

    /// What the session has to tell this client unasked.
    pub(super) async fn announcements(&self) -> Vec<Vec<u8>> {
        let scope = self.scope;
        self.with_session(move |session| session.announcements(scope))
            .await
    }

    pub(super) async fn awaits(&self, ticket: &Ticket) -> bool {
        let ticket = ticket.clone();
        self.with_session(move |session| session.awaits(&ticket))
            .await
    }

    pub(super) async fn with_session<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Session) -> T + Send + 'static,
    ) -> T {
        let session = Arc::clone(&self.session);
        blocking(move || work(&session)).await
    }

    /// Sends a request of the recorder's own, and reads up to its response, which is withheld.
    async fn send_own_request(
        &self,
        request: Bytes,
        mut listed: impl FnMut(StatusCode, &[u8]),
    ) -> Result<(), Failure> {
        let outline = Outline::of(&request);
        let mut headers = self.base.clone();
        outline.mirror(&mut headers);
        let mut answer = self.post(&headers, &outline).await?;
        let status = answer.status;
        while let Some(event) = answer.next().await? {
            let message = event.data.unwrap_or_default();
            listed(status, &message);
            let has_its_id = Envelope::of(Side::Server, &message).id.map(canonical) == outline.id;
            match self.receive(message).await {
                Received::Withheld if has_its_id => return Ok(()),
                Received::Pass(message) if answer.is_stream() => self.pass_aside(message).await,
                _ => {}
            }
        }
        Err(Failure::unanswered(status, b""))
    }

    /// An HTTP host has no stream for what comes beside a response of our own, so we answer a ping.
    async fn pass_aside(&self, message: Vec<u8>) {
        if self.host.is_some() {
            return self.write(Some(message)).await;
        }
        let envelope = Envelope::of(Side::Server, &message);
        if let ("ping", Some(id)) = (envelope.method.as_str(), envelope.id) {
            let pong = [br#"{"jsonrpc":"2.0","result":{},"id":"#, id.raw(), b"}"].concat();
            let (_, pong) = self.record(Side::Host, pong).await;
            self.reply(pong).await;
        }
    }

    /// Sends a response of our own.
    async fn reply(&self, response: Vec<u8>) {
        if let Err(why) = self.post(&self.base, &Outline::of(&response.into())).await {
            self.report(&why);
        }
    }

    /// Does nothing unless the host is on stdio.
    pub(super) async fn write(&self, message: Option<Vec<u8>>) {
        let Some((mut message, host)) = message.zip(self.host.clone()) else {
            return;
        };
        // In JSON these are only layout, but on stdio they would end the message.
        for byte in &mut message {
            if b"\r\n".contains(byte) {
                *byte = b' ';
            }
        }
        blocking(move || host.send_message(message)).await;
    }
}

fn complain(action: &Action) {
    if let Some(complaint) = &action.complaint {
        say(&format!("mcp-receipt: {complaint}"));
    }
}
