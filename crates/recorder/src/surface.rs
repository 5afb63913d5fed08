//! Records what a server advertises, as it crosses the wire.

use std::collections::{HashMap, HashSet};

use mcp_receipt_core::{
    Hash,
    body::{Definition, Surface, split_items},
};

use crate::{Journal, canonical::canonical, json::Json, mcp};

const INSTRUCTIONS: &str = "instructions";

/// A method whose result holds definitions.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct List {
    pub(crate) method: &'static str,
    /// What their items' names start with; empty for the instructions.
    prefix: &'static str,
    capability: &'static str,
}

static LISTS: [List; 5] = [
    List { method: "tools/list", prefix: "tool:", capability: "tools" },
    List { method: "prompts/list", prefix: "prompt:", capability: "prompts" },
    List { method: "resources/templates/list", prefix: "template:", capability: "resources" },
    List { method: "initialize", prefix: "", capability: "" },
    List { method: "server/discover", prefix: "", capability: "" },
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
    /// For each listing under way: the cursor and the number of its next page.
    next_pages: HashMap<&'static List, (Hash, u64)>,
    /// The digest of each list as last recorded, if it was one page: the same again says nothing new.
    recorded: HashMap<&'static List, Hash>,
    /// Lists that were seen to their end, and not said to have changed since.
    pub(crate) current: HashSet<&'static List>,
    /// Lists that were seen to their end, and that the server has not failed to give since.
    pub(crate) seen: HashSet<&'static List>,
}

impl List {
    /// The list that an item such as `tool:search` is on.
    pub(crate) fn of_item(item: &str) -> Option<&'static Self> {
        LISTS.iter().find(|list| !list.prefix.is_empty() && item.starts_with(list.prefix))
    }

    pub(crate) fn of_method(method: &str) -> Option<&'static Self> {
        LISTS.iter().find(|list| list.method == method)
    }

    /// The item that a definition on this list is of, such as `tool:search`.
    pub(crate) fn item(&self, definition: Json<'_>) -> String {
        if self.prefix.is_empty() {
            return INSTRUCTIONS.to_owned();
        }
        let name = definition.get("name").and_then(Json::string).unwrap_or_default();
        format!("{}{}", self.prefix, mcp::recordable(&name))
    }

    /// The definitions in `member`.
    fn definitions<'a>(&self, member: Json<'a>) -> Vec<Json<'a>> {
        match self.prefix {
            "" => Vec::from_iter(Some(member).filter(|member| !member.is_null())),
            _ => member.items().collect(),
        }
    }

    /// Parsers differ on which of two such members they take, so all of them count.
    fn members<'a>(&self, result: Json<'a>) -> impl Iterator<Item = Json<'a>> {
        mcp::list_key(self.method).into_iter().flat_map(move |key| result.all(key))
    }
}

impl Asked {
    /// For a result that answers no open call, but which a client could take for this list.
    pub(crate) fn mistaken_for(self, result: Json<'_>) -> Option<Self> {
        self.list.members(result).next().map(|_| Self { cursor: Some(Hash::default()), ..self })
    }
}

impl Surfaces {
    /// Takes note of a request of the host's. Returns what it asks for, if that is a list.
    pub(crate) fn ask(&mut self, method: &str, params: Option<Json<'_>>) -> Option<Asked> {
        let list = List::of_method(method)?;
        let [meta, version, capabilities, cursor] = params.map_or([None; 4], |params| {
            params.pick(["_meta", "protocolVersion", "capabilities", "cursor"]).values
        });
        let described =
            match meta.map(|meta| meta.pick([mcp::META_VERSION, mcp::META_CAPABILITIES]).values) {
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

    /// Records one page. Returns whether it is the list's last.
    pub(crate) fn record_page(
        &mut self,
        session: u64,
        asked: Asked,
        result: Json<'_>,
        journal: &mut impl Journal,
    ) -> Result<bool, String> {
        let Asked { list, client, cursor } = asked;
        let mut items = Vec::new();
        let mut definitions = Vec::new();
        for json in list.members(result).flat_map(|member| list.definitions(member)) {
            let text = canonical(json);
            let digest = Definition::digest_of_json(&text);
            items.push((list.item(json), digest));
            definitions.extend(
                String::from_utf8(text)
                    .ok()
                    .filter(|text| text.len() <= Definition::MAX_JSON_BYTES)
                    .map(|text| (digest, text)),
            );
        }
        items.sort();
        let next = next_cursor(result)
            .filter(|_| !list.prefix.is_empty())
            .map(|cursor| Hash::of(&canonical(cursor)));
        // Some servers end each page with the same cursor, such as an empty one.
        let next = next.filter(|next| Some(*next) != cursor);
        let mut page = match cursor {
            None => Some(0),
            Some(cursor) => self
                .next_pages
                .remove(list)
                .filter(|(expected, _)| *expected == cursor)
                .map(|(_, page)| page),
        };
        let is_complete = page.is_some() && next.is_none();
        let whole = (page == Some(0) && is_complete).then(|| {
            let parts = items.iter().flat_map(|(_, digest)| [&digest.0[..]]);
            Hash::of_parts(&parts.chain([&client.0[..]]).collect::<Vec<_>>())
        });

        if whole.is_none() || self.recorded.get(list) != whole.as_ref() {
            self.recorded.remove(list);
            for (digest, text) in definitions {
                journal.define(&digest, &Definition::Json(text))?;
            }
            let capabilities = result.get("capabilities").filter(|_| list.prefix.is_empty());
            let lacks = capabilities.map(|has| {
                let lacking = LISTS.iter().filter(|list| {
                    !list.prefix.is_empty() && has.get(list.capability).is_none_or(Json::is_null)
                });
                lacking.map(|list| list.method.to_owned()).collect::<Vec<_>>()
            });
            let mut shares = split_items(items).into_iter().peekable();
            while let Some(items) = shares.next() {
                let (method, last) =
                    (Some(list.method.to_owned()), is_complete && shares.peek().is_none());
                journal.append(|_| Surface {
                    session,
                    version: None,
                    list: method,
                    client: Some(client),
                    page,
                    last,
                    items,
                    lacks: lacks.clone(),
                })?;
                page = page.map(|page| page + 1);
            }
            self.recorded.extend(whole.map(|whole| (list, whole)));
        }
        self.next_pages.extend(next.zip(page).map(|next| (list, next)));
        self.current.extend(is_complete.then_some(list));
        self.seen.extend(is_complete.then_some(list));
        Ok(next.is_none())
    }
}

pub(crate) fn next_cursor(result: Json<'_>) -> Option<Json<'_>> {
    result.get("nextCursor").filter(|cursor| !cursor.is_null())
}
