//! One client's request, to the server and back.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::{
    Method, Request, StatusCode,
    body::{Frame, Incoming},
    header::HeaderMap,
};
use mcp_receipt_host::{Forward, Message, Side, Ticket};
use tokio::{
    sync::{mpsc, oneshot},
    time::{MissedTickBehavior, interval, timeout},
};

use super::{
    Listener, guard,
    response::{Response, failure, merge, message, response},
};
use crate::{
    announce,
    http::{
        answer::Answer,
        blocking,
        events::Event,
        exchange::{Exchange, Received, Silence},
        failure::Failure,
        link::Link,
        mirror::{INITIALIZED, Outline, SESSION},
    },
};

/// For the body of an answer to GET that is no stream.
const REFUSAL_LIMIT: Duration = Duration::from_secs(1);

pub(super) async fn respond(
    listener: Arc<Listener>,
    connection: Arc<Link>,
    request: Request<Incoming>,
) -> Response {
    let (request, body) = request.into_parts();
    if let Some((status, why)) = guard::objection(&request, &listener.hosts) {
        return failure(status, why);
    }
    let body = match listener.bodies.read(body).await {
        Ok(body) => body,
        Err((status, why)) => return failure(status, why),
    };
    let mut headers = guard::for_server(&request.headers);
    // Only a POST's body is recorded, so no other goes on.
    let body = if request.method == Method::POST {
        body
    } else {
        Bytes::new()
    };
    let outline = Outline::of(&body);
    outline.strip_unchecked(&mut headers);
    let exchange = match listener
        .exchange(&headers, &outline.method, connection)
        .await
    {
        Ok(exchange) => exchange,
        Err(why) => {
            return failure(
                StatusCode::SERVICE_UNAVAILABLE,
                &format!("can't record this session: {why}"),
            );
        }
    };
    // A task of its own, since the log needs the call's end even if the client leaves.
    let (client, response) = oneshot::channel();
    tokio::spawn(async move {
        let mut relay = Relay {
            listener,
            exchange,
            outline,
            ticket: Ticket::default(),
            refusals: None,
        };
        relay.run(request.method, headers, client).await;
        // A session that got no id ends here, which syncs.
        blocking(move || drop(relay)).await;
    });
    response
        .await
        .unwrap_or_else(|_| failure(StatusCode::SERVICE_UNAVAILABLE, "is stopping"))
}

struct Relay {
    listener: Arc<Listener>,
    exchange: Exchange,
    outline: Outline,
    ticket: Ticket,
    /// For members of a batch whose others went on.
    refusals: Option<Vec<u8>>,
}

impl Relay {
    async fn run(
        &mut self,
        method: Method,
        headers: HeaderMap,
        mut client: oneshot::Sender<Response>,
    ) {
        if let Err(refusal) = self.admit(&method, &headers).await {
            return drop(client.send(*refusal));
        }
        let is_cancellable = self.is_cancellable(&method);
        let fetched = tokio::select! {
            fetched = self.fetch(&method, &headers) => fetched,
            () = client.closed(), if is_cancellable => return self.cancel().await,
        };
        let (answer, whole) = match fetched {
            Ok(fetched) => fetched,
            Err(why) => return drop(client.send(self.fail(&why).await)),
        };
        let status = answer.status;
        let passed = guard::for_client(&answer.headers);
        if self.outline.is_greeting()
            && !headers.contains_key(SESSION)
            && let Some(id) = passed.get(SESSION)
        {
            self.listener.enrol(id.clone(), &self.exchange);
            self.exchange.base.insert(SESSION, id.clone());
        }
        let Some(whole) = whole else {
            let (events, mut queued) = mpsc::channel(1);
            let body = StreamBody::new(stream::poll_fn(move |context| queued.poll_recv(context)));
            drop(client.send(response(status, passed, body.boxed())));
            return self.stream(&method, answer, &events).await;
        };
        let answered = self.answer(status, passed, whole).await;
        if self.outline.method == INITIALIZED && status.is_success() {
            self.exchange.ask_ahead(|_, _| {}).await;
        }
        self.dismiss_if_ended(&method, &headers, status).await;
        drop(client.send(answered));
    }

    /// Whether a client cancels this request by closing its connection.
    fn is_cancellable(&self, method: &Method) -> bool {
        method == Method::GET || self.outline.version().is_some()
    }

    /// Whether this request opens a stream on which the server speaks unasked.
    fn is_listening(&self, method: &Method) -> bool {
        method == Method::GET || self.outline.is_endless()
    }

    /// The server's answer, with its whole body unless that is a stream.
    async fn fetch(
        &self,
        method: &Method,
        headers: &HeaderMap,
    ) -> Result<(Answer, Option<Vec<u8>>), Failure> {
        let silence = if self.is_listening(method) {
            Silence::Unlimited
        } else {
            Silence::Limited
        };
        let mut answer = self
            .exchange
            .send(method.clone(), headers, &self.outline, silence)
            .await?;
        let whole = if answer.is_stream() {
            None
        } else if method == Method::GET {
            // Its status says all, and some servers send less than they announce.
            let page = timeout(REFUSAL_LIMIT, answer.next()).await;
            let page = page.ok().and_then(|read| read.ok()??.data);
            Some(page.unwrap_or_default())
        } else {
            answer.next().await?.and_then(|event| event.data)
        };
        Ok((answer, whole))
    }

    async fn dismiss_if_ended(&self, method: &Method, headers: &HeaderMap, status: StatusCode) {
        let Some(id) = headers.get(SESSION) else {
            return;
        };
        if method == Method::DELETE && status.is_success() {
            self.listener.dismiss(id, "the client ended it").await;
        } else if status == StatusCode::NOT_FOUND && method != Method::GET {
            self.listener.dismiss(id, "the server ended it").await;
        }
    }

