//! One client's request, to the server and back.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, Full, StreamBody, combinators::BoxBody};
use hyper::{
    Method, Request, StatusCode,
    body::{Frame, Incoming},
    header::{CONTENT_TYPE, HeaderMap, HeaderValue},
};
use mcp_receipt_host::{Forward, Message, Ticket};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::{Listener, guard};
use crate::http::{
    blocking,
    events::Event,
    exchange::{CLOSED_EARLY, Exchange, JSON, Received, unanswered},
    mirror::{Outline, SESSION},
    upstream::Answer,
};

type Response = hyper::Response<BoxBody<Bytes, Infallible>>;

pub(super) async fn respond(listener: Arc<Listener>, request: Request<Incoming>) -> Response {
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
    let exchange = match listener.exchange(&headers, &outline.method).await {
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
        relay.run(request.method, headers, body, client).await;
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
        body: Bytes,
        mut client: oneshot::Sender<Response>,
    ) {
        let body = match self.admit(&method, &headers, body).await {
            Ok(body) => body,
            Err(refusal) => return drop(client.send(*refusal)),
        };
        let (exchange, is_get) = (self.exchange.clone(), method == Method::GET);
        let is_cancellable = is_get || self.outline.version().is_some();
        let fetch = async {
            let request = (method.clone(), &headers, body);
            let mut answer = exchange
                .upstream
                .send(
                    &exchange.session,
                    request,
                    is_get || self.outline.is_endless(),
                )
                .await?;
            let whole = if answer.is_stream() {
                None
            } else {
                answer.next().await?.and_then(|event| event.data)
            };
            Ok::<_, String>((answer, whole))
        };
        let fetched = tokio::select! {
            fetched = fetch => fetched,
            () = client.closed(), if is_cancellable => return self.cancel().await,
        };
        let (answer, whole) = match fetched {
            Ok(fetched) => fetched,
            Err(why) => return drop(client.send(self.fail(&why).await)),
        };
        let (status, passed) = (
            answer.response.status(),
            guard::for_client(answer.response.headers()),
        );
        if let Some(id) = passed
            .get(SESSION)
            .filter(|_| self.outline.method == "initialize" && !headers.contains_key(SESSION))
        {
            self.listener.enrol(id.clone(), &exchange.session);
        }
        let Some(whole) = whole else {
            let (events, mut queued) = mpsc::channel(1);
            let body = StreamBody::new(stream::poll_fn(move |context| queued.poll_recv(context)));
            drop(client.send(response(status, passed, body.boxed())));
            return self.stream(answer, &events, is_cancellable).await;
        };
        let answered = self.answer(status, passed, whole).await;
        if self.outline.method == "notifications/initialized" && status.is_success() {
            exchange.ask_ahead(|_, _| {}).await;
        }
        match headers.get(SESSION) {
            Some(id) if method == Method::DELETE && status.is_success() => {
                self.listener.dismiss(id, "the client ended it").await
            }
            Some(id) if status == StatusCode::NOT_FOUND && !is_get => {
                self.listener.dismiss(id, "the server ended it").await
            }
            _ => {}
        }
        drop(client.send(answered));
    }

    /// What goes to the server, or else to the client.
    async fn admit(
        &mut self,
        method: &Method,
        headers: &HeaderMap,
        body: Bytes,
    ) -> Result<Bytes, Box<Response>> {
        let is_barred = self.exchange.session.obstacle().is_some();
        if method != Method::POST {
            return if is_barred {
                Err(failure(StatusCode::METHOD_NOT_ALLOWED, "has blocked the server").into())
            } else {
                Ok(body)
            };
        }
        let is_misrouted = self.outline.contradicts(headers);
        let mark: fn(Message<'_>) -> Message<'_> = if is_misrouted {
            |message| message.misrouted()
        } else {
            |message| message
        };
        let action = self.exchange.admit(&body, mark, |_, _| {}).await;
        let action =
            action.ok_or_else(|| failure(StatusCode::SERVICE_UNAVAILABLE, "is stopping"))?;
        (self.ticket, self.refusals) = (action.ticket, action.reply);
        // A request that was understood gets its error as any response.
        let is_understood = !is_misrouted
            && (self.outline.id.is_some() || body.trim_ascii_start().starts_with(b"["));
        match (action.forward, self.refusals.clone()) {
            (Forward::Unchanged, _) if !is_barred => Ok(body),
            (Forward::Replaced(message), _) if !is_barred => Ok(message.into()),
            (_, Some(reply)) => Err(message(
                if is_understood {
                    StatusCode::OK
                } else {
                    StatusCode::BAD_REQUEST
                },
                reply,
            )
            .into()),
            (_, None) => Err(failure(
                StatusCode::BAD_REQUEST,
                &action
                    .complaint
                    .unwrap_or("has blocked the server".to_owned()),
            )
            .into()),
        }
    }

    /// For a body that is no stream.
    async fn answer(&mut self, status: StatusCode, headers: HeaderMap, body: Vec<u8>) -> Response {
        let why = unanswered(status, &body);
        let (passed, is_stray) = match self.exchange.receive(body).await {
            Received::Pass(message) => (Some(message), false),
            // A client reads no result from an error page, and may need it to tell the server's era.
            Received::Stray(page) => (Some(page).filter(|_| !status.is_success()), true),
            Received::Withheld => (None, false),
        };
        if is_stray
            && self.outline.method == "initialize"
            && let Some(why) = self
                .exchange
                .upstream
                .diagnose(&self.exchange.session, status)
                .await
        {
            return self.fail(&why).await;
        }
        let errors = self
            .exchange
            .give_up(&self.ticket, &why)
            .await
            .filter(|_| status.is_success());
        match [self.refusals.take().filter(|_| status.is_success()), errors] {
            [None, None] => response(
                status,
                headers,
                Full::from(passed.unwrap_or_default()).boxed(),
            ),
            own => {
                let mut merged = message(
                    StatusCode::OK,
                    merge(
                        passed
                            .into_iter()
                            .chain(own.into_iter().flatten())
                            .collect(),
                    ),
                );
                merged.headers_mut().extend(
                    headers
                        .get(SESSION)
                        .map(|id| (hyper::header::HeaderName::from_static(SESSION), id.clone())),
                );
                merged
            }
        }
    }

    async fn stream(
        &mut self,
        mut answer: Answer,
        events: &mpsc::Sender<Result<Frame<Bytes>, Infallible>>,
        is_cancellable: bool,
    ) {
        // A client that has left misses nothing by that.
        let send =
            async |event: Event| drop(events.send(Ok(Frame::data(event.encode().into()))).await);
        let mut is_resumable = false;
        if let Some(refusals) = self.refusals.take() {
            send(Event::of(refusals)).await;
        }
        let why = loop {
            let next = tokio::select! {
                next = answer.next() => next,
                () = events.closed(), if is_cancellable => return self.cancel().await,
                // It will ask for the rest again.
                () = events.closed(), if is_resumable => return,
            };
            let mut event = match next {
                Ok(Some(event)) => event,
                Ok(None) => break CLOSED_EARLY.to_owned(),
                Err(why) => break why,
            };
            is_resumable |=
                event.id.is_some() && !is_cancellable && self.exchange.base.contains_key(SESSION);
            if let Some(data) = event.data.take_if(|data| !data.is_empty()) {
                event.data = if let Received::Pass(message) = self.exchange.receive(data).await {
                    Some(message)
                } else {
                    None
                };
            }
            send(event).await;
        };
        if (!is_resumable || answer.timed_out())
            && let Some(errors) = self.exchange.give_up(&self.ticket, &why).await
        {
            send(Event::of(errors)).await;
        }
    }

    async fn fail(&mut self, why: &str) -> Response {
        match self.exchange.give_up(&self.ticket, why).await {
            Some(errors) => message(
                StatusCode::BAD_GATEWAY,
                merge(self.refusals.take().into_iter().chain([errors]).collect()),
            ),
            None => failure(StatusCode::BAD_GATEWAY, why),
        }
    }

    async fn cancel(&self) {
        let ticket = self.ticket.clone();
        self.exchange
            .with_session(move |session| session.cancel(&ticket))
            .await;
    }
}

/// Several messages or batches as one batch.
fn merge(mut all: Vec<Vec<u8>>) -> Vec<u8> {
    if all.len() == 1 {
        return all.swap_remove(0);
    }
    let members = all.iter().map(|one| one.trim_ascii()).map(|one| {
        one.strip_prefix(b"[")
            .and_then(|rest| rest.strip_suffix(b"]"))
            .unwrap_or(one)
    });
    [
        b"[",
        members.collect::<Vec<_>>().join(&b',').as_slice(),
        b"]",
    ]
    .concat()
}

fn failure(status: StatusCode, why: &str) -> Response {
    let error = json!({"jsonrpc": "2.0", "error": {"code": -32603, "message": format!("mcp-receipt {why}")}});
    message(status, error.to_string().into())
}

fn message(status: StatusCode, message: Vec<u8>) -> Response {
    response(
        status,
        HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(JSON))]),
        Full::from(message).boxed(),
    )
}

fn response(
    status: StatusCode,
    mut headers: HeaderMap,
    body: BoxBody<Bytes, Infallible>,
) -> Response {
    // A server's page must not run in a browser as one of ours, whose Origin we would allow.
    headers.insert(
        "content-security-policy",
        HeaderValue::from_static("sandbox"),
    );
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}
