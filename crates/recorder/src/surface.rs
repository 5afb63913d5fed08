//! Records what a server advertises, as it crosses the wire.

use std::collections::{HashMap, HashSet};

use mcp_receipt_core::{
    Hash,
    body::{Definition, OpenEnded, Surface, split_items},
    drift::Drift,
};
use mcp_receipt_json::{Json, canonical};

use crate::{Entry, mcp, shown::Shown};

const INSTRUCTIONS: &str = "instructions";

/// Each item costs some hundred bytes of log and memory, however small it is.
const MAX_ITEMS: usize = 10_000;
/// Past this many listings that were broken off, they are forgotten.
const MAX_LISTINGS_UNDER_WAY: usize = 256;

pub(crate) const TOO_MANY_ITEMS: &str = "a list holds at most 10,000 items";

/// A method whose result holds definitions.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct List {
    pub(crate) method: &'static str,
    /// What their items' names start with; empty for the instructions.
    prefix: &'static str,
    pub(crate) capability: &'static str,
}

static LISTS: [List; 5] = [
    List {
        method: "tools/list",
        prefix: "tool:",
        capability: "tools",
    },
    List {
        method: "prompts/list",
        prefix: "prompt:",
        capability: "prompts",
    },
    List {
        method: "resources/templates/list",
        prefix: "template:",
        capability: "resources",
    },
    List {
        method: "initialize",
        prefix: "",
        capability: "",
    },
    List {
        method: mcp::DISCOVER,
        prefix: "",
        capability: "",
    },
];

/// A request for a list.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Asked {
    pub(crate) list: &'static List,
    client: Hash,
    /// None on the first page.
    cursor: Option<Hash>,
}

/// What one session knows of the server's lists.
#[derive(Clone, Debug, Default)]
pub(crate) struct Surfaces {
    /// The log may now show drift, of which nobody was told.
    has_news: bool,
    /// The same, once the listing that is under way has ended or was broken off.
    has_untold_page: bool,
    has_given_a_result: bool,
    /// The client as it last described itself.
    client: Hash,
    version: Option<String>,
    /// For each listing under way, by list and client.
    next_pages: HashMap<(&'static List, Hash), NextPage>,
    /// The lists that the server's capabilities leave out.
    lacking: Vec<&'static List>,
    /// The lists that the server has answered a request for, if only with an error.
    answered_once: HashSet<&'static List>,
    /// The digest of each list as last recorded, if it was one page: the same again says nothing new.
    last_digests: HashMap<&'static List, Hash>,
    shown: Shown,
    /// Lists that were seen to their end, and not said to have changed since.
    pub(crate) up_to_date: HashSet<&'static List>,
    /// When each list goes stale by the shortest `ttlMs`, in the log's time.
    stale_at: HashMap<&'static List, u64>,
    /// Lists that were seen to their end, and that the server has not failed to give since.
    pub(crate) read_whole: HashSet<&'static List>,
}

#[derive(Clone, Copy, Debug)]
struct NextPage {
    cursor: Hash,
    number: u64,
    /// How many items the pages before it had.
    items: usize,
}

/// Where a page leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum PageEnd {
    Last,
    /// Most servers mean "no more" by that, and most hosts stop there.
    EmptyCursor,
    Cursor,
}

impl List {
    /// Each list, in the order in which to read them: the capabilities say which others there are.
    pub(crate) fn to_read() -> impl Iterator<Item = &'static Self> {
        Self::of_method(mcp::DISCOVER)
            .into_iter()
            .chain(LISTS.iter().filter(|list| list.has_items()))
    }

    /// False for the two methods that give the instructions.
    fn has_items(&self) -> bool {
        !self.prefix.is_empty()
    }

    /// The list that an item such as `tool:search` is on.
    pub(crate) fn of_item(item: &str) -> Option<&'static Self> {
        LISTS
            .iter()
            .find(|list| list.has_items() && item.starts_with(list.prefix))
    }

    pub(crate) fn of_method(method: &str) -> Option<&'static Self> {
        LISTS.iter().find(|list| list.method == method)
    }

    /// The item that a definition on this list is of, such as `tool:search`.
    pub(crate) fn item(&self, definition: Json<'_>) -> String {
        if !self.has_items() {
            return INSTRUCTIONS.to_owned();
        }
        let name = definition
            .get("name")
            .and_then(Json::string)
            .unwrap_or_default();
        format!("{}{}", self.prefix, mcp::recordable(&name))
    }

    /// The definitions on a page.
    fn definitions<'a>(&self, result: Json<'a>) -> impl Iterator<Item = Json<'a>> {
        self.members(result).flat_map(|member| {
            let instructions = (!self.has_items() && !member.is_null()).then_some(member);
            let items = self
                .has_items()
                .then(|| member.items())
                .into_iter()
                .flatten();
            items.chain(instructions)
        })
    }

    /// Parsers differ on which of two such members they take, so all of them count.
    fn members<'a>(&self, result: Json<'a>) -> impl Iterator<Item = Json<'a>> {
        mcp::list_key(self.method)
            .into_iter()
            .flat_map(move |key| result.all(key))
    }
}

