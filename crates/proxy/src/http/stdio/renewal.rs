//! Replaces a session that the server has forgotten, since a stdio host never greets twice.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use mcp_receipt_host::{Session, Side};
use mcp_receipt_json::Json;
use mcp_receipt_recorder::{Envelope, OWN_ID_PREFIX};
use reqwest::header::HeaderValue;

use super::{Client, delivery::Admitted};
use crate::http::{
    failure::Failure,
    mirror::{INITIALIZED, Outline, SESSION},
};

/// The host's requests whose effect lasts as long as the server's session.
#[derive(Default)]
pub(super) struct Settings(BTreeMap<Setting, Bytes>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Setting {
    LogLevel,
    Subscription(String),
}

/// Who replaced the session.
pub(super) enum Renewed {
    Here,
    Elsewhere,
}

impl Settings {
    /// Takes in something that the server sent on the stream of `request`.
    pub(super) fn note(&mut self, request: &Outline, message: &[u8]) {
        let Some(setting) = Setting::of(request) else {
            return;
        };
        if Envelope::of(Side::Server, message).result.is_none() {
            return;
        }
        if request.method == "resources/unsubscribe" {
            self.0.remove(&setting);
        } else {
            self.0.insert(setting, request.body.clone());
        }
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }
}

impl Setting {
    fn of(request: &Outline) -> Option<Self> {
        match request.method.as_str() {
            "logging/setLevel" => Some(Self::LogLevel),
            "resources/subscribe" | "resources/unsubscribe" => {
                let uri = Json::parse(&request.body)?.at("/params/uri")?.string()?;
                Some(Self::Subscription(uri))
            }
            _ => None,
        }
    }
}

impl Client {
    pub(super) async fn renew_and_listen(
        self: &Arc<Self>,
        expired: &HeaderValue,
    ) -> Result<(), Failure> {
        if let Renewed::Here = self.renew(expired).await? {
            self.start_listening();
        }
        Ok(())
    }

    /// Greets the server again as the host did, and asks again for what the host had set.
    pub(super) async fn renew(&self, expired: &HeaderValue) -> Result<Renewed, Failure> {
        let greeting = self.greeting.lock().await;
        if self.headers.lock().get(SESSION) != Some(expired) {
            return Ok(Renewed::Elsewhere);
        }
        self.exchange().with_session(Session::doubt_lists).await;
        if let Err(why) = self.greet(&greeting).await {
            // So that the next request tries again, and uses no session that is half set up.
            self.headers.lock().insert(SESSION, expired.clone());
            return Err(why);
        }
        self.restore_settings().await;
        Ok(Renewed::Here)
    }

    async fn greet(&self, greeting: &[u8]) -> Result<(), Failure> {
        let initialized = format!(r#"{{"jsonrpc":"2.0","method":"{INITIALIZED}"}}"#);
        self.send_own(with_own_id(greeting)?).await?;
        self.send_own(initialized.into()).await
    }

    /// Each that the server accepts is noted anew.
    async fn restore_settings(&self) {
        let settings = std::mem::take(&mut self.settings.lock().0);
        for request in settings.values().flat_map(|request| with_own_id(request)) {
            // `send_own` has said why, and the count below tells the host.
            drop(self.send_own(request).await);
        }
        let lost = settings.len().saturating_sub(self.settings.lock().0.len());
        if lost > 0 {
            self.warn(&format!(
                "renewed the server's session, but couldn't restore {lost} of its subscriptions and log level"
            ))
            .await;
        }
    }

    /// Records and sends one message of a renewal, of which the host learns nothing.
    async fn send_own(&self, body: Bytes) -> Result<(), Failure> {
        let mut exchange = self.exchange();
        let outline = Outline::of(&body);
        let action = exchange.admit(&body, |message| message.own(), |_, _| {});
        let action = action.await.ok_or(Failure::UnrecordedGreeting)?;
        if outline.is_greeting() {
            exchange.base.remove(SESSION);
        }
        let mut admitted = Admitted::of(exchange, outline, action.forward, action.ticket)
            .ok_or(Failure::UnrecordedGreeting)?;
        let outcome = match self.post(&mut admitted).await {
            Ok(answer) => self.follow(&admitted, answer).await,
            Err(why) => Err(why),
        };
        if let Err(why) = &outcome {
            admitted.exchange.give_up(&admitted.ticket, why).await;
        }
        outcome
    }
}

fn with_own_id(request: &[u8]) -> Result<Bytes, Failure> {
    let id = Envelope::of(Side::Host, request).id;
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    let own = format!(r#""{OWN_ID_PREFIX}renewal-{number}""#);
    let id = id.ok_or(Failure::NoGreeting)?;
    Ok(id.replaced_in(request, own.as_bytes()).into())
}
