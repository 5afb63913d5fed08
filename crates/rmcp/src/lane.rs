//! Carries messages one way through the session, in order.

use std::{cell::RefCell, collections::VecDeque, sync::Arc, time::Duration};

use mcp_receipt_host::{Action, Forward, Message, Side};
use mcp_receipt_text::visible;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    sync::{mpsc, oneshot},
    time::{MissedTickBehavior, interval},
};

use crate::{Error, SessionGuard, blocking};

/// So many messages that wait together share a sync.
pub(crate) const BATCH: usize = 64;

/// Between two looks for an approval, which another process may write.
const ANNOUNCEMENT_PAUSE: Duration = Duration::from_millis(250);

/// Put this in a request's extensions, and its receipt has these in the clear.
#[derive(Clone, Debug, Default)]
pub struct Labels {
    /// Whom it is made for, in place of [`Config::principal`](crate::Config::principal).
    pub principal: Option<String>,
    /// The trace that it belongs to.
    pub trace: Option<String>,
}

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
        if let Some(sent) = self.sent {
            drop(sent.send(outcome));
        }
    }
}

pub(crate) struct Lane<M, Reply> {
    pub(crate) session: Arc<SessionGuard>,
    pub(crate) from: Side,
    pub(crate) onward: mpsc::Sender<Parcel<M>>,
    /// Weak, so that a lane ends when its own source does.
    pub(crate) back: mpsc::WeakSender<Parcel<Reply>>,
    /// Gives a listing of our own what came along with the call that needs it.
    pub(crate) inherit: fn(&mut M, &M),
}

impl<M, Reply> Lane<M, Reply>
where
    M: Serialize + DeserializeOwned + Send + 'static,
    Reply: DeserializeOwned + Send + 'static,
{
    pub(crate) async fn run(self, mut source: mpsc::Receiver<Parcel<M>>) {
        let lane = Arc::new(self);
        let mut arrived = Vec::new();
        let mut looks = interval(ANNOUNCEMENT_PAUSE);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let lane = Arc::clone(&lane);
            tokio::select! {
                count = source.recv_many(&mut arrived, BATCH) => {
                    if count == 0 {
                        break;
                    }
                    let parcels = std::mem::take(&mut arrived);
                    // A parcel that is dropped tells its sender that the transport is closed.
                    drop(blocking(move || lane.relay(parcels)).await);
                }
                _ = looks.tick(), if lane.from == Side::Server => {
                    drop(blocking(move || lane.announce()).await);
                }
            }
        }
        if lane.from == Side::Server {
            give_up_asking(Arc::clone(&lane.session)).await;
        }
    }

    /// It blocks, on the log and on a receiver that is slow.
    fn relay(&self, parcels: Vec<Parcel<M>>) -> Result<(), Error> {
        let session = self.session.get()?;
        let mut encoded = Vec::new();
        let waiting = RefCell::new(VecDeque::new());
        for parcel in parcels {
            match serde_json::to_vec(&parcel.message) {
                Ok(bytes) => {
                    encoded.push((bytes, parcel.labels.clone()));
                    waiting.borrow_mut().push_back(parcel);
                }
                Err(error) => parcel.conclude(Err(unusable(error))),
            }
        }
        let messages = Vec::from_iter(encoded.iter().map(|(bytes, labels)| {
            Message::from(bytes)
                .principal(labels.principal.as_deref())
                .trace(labels.trace.as_deref())
        }));
        let ask = |request: Vec<u8>| self.ask(&request, waiting.borrow().front());
        session.relay(self.from, &messages, ask, |_, action| {
            if let Some(parcel) = waiting.borrow_mut().pop_front() {
                self.act(parcel, action);
            }
        });
        if self.from == Side::Host {
            session.ask_ahead(ask);
        }
        Ok(())
    }

    /// Passes on what the session tells the host unasked. It blocks as `relay` does.
    fn announce(&self) -> Result<(), Error> {
        for notification in self.session.get()?.announcements(0) {
            let message = serde_json::from_slice(&notification).map_err(unusable)?;
            drop(self.onward.blocking_send(Parcel::new(message)));
        }
        Ok(())
    }

    /// Sends a request of the session's own, for the `call` that needs it.
    fn ask(&self, request: &[u8], call: Option<&Parcel<M>>) -> bool {
        let Ok(mut request) = serde_json::from_slice(request) else {
            return false;
        };
        if let Some(call) = call {
            (self.inherit)(&mut request, &call.message);
        }
        let (sent, outcome) = oneshot::channel();
        let session = Arc::clone(&self.session);
        // Apart, since an HTTP transport's sending may take as long as the answer.
        tokio::spawn(async {
            if !matches!(outcome.await, Ok(Ok(()))) {
                give_up_asking(session).await;
            }
        });
        self.onward
            .blocking_send(Parcel {
                sent: Some(sent),
                ..Parcel::new(request)
            })
            .is_ok()
    }

    fn act(&self, parcel: Parcel<M>, action: Action) {
        if let Some(complaint) = &action.complaint {
            tracing::warn!("mcp-receipt {}", visible(complaint));
        }
        if let Some(reply) = action
            .reply
            .and_then(|reply| serde_json::from_slice(&reply).ok())
            && let Some(back) = self.back.upgrade()
        {
            drop(back.blocking_send(Parcel::new(reply)));
        }
        match action.forward {
            Forward::Unchanged => drop(self.onward.blocking_send(parcel)),
            Forward::Replaced(bytes) => match serde_json::from_slice(&bytes) {
                Ok(message) => drop(self.onward.blocking_send(Parcel { message, ..parcel })),
                Err(error) => parcel.conclude(Err(unusable(error))),
            },
            Forward::Nothing | Forward::Stray => parcel.conclude(Ok(())),
        }
    }
}

async fn give_up_asking(session: Arc<SessionGuard>) {
    drop(blocking(move || session.get().map(|session| session.give_up_asking())).await);
}

fn unusable(error: serde_json::Error) -> Error {
    tracing::warn!("mcp-receipt dropped a message: {error}");
    Error::Transport(error.into())
}