impl Asked {
    /// Whether the list has other pages than `result`.
    pub(crate) fn is_paged(self, result: Json<'_>) -> bool {
        self.cursor.is_some() || self.next_cursor(result).is_some()
    }

    /// The entry for a page with nothing on it.
    fn entry(self, session: u64) -> Surface {
        let list = Some(self.list.method.to_owned());
        Surface {
            session,
            list,
            client: Some(self.client),
            ..Surface::default()
        }
    }

    fn next_cursor(self, result: Json<'_>) -> Option<Hash> {
        let next = Hash::of(&canonical(next_cursor(result)?));
        // Some servers end each page with the same cursor, such as an empty one.
        (self.list.has_items() && Some(next) != self.cursor).then_some(next)
    }

    /// For a result that answers no open call, but which a client could take for this list.
    pub(crate) fn mistaken_for(self, result: Json<'_>) -> Option<Self> {
        self.list.members(result).next().map(|_| Self {
            cursor: Some(Hash::default()),
            ..self
        })
    }
}

impl Surfaces {
    /// For a server that is known to lack these lists.
    pub(crate) fn lacking(lists: &[&'static List]) -> Self {
        Self {
            lacking: lists.to_vec(),
            ..Self::default()
        }
    }

    /// What a request of the host's asks for, if that is a list.
    pub(crate) fn asked(&self, method: &str, params: Option<Json<'_>>) -> Option<Asked> {
        let list = List::of_method(method)?;
        let cursor = params
            .and_then(|params| params.get("cursor"))
            .filter(|cursor| !cursor.is_null());
        Some(Asked {
            list,
            client: client_of(method, params).unwrap_or(self.client),
            cursor: cursor.map(|cursor| Hash::of(&canonical(cursor))),
        })
    }

    pub(crate) fn note_client(&mut self, asked: Asked) {
        self.client = asked.client;
    }

    /// The changes on several pages are told together, when the host turns to something else.
    pub(crate) fn note_request(&mut self, method: &str) {
        if !method.ends_with("/list") {
            self.has_news |= std::mem::take(&mut self.has_untold_page);
        }
    }

    /// By its first result the server has said what version it is, if it ever will.
    pub(crate) fn note_result(&mut self) {
        self.has_news |= !std::mem::replace(&mut self.has_given_a_result, true);
    }

    pub(crate) fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    pub(crate) fn note_notification(&mut self, method: &str) {
        let changed = method
            .strip_prefix("notifications/")
            .and_then(|rest| rest.strip_suffix("/list_changed"));
        self.up_to_date
            .retain(|list| Some(list.capability) != changed);
    }

    /// Takes in the `ttlMs` of a page that came at `time`.
    pub(crate) fn note_lifetime(&mut self, asked: Asked, result: Json<'_>, time: u64) {
        if asked.cursor.is_none() {
            self.stale_at.remove(asked.list);
        }
        let ttl = result
            .get("ttlMs")
            .and_then(|ttl| str::from_utf8(ttl.raw()).ok());
        if let Some(millis) = ttl.and_then(|ttl| ttl.parse::<f64>().ok()) {
            // The cast makes 0 of a negative one, as the specification does.
            let end = time.saturating_add((millis * 1000.0) as u64);
            let stale_at = self.stale_at.entry(asked.list).or_insert(end);
            *stale_at = end.min(*stale_at);
        }
    }

    pub(crate) fn expire(&mut self, time: u64) {
        self.up_to_date
            .retain(|list| self.stale_at.get(list).is_none_or(|&end| time < end));
    }

    pub(crate) fn is_new_version(&self, version: &str) -> bool {
        self.version.as_deref() != Some(version)
    }

    pub(crate) fn record_version(&mut self, session: u64, version: &str) -> Entry {
        self.version = Some(version.to_owned());
        Entry::Surface(Surface {
            session,
            version: self.version.clone(),
            ..Surface::default()
        })
    }

    /// The entries that tell a successor log of the version, and of the latest listings.
    pub(crate) fn restate(&self, session: u64) -> Vec<Surface> {
        let version = self.version.iter().map(|version| Surface {
            session,
            version: Some(version.clone()),
            ..Surface::default()
        });
        version.chain(self.shown.restate(session)).collect()
    }

    pub(crate) fn lacks(&self, list: &List) -> bool {
        self.lacking.contains(&list)
    }

    /// Whether this page would take its listing past the limit.
    pub(crate) fn is_too_long(&self, asked: Asked, result: Json<'_>) -> bool {
        let before = self.continued(asked).map_or(0, |page| page.items);
        asked
            .list
            .definitions(result)
            .nth(MAX_ITEMS.saturating_sub(before))
            .is_some()
    }

    /// The entries for one page.
    pub(crate) fn record_page(
        &mut self,
        session: u64,
        asked: Asked,
        result: Json<'_>,
        log: &Drift,
    ) -> Vec<Entry> {
        let continued = self.continued(asked);
        let cursor = asked.next_cursor(result);
        let lacks = self.note_capabilities(asked.list, result);
        let mut page = Page::read(asked.list, result, log);
        page.end = PageEnd::of(cursor);
        page.number = match asked.cursor {
            None => Some(0),
            Some(_) => continued.map(|page| page.number),
        };
        self.answered_once.insert(asked.list);
        match page.end {
            PageEnd::Last | PageEnd::EmptyCursor => self.has_news = true,
            PageEnd::Cursor => self.has_untold_page = true,
        }

        let is_repeat = self.note_whole_list(asked, &page);
        if !is_repeat {
            let is_whole = page.number == Some(0) && page.end == PageEnd::Last;
            self.shown
                .add(asked.list.method, asked.client, &page.items, is_whole);
        }
        let items = continued.map_or(0, |page| page.items) + page.items.len();
        let (entries, next_number) = page.into_entries(Surface {
            lacks,
            ..asked.entry(session)
        });
        if let Some(number) = next_number {
            self.expect(
                asked,
                cursor.map(|cursor| NextPage {
                    cursor,
                    number,
                    items,
                }),
            );
        }
        if is_repeat { Vec::new() } else { entries }
    }

    /// The entry for a list that was answered with an error, if that uses up its first sight.
    pub(crate) fn record_failure(&mut self, session: u64, asked: Asked, log: &Drift) -> Vec<Entry> {
        let list = asked.list;
        let is_first_answer = self.answered_once.insert(list);
        let has_first_sight = log
            .standing(session)
            .is_some_and(|standing| standing.has_first_sight(list.method));
        // The server has nothing behind its empty cursor, and must not bring a baseline there later.
        if let Some(page) = self.continued(asked)
            && page.cursor == empty_cursor()
        {
            self.expect(asked, None);
            if has_first_sight {
                let end = Surface {
                    page: Some(page.number),
                    last: true,
                    ..asked.entry(session)
                };
                return vec![Entry::Surface(end)];
            }
        }
        // A greeting that fails is how two peers find a revision that both speak.
        if list.has_items() && is_first_answer && has_first_sight {
            return vec![Entry::Surface(asked.entry(session))];
        }
        Vec::new()
    }

    /// Returns whether `page` is a whole list, and the very one that was last recorded.
    fn note_whole_list(&mut self, asked: Asked, page: &Page) -> bool {
        if page.number != Some(0) || page.end != PageEnd::Last {
            self.last_digests.remove(asked.list);
            return false;
        }
        let digest = page.digest(asked.client);
        self.last_digests.insert(asked.list, digest) == Some(digest)
    }

    /// Notes which page of a listing comes next. With none, the listing is complete.
    fn expect(&mut self, Asked { list, client, .. }: Asked, next: Option<NextPage>) {
        self.next_pages.remove(&(list, client));
        let Some(next) = next else {
            self.up_to_date.insert(list);
            self.read_whole.insert(list);
            return;
        };
        if self.next_pages.len() >= MAX_LISTINGS_UNDER_WAY {
            self.next_pages.clear();
        }
        self.next_pages.insert((list, client), next);
    }

    /// The page that `asked` is for, if it goes on with a listing that was seen from its start.
    fn continued(&self, asked: Asked) -> Option<NextPage> {
        let next = self.next_pages.get(&(asked.list, asked.client))?;
        (asked.cursor == Some(next.cursor)).then_some(*next)
    }

    /// The methods of the lists that are left out, if `result` states the server's capabilities.
    fn note_capabilities(&mut self, list: &List, result: Json<'_>) -> Option<Vec<String>> {
        if list.has_items() {
            return None;
        }
        let capabilities = result.get("capabilities")?;
        let is_lacking = |list: &&List| {
            list.has_items() && capabilities.get(list.capability).is_none_or(Json::is_null)
        };
        self.lacking = LISTS.iter().filter(is_lacking).collect();
        Some(
            self.lacking
                .iter()
                .map(|list| list.method.to_owned())
                .collect(),
        )
    }
}

/// The definitions in one result.
struct Page {
    /// Its place in its listing, if all pages before it were seen.
    number: Option<u64>,
    end: PageEnd,
    /// Sorted.
    items: Vec<(String, Hash)>,
    /// Those that the log lacks, and that fit an entry.
    texts: Vec<String>,
}

impl Page {
    fn read(list: &List, result: Json<'_>, log: &Drift) -> Self {
        let mut items = Vec::new();
        let mut texts = Vec::new();
        let mut taken = HashSet::new();
        for definition in list.definitions(result) {
            let text = canonical(definition);
            let digest = Definition::digest_of_json(&text);
            items.push((list.item(definition), digest));
            if text.len() <= Definition::MAX_JSON_BYTES
                && !log.defines(&digest)
                && taken.insert(digest)
                && let Ok(text) = String::from_utf8(text)
            {
                texts.push(text);
            }
        }
        items.sort();
        Self {
            number: None,
            end: PageEnd::Last,
            items,
            texts,
        }
    }

