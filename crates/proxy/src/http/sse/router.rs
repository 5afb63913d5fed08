//! Sorts the messages of the one stream into a stream for each request, and one for the rest.

use std::sync::Arc;

use mcp_receipt_json::{Json, canonical};
use mcp_receipt_recorder::OWN_ID_PREFIX;
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, mpsc};

use crate::http::{
    answer::{Answer, Inbox},
    events::Event,
};

/// How many messages wait for each reader.
const QUEUE: usize = 256;

pub(super) struct Router {
    /// The oldest first. None once the stream has ended.
    routes: Mutex<Option<Vec<Route>>>,
    /// Whoever listens holds the lock.
    unasked: Arc<AsyncMutex<mpsc::Receiver<Event>>>,
}

/// A POST whose requests still await responses.
struct Route {
    ids: Vec<Vec<u8>>,
    progress_tokens: Vec<Vec<u8>>,
    sender: mpsc::Sender<Event>,
}

/// Ends every route when the reader ends, even by being aborted.
struct Reading(Arc<Router>);

impl Router {
    /// The router, and the work of feeding it from `stream`.
    pub(super) fn reading(mut stream: Answer) -> (Arc<Self>, impl Future<Output = ()>) {
        let (unasked, receiver) = mpsc::channel(QUEUE);
        let router = Arc::new(Self {
            routes: Mutex::new(Some(Vec::new())),
            unasked: Arc::new(receiver.into()),
        });
        let reading = Reading(Arc::clone(&router));
        let work = async move {
            while let Ok(Some(event)) = stream.next().await {
                if let (None | Some(b"message"), Some(data)) = (event.kind.as_deref(), event.data) {
                    reading.0.pass_on(data, &unasked).await;
                }
            }
        };
        (router, work)
    }

    /// Where the responses to a host's message will come. None if it holds no request.
    pub(super) fn expect(&self, message: &[u8]) -> Option<Inbox> {
        let mut ids = Vec::new();
        let mut progress_tokens = Vec::new();
        for member in members(message) {
            match member.get("method").and_then(Json::string).as_deref() {
                Some("notifications/cancelled") => _ = self.settle(member.at("/params/requestId")),
                Some(_) => ids.extend(member.get("id").map(key)),
                None => {}
            }
            progress_tokens.extend(member.at("/params/_meta/progressToken").map(key));
        }
        if ids.is_empty() {
            return None;
        }
        let (sender, receiver) = mpsc::channel(QUEUE);
        if let Some(routes) = &mut *self.routes.lock() {
            routes.push(Route {
                ids,
                progress_tokens,
                sender,
            });
        }
        Arc::new(AsyncMutex::new(receiver)).try_lock_owned().ok()
    }

    /// What belongs to no request. None while another has it.
    pub(super) fn unasked(&self) -> Option<Inbox> {
        Arc::clone(&self.unasked).try_lock_owned().ok()
    }

    async fn pass_on(&self, message: Vec<u8>, unasked: &mpsc::Sender<Event>) {
        if let Some(routes) = &mut *self.routes.lock() {
            routes.retain(|route| !route.sender.is_closed());
        }
        // Each member of a batch may end a route.
        let routes = members(&message).into_iter().map(|one| self.route_of(one));
        let route = routes.fold(None, Option::or);
        let event = Event::of(message);
        match route {
            Some(route) => drop(route.send(event).await),
            None if self.has_listener() => drop(unasked.send(event).await),
            // A client that never listens must still get its responses.
            None => drop(unasked.try_send(event)),
        }
    }

    /// A notification goes with a request if it can, so that it comes before the response.
    fn route_of(&self, message: Json<'_>) -> Option<mpsc::Sender<Event>> {
        if message.get("method").is_none() {
            return self.settle(message.get("id"));
        }
        // The server may acknowledge no POST until it has the answer to its request.
        if message.get("id").is_some() && self.has_listener() {
            return None;
        }
        let token = message.at("/params/progressToken").map(key);
        let routes = self.routes.lock();
        let route = routes.as_ref()?.iter().rfind(|route| match &token {
            Some(token) => route.progress_tokens.contains(token),
            None => message.get("id").is_some() || !route.is_own(),
        });
        route.map(|route| route.sender.clone())
    }

    /// The route of the request with this id, which is owed nothing more.
    fn settle(&self, id: Option<Json<'_>>) -> Option<mpsc::Sender<Event>> {
        let id = key(id?);
        let mut routes = self.routes.lock();
        let routes = routes.as_mut()?;
        let route = routes.iter_mut().find(|route| route.ids.contains(&id))?;
        route.ids.retain(|own| *own != id);
        let sender = route.sender.clone();
        routes.retain(|route| !route.ids.is_empty());
        Some(sender)
    }

    fn has_listener(&self) -> bool {
        self.unasked.try_lock().is_err()
    }
}

impl Route {
    /// No host reads the stream of a request of our own.
    fn is_own(&self) -> bool {
        let prefix = OWN_ID_PREFIX.as_bytes();
        self.ids.iter().all(|id| id.starts_with(prefix))
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        *self.0.routes.lock() = None;
    }
}

fn members(message: &[u8]) -> Vec<Json<'_>> {
    match Json::parse(message) {
        Some(batch) if batch.is_array() => batch.items().collect(),
        one => Vec::from_iter(one),
    }
}

/// The same for `1` and `"1"`, as clients take them.
fn key(id: Json<'_>) -> Vec<u8> {
    id.string()
        .map_or_else(|| canonical(id), String::into_bytes)
}
