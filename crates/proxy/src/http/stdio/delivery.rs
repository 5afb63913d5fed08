//! Takes one message of the host's through the session to the server.

use std::sync::Arc;

use mcp_receipt_host::{Action, Forward, Session, Side, Ticket};
use mcp_receipt_json::Json;
use reqwest::StatusCode;

use super::Client;
use crate::http::{
    answer::Answer,
    exchange::Exchange,
    failure::Failure,
    mirror::{HEADER_MISMATCH, INITIALIZED, Outline, SESSION},
    retry::Backoff,
};

/// A message that is recorded, and goes on.
pub(super) struct Admitted {
    /// With the server's session in which it was judged.
    pub(super) exchange: Exchange,
    pub(super) outline: Outline,
    pub(super) ticket: Ticket,
}

/// Why the server refused a request without running it, so that it can go again.
enum Setback {
    SessionExpired,
    HeaderMismatch,
}

impl Admitted {
    pub(super) fn of(
        exchange: Exchange,
        outline: Outline,
        forward: Forward,
        ticket: Ticket,
    ) -> Option<Self> {
        let outline = match forward {
            Forward::Unchanged => outline,
            Forward::Replaced(message) => Outline::of(&message.into()),
            Forward::Nothing | Forward::Stray => return None,
        };
        Some(Self {
            exchange,
            outline,
            ticket,
        })
    }
}

impl Client {
    /// Records a message, answers what is refused, and returns what goes on.
    pub(super) async fn admit(self: &Arc<Self>, outline: Outline) -> Option<Admitted> {
        // A new session must be set up before it is used.
        drop(self.greeting.lock().await);
        let mut exchange = self.exchange();
        if self.parameters.lock().note_call(&outline) {
            exchange.with_session(Session::need_tools).await;
        }
        let (mut action, has_expired) = self.judge(&exchange, &outline).await?;
        if has_expired
            && action.ticket.is_empty()
            && let Some(id) = exchange.base.get(SESSION)
            && self.renew_and_listen(id).await.is_ok()
        {
            exchange = self.exchange();
            (action, _) = self.judge(&exchange, &outline).await?;
        }
        exchange.write(action.reply).await;
        Admitted::of(exchange, outline, action.forward, action.ticket)
    }

    /// Passes on a response of the host's, which needs no list and so waits for none.
    pub(super) async fn respond(self: Arc<Self>, response: Outline) {
        let exchange = self.exchange();
        let action = exchange.record(Side::Host, response.body.clone()).await.0;
        exchange.write(action.reply).await;
        if let Some(admitted) = Admitted::of(exchange, response, action.forward, action.ticket) {
            self.deliver(admitted).await;
        }
    }

    /// Whatever happens, each request gets one answer.
    pub(super) async fn deliver(self: &Arc<Self>, mut admitted: Admitted) {
        if admitted.outline.is_greeting() {
            *self.greeting.lock().await = admitted.outline.body.clone();
            self.headers.lock().clear();
            self.settings.lock().clear();
            admitted.exchange = self.exchange();
        }
        let outcome = self.carry(&mut admitted).await;
        let exchange = &admitted.exchange;
        match outcome {
            Ok(()) if admitted.outline.method == INITIALIZED => {
                self.start_listening();
                exchange.ask_ahead(|_, _| {}).await;
            }
            Ok(()) => {}
            Err(why) if admitted.ticket.is_empty() => exchange.report(&why),
            Err(why) => {
                let errors = exchange.give_up(&admitted.ticket, &why).await;
                exchange.write(errors).await;
            }
        }
    }

    pub(super) async fn post(&self, admitted: &mut Admitted) -> Result<Answer, Failure> {
        let Admitted {
            exchange, outline, ..
        } = admitted;
        let mut headers = exchange.base.clone();
        outline.mirror(&mut headers);
        headers.extend(self.parameters.lock().headers_for(outline)?);
        let answer = exchange.post(&headers, outline).await?;
        if outline.is_greeting()
            && answer.status.is_success()
            && let Some(id) = answer.headers.get(SESSION)
        {
            self.headers.lock().insert(SESSION, id.clone());
            exchange.base.insert(SESSION, id.clone());
        }
        Ok(answer)
    }

