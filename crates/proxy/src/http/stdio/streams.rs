//! Passes on what the server sends, and gets back a stream that breaks.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use mcp_receipt_host::{Side, Ticket};
use mcp_receipt_recorder::Envelope;
use reqwest::{Method, StatusCode, header::HeaderValue};
use tokio::time::sleep;

use super::{Client, delivery::Admitted, renewal::Renewed};
use crate::http::{
    answer::Answer,
    events::Event,
    exchange::{Exchange, Silence},
    failure::Failure,
    mirror::{Outline, SESSION, VERSION},
    retry::{self, LONGEST_PAUSE},
};

/// Before a stream is opened again, unless the server names a pause.
const PAUSE: Duration = Duration::from_secs(1);
/// A stream that lasted this long did not fail, though it brought nothing.
const STEADY: Duration = Duration::from_secs(10);
const LOOK_PAUSE: Duration = Duration::from_millis(100);
const MAX_FRUITLESS_RESUMPTIONS: u32 = 5;

/// Where a stream can be picked up again.
#[derive(Default)]
struct Position {
    last_id: Option<HeaderValue>,
    pause: Option<Duration>,
}

/// The stream on which a legacy server speaks unasked.
#[derive(Default)]
struct Listening {
    position: Position,
    /// Attempts in a row that brought nothing.
    fruitless: u32,
    /// The server has shown that it offers one.
    was_open: bool,
    has_warned: bool,
}

/// What came of asking for that stream.
enum Attempt {
    Served,
    Failed,
    NotOffered,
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

    async fn open(&self, exchange: &Exchange, silence: Silence) -> Result<Answer, Failure> {
        let mut headers = exchange.base.clone();
        if let Some(id) = &self.last_id {
            headers.insert("last-event-id", id.clone());
        }
        let nothing = Outline::default();
        exchange
            .send(Method::GET, &headers, &nothing, silence)
            .await
    }
}

impl Client {
    /// Passes on what comes back, until nothing more is owed.
    pub(super) async fn follow(&self, request: &Admitted, answer: Answer) -> Result<(), Failure> {
        if answer.is_stream() {
            self.follow_stream(request, answer).await
        } else {
            self.follow_body(request, answer).await
        }
    }

    pub(super) fn start_listening(self: &Arc<Self>) {
        let client = Arc::clone(self);
        let mut listener = self.listener.lock();
        let task = tokio::spawn(async move { client.listen().await });
        if let Some(old) = listener.replace(task.abort_handle()) {
            old.abort();
        }
    }

    async fn follow_body(&self, request: &Admitted, mut answer: Answer) -> Result<(), Failure> {
        let Admitted {
            exchange,
            outline,
            ticket,
        } = request;
        let status = answer.status;
        let body = answer.next().await?.and_then(|event| event.data);
        let body = body.unwrap_or_default();
        let unanswered = Failure::unanswered_for(ticket, status, &body);
        let passed = self.receive(exchange, body, outline).await;
        if status == StatusCode::ACCEPTED && passed.is_none() {
            self.await_on_other_stream(request).await;
        }
        let awaits = exchange.awaits(ticket).await;
        // A stdio host can't tell which request an error without its id is about.
        if !ticket.is_empty() && (status.is_success() || !awaits) {
            exchange.write(passed).await;
        }
        if awaits || (ticket.is_empty() && !status.is_success()) {
            return Err(unanswered);
        }
        Ok(())
    }

    /// Some servers only acknowledge a request, and respond on their GET stream.
    async fn await_on_other_stream(&self, request: &Admitted) {
        let began = Instant::now();
        let is_listening = || {
            self.listener
                .lock()
                .as_ref()
                .is_some_and(|task| !task.is_finished())
        };
        while is_listening()
            && began.elapsed() < self.upstream.remote.timeout
            && request.exchange.awaits(&request.ticket).await
        {
            sleep(LOOK_PAUSE).await;
        }
    }

