//! Faces the host on stdio, and is the server's HTTP client on its behalf.

mod delivery;
mod input;
mod renewal;
mod streams;

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use bytes::Bytes;
use input::Input;
use mcp_receipt_host::Session;
use parking_lot::Mutex;
use renewal::Settings;
use reqwest::{Method, header::HeaderMap};
use serde_json::json;
use tokio::{
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};

use super::{
    ASKED_TO_STOP, STOP_LIMIT, close_all,
    exchange::{Exchange, Silence},
    link::Link,
    mirror::{INITIALIZED, Outline, SESSION},
    parameters::Parameters,
    stop_signal,
    upstream::Upstream,
};
use crate::{
    Error, announce, blocking_io::BlockingIo, outlet::Outlet, say, supervise::CLOSE_LIMIT,
};

/// Once stdin has ended: how long each further response may take, and then the goodbye.
const BUSY_GRACE: Duration = Duration::from_secs(10);
const GOODBYE_LIMIT: Duration = Duration::from_secs(1);

struct Client {
    upstream: Arc<Upstream>,
    link: Arc<Link>,
    session: Arc<Session>,
    host: Arc<Outlet>,
    /// The id and revision of a legacy session.
    headers: Mutex<HeaderMap>,
    /// The host's `initialize`, locked while an expired session is replaced.
    greeting: tokio::sync::Mutex<Bytes>,
    settings: Mutex<Settings>,
    parameters: Mutex<Parameters>,
    /// Modern requests that are under way, by id: closing their stream is what cancels them.
    streams: Mutex<HashMap<Vec<u8>, AbortHandle>>,
    listener: Mutex<Option<AbortHandle>>,
    /// Held from recording a subscription's message to writing it, so that no announcement
    /// overtakes the acknowledgment.
    subscription_turn: tokio::sync::Mutex<()>,
}

pub(super) async fn run(upstream: Upstream, session: Session) -> Result<(), Error> {
    let client = Arc::new(Client {
        upstream: Arc::new(upstream),
        link: Arc::default(),
        session: Arc::new(session),
        host: Arc::new(Outlet::new(BlockingIo(io::stdout()))),
        headers: Mutex::default(),
        greeting: Bytes::new().into(),
        settings: Mutex::default(),
        parameters: Mutex::default(),
        streams: Mutex::default(),
        listener: Mutex::default(),
        subscription_turn: tokio::sync::Mutex::default(),
    });
    let input = Input::from_stdin()?;
    let mut calls = JoinSet::new();
    let announcer = tokio::spawn(Arc::clone(&client).announce());
    let (ended, limit) = tokio::select! {
        ended = client.relay(input, &mut calls) => (ended.map(|()| "the host closed its input"), CLOSE_LIMIT),
        () = stop_signal() => (Ok(ASKED_TO_STOP), STOP_LIMIT),
    };
    calls.abort_all();
    announcer.abort();
    if let Some(listener) = client.listener.lock().take() {
        listener.abort();
    }
    let exchange = client.exchange();
    end_server_session(&exchange).await;
    let reason = ended
        .as_ref()
        .map_or_else(ToString::to_string, ToString::to_string);
    close_all(vec![exchange.session], reason, limit).await?;
    ended.map(drop)
}

async fn end_server_session(exchange: &Exchange) {
    if !exchange.base.contains_key(SESSION) {
        return;
    }
    let nothing = Outline::default();
    let goodbye = exchange.send(Method::DELETE, &exchange.base, &nothing, Silence::Limited);
    // The server forgets the session by itself in time.
    drop(timeout(GOODBYE_LIMIT, goodbye).await);
}

impl Client {
    async fn relay(
        self: &Arc<Self>,
        mut input: Input,
        calls: &mut JoinSet<()>,
    ) -> Result<(), Error> {
        while let Some(message) = input.next().await {
            let mut responses = Vec::new();
            let has_stalled = tokio::select! {
                biased;
                () = self.dispatch(message?, calls) => false,
                // The server may finish what holds us up only once it has the host's response.
                () = input.read_ahead(|response| {
                    responses.push(tokio::spawn(Arc::clone(self).respond(response)));
                }) => true,
            };
            if has_stalled {
                return Ok(());
            }
            for response in responses {
                calls.spawn(async { drop(response.await) });
            }
            while calls.try_join_next().is_some() {}
            self.streams
                .lock()
                .retain(|_, stream| !stream.is_finished());
        }
        self.await_last_responses(calls).await;
        Ok(())
    }

    async fn dispatch(self: &Arc<Self>, message: Outline, calls: &mut JoinSet<()>) {
        if message.is_response() {
            calls.spawn(Arc::clone(self).respond(message));
            return;
        }
        let Some(admitted) = self.admit(message).await else {
            return;
        };
        let outline = &admitted.outline;
        if let Some(stream) = outline
            .cancels
            .as_ref()
            .and_then(|id| self.streams.lock().remove(id))
        {
            return stream.abort();
        }
        // What follows these depends on their having arrived.
        if outline.is_greeting() || outline.method == INITIALIZED {
            return self.deliver(admitted).await;
        }
        let client = Arc::clone(self);
        let modern_id = outline.version().and(outline.id.clone());
        let stream = calls.spawn(async move { client.deliver(admitted).await });
        if let Some(id) = modern_id {
            self.streams.lock().insert(id, stream);
        }
    }

    /// Passes on what the session tells the host unasked, until it is aborted.
    async fn announce(self: Arc<Self>) {
        loop {
            sleep(announce::PAUSE).await;
            let _turn = self.subscription_turn.lock().await;
            let exchange = self.exchange();
            for notification in exchange.announcements().await {
                exchange.write(Some(notification)).await;
            }
        }
    }

    async fn await_last_responses(&self, calls: &mut JoinSet<()>) {
        while self.exchange().with_session(Session::in_flight).await > 0 {
            let Ok(Some(_)) = timeout(BUSY_GRACE, calls.join_next()).await else {
                break;
            };
        }
        // A response may have its receipt, and not be written yet.
        let all_written = async { while calls.join_next().await.is_some() {} };
        drop(timeout(GOODBYE_LIMIT, all_written).await);
    }

    /// Tells the host of a loss that no request waits on. The session doesn't see `text`, so it
    /// must quote nothing of the server's.
    async fn warn(&self, text: &str) {
        let text = format!("mcp-receipt {text}");
        say(&text);
        let params = json!({"level": "warning", "logger": "mcp-receipt", "data": text});
        let message =
            json!({"jsonrpc": "2.0", "method": "notifications/message", "params": params});
        self.exchange()
            .write(Some(message.to_string().into()))
            .await;
    }

    fn exchange(&self) -> Exchange {
        let headers = self.headers.lock();
        Exchange {
            host: Some(Arc::clone(&self.host)),
            ..Exchange::new(&self.upstream, &self.link, &self.session, 0, &headers)
        }
    }
}