    fn digest(&self, client: Hash) -> Hash {
        let digests = self.items.iter().map(|(_, digest)| &digest.0[..]);
        Hash::of_parts(&Vec::from_iter(digests.chain([&client.0[..]])))
    }

    /// Its definitions, and as many entries like `entry` as its items need.
    /// Also returns the number of the page after it.
    fn into_entries(self, entry: Surface) -> (Vec<Entry>, Option<u64>) {
        let definitions = self.texts.into_iter().map(Definition::Json);
        let mut entries = Vec::from_iter(definitions.map(Entry::Definition));
        let mut page = self.number;
        let mut shares = split_items(self.items).into_iter().peekable();
        while let Some(items) = shares.next() {
            let share = Surface {
                page,
                items,
                ..entry.clone()
            };
            let is_placed_end = page.is_some() && shares.peek().is_none();
            entries.push(match self.end {
                PageEnd::Last if is_placed_end => Entry::Surface(Surface {
                    last: true,
                    ..share
                }),
                PageEnd::EmptyCursor if is_placed_end => Entry::OpenEnded(OpenEnded::from(share)),
                _ => Entry::Surface(share),
            });
            page = page.map(|number| number + 1);
        }
        (entries, page)
    }
}

impl PageEnd {
    fn of(next_cursor: Option<Hash>) -> Self {
        match next_cursor {
            None => Self::Last,
            Some(cursor) if cursor == empty_cursor() => Self::EmptyCursor,
            Some(_) => Self::Cursor,
        }
    }
}

/// The digest of the revision and the capabilities, if a request states them.
fn client_of(method: &str, params: Option<Json<'_>>) -> Option<Hash> {
    let pick = |json: Option<Json<'_>>, keys| {
        json.map_or([None, None], |json| {
            json.pick(keys).values.map(|value| value.map(canonical))
        })
    };
    let meta = params.and_then(|params| params.get("_meta"));
    let [version, capabilities] = match pick(meta, [mcp::META_VERSION, mcp::META_CAPABILITIES]) {
        modern @ [Some(_), _] => modern,
        _ if method == "initialize" => pick(params, ["protocolVersion", "capabilities"]),
        _ => return None,
    };
    Some(Hash::of_parts(&[
        &version.unwrap_or_default(),
        b"\n",
        &capabilities.unwrap_or_default(),
    ]))
}

pub(crate) fn next_cursor(result: Json<'_>) -> Option<Json<'_>> {
    result.get("nextCursor").filter(|cursor| !cursor.is_null())
}

fn empty_cursor() -> Hash {
    Hash::of(br#""""#)
}
