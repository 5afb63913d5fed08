//! Records what a server advertises, as it crosses the wire.

use std::collections::{HashMap, HashSet};

use mcp_receipt_core::{
    Hash,
    body::{Definition, OpenEnded, Surface, split_items},
};
use mcp_receipt_json::{Json, canonical};

use crate::{Journal, mcp};

const INSTRUCTIONS: &str = "instructions";

/// Each item costs some hundred bytes of log and memory, however small it is.
const MAX_ITEMS: usize = 10_000;
pub(crate) const TOO_MANY_ITEMS: &str = "a list holds at most 10,000 items";

/// A method whose result holds definitions.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct List {
    pub(crate) method: &'static str,
    /// What their items' names start with; empty for the instructions.
    prefix: &'static str,
    capability: &'static str,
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

#[derive(Debug, Default)]
pub(crate) struct Surfaces {
    /// The client as it last described itself.
    client: Hash,
    version: Option<String>,
    /// For each listing under way, by list and client.
    next_pages: HashMap<(&'static List, Hash), NextPage>,
    /// The lists that the server's capabilities leave out.
    lacking: Vec<&'static List>,
    /// The lists that the server has answered a request for, if only with an error.
    answered: HashSet<&'static List>,
    /// The digest of each list as last recorded, if it was one page: the same again says nothing new.
    recorded: HashMap<&'static List, Hash>,
    /// Lists that were seen to their end, and not said to have changed since.
    pub(crate) current: HashSet<&'static List>,
    /// Lists that were seen to their end, and that the server has not failed to give since.
    pub(crate) seen: HashSet<&'static List>,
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
pub(crate) enum PageEnd {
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

    /// Takes note of a request of the host's. Returns what it asks for, if that is a list.
    pub(crate) fn ask(&mut self, method: &str, params: Option<Json<'_>>) -> Option<Asked> {
        let list = List::of_method(method)?;
        let [meta, version, capabilities, cursor] = params.map_or([None; 4], |params| {
            params
                .pick(["_meta", "protocolVersion", "capabilities", "cursor"])
                .values
        });
        let described = match meta.map(|meta| {
            meta.pick([mcp::META_VERSION, mcp::META_CAPABILITIES])
                .values
        }) {
            Some(modern @ [Some(_), _]) => Some(modern),
            _ => (method == "initialize").then_some([version, capabilities]),
        };
        if let Some([version, capabilities]) =
            described.map(|parts| parts.map(|part| part.map(canonical).unwrap_or_default()))
        {
            self.client = Hash::of_parts(&[&version, b"\n", &capabilities]);
        }
        Some(Asked {
            list,
            client: self.client,
            cursor: cursor
                .filter(|cursor| !cursor.is_null())
                .map(|cursor| Hash::of(&canonical(cursor))),
        })
    }

    pub(crate) fn note_notification(&mut self, method: &str) {
        let changed = method
            .strip_prefix("notifications/")
            .and_then(|rest| rest.strip_suffix("/list_changed"));
        self.current.retain(|list| Some(list.capability) != changed);
    }

    pub(crate) fn record_version(
        &mut self,
        session: u64,
        version: Option<String>,
        journal: &mut impl Journal,
    ) -> Result<(), String> {
        if version.is_some() && version != self.version {
            journal.append(|_| Surface {
                session,
                version: version.clone(),
                ..Surface::default()
            })?;
            self.version = version;
        }
        Ok(())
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

    /// Records one page.
    pub(crate) fn record_page(
        &mut self,
        session: u64,
        asked: Asked,
        result: Json<'_>,
        journal: &mut impl Journal,
    ) -> Result<PageEnd, String> {
        let Asked { list, client, .. } = asked;
        let continued = self.continued(asked);
        let number = asked
            .cursor
            .map_or(Some(0), |_| continued.map(|page| page.number));
        let cursor = asked.next_cursor(result);
        let end = match cursor {
            None => PageEnd::Last,
            Some(cursor) if cursor == empty_cursor() => PageEnd::EmptyCursor,
            Some(_) => PageEnd::Cursor,
        };
        let lacks = self.note_capabilities(list, result);
        let page = Page::read(list, result);
        let items = continued.map_or(0, |page| page.items) + page.items.len();

        let whole = (number == Some(0) && end == PageEnd::Last).then(|| page.digest(client));
        let mut next_number = None;
        if whole.is_none() || self.recorded.get(list) != whole.as_ref() {
            self.recorded.remove(list);
            let entry = Surface {
                page: number,
                lacks,
                ..asked.entry(session)
            };
            next_number = page.record(entry, end, journal)?;
            self.recorded.extend(whole.map(|whole| (list, whole)));
        }

        self.answered.insert(list);
        if number.is_some() {
            self.next_pages.remove(&(list, client));
            match cursor.zip(next_number) {
                Some((cursor, number)) => {
                    _ = self.next_pages.insert(
                        (list, client),
                        NextPage {
                            cursor,
                            number,
                            items,
                        },
                    )
                }
                None => self.note_complete(list),
            }
        }
        Ok(end)
    }

    /// Records that a list was answered with an error, if that uses up its first sight.
    pub(crate) fn record_failure(
        &mut self,
        session: u64,
        asked: Asked,
        journal: &mut impl Journal,
    ) -> Result<(), String> {
        let list = asked.list;
        // The server has nothing behind its empty cursor.
        if self
            .continued(asked)
            .is_some_and(|page| page.cursor == empty_cursor())
        {
            self.note_complete(list);
        }
        // A greeting that fails is how two peers find a revision that both speak.
        if !list.has_items() || self.answered.contains(list) {
            return Ok(());
        }
        let has_first_sight = journal.consult(|view| {
            view.drift()
                .standing(session)
                .is_some_and(|standing| standing.has_first_sight(list.method))
        })?;
        if has_first_sight {
            journal.append(|_| asked.entry(session))?;
        }
        self.answered.insert(list);
        Ok(())
    }

    /// The page that `asked` is for, if it goes on with a listing that was seen from its start.
    fn continued(&self, asked: Asked) -> Option<NextPage> {
        let next = self.next_pages.get(&(asked.list, asked.client))?;
        (asked.cursor == Some(next.cursor)).then_some(*next)
    }

    fn note_complete(&mut self, list: &'static List) {
        self.current.insert(list);
        self.seen.insert(list);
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
    /// Sorted.
    items: Vec<(String, Hash)>,
    /// Those that fit an entry.
    texts: Vec<(Hash, String)>,
}

impl Page {
    fn read(list: &List, result: Json<'_>) -> Self {
        let mut page = Self {
            items: Vec::new(),
            texts: Vec::new(),
        };
        for definition in list.definitions(result) {
            let text = canonical(definition);
            let digest = Definition::digest_of_json(&text);
            page.items.push((list.item(definition), digest));
            if text.len() <= Definition::MAX_JSON_BYTES
                && let Ok(text) = String::from_utf8(text)
            {
                page.texts.push((digest, text));
            }
        }
        page.items.sort();
        page
    }

    fn digest(&self, client: Hash) -> Hash {
        let digests = self.items.iter().map(|(_, digest)| &digest.0[..]);
        Hash::of_parts(&Vec::from_iter(digests.chain([&client.0[..]])))
    }

    /// Writes its definitions, and as many entries like `entry` as its items need.
    /// Returns the number of the page after it.
    fn record(
        self,
        mut entry: Surface,
        end: PageEnd,
        journal: &mut impl Journal,
    ) -> Result<Option<u64>, String> {
        for (digest, text) in self.texts {
            journal.define(&digest, &Definition::Json(text))?;
        }
        let mut shares = split_items(self.items).into_iter().peekable();
        while let Some(items) = shares.next() {
            let share = Surface {
                items,
                ..entry.clone()
            };
            let is_placed_end = entry.page.is_some() && shares.peek().is_none();
            match end {
                PageEnd::Last if is_placed_end => journal.append(|_| Surface {
                    last: true,
                    ..share
                })?,
                PageEnd::EmptyCursor if is_placed_end => {
                    journal.append(|_| OpenEnded::from(share))?
                }
                _ => journal.append(|_| share)?,
            };
            entry.page = entry.page.map(|number| number + 1);
        }
        Ok(entry.page)
    }
}

pub(crate) fn next_cursor(result: Json<'_>) -> Option<Json<'_>> {
    result.get("nextCursor").filter(|cursor| !cursor.is_null())
}

fn empty_cursor() -> Hash {
    Hash::of(br#""""#)
}
