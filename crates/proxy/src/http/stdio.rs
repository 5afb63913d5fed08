//! Faces the host on stdio, and is the server's HTTP client on its behalf.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use bytes::Bytes;
use mcp_receipt_host::{Forward, Message, Session, Side, Ticket};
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
    exchange::{CLOSED_EARLY, Exchange, Received, unanswered},
    mirror::{Outline, Parameters, SESSION, VERSION},
    stop_signal,
    upstream::{Answer, Upstream},
};
use crate::{
    Error,
    lines::{Arrival, Lines},
    patient::Patient,
    pump::Outlet,
    say,
    supervise::{CLOSE_LIMIT, spawn},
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
}

/// Where a stream can be picked up again.
#[derive(Default)]
struct Position {
    last_id: Option<HeaderValue>,
    pause: Option<Duration>,
}

pub(super) async fn run(upstream: Upstream, session: Session) -> Result<(), Error> {
    let client = Arc::new(Client {
        upstream: Arc::new(upstream),
        session: Arc::new(session),
        host: Arc::new(Outlet::new(Patient(io::stdout()))),
        headers: Mutex::default(),
        greeting: Bytes::new().into(),
        parameters: Mutex::default(),
        streams: Mutex::default(),
        listener: Mutex::default(),
    });
    let (lines, mut calls) = (read_stdin()?, JoinSet::new());
    let (ended, limit) = tokio::select! {
        ended = client.relay(lines, &mut calls) => (ended.map(|()| "the host closed its input"), CLOSE_LIMIT),
        () = stop_signal() => (Ok(ASKED_TO_STOP), STOP_LIMIT),
    };
    calls.abort_all();
    client
        .listener
        .lock()
        .take()
        .inspect(|listener| listener.abort());
    let exchange = client.exchange();
    if exchange.base.contains_key(SESSION) {
        let goodbye = client.upstream.send(
            &client.session,
            (Method::DELETE, &exchange.base, Bytes::new()),
            false,
        );
        // The server forgets the session by itself in time.
        drop(timeout(GOODBYE_LIMIT, goodbye).await);
    }
    let reason = ended
        .as_ref()
        .map_or_else(ToString::to_string, ToString::to_string);
    close_all(vec![exchange.session], reason, limit).await?;
    ended.map(drop)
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
        let mut lines = Lines::new(Patient(io::stdin()));
        loop {
            match lines.next() {
                Arrival::Lines(lines) => lines.iter().for_each(|line| {
                    drop(sender.blocking_send(Some(Bytes::copy_from_slice(line.message))))
                }),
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
                () = self.take(line.ok_or(Error::TooLong("host"))?, calls) => {}
                () = stalled_after_hangup(&lines) => return Ok(()),
            }
            while calls.try_join_next().is_some() {}
            self.streams
                .lock()
                .retain(|_, stream| !stream.is_finished());
        }
        while self.exchange().with_session(Session::in_flight).await > 0 {
            let Ok(Some(_)) = timeout(BUSY_GRACE, calls.join_next()).await else {
                break;
            };
        }
        // A response may have its receipt, and not be written yet.
        drop(
            timeout(GOODBYE_LIMIT, async {
                while calls.join_next().await.is_some() {}
            })
            .await,
        );
        Ok(())
    }

    /// Records a message, answers what is refused, and returns what goes on.
    async fn admit(self: &Arc<Self>, line: Bytes) -> Option<(Bytes, Ticket)> {
        let (exchange, mut has_expired) = (self.exchange(), false);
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
        if let Some(id) = exchange
            .base
            .get(SESSION)
            .filter(|_| has_expired && action.ticket.is_empty())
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

    async fn take(self: &Arc<Self>, line: Bytes, calls: &mut JoinSet<()>) {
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
        let (client, id) = (Arc::clone(self), outline.version().and(outline.id.clone()));
        let stream = calls.spawn(async move { client.deliver(&outline, body, ticket).await });
        self.streams.lock().extend(id.map(|id| (id, stream)));
    }

    /// Whatever happens, each request gets one answer.
    async fn deliver(self: &Arc<Self>, outline: &Outline, mut body: Bytes, mut ticket: Ticket) {
        let mut sent = self.post(outline, &body).await;
        if let Ok((exchange, answer)) = &sent
            && let Some(expired) = exchange
                .base
                .get(SESSION)
                .filter(|_| answer.response.status() == StatusCode::NOT_FOUND)
            && !ticket.is_empty()
        {
            // The request didn't run, so it can go again.
            sent = match self.renew(expired).await {
                Ok(()) => {
                    if exchange.with_session(Session::doubt_lists).await {
                        // The server may be another now, so the request is judged anew.
                        exchange
                            .give_up(&ticket, "found that the server's session had expired")
                            .await;
                        let Some(admitted) = self.admit(body).await else {
                            return;
                        };
                        (body, ticket) = admitted;
                    }
                    self.post(outline, &body).await
                }
                Err(why) => Err(format!(
                    "found that the server's session had expired, and then {why}"
                )),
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

    async fn post(&self, outline: &Outline, body: &Bytes) -> Result<(Exchange, Answer), String> {
        let exchange = self.exchange();
        let mut headers = exchange.base.clone();
        outline.mirror(&self.parameters.lock(), &mut headers);
        let answer = exchange
            .post(&headers, body.clone(), outline.is_endless())
            .await?;
        if let Some(id) = answer
            .response
            .headers()
            .get(SESSION)
            .filter(|_| outline.method == "initialize" && answer.response.status().is_success())
        {
            self.headers.lock().insert(SESSION, id.clone());
        }
        Ok((exchange, answer))
    }

    /// Passes on what comes back, until nothing more is owed.
    async fn follow(
        &self,
        exchange: &Exchange,
        mut answer: Answer,
        outline: &Outline,
        ticket: &Ticket,
    ) -> Result<(), String> {
        let (status, mut position, mut fruitless) =
            (answer.response.status(), Position::default(), 0);
        if !answer.is_stream() {
            let body = answer
                .next()
                .await?
                .and_then(|event| event.data)
                .unwrap_or_default();
            let why = unanswered(status, &body);
            let passed = self.receive(exchange, body, outline).await;
            let awaits = exchange.awaits(ticket).await;
            // A stdio host can't tell which request an error without its id is about.
            exchange
                .write(passed.filter(|_| !ticket.is_empty() && (status.is_success() || !awaits)))
                .await;
            return match awaits || (ticket.is_empty() && !status.is_success()) {
                true if outline.method == "initialize" => Err(self
                    .upstream
                    .diagnose(&self.session, status)
                    .await
                    .unwrap_or(why)),
                true => Err(why),
                false => Ok(()),
            };
        }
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
                return read.and(Err(CLOSED_EARLY.to_owned()));
            }
            sleep(position.pause.unwrap_or(PAUSE)).await;
            answer = self
                .open_stream(&position, false)
                .await?
                .ok_or(CLOSED_EARLY)?;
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
    ) -> Result<(), String> {
        while let Some(event) = answer.next().await? {
            position.last_id = event
                .id
                .and_then(|id| id.try_into().ok())
                .or(position.last_id.take());
            let pause = event
                .retry
                .and_then(|millis| str::from_utf8(&millis).ok()?.parse().ok());
            position.pause = pause
                .map(|millis| Duration::from_millis(millis).min(LONGEST_PAUSE))
                .or(position.pause);
            let Some(message) = event.data else { continue };
            exchange
                .write(self.receive(exchange, message, outline).await)
                .await;
            if let Some(ticket) = ticket
                && !exchange.awaits(ticket).await
            {
                break;
            }
        }
        Ok(())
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
                version.map(|version| self.headers.lock().insert(VERSION, version));
            }
            _ => {}
        }
        if let Received::Pass(message) = exchange.receive(message).await {
            Some(message)
        } else {
            None
        }
    }

    /// None if the server offers no such stream.
    async fn open_stream(
        &self,
        position: &Position,
        is_endless: bool,
    ) -> Result<Option<Answer>, String> {
        let mut headers = self.exchange().base;
        position
            .last_id
            .clone()
            .map(|id| headers.insert("last-event-id", id));
        let answer = self
            .upstream
            .send(
                &self.session,
                (Method::GET, &headers, Bytes::new()),
                is_endless,
            )
            .await?;
        Ok(Some(answer)
            .filter(|answer| answer.response.status().is_success() && answer.is_stream()))
    }

    /// Keeps open the stream on which a legacy server speaks unasked.
    fn start_listening(self: &Arc<Self>) {
        let client = Arc::clone(self);
        let listen = async move {
            let (mut position, mut failures) = (Position::default(), 0u32);
            loop {
                failures = match client.open_stream(&position, true).await {
                    Ok(None) => return,
                    Ok(Some(mut answer)) => {
                        // However it ends, it is opened again.
                        drop(
                            client
                                .read(
                                    &client.exchange(),
                                    &mut answer,
                                    &Outline::default(),
                                    None,
                                    &mut position,
                                )
                                .await,
                        );
                        0
                    }
                    Err(_) => failures.saturating_add(1),
                };
                sleep(
                    position
                        .pause
                        .unwrap_or(PAUSE)
                        .max(PAUSE * failures)
                        .min(LONGEST_PAUSE),
                )
                .await;
            }
        };
        self.listener
            .lock()
            .replace(tokio::spawn(listen).abort_handle())
            .inspect(|old| old.abort());
    }

    /// Greets the server again as the host did, since a stdio host never does that twice.
    async fn renew(self: &Arc<Self>, expired: &HeaderValue) -> Result<(), String> {
        let own: fn(Message<'_>) -> Message<'_> = |message| message.own();
        let greeting = self.greeting.lock().await;
        if self.headers.lock().get(SESSION) != Some(expired) {
            return Ok(());
        }
        let id = Envelope::of(Side::Host, &greeting)
            .id
            .ok_or("had no greeting to repeat")?;
        let again = id.replaced_in(&greeting, br#""mcp-receipt-renewal""#);
        let initialized = format!(r#"{{"jsonrpc":"2.0","method":"{INITIALIZED}"}}"#);
        for body in [Bytes::from(again), Bytes::from(initialized)] {
            let exchange = self.exchange();
            let action = exchange.admit(&body, own, |_, _| {}).await;
            let ticket = action
                .filter(|action| action.forward == Forward::Unchanged)
                .ok_or("couldn't record a new one")?
                .ticket;
            let (outline, mut headers) = (Outline::of(&body), exchange.base.clone());
            if !ticket.is_empty() {
                headers.remove(SESSION);
            }
            let greeted = async {
                let answer = exchange.post(&headers, body, false).await?;
                answer
                    .response
                    .headers()
                    .get(SESSION)
                    .map(|id| self.headers.lock().insert(SESSION, id.clone()));
                self.follow(&exchange, answer, &outline, &ticket).await
            };
            if let Err(why) = greeted.await {
                exchange.give_up(&ticket, &why).await;
                return Err(why);
            }
        }
        self.start_listening();
        Ok(())
    }

    fn exchange(&self) -> Exchange {
        let exchange = Exchange::new(&self.upstream, &self.session, 0, &self.headers.lock());
        Exchange {
            host: Some(Arc::clone(&self.host)),
            ..exchange
        }
    }
}
