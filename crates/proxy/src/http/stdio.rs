//! Faces the host on stdio, and is the server's HTTP client on its behalf.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use bytes::Bytes;
use mcp_receipt_host::{Forward, Session, Side, Ticket};
use mcp_receipt_recorder::Envelope;
use parking_lot::Mutex;
use reqwest::{
    Method, StatusCode,
    header::{HeaderMap, HeaderValue},
};
use tokio::{
    sync::mpsc,
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};

use super::{
    ASKED_TO_STOP, STOP_LIMIT, close_all,
    events::Event,
    exchange::Exchange,
    failure::Failure,
    mirror::{Outline, Parameters, SESSION, VERSION},
    stop_signal,
    upstream::{Answer, Silence, Upstream},
};
use crate::{
    Error, announce,
    blocking_io::BlockingIo,
    lines::{Arrival, Lines},
    outlet::Outlet,
    say, spawn,
    supervise::CLOSE_LIMIT,
    system,
};

const INITIALIZED: &str = "notifications/initialized";
/// Once stdin has ended: how long each further response may take, and then the goodbye.
const BUSY_GRACE: Duration = Duration::from_secs(10);
const GOODBYE_LIMIT: Duration = Duration::from_secs(1);
/// Between attempts to get a stream back, unless the server names a pause.
const PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const MAX_FRUITLESS_RESUMPTIONS: u32 = 3;

struct Client {
    upstream: Arc<Upstream>,
    session: Arc<Session>,
    host: Arc<Outlet>,
    /// The id and revision of a legacy session.
    headers: Mutex<HeaderMap>,
    /// The host's `initialize`, locked while an expired session is replaced.
    greeting: tokio::sync::Mutex<Bytes>,
    parameters: Mutex<Parameters>,
    /// Modern requests that are under way, by id: closing their stream is what cancels them.
    streams: Mutex<HashMap<Vec<u8>, AbortHandle>>,
    listener: Mutex<Option<AbortHandle>>,
    /// Held from recording a subscription's message to writing it, so that no announcement
    /// overtakes the acknowledgment.
    subscription_turn: tokio::sync::Mutex<()>,
}

/// Where a stream can be picked up again.
#[derive(Default)]
struct Position {
    last_id: Option<HeaderValue>,
    pause: Option<Duration>,
}

impl Position {
    fn advance(&mut self, event: &Event) {
        if let Some(id) = &event.id
            && let Ok(id) = HeaderValue::from_bytes(id)
        {
            self.last_id = Some(id);
        }
        if let Some(retry) = &event.retry
            && let Ok(retry) = str::from_utf8(retry)
            && let Ok(millis) = retry.parse()
        {
            self.pause = Some(Duration::from_millis(millis).min(LONGEST_PAUSE));
        }
    }

    fn pause(&self) -> Duration {
        self.pause.unwrap_or(PAUSE)
    }
}

