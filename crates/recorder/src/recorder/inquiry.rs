//! Asks the server for a list: at first sight, and when a call can't be judged without it.
//!
//! A request of our own can fail in three ways. After each, this session reads no more lists ahead.
//!
//! | When | Method | Its call | The list's first sight, in the log |
//! |---|---|---|---|
//! | It wasn't recorded or synced | `abandon_inquiry` | Stays open | Stays |
//! | The server is silent | `time_out_inquiry` | Stays open | Is used up |
//! | The transport couldn't carry it | `give_up_inquiry` | Is `lost` | Stays |

use mcp_receipt_core::body::{Side, item_called};
use mcp_receipt_grant::Kind;
use mcp_receipt_json::Json;

use super::Recorder;
use crate::{
    Entry, View,
    envelope::{Invocation, Packet, Shape},
    mcp,
    surface::{self, List},
};

/// How the id of each request starts that the host knows nothing of.
pub const OWN_ID_PREFIX: &str = "mcp-receipt-";

/// A listing with more pages than this never ends.
const MAX_PAGES: u32 = 1000;
/// A server may say that its list changed each time that it gives it.
const MAX_LISTINGS_A_CALL: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct Inquirer {
    listing: Option<OwnListing>,
    requests: u64,
    /// The listings that were begun since the host's last request was judged.
    begun: u32,
    /// A list was asked for on behalf of the host's next request, at first sight or not.
    has_asked: bool,
    /// The host has ended its handshake.
    is_greeted: bool,
    /// The transport needs the definition of the tool that is called next.
    needs_tools: bool,
    /// The lists that are still to be read at first sight.
    unread: Vec<&'static List>,
}

impl Inquirer {
    pub(super) fn new(first_sight: &[&'static List]) -> Self {
        Self {
            unread: first_sight.to_vec(),
            ..Self::default()
        }
    }

    pub(super) fn note_request(&mut self, method: &str) {
        self.begun = 0;
        self.has_asked = false;
        self.needs_tools &= method != "tools/call";
    }

    pub(super) fn note_greeting(&mut self) {
        self.is_greeted = true;
    }

    /// A server that doesn't answer must not hold up the host once more for each list.
    pub(super) fn stop_reading_ahead(&mut self) {
        self.unread.clear();
    }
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
    /// Record this request as [`Packet::own`], send it to the server, and ask again.
    Send(Vec<u8>),
    /// Ask again once the server's next message has been stepped.
    Waiting,
}

impl Recorder {
    /// Whether [`inquire`](Self::inquire) might have something to do.
    pub fn would_inquire(&self, packet: Option<&Packet<'_>>) -> bool {
        self.wanted(packet).is_some()
    }

    /// At first sight the recorder reads every list to its end, wherever the host would stop.
    ///
    /// A host may also call a tool without listing first. The recorder then asks for the list,
    /// if it must know whether the tool has changed, or has the arguments that a grant bounds.
    ///
    /// `packet` is the host's next, if there is one.
    pub fn inquire(&mut self, packet: Option<&Packet<'_>>, view: &View<'_>) -> Inquiry {
        if let Some(OwnListing {
            progress: Progress::Awaiting,
            ..
        }) = self.inquirer.listing
        {
            return Inquiry::Waiting;
        }
        self.skip_lists_past_first_sight(view);
        let listing = self.inquirer.listing.take();
        let Some((list, params)) = self.wanted(packet) else {
            return Inquiry::Done;
        };
        let (pages, cursor) = match listing.filter(|own| own.list == list) {
            Some(OwnListing {
                pages,
                progress: Progress::Continues(cursor),
                ..
            }) => (pages, Some(cursor)),
            // The listing failed, or never ends.
            Some(_) => {
                self.surfaces.read_whole.remove(list);
                return Inquiry::Done;
            }
            None if self.inquirer.unread.contains(&list) => (0, None),
            None if self.inquirer.begun < MAX_LISTINGS_A_CALL => {
                self.inquirer.begun += 1;
                (0, None)
            }
            None => return Inquiry::Done,
        };
        self.inquirer.requests += 1;
        self.inquirer.has_asked |= packet.is_some();
        let request = list_request(self.inquirer.requests, list, cursor, params);
        self.inquirer.listing = Some(OwnListing {
            list,
            pages: pages + 1,
            progress: Progress::Awaiting,
        });
        Inquiry::Send(request)
    }

    /// The server may have changed without saying so. Returns whether the session enforces anything.
    pub fn doubt_lists(&mut self) -> bool {
        self.surfaces.up_to_date.clear();
        self.rules.filters()
    }

    /// Has the tools listed anew before the next call of one, for a transport that reads their schemas.
    pub fn need_tools(&mut self) {
        self.inquirer.needs_tools = true;
        self.surfaces
            .up_to_date
            .retain(|list| list.method != "tools/list");
    }

    /// Doubts each list whose `ttlMs` has run out at `time`. One that was asked for on behalf of the
    /// host's next request holds for that request, however short its life.
    pub fn expire_lists(&mut self, time: u64) {
        if !self.inquirer.has_asked {
            self.surfaces.expire(time);
        }
    }

