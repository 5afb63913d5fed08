//! Asks the server for a list, when a call can't be judged without it.

use mcp_receipt_core::body::{Side, item_called};
use mcp_receipt_grant::Kind;

use super::{Recorder, Ruling};
use crate::{
    Journal,
    envelope::{Invocation, Packet, Shape},
    json::Json,
    mcp,
    surface::{self, List},
};

/// A listing with more pages than this never ends.
const MAX_PAGES: u32 = 1000;
/// A server may say that its list changed each time that it gives it.
const MAX_LISTINGS_A_CALL: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct Inquirer {
    listing: Option<OwnListing>,
    requests: u64,
    /// The listings that were begun since the host's last request was judged.
    pub(super) begun: u32,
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
    /// Whether [`inquire`](Self::inquire) might have something to do for this packet.
    pub fn would_inquire(&self, packet: &Packet<'_>) -> bool {
        self.unlisted(packet).is_some()
    }

    /// A host may call a tool without listing first. The recorder then asks for the list itself,
    /// if it must know whether the tool has changed, or has the arguments that a grant bounds.
    pub fn inquire(&mut self, packet: &Packet<'_>, journal: &mut impl Journal) -> Inquiry {
        let unlisted = self.unlisted(packet);
        let ((list, params), pages, cursor) = match (self.inquirer.listing.take(), unlisted) {
            (awaited @ Some(OwnListing { progress: Progress::Awaiting, .. }), _) => {
                self.inquirer.listing = awaited;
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
            // The listing failed, or never ends.
            (Some(OwnListing { list, .. }), Some(unlisted)) if unlisted.0 == list => {
                self.surfaces.seen.remove(list);
                return Inquiry::Done;
            }
            (_, Some(unlisted)) if self.inquirer.begun < MAX_LISTINGS_A_CALL => {
                self.inquirer.begun += 1;
                (unlisted, 0, None)
            }
            _ => return Inquiry::Done,
        };
        self.inquirer.requests += 1;
        let request = list_request(self.inquirer.requests, list, cursor, params);
        let own = Packet::own(&request, packet.scope);
        let goes_on = |ruling: Ruling<'_>| ruling.forward.is_some();
        if !own.messages.iter().all(|message| goes_on(self.rule(&own, message, journal))) {
            return Inquiry::Done;
        }
        self.inquirer.listing =
            Some(OwnListing { list, pages: pages + 1, progress: Progress::Awaiting });
        Inquiry::Send(request)
    }

    /// The server may have changed without saying so. Returns whether the session enforces anything.
    pub fn doubt_lists(&mut self) -> bool {
        self.surfaces.current.clear();
        self.rules.filters()
    }

    /// Stops waiting for a server that doesn't answer. A late answer still counts.
    pub fn abandon_inquiry(&mut self) {
        if let Some(own) = self.inquirer.listing.take() {
            self.surfaces.seen.remove(own.list);
        }
    }

    pub(super) fn inquiry_answered(&mut self, result: Option<Json<'_>>) {
        // Left in place, a finished listing would pass for a failed one after the next change.
        self.inquirer.listing.take_if(|own| self.surfaces.current.contains(own.list));
        if let Some(own) = &mut self.inquirer.listing {
            own.progress = result
                .and_then(surface::next_cursor)
                .map_or(Progress::Over, |cursor| Progress::Continues(cursor.raw().to_vec()));
        }
    }

    /// A list that `packet` calls on and that this session has not seen as it is now, with the call's parameters.
    fn unlisted<'a>(&self, packet: &Packet<'a>) -> Option<(&'static List, Option<Json<'a>>)> {
        if packet.from != Side::Host || self.rules.barred.is_some() {
            return None;
        }
        packet.messages.iter().find_map(|message| {
            let Shape::Call(invocation) = &message.shape else { return None };
            let name = invocation.name.as_deref().filter(|_| self.needs_definition(invocation))?;
            let list = List::of_item(&item_called(&invocation.method, name)?)
                .filter(|list| !self.surfaces.current.contains(list))?;
            Some((list, invocation.params))
        })
    }

    fn needs_definition(&self, invocation: &Invocation<'_>) -> bool {
        let tool = invocation.name.as_deref().filter(|_| invocation.method == "tools/call");
        self.rules.block.is_some()
            || self.rules.grant.as_ref().zip(tool).is_some_and(|((policy, _), tool)| {
                policy.bounded_arguments(tool).next().is_some() && policy.names(Kind::Tools, tool)
            })
    }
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