    /// Fails with what the client gets instead, unless the message goes on.
    async fn admit(&mut self, method: &Method, headers: &HeaderMap) -> Result<(), Box<Response>> {
        let is_barred = self.exchange.session.obstacle().is_some();
        if method != Method::POST {
            return if is_barred {
                Err(failure(StatusCode::METHOD_NOT_ALLOWED, "has blocked the server").into())
            } else {
                Ok(())
            };
        }
        let is_misrouted = self.outline.contradicts(headers);
        let mark: fn(Message<'_>) -> Message<'_> = if is_misrouted {
            |message| message.misrouted()
        } else {
            |message| message
        };
        let body = self.outline.body.clone();
        // The server may finish a list of our own only once it has this response.
        let action = if self.outline.is_response() {
            Some(self.exchange.record(Side::Host, body.clone()).await.0)
        } else {
            self.exchange.admit(&body, mark, |_, _| {}).await
        };
        let action =
            action.ok_or_else(|| failure(StatusCode::SERVICE_UNAVAILABLE, "is stopping"))?;
        self.ticket = action.ticket;
        self.refusals = action.reply;
        // A request that was understood gets its error as any response.
        let is_understood = !is_misrouted
            && (self.outline.id.is_some() || body.trim_ascii_start().starts_with(b"["));
        match action.forward {
            Forward::Unchanged if !is_barred => return Ok(()),
            Forward::Replaced(message) if !is_barred => {
                self.outline.body = message.into();
                return Ok(());
            }
            _ => {}
        }
        let refusal = match self.refusals.clone() {
            Some(reply) if is_understood => message(StatusCode::OK, reply),
            Some(reply) => message(StatusCode::BAD_REQUEST, reply),
            None => {
                let why = action.complaint.as_deref();
                failure(
                    StatusCode::BAD_REQUEST,
                    why.unwrap_or("has blocked the server"),
                )
            }
        };
        Err(refusal.into())
    }

    /// For a body that is no stream.
    async fn answer(&mut self, status: StatusCode, headers: HeaderMap, body: Vec<u8>) -> Response {
        let unanswered = Failure::unanswered_for(&self.ticket, status, &body);
        let was_awaited = self.exchange.awaits(&self.ticket).await;
        let received = self.exchange.receive(body).await;
        let passed = match received {
            // Only the proper answer to a tainting call enters a taint.
            Received::Stray(_) if self.ticket.may_taint() => None,
            _ if self.ticket.may_taint() && !was_awaited => None,
            // A client reads no result from an error page, and may need it to tell the server's era.
            Received::Stray(page) if !status.is_success() => {
                let address = &self.exchange.upstream.remote.address;
                Some(address.redact(&String::from_utf8_lossy(&page)).into_bytes())
            }
            received => received.passed(),
        };
        // The response may come on the GET stream of its session.
        let errors = if status == StatusCode::ACCEPTED && self.exchange.base.contains_key(SESSION) {
            None
        } else {
            self.exchange.give_up(&self.ticket, &unanswered).await
        };
        let refusals = self.refusals.take();
        if !status.is_success() || (refusals.is_none() && errors.is_none()) {
            let body = Full::from(passed.unwrap_or_default()).boxed();
            return response(status, headers, body);
        }
        let all = [passed, refusals, errors].into_iter().flatten().collect();
        let mut merged = message(StatusCode::OK, merge(all));
        if let Some(id) = headers.get(SESSION) {
            merged.headers_mut().insert(SESSION, id.clone());
        }
        merged
    }

    async fn stream(
        &mut self,
        method: &Method,
        mut answer: Answer,
        events: &mpsc::Sender<Result<Frame<Bytes>, Infallible>>,
    ) {
        let is_cancellable = self.is_cancellable(method);
        // A client that has left misses nothing by that.
        let send =
            async |event: Event| drop(events.send(Ok(Frame::data(event.encode().into()))).await);
        let mut is_resumable = false;
        if let Some(refusals) = self.refusals.take() {
            send(Event::of(refusals)).await;
        }
        let is_listening = self.is_listening(method);
        let mut looks = interval(announce::PAUSE);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let why = loop {
            let next = tokio::select! {
                next = answer.next() => next,
                _ = looks.tick(), if is_listening => {
                    for notification in self.exchange.announcements().await {
                        send(Event::of(notification)).await;
                    }
                    continue;
                }
                () = events.closed(), if is_cancellable => return self.cancel().await,
                // It will ask for the rest again.
                () = events.closed(), if is_resumable => return,
            };
            let mut event = match next {
                Ok(Some(event)) => event,
                Ok(None) => break Failure::ClosedEarly,
                Err(why) => break why,
            };
            is_resumable |=
                event.id.is_some() && !is_cancellable && self.exchange.base.contains_key(SESSION);
            if let Some(data) = event.data.take_if(|data| !data.is_empty()) {
                event.data = self.exchange.receive(data).await.passed();
            }
            send(event).await;
        };
        if (!is_resumable || answer.timed_out())
            && let Some(errors) = self.exchange.give_up(&self.ticket, &why).await
        {
            send(Event::of(errors)).await;
        }
    }

    async fn fail(&mut self, why: &Failure) -> Response {
        match self.exchange.give_up(&self.ticket, why).await {
            Some(errors) => message(
                StatusCode::BAD_GATEWAY,
                merge(self.refusals.take().into_iter().chain([errors]).collect()),
            ),
            None => failure(
                StatusCode::BAD_GATEWAY,
                &self.exchange.upstream.describe(why),
            ),
        }
    }

    async fn cancel(&self) {
        let ticket = self.ticket.clone();
        self.exchange
            .with_session(move |session| session.cancel(&ticket))
            .await;
    }
}