pub(super) async fn run(upstream: Upstream, session: Session) -> Result<(), Error> {
    let client = Arc::new(Client {
        upstream: Arc::new(upstream),
        session: Arc::new(session),
        host: Arc::new(Outlet::new(BlockingIo(io::stdout()))),
        headers: Mutex::default(),
        greeting: Bytes::new().into(),
        parameters: Mutex::default(),
        streams: Mutex::default(),
        listener: Mutex::default(),
        subscription_turn: tokio::sync::Mutex::default(),
    });
    let lines = read_stdin()?;
    let mut calls = JoinSet::new();
    let announcer = tokio::spawn(Arc::clone(&client).announce());
    let (ended, limit) = tokio::select! {
        ended = client.relay(lines, &mut calls) => (ended.map(|()| "the host closed its input"), CLOSE_LIMIT),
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
    let goodbye = exchange.upstream.send(
        &exchange.session,
        Method::DELETE,
        &exchange.base,
        Bytes::new(),
        Silence::Limited,
    );
    // The server forgets the session by itself in time.
    drop(timeout(GOODBYE_LIMIT, goodbye).await);
}

/// A greeting holds up the lines behind it, and so their end. It gets no longer than any response.
async fn stalled_after_hangup(lines: &mpsc::Receiver<Option<Bytes>>) {
    while !(lines.is_closed() || system::host_hung_up()) {
        sleep(PAUSE).await;
    }
    sleep(BUSY_GRACE).await;
}

/// None stands for a line that is too long.
fn read_stdin() -> io::Result<mpsc::Receiver<Option<Bytes>>> {
    let (sender, messages) = mpsc::channel(1);
    spawn(move || {
        let mut lines = Lines::new(BlockingIo(io::stdin()));
        loop {
            match lines.next() {
                Arrival::Lines(lines) => {
                    for line in lines {
                        drop(sender.blocking_send(Some(Bytes::copy_from_slice(line.message))));
                    }
                }
                Arrival::TooLong => return drop(sender.blocking_send(None)),
                Arrival::End => return,
            }
        }
    })?;
    Ok(messages)
}

impl Client {
    async fn relay(
        self: &Arc<Self>,
        mut lines: mpsc::Receiver<Option<Bytes>>,
        calls: &mut JoinSet<()>,
    ) -> Result<(), Error> {
        while let Some(line) = lines.recv().await {
            tokio::select! {
                () = self.dispatch(line.ok_or(Error::TooLong("host"))?, calls) => {}
                () = stalled_after_hangup(&lines) => return Ok(()),
            }
            while calls.try_join_next().is_some() {}
            self.streams
                .lock()
                .retain(|_, stream| !stream.is_finished());
        }
        self.await_last_responses(calls).await;
        Ok(())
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

    /// Records a message, answers what is refused, and returns what goes on.
    async fn admit(self: &Arc<Self>, line: Bytes) -> Option<(Bytes, Ticket)> {
        let exchange = self.exchange();
        let mut has_expired = false;
        let mut action = exchange
            .admit(
                &line,
                |message| message,
                |status, response| {
                    has_expired |= status == StatusCode::NOT_FOUND;
                    self.parameters.lock().learn(response);
                },
            )
            .await?;
        if has_expired
            && action.ticket.is_empty()
            && let Some(id) = exchange.base.get(SESSION)
            && self.renew(id).await.is_ok()
        {
            action = self
                .exchange()
                .admit(&line, |message| message, |_, _| {})
                .await?;
        }
        exchange.write(action.reply).await;
        match action.forward {
            Forward::Unchanged => Some((line, action.ticket)),
            Forward::Replaced(message) => Some((message.into(), action.ticket)),
            Forward::Nothing | Forward::Stray => None,
        }
    }

    async fn dispatch(self: &Arc<Self>, line: Bytes, calls: &mut JoinSet<()>) {
        let Some((body, ticket)) = self.admit(line).await else {
            return;
        };
        let outline = Outline::of(&body);
        if let Some(stream) = outline
            .cancels
            .as_ref()
            .and_then(|id| self.streams.lock().remove(id))
        {
            return stream.abort();
        }
        if outline.method == "initialize" {
            *self.greeting.lock().await = body.clone();
            self.headers.lock().clear();
        }
        // What follows these depends on their having arrived.
        if ["initialize", INITIALIZED].contains(&outline.method.as_str()) {
            return self.deliver(&outline, body, ticket).await;
        }
        let client = Arc::clone(self);
        let modern_id = outline.version().and(outline.id.clone());
        let stream = calls.spawn(async move { client.deliver(&outline, body, ticket).await });
        if let Some(id) = modern_id {
            self.streams.lock().insert(id, stream);
        }
    }

    /// Whatever happens, each request gets one answer.
    async fn deliver(self: &Arc<Self>, outline: &Outline, mut body: Bytes, mut ticket: Ticket) {
        let mut sent = self.post(outline, &body).await;
        if let Ok((exchange, answer)) = &sent
            && answer.response.status() == StatusCode::NOT_FOUND
            && let Some(expired) = exchange.base.get(SESSION)
            && !ticket.is_empty()
        {
            // The request didn't run, so it can go again.
            sent = match self.renew(expired).await {
                Ok(()) => {
                    if exchange.with_session(Session::doubt_lists).await {
                        // The server may be another now, so the request is judged anew.
                        exchange.give_up(&ticket, &Failure::SessionExpired).await;
                        let Some((new_body, new_ticket)) = self.admit(body).await else {
                            return;
                        };
                        body = new_body;
                        ticket = new_ticket;
                    }
                    self.post(outline, &body).await
                }
                Err(why) => Err(Failure::RenewalFailed(Box::new(why))),
            };
        }
        let outcome = match sent {
            Ok((exchange, answer)) => self.follow(&exchange, answer, outline, &ticket).await,
            Err(why) => Err(why),
        };
        match outcome {
            Ok(()) if outline.method == INITIALIZED => {
                self.start_listening();
                self.exchange().ask_ahead(|_, _| {}).await;
            }
            Ok(()) => {}
            Err(why) if ticket.is_empty() => say(&format!("mcp-receipt {why}")),
            Err(why) => {
                self.exchange()
                    .write(self.exchange().give_up(&ticket, &why).await)
                    .await
            }
        }
    }

    async fn post(&self, outline: &Outline, body: &Bytes) -> Result<(Exchange, Answer), Failure> {
        let exchange = self.exchange();
        let mut headers = exchange.base.clone();
        outline.mirror(&self.parameters.lock(), &mut headers);
        let silence = if outline.is_endless() {
            Silence::Unlimited
        } else {
            Silence::Limited
        };
        let answer = exchange.post(&headers, body.clone(), silence).await?;
        if outline.method == "initialize"
            && answer.response.status().is_success()
            && let Some(id) = answer.response.headers().get(SESSION)
        {
            self.headers.lock().insert(SESSION, id.clone());
        }
        Ok((exchange, answer))
    }

    /// Passes on what comes back, until nothing more is owed.
    async fn follow(
        &self,
        exchange: &Exchange,
        answer: Answer,
        outline: &Outline,
        ticket: &Ticket,
    ) -> Result<(), Failure> {
        if answer.is_stream() {
            self.follow_stream(exchange, answer, outline, ticket).await
        } else {
            self.follow_body(exchange, answer, outline, ticket).await
        }
    }

    async fn follow_body(
        &self,
        exchange: &Exchange,
        mut answer: Answer,
        outline: &Outline,
        ticket: &Ticket,
    ) -> Result<(), Failure> {
        let status = answer.response.status();
        let body = answer
            .next()
            .await?
            .and_then(|event| event.data)
            .unwrap_or_default();
        let unanswered = Failure::unanswered(status, &body);
        let passed = self.receive(exchange, body, outline).await;
        let awaits = exchange.awaits(ticket).await;
        // A stdio host can't tell which request an error without its id is about.
        if !ticket.is_empty() && (status.is_success() || !awaits) {
            exchange.write(passed).await;
        }
        let has_failed = awaits || (ticket.is_empty() && !status.is_success());
        if !has_failed {
            return Ok(());
        }
        if outline.method == "initialize"
            && let Some(diagnosis) = self.upstream.diagnose(&self.session, status).await
        {
            return Err(diagnosis);
        }
        Err(unanswered)
    }

    async fn follow_stream(
        &self,
        exchange: &Exchange,
        mut answer: Answer,
        outline: &Outline,
        ticket: &Ticket,
    ) -> Result<(), Failure> {
        let mut position = Position::default();
        let mut fruitless = 0;
        while !ticket.is_empty() {
            let before = position.last_id.clone();
            let read = self
                .read(exchange, &mut answer, outline, Some(ticket), &mut position)
                .await;
            fruitless = if position.last_id == before {
                fruitless + 1
            } else {
                0
            };
            if !exchange.awaits(ticket).await {
                break;
            } else if position.last_id.is_none()
                || outline.version().is_some()
                || fruitless >= MAX_FRUITLESS_RESUMPTIONS
                || answer.timed_out()
            {
                return read.and(Err(Failure::ClosedEarly));
            }
            sleep(position.pause()).await;
            answer = self
                .open_stream(&position, Silence::Limited)
                .await?
                .ok_or(Failure::ClosedEarly)?;
        }
        Ok(())
    }

    async fn read(
        &self,
        exchange: &Exchange,
        answer: &mut Answer,
        outline: &Outline,
        ticket: Option<&Ticket>,
        position: &mut Position,
    ) -> Result<(), Failure> {
        while let Some(event) = answer.next().await? {
            position.advance(&event);
            let Some(message) = event.data else { continue };
            self.pass_on(exchange, message, outline).await;
            if let Some(ticket) = ticket
                && !exchange.awaits(ticket).await
            {
                break;
            }
        }
        Ok(())
    }

    async fn pass_on(&self, exchange: &Exchange, message: Vec<u8>, request: &Outline) {
        let _turn = if request.is_endless() {
            Some(self.subscription_turn.lock().await)
        } else {
            None
        };
        let passed = self.receive(exchange, message, request).await;
        exchange.write(passed).await;
    }

    async fn receive(
        &self,
        exchange: &Exchange,
        message: Vec<u8>,
        request: &Outline,
    ) -> Option<Vec<u8>> {
        match request.method.as_str() {
            "tools/list" if request.version().is_some() => self.parameters.lock().learn(&message),
            "initialize" => {
                let result = Envelope::of(Side::Server, &message).result;
                let version = result
                    .and_then(|result| result.get("protocolVersion")?.string()?.try_into().ok());
                if let Some(version) = version {
                    self.headers.lock().insert(VERSION, version);
                }
            }
            _ => {}
        }
        exchange.receive(message).await.passed()
    }

    /// None if the server offers no such stream.
    async fn open_stream(
        &self,
        position: &Position,
        silence: Silence,
    ) -> Result<Option<Answer>, Failure> {
        let mut headers = self.exchange().base;
        if let Some(id) = &position.last_id {
            headers.insert("last-event-id", id.clone());
        }
        let answer = self
            .upstream
            .send(&self.session, Method::GET, &headers, Bytes::new(), silence)
            .await?;
        let is_offered = answer.response.status().is_success() && answer.is_stream();
        Ok(is_offered.then_some(answer))
    }

    fn start_listening(self: &Arc<Self>) {
        let client = Arc::clone(self);
        let mut listener = self.listener.lock();
        let task = tokio::spawn(async move { client.listen().await });
        if let Some(old) = listener.replace(task.abort_handle()) {
            old.abort();
        }
    }

    /// Keeps open the stream on which a legacy server speaks unasked.
    async fn listen(&self) {
        let outline = Outline::default();
        let mut position = Position::default();
        let mut failures = 0u32;
        loop {
            match self.open_stream(&position, Silence::Unlimited).await {
                Ok(None) => return,
                Ok(Some(mut answer)) => {
                    let exchange = self.exchange();
                    let reading = self.read(&exchange, &mut answer, &outline, None, &mut position);
                    // However it ends, it is opened again.
                    drop(reading.await);
                    failures = 0;
                }
                Err(_) => failures = failures.saturating_add(1),
            }
            sleep(position.pause().max(PAUSE * failures).min(LONGEST_PAUSE)).await;
        }
    }

    /// Greets the server again as the host did, since a stdio host never does that twice.
    async fn renew(self: &Arc<Self>, expired: &HeaderValue) -> Result<(), Failure> {
        let greeting = self.greeting.lock().await;
        if self.headers.lock().get(SESSION) != Some(expired) {
            return Ok(());
        }
        let id = Envelope::of(Side::Host, &greeting)
            .id
            .ok_or(Failure::NoGreeting)?;
        let again = id.replaced_in(&greeting, br#""mcp-receipt-renewal""#);
        let initialized = format!(r#"{{"jsonrpc":"2.0","method":"{INITIALIZED}"}}"#);
        self.send_greeting(again.into()).await?;
        self.send_greeting(initialized.into()).await?;
        self.start_listening();
        Ok(())
    }

    /// Records and sends one message of a renewal, of which the host learns nothing.
    async fn send_greeting(&self, body: Bytes) -> Result<(), Failure> {
        let exchange = self.exchange();
        let action = exchange
            .admit(&body, |message| message.own(), |_, _| {})
            .await;
        let ticket = action
            .filter(|action| action.forward == Forward::Unchanged)
            .ok_or(Failure::UnrecordedGreeting)?
            .ticket;
        let outline = Outline::of(&body);
        let mut headers = exchange.base.clone();
        if !ticket.is_empty() {
            headers.remove(SESSION);
        }
        let greeted = async {
            let answer = exchange.post(&headers, body, Silence::Limited).await?;
            if let Some(id) = answer.response.headers().get(SESSION) {
                self.headers.lock().insert(SESSION, id.clone());
            }
            self.follow(&exchange, answer, &outline, &ticket).await
        };
        let outcome = greeted.await;
        if let Err(why) = &outcome {
            exchange.give_up(&ticket, why).await;
        }
        outcome
    }

    fn exchange(&self) -> Exchange {
        let exchange = Exchange::new(&self.upstream, &self.session, 0, &self.headers.lock());
        Exchange {
            host: Some(Arc::clone(&self.host)),
            ..exchange
        }
    }
}