    /// The session's ruling, and whether a listing found that the server's session had expired.
    async fn judge(&self, exchange: &Exchange, outline: &Outline) -> Option<(Action, bool)> {
        let mut has_expired = false;
        let listed = |status, response: &[u8]| {
            has_expired |= status == StatusCode::NOT_FOUND;
            self.parameters.lock().learn(response);
        };
        let action = exchange
            .admit(&outline.body, |message| message, listed)
            .await?;
        Some((action, has_expired))
    }

    /// Starts over if the answer breaks off, and that does no harm.
    async fn carry(self: &Arc<Self>, admitted: &mut Admitted) -> Result<(), Failure> {
        let mut backoff = Backoff::default();
        loop {
            match self.carry_once(admitted).await {
                Err(Failure::ClosedEarly | Failure::ConnectionLost(_))
                    if admitted.outline.can_start_over() && backoff.wait(None).await => {}
                outcome => return outcome,
            }
        }
    }

    async fn carry_once(self: &Arc<Self>, admitted: &mut Admitted) -> Result<(), Failure> {
        let mut answer = self.post(admitted).await?;
        if let Some(setback) = setback(admitted, &mut answer).await? {
            if !self.recover(admitted, setback).await? {
                return Ok(());
            }
            answer = self.post(admitted).await?;
        }
        self.follow(admitted, answer).await
    }

    /// Makes the request ready to go again. False if the session now refuses it, and has said so.
    async fn recover(
        self: &Arc<Self>,
        admitted: &mut Admitted,
        setback: Setback,
    ) -> Result<bool, Failure> {
        let exchange = &admitted.exchange;
        let why = match setback {
            Setback::HeaderMismatch => {
                self.parameters.lock().forget(&admitted.outline);
                Failure::HeaderMismatch
            }
            Setback::SessionExpired => {
                let expired = exchange.base.get(SESSION).ok_or(Failure::NoGreeting)?;
                let renewed = self.renew_and_listen(expired).await;
                renewed.map_err(|why| Failure::RenewalFailed(Box::new(why)))?;
                if !exchange.with_session(Session::doubt_lists).await {
                    admitted.exchange = self.exchange();
                    return Ok(true);
                }
                Failure::SessionExpired
            }
        };
        // The tool may be another now, so the request is judged anew.
        exchange.give_up(&admitted.ticket, &why).await;
        let Some(again) = self.admit(admitted.outline.clone()).await else {
            return Ok(false);
        };
        *admitted = again;
        Ok(true)
    }
}

async fn setback(admitted: &Admitted, answer: &mut Answer) -> Result<Option<Setback>, Failure> {
    Ok(match answer.status {
        _ if admitted.ticket.is_empty() => None,
        StatusCode::NOT_FOUND if admitted.exchange.base.contains_key(SESSION) => {
            let has_run = answer
                .json()
                .await?
                .is_some_and(|body| is_own_response(body, &admitted.outline));
            (!has_run).then_some(Setback::SessionExpired)
        }
        StatusCode::BAD_REQUEST if admitted.outline.mirrored_tool().is_some() => {
            let is_mismatch = answer.error_code().await? == Some(HEADER_MISMATCH);
            is_mismatch.then_some(Setback::HeaderMismatch)
        }
        _ => None,
    })
}

/// Some servers give a tool's "not found" that status too. Others echo the id when a session is gone.
fn is_own_response(body: Json<'_>, request: &Outline) -> bool {
    let id = Json::parse(&request.body).and_then(|request| request.get("id"));
    let message = body.at("/error/message").and_then(Json::string);
    body.get("id")
        .is_some_and(|own| Some(own.raw()) == id.map(Json::raw))
        && !message
            .unwrap_or_default()
            .to_lowercase()
            .contains("session")
}
