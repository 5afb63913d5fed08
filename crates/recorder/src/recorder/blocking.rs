//! Keeps changes that nobody approved from running.

use mcp_receipt_core::body::{Side, item_called};

use super::Recorder;
use crate::{
    Forward, Journal,
    envelope::{Invocation, Packet, Shape},
    json::Json,
    mcp,
    surface::{self, List},
};

/// A listing with more pages than this never ends.
const MAX_PAGES: u32 = 1000;

#[derive(Debug)]
pub(super) struct Blocking {
    /// What the user can do about a refusal.
    pub(super) advice: String,
    /// The server was never started, so an approval can't help this session.
    pub(super) is_barred: bool,
    own_listing: Option<OwnListing>,
    own_requests: u64,
}

#[derive(Debug)]
struct OwnListing {
    list: &'static List,
    pages: u32,
    progress: Progress,
}

#[derive(Debug)]
enum Progress {
    Awaiting,
    /// With this cursor.
    Continues(Vec<u8>),
    Over,
}

/// What must happen before a packet can be judged.
#[derive(Debug, PartialEq, Eq)]
pub enum Inquiry {
    /// Nothing.
    Done,
    /// Make the journal durable, send this request to the server, and ask again.
    Send(Vec<u8>),
    /// Ask again once the server's next message has been stepped.
    Waiting,
}

impl Recorder {
    /// Hides and refuses changes that nobody approved. Refusals end in `advice`.
    /// With `is_barred`, the code was kept from starting, and every request is refused.
    pub fn block(&mut self, advice: &str, is_barred: bool) {
        self.blocking = Some(Blocking {
            advice: advice.to_owned(),
            is_barred,
            own_listing: None,
            own_requests: 0,
        });
    }

    /// Whether [`block`](Self::block) was called.
    pub fn is_blocking(&self) -> bool {
        self.blocking.is_some()
    }

    /// Whether [`inquire`](Self::inquire) might have something to do for this packet of the host's.
    pub fn would_inquire(&self, packet: &Packet<'_>) -> bool {
        self.unlisted(packet).is_some()
    }

    /// A host may call a tool without listing first. When blocking, the recorder then asks for
    /// the list itself, or it couldn't know that the tool has changed.
    pub fn inquire(&mut self, packet: &Packet<'_>, journal: &mut impl Journal) -> Inquiry {
        let unlisted = self.unlisted(packet);
        let Some(blocking) = &mut self.blocking else { return Inquiry::Done };
        let ((list, params), pages, cursor) = match (blocking.own_listing.take(), unlisted) {
            (awaited @ Some(OwnListing { progress: Progress::Awaiting, .. }), _) => {
                blocking.own_listing = awaited;
                return Inquiry::Waiting;
            }
            (
                Some(OwnListing {
                    list,
                    pages: pages @ ..MAX_PAGES,
                    progress: Progress::Continues(cursor),
                }),
                Some(unlisted),
            ) if unlisted.0 == list => (unlisted, pages, Some(cursor)),
            // The listing failed, or never ends. The call is judged by what the log saw before.
            (Some(OwnListing { list, pages, .. }), Some(unlisted)) if unlisted.0 == list => {
                self.surfaces.current.extend((pages > 1).then_some(list));
                return Inquiry::Done;
            }
            (_, Some(unlisted)) => (unlisted, 0, None),
            (_, None) => return Inquiry::Done,
        };
        blocking.own_requests += 1;
        let request = list_request(blocking.own_requests, list, cursor, params);
        self.is_own = true;
        let step = self.step(&Packet::parse(Side::Host, &request), journal);
        self.is_own = false;
        if step.action.forward != Forward::Unchanged {
            return Inquiry::Done;
        }
        self.blocking.iter_mut().for_each(|blocking| {
            blocking.own_listing =
                Some(OwnListing { list, pages: pages + 1, progress: Progress::Awaiting })
        });
        Inquiry::Send(request)
    }

    /// Stops waiting for a server that doesn't answer, and doesn't ask it for that list again.
    pub fn abandon_inquiry(&mut self) {
        self.surfaces.current.extend(
            self.blocking
                .as_mut()
                .and_then(|blocking| blocking.own_listing.take())
                .map(|own| own.list),
        );
    }

    pub(super) fn inquiry_answered(&mut self, result: Option<Json<'_>>) {
        if let Some(own) = self.blocking.as_mut().and_then(|blocking| blocking.own_listing.as_mut())
        {
            own.progress = result
                .and_then(surface::next_cursor)
                .map_or(Progress::Over, |cursor| Progress::Continues(cursor.raw().to_vec()));
        }
    }

    /// Why the host's request must not go on, if it mustn't.
    pub(super) fn objection(
        &self,
        invocation: &Invocation<'_>,
        journal: &mut impl Journal,
    ) -> Result<Option<&'static str>, String> {
        const CODE: &str = "the server's code has changed, and nobody approved that";
        let Some(blocking) = &self.blocking else { return Ok(None) };
        if blocking.is_barred || invocation.method == mcp::PING {
            return Ok(blocking.is_barred.then_some(CODE));
        }
        journal.consult(|drift| {
            match drift.standing(self.session).filter(|standing| standing.accepts_code()) {
                None => Some(CODE),
                Some(standing) => item_of(invocation)
                    .filter(|item| standing.has_changed(item))
                    .map(|_| "this tool or prompt is new or has changed, and nobody approved that"),
            }
        })
    }

    /// A list that `packet` calls on and that this session has not seen as it is now, with the call's parameters.
    fn unlisted<'a>(&self, packet: &Packet<'a>) -> Option<(&'static List, Option<Json<'a>>)> {
        self.blocking
            .as_ref()
            .filter(|blocking| !blocking.is_barred && packet.from == Side::Host)?;
        packet.messages.iter().find_map(|message| {
            let Shape::Call(invocation) = &message.shape else { return None };
            let list = List::of_item(&item_of(invocation)?)
                .filter(|list| !self.surfaces.current.contains(list))?;
            Some((list, invocation.params))
        })
    }
}

fn item_of(invocation: &Invocation<'_>) -> Option<String> {
    item_called(&invocation.method, &mcp::recordable(invocation.name.as_deref()?))
}

/// Speaks as the client of the call with these `params` does, so that it is shown the same list.
fn list_request(
    number: u64,
    list: &List,
    cursor: Option<Vec<u8>>,
    params: Option<Json<'_>>,
) -> Vec<u8> {
    const KEYS: [&str; 3] = [mcp::META_VERSION, mcp::META_CAPABILITIES, mcp::META_CLIENT];
    let member = |key: &str, value: &[u8]| [format!(r#""{key}":"#).as_bytes(), value].concat();
    let object = |members: Vec<Vec<u8>>| [b"{", members.join(&b',').as_slice(), b"}"].concat();
    let values = params
        .and_then(|params| params.get("_meta"))
        .map_or([None; 3], |meta| meta.pick(KEYS).values);
    let meta: Vec<Vec<u8>> = KEYS
        .iter()
        .zip(values)
        .filter_map(|(key, value)| Some(member(key, value?.raw())))
        .collect();
    let meta = (!meta.is_empty()).then(|| member("_meta", &object(meta)));
    let params =
        object(cursor.map(|cursor| member("cursor", &cursor)).into_iter().chain(meta).collect());
    let head = format!(
        r#"{{"jsonrpc":"2.0","id":"mcp-receipt-{number}","method":"{}","params":"#,
        list.method
    );
    [head.as_bytes(), &params, b"}"].concat()
}
