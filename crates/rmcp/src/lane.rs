//! Carries messages one way through the session, in order.

use std::sync::Arc;

use mcp_receipt_host::{Forward, Message, Progress, Side};
use mcp_receipt_text::visible;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::{mpsc, oneshot};

use crate::{Error, Labels, Owned, blocking};

/// So many messages that wait together share a sync.
pub(crate) const BATCH: usize = 64;

/// A message on its way, and whoever waits to hear that it went out.
pub(crate) struct Parcel<M> {
    pub(crate) message: M,
    pub(crate) labels: Labels,
    pub(crate) sent: Option<oneshot::Sender<Result<(), Error>>>,
}

impl<M> Parcel<M> {
    pub(crate) fn new(message: M) -> Self {
        Self {
            message,
            labels: Labels::default(),
            sent: None,
        }
    }

    pub(crate) fn conclude(self, outcome: Result<(), Error>) {
        // The sender may have stopped waiting.
        self.sent
            .into_iter()
            .zip([outcome])
            .for_each(|(sent, outcome)| drop(sent.send(outcome)));
    }
}

pub(crate) struct Lane<M, Reply> {
    pub(crate) session: Arc<Owned>,
    pub(crate) from: Side,
    pub(crate) onward: mpsc::Sender<Parcel<M>>,
    /// Weak, so that a lane ends when its own source does.
    pub(crate) back: mpsc::WeakSender<Parcel<Reply>>,
    /// Gives a listing of our own what came along with the call that needs it.
    pub(crate) inherit: fn(&mut M, &M),
}

impl<M: Serialize + DeserializeOwned, Reply: DeserializeOwned> Lane<M, Reply> {
    pub(crate) async fn run(self, mut source: mpsc::Receiver<Parcel<M>>) {
        let mut waiting = Vec::new();
        while source.recv_many(&mut waiting, BATCH).await > 0 {
            while !waiting.is_empty() {
                if let Err(error) = self.advance(&mut waiting).await {
                    tracing::warn!("mcp-receipt dropped a message: {error}");
                    waiting
                        .drain(..waiting.len().min(1))
                        .zip([error])
                        .for_each(|(parcel, error)| parcel.conclude(Err(error)));
                }
            }
        }
        if self.from == Side::Server {
            give_up_asking(self.session).await;
        }
    }

    async fn advance(&self, waiting: &mut Vec<Parcel<M>>) -> Result<(), Error> {
        let encode =
            |parcel: &Parcel<M>| Ok((serde_json::to_vec(&parcel.message)?, parcel.labels.clone()));
        let encoded: Vec<(Vec<u8>, Labels)> = waiting
            .iter()
            .map(encode)
            .collect::<Result<_, _>>()
            .map_err(unusable)?;
        let (session, from) = (Arc::clone(&self.session), self.from);
        let progress = blocking(move || {
            let messages = encoded.iter().map(|(bytes, Labels { principal, trace })| {
                Message::from(bytes)
                    .principal(principal.as_deref())
                    .trace(trace.as_deref())
            });
            session.get().map(|session| session.advance(from, messages))
        });
        let actions = match progress.await?? {
            Progress::Done(actions) => actions,
            Progress::Ask(request) => {
                let mut request = serde_json::from_slice(&request).map_err(unusable)?;
                waiting
                    .first()
                    .inspect(|call| (self.inherit)(&mut request, &call.message));
                let ((sent, outcome), session) = (oneshot::channel(), Arc::clone(&self.session));
                tokio::spawn(async {
                    if !matches!(outcome.await, Ok(Ok(()))) {
                        give_up_asking(session).await;
                    }
                });
                drop(
                    self.onward
                        .send(Parcel {
                            sent: Some(sent),
                            ..Parcel::new(request)
                        })
                        .await,
                );
                return Ok(());
            }
        };
        let parcels: Vec<Parcel<M>> = waiting.drain(..actions.len()).collect();
        for (parcel, action) in parcels.into_iter().zip(actions) {
            action
                .complaint
                .iter()
                .for_each(|complaint| tracing::warn!("mcp-receipt {}", visible(complaint)));
            let reply = action
                .reply
                .and_then(|reply| serde_json::from_slice(&reply).ok());
            if let Some((reply, back)) = reply.zip(self.back.upgrade()) {
                drop(back.send(Parcel::new(reply)).await);
            }
            // A parcel that is dropped tells its sender that the transport is closed.
            match action.forward {
                Forward::Unchanged => drop(self.onward.send(parcel).await),
                Forward::Replaced(bytes) => match serde_json::from_slice(&bytes) {
                    Ok(message) => drop(self.onward.send(Parcel { message, ..parcel }).await),
                    Err(error) => parcel.conclude(Err(unusable(error))),
                },
                Forward::Nothing | Forward::Stray => parcel.conclude(Ok(())),
            }
        }
        Ok(())
    }
}

async fn give_up_asking(session: Arc<Owned>) {
    drop(blocking(move || session.get().map(|session| session.give_up_asking())).await);
}

fn unusable(error: serde_json::Error) -> Error {
    Error::Transport(error.into())
}