    async fn follow_stream(&self, request: &Admitted, mut answer: Answer) -> Result<(), Failure> {
        let Admitted {
            exchange,
            outline,
            ticket,
        } = request;
        let limit = self.upstream.remote.timeout;
        let mut position = Position::default();
        let mut fruitless = 0;
        let mut last_advance = Instant::now();
        while !ticket.is_empty() {
            let before = position.last_id.clone();
            let opened = Instant::now();
            let read = self
                .read(exchange, &mut answer, outline, Some(ticket), &mut position)
                .await;
            if !exchange.awaits(ticket).await {
                break;
            }
            let is_resumable = position.last_id.is_some() && outline.version().is_none();
            if !is_resumable || answer.timed_out() {
                return read.and(Err(Failure::ClosedEarly));
            }
            if position.last_id != before {
                last_advance = Instant::now();
            } else if last_advance.elapsed() > limit {
                return Err(Failure::Silent(limit));
            }
            let has_served = position.last_id != before || opened.elapsed() > STEADY;
            fruitless = if has_served { 0 } else { fruitless + 1 };
            if fruitless >= MAX_FRUITLESS_RESUMPTIONS {
                return read.and(Err(Failure::ClosedEarly));
            }
            sleep(position.pause().max(retry::pause_after(fruitless))).await;
            answer = resume(exchange, &position).await?;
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
            _ => self.settings.lock().note(request, &message),
        }
        exchange.receive(message).await.passed()
    }

    /// Keeps that stream open for as long as the server offers it.
    async fn listen(&self) {
        let mut listening = Listening::default();
        loop {
            match self.listen_once(&mut listening).await {
                Attempt::Served => listening.has_warned = false,
                Attempt::Failed if listening.has_warned => {}
                Attempt::Failed => {
                    listening.has_warned = true;
                    self.warn("can't get the server's stream of notifications, so some may be missed; it keeps trying")
                        .await;
                }
                Attempt::NotOffered if listening.was_open => {
                    return self
                        .warn("gave up on the server's stream of notifications, which the server now refuses")
                        .await;
                }
                Attempt::NotOffered => return,
            }
            listening.fruitless = listening.fruitless.saturating_add(1);
            let pause = retry::pause_after(listening.fruitless);
            sleep(pause.max(listening.position.pause())).await;
        }
    }

    async fn listen_once(&self, listening: &mut Listening) -> Attempt {
        let exchange = self.exchange();
        let mut answer = match listening.position.open(&exchange, Silence::Unlimited).await {
            Ok(answer) if is_open_stream(&answer) => answer,
            Ok(answer) => {
                return self
                    .after_refusal(listening, &exchange, answer.status)
                    .await;
            }
            // Such a server guards only its GET, or else the host's next request hears of it.
            Err(Failure::Unauthorized { .. }) if !listening.was_open => return Attempt::NotOffered,
            Err(_) => return Attempt::Failed,
        };
        listening.was_open = true;
        let position = &mut listening.position;
        let before = position.last_id.clone();
        let opened = Instant::now();
        let nothing = Outline::default();
        // However it ends, it is opened again.
        drop(
            self.read(&exchange, &mut answer, &nothing, None, position)
                .await,
        );
        if position.last_id != before || opened.elapsed() > STEADY {
            listening.fruitless = 0;
        }
        Attempt::Served
    }

    async fn after_refusal(
        &self,
        listening: &mut Listening,
        exchange: &Exchange,
        status: StatusCode,
    ) -> Attempt {
        match (status, exchange.base.get(SESSION)) {
            // Before that, it may only mean that the server has no route for GET.
            (StatusCode::NOT_FOUND, Some(expired)) if listening.was_open => {
                listening.position = Position::default();
                match self.renew(expired).await {
                    Ok(Renewed::Here | Renewed::Elsewhere) => Attempt::Served,
                    Err(_) => Attempt::Failed,
                }
            }
            // The server has not noticed yet that the last stream broke.
            (StatusCode::CONFLICT, _) => Attempt::Failed,
            (StatusCode::NOT_IMPLEMENTED, _) => Attempt::NotOffered,
            _ if retry::is_busy(status) || status.is_server_error() => Attempt::Failed,
            // It may have forgotten that event, and still offer a new stream.
            _ if listening.position.last_id.take().is_some() => Attempt::Failed,
            _ => Attempt::NotOffered,
        }
    }
}

async fn resume(exchange: &Exchange, position: &Position) -> Result<Answer, Failure> {
    let answer = position.open(exchange, Silence::Limited).await;
    match answer {
        Ok(answer) if is_open_stream(&answer) => Ok(answer),
        Ok(answer) => Err(Failure::unanswered(answer.status, b"")),
        Err(why) => Err(why),
    }
    .map_err(|why| Failure::NotResumed(Box::new(why)))
}

fn is_open_stream(answer: &Answer) -> bool {
    answer.status.is_success() && answer.is_stream()
}