    /// Stops waiting, for a request that wasn't recorded or synced. A late answer still counts.
    pub fn abandon_inquiry(&mut self) {
        self.inquirer.stop_reading_ahead();
        for call in self.open.values_mut().filter(|call| call.is_own) {
            call.is_abandoned = true;
        }
        if let Some(own) = self.inquirer.listing.take() {
            self.surfaces.read_whole.remove(own.list);
        }
    }

    /// The same for a server that stays silent. Returns the entry by which that uses up first sight
    /// of the list, as an error would, so that no later session waits for it again.
    pub fn time_out_inquiry(&mut self, view: &View<'_>) -> Vec<Entry> {
        let list = self.inquirer.listing.as_ref().map(|own| own.list);
        let inquiries = self.open.values().filter(|call| call.is_inquiry());
        let asked = inquiries
            .filter_map(|call| call.asked)
            .find(|asked| Some(asked.list) == list);
        let entries = asked.map(|asked| {
            self.surfaces
                .record_failure(self.session, asked, view.drift)
        });
        self.abandon_inquiry();
        entries.unwrap_or_default()
    }

    pub(super) fn inquiry_answered(&mut self, result: Option<Json<'_>>) {
        let Some(own) = &mut self.inquirer.listing else {
            return;
        };
        let is_complete = self.surfaces.up_to_date.contains(own.list);
        own.progress = match result.and_then(surface::next_cursor) {
            Some(cursor) if !is_complete && own.pages < MAX_PAGES => {
                Progress::Continues(cursor.raw().to_vec())
            }
            _ => Progress::Over,
        };
        if matches!(own.progress, Progress::Over) {
            self.inquirer.unread.retain(|list| *list != own.list);
        }
        // Left in place, a finished listing would pass for a failed one after the next change.
        if is_complete {
            self.inquirer.listing = None;
        }
    }

    /// Another session may have seen a list meanwhile, or someone may have approved the server.
    fn skip_lists_past_first_sight(&mut self, view: &View<'_>) {
        let standing = view.drift.standing(self.session);
        let has_first_sight =
            |list: &&List| standing.is_some_and(|standing| standing.has_first_sight(list.method));
        self.inquirer.unread.retain(has_first_sight);
    }

    /// The list to ask for now, with the parameters of the request in `packet` that needs it.
    fn wanted<'a>(&self, packet: Option<&Packet<'a>>) -> Option<(&'static List, Option<Json<'a>>)> {
        if self.rules.barred.is_some() {
            return None;
        }
        let Some(packet) = packet else {
            let list = self.unread(&Invocation::default())?;
            return self.inquirer.is_greeted.then_some((list, None));
        };
        if packet.from != Side::Host || packet.is_own {
            return None;
        }
        packet.messages.iter().find_map(|message| {
            let (Shape::Call(request), Some(_)) = (&message.shape, message.id) else {
                return None;
            };
            let list = self.unread(request).or_else(|| self.unlisted(request))?;
            Some((list, request.params))
        })
    }

    /// A list to read at first sight. The host must have greeted the server, if it ever will.
    fn unread(&self, request: &Invocation<'_>) -> Option<&'static List> {
        let is_greeting =
            ["initialize", mcp::DISCOVER, mcp::PING].contains(&request.method.as_str());
        if self.inquirer.unread.is_empty() || is_greeting {
            return None;
        }
        // The server may wait for that answer, which is queued behind whatever we hold up.
        if self.open.keys().any(|(from, _)| *from == Side::Server) {
            return None;
        }
        self.inquirer
            .unread
            .iter()
            .copied()
            .find(|list| match list.method {
                mcp::DISCOVER => request.params.and_then(mcp::revision_of).is_some(),
                method => method == request.method || !self.surfaces.lacks(list),
            })
    }

    /// The list that `request` calls on, if this session has not seen it as it is now.
    fn unlisted(&self, request: &Invocation<'_>) -> Option<&'static List> {
        if !self.needs_definition(request) {
            return None;
        }
        let list = List::of_item(&item_called(&request.method, request.name.as_deref()?)?)?;
        (!self.surfaces.up_to_date.contains(list)).then_some(list)
    }

    fn needs_definition(&self, request: &Invocation<'_>) -> bool {
        match (&self.rules.grant, &request.name) {
            _ if self.rules.block.is_some() => true,
            _ if self.inquirer.needs_tools && request.method == "tools/call" => true,
            (Some((policy, _)), Some(tool)) if request.method == "tools/call" => {
                policy.bounded_arguments(tool).next().is_some() && policy.names(Kind::Tools, tool)
            }
            _ => false,
        }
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
    let params = object(
        cursor
            .map(|cursor| member("cursor", &cursor))
            .into_iter()
            .chain(meta)
            .collect(),
    );
    let head = format!(
        r#"{{"jsonrpc":"2.0","id":"{OWN_ID_PREFIX}{number}","method":"{}","params":"#,
        list.method
    );
    [head.as_bytes(), &params, b"}"].concat()
}
