use std::sync::Arc;

use futures_util::{StreamExt, stream::FuturesUnordered};
use mcp_receipt_host::Side;
use rmcp::{
    model::{GetExtensions, JsonRpcMessage},
    service::{RxJsonRpcMessage, ServiceRole, TxJsonRpcMessage},
    transport::Transport,
};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};

use crate::{
    Error, SessionGuard, blocking,
    lane::{BATCH, Labels, Lane, Parcel},
};

/// A transport whose every message goes through a session first. Closing it ends that session.
pub struct Receipted<R: ServiceRole> {
    outgoing: Option<mpsc::UnboundedSender<Parcel<TxJsonRpcMessage<R>>>>,
    incoming: mpsc::Receiver<Parcel<RxJsonRpcMessage<R>>>,
    ended: Option<JoinHandle<Result<(), Error>>>,
}

impl<R: ServiceRole> Receipted<R> {
    /// Without a transport, the session refuses all.
    pub(crate) fn new(inner: Option<impl Transport<R> + 'static>, session: SessionGuard) -> Self {
        let session = Arc::new(session);
        let own = if R::IS_CLIENT {
            Side::Host
        } else {
            Side::Server
        };
        let (outgoing, mut queued) = mpsc::unbounded_channel();
        let (to_peer, for_peer) = mpsc::channel(BATCH);
        let (to_sdk, incoming) = mpsc::channel(BATCH);
        let (sent, from_sdk) = mpsc::channel(BATCH);
        let (received, from_peer) = mpsc::channel(BATCH);
        let to_sdk_weak = to_sdk.downgrade();
        let to_peer_weak = to_peer.downgrade();
        let out = Lane {
            session: Arc::clone(&session),
            from: own,
            onward: to_peer,
            back: to_sdk_weak,
            inherit: |_, _| {},
        };
        let back = Lane {
            session: Arc::clone(&session),
            from: own.peer(),
            onward: to_sdk,
            back: to_peer_weak,
            inherit,
        };
        let queue = async move {
            while let Some(parcel) = queued.recv().await {
                drop(sent.send(parcel).await);
            }
        };
        let ended = tokio::spawn(async move {
            let (closed, ..) = tokio::join!(
                carry(inner, for_peer, received),
                queue,
                out.run(from_sdk),
                back.run(from_peer)
            );
            blocking(move || Ok::<(), Error>(session.get()?.close("the transport was closed")?))
                .await??;
            closed
        });
        Self {
            outgoing: Some(outgoing),
            incoming,
            ended: Some(ended),
        }
    }
}

/// Owns the wrapped transport, and closes it when there is no more to send.
async fn carry<R: ServiceRole>(
    inner: Option<impl Transport<R> + 'static>,
    mut for_peer: mpsc::Receiver<Parcel<TxJsonRpcMessage<R>>>,
    received: mpsc::Sender<Parcel<RxJsonRpcMessage<R>>>,
) -> Result<(), Error> {
    let Some(mut inner) = inner else {
        while let Some(parcel) = for_peer.recv().await {
            parcel.conclude(Ok(()));
        }
        return Ok(());
    };
    // First polled in the order that they come, unlike tasks.
    let mut sends = FuturesUnordered::new();
    let mut received = Some(received);
    loop {
        // Room first, so that a slow reader slows the peer and never stops our sending.
        let receive = async {
            let room = received.clone()?.reserve_owned().await.ok()?;
            let message = inner.receive().await?;
            room.send(Parcel {
                labels: labels(&message),
                ..Parcel::new(message)
            });
            Some(())
        };
        tokio::select! {
            arrived = receive, if received.is_some() => {
                if arrived.is_none() {
                    received = None;
                }
            }
            Some(()) = sends.next() => {}
            parcel = for_peer.recv() => {
                let Some(Parcel { message, labels, sent }) = parcel else { break };
                let sending = inner.send(message);
                let rest = Parcel { message: (), labels, sent };
                sends.push(async { rest.conclude(sending.await.map_err(|error| Error::Transport(error.into()))) });
            }
        }
    }
    sends.count().await;
    inner
        .close()
        .await
        .map_err(|error| Error::Transport(error.into()))
}

/// A server's handler may need to know who asks.
fn inherit<Request: GetExtensions, A, B>(
    listing: &mut JsonRpcMessage<Request, A, B>,
    call: &JsonRpcMessage<Request, A, B>,
) {
    if let (JsonRpcMessage::Request(listing), JsonRpcMessage::Request(call)) = (listing, call) {
        let extensions = listing.request.extensions_mut();
        let own = std::mem::replace(extensions, call.request.extensions().clone());
        extensions.extend(own);
    }
}

fn labels<Request: GetExtensions, A, B>(message: &JsonRpcMessage<Request, A, B>) -> Labels {
    let JsonRpcMessage::Request(request) = message else {
        return Labels::default();
    };
    request
        .request
        .extensions()
        .get()
        .cloned()
        .unwrap_or_default()
}

impl<R: ServiceRole> Transport<R> for Receipted<R> {
    type Error = Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<R>,
    ) -> impl Future<Output = Result<(), Error>> + Send + 'static {
        let (sent, outcome) = oneshot::channel();
        let parcel = Parcel {
            labels: labels(&message),
            message,
            sent: Some(sent),
        };
        // Queued at once, so that order holds even if the future is dropped.
        if let Some(outgoing) = &self.outgoing {
            drop(outgoing.send(parcel));
        }
        async { outcome.await.unwrap_or(Err(Error::Closed)) }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<R>> {
        let Parcel {
            message,
            labels,
            sent,
        } = self.incoming.recv().await?;
        Parcel {
            message: (),
            labels,
            sent,
        }
        .conclude(Ok(()));
        Some(message)
    }

    async fn close(&mut self) -> Result<(), Error> {
        self.outgoing = None;
        self.incoming.close();
        let Some(ended) = self.ended.take() else {
            return Ok(());
        };
        ended.await.unwrap_or(Err(Error::Closed))
    }
}
