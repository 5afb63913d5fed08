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
    blocking,
    failure::Failure,
    mirror::{Outline, Parameters, SESSION, VERSION},
    upstream::{Answer, Silence, Upstream},
};
use crate::{outlet::Outlet, say};

pub(super) const JSON: &str = "application/json";
const LISTING_LIMIT: Duration = Duration::from_secs(10);

/// Sends a request of the session's own.
type Ask<'a> = &'a mut dyn FnMut(Vec<u8>) -> bool;

#[derive(Clone)]
pub(super) struct Exchange {
    pub(super) upstream: Arc<Upstream>,
    pub(super) session: Arc<Session>,
    /// Tells this client's ids from those of others in the same session.
    pub(super) scope: u64,
    /// The MCP session's id and revision, for requests of our own.
    pub(super) base: HeaderMap,
    /// A host on stdio.
    pub(super) host: Option<Arc<Outlet>>,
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
        session: &Arc<Session>,
        scope: u64,
        headers: &HeaderMap,
    ) -> Self {
        let kept = [SESSION, VERSION]
            .into_iter()
            .filter_map(|name| Some((HeaderName::from_static(name), headers.get(name)?.clone())));
        let usual = [
            (ACCEPT, "application/json, text/event-stream"),
            (CONTENT_TYPE, JSON),
        ];
        let base = kept
            .chain(usual.map(|(name, value)| (name, HeaderValue::from_static(value))))
            .collect();
        Self {
            upstream: Arc::clone(upstream),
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
                    say(&format!("mcp-receipt {why}"));
                    self.with_session(Session::give_up_asking).await;
                }
            }
        };
        tokio::join!(working, carrying).0
    }

    pub(super) async fn post(
        &self,
        headers: &HeaderMap,
        body: Bytes,
        silence: Silence,
    ) -> Result<Answer, Failure> {
        self.upstream
            .send(&self.session, Method::POST, headers, body, silence)
            .await
    }

    /// Records something that the server sent, and answers it if it is a request that is refused.
    pub(super) async fn receive(&self, message: Vec<u8>) -> Received {
        if message.trim_ascii().is_empty() {
            return Received::Stray(message);
        }
        let scope = self.scope;
        let record = move |session: &Session| {
            (
                session.record(Side::Server, Message::from(&message).scope(scope)),
                message,
            )
        };
        let (action, message) = self.with_session(record).await;
        complain(&action);
        if let Some(reply) = action.reply
            && let Err(why) = self.post(&self.base, reply.into(), Silence::Limited).await
        {
            say(&format!("mcp-receipt {why}"));
        }
        match action.forward {
            Forward::Unchanged => Received::Pass(message),
            Forward::Replaced(message) => Received::Pass(message),
            Forward::Nothing => Received::Withheld,
            Forward::Stray => Received::Stray(message),
        }
    }

    /// The error for the requests that still await their responses, if any do.
    pub(super) async fn give_up(&self, ticket: &Ticket, failure: &Failure) -> Option<Vec<u8>> {
        let ticket = ticket.clone();
        let reason = failure.to_string();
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
        outline.mirror(&Parameters::default(), &mut headers);
        let mut answer = self.post(&headers, request, Silence::Limited).await?;
        let status = answer.response.status();
        while let Some(event) = answer.next().await? {
            let message = event.data.unwrap_or_default();
            listed(status, &message);
            let has_its_id = Envelope::of(Side::Server, &message).id.map(canonical) == outline.id;
            match self.receive(message).await {
                Received::Withheld if has_its_id => return Ok(()),
                Received::Pass(message) if answer.is_stream() => self.write(Some(message)).await,
                _ => {}
            }
        }
        Err(Failure::unanswered(status, b""))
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
