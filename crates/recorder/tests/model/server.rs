//! A server that pages its lists in any way.

use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};

use crate::model::Thing;

/// Each list's method, its member in a result, and what its items' names start with.
pub(crate) const LISTS: [(&str, &str, &str); 2] = [
    ("tools/list", "tools", "tool:"),
    ("prompts/list", "prompts", "prompt:"),
];

#[derive(Clone, Debug)]
pub(crate) struct Offer {
    pub(crate) instructions: Option<u8>,
    /// For each list, each item's name and the number of its description.
    pub(crate) lists: [Vec<(u8, u8)>; 2],
    pub(crate) cursors: Cursors,
    pub(crate) page_size: usize,
    /// The page at which each listing fails.
    pub(crate) fails_at: Option<usize>,
    pub(crate) declares_prompts: bool,
    /// Its schemas' `required` is built from a set.
    pub(crate) is_shuffled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cursors {
    Usual,
    /// The last page has an empty cursor, which leads to that page again.
    EmptyAtTheEnd,
    /// The last page has an empty cursor, which is answered with an error.
    EmptyAndInvalid,
    /// An empty cursor leads to the second page.
    EmptyLeadsOn,
}

pub(crate) fn offer() -> impl Strategy<Value = Offer> + Clone {
    // Few names and descriptions, so that they come again, even within one list.
    let items = || vec((0..4u8, prop_oneof![4 => Just(0), 1 => 1..3u8]), 0..4);
    let cursors = proptest::sample::select(
        &[
            Cursors::Usual,
            Cursors::EmptyAtTheEnd,
            Cursors::EmptyAndInvalid,
            Cursors::EmptyLeadsOn,
        ][..],
    );
    let fails_at = proptest::option::weighted(0.15, 0..2usize);
    let instructions = proptest::option::of(0..2u8);
    (
        instructions,
        [items(), items()],
        cursors,
        1..4usize,
        fails_at,
        any::<[bool; 2]>(),
    )
        .prop_map(
            |(
                instructions,
                lists,
                cursors,
                page_size,
                fails_at,
                [declares_prompts, is_shuffled],
            )| {
                Offer {
                    instructions,
                    lists,
                    cursors,
                    page_size,
                    fails_at,
                    declares_prompts,
                    is_shuffled,
                }
            },
        )
}

impl Offer {
    /// The result; none for an error.
    pub(crate) fn answer(&self, request: &Value) -> Option<Value> {
        let method = request["method"].as_str().unwrap();
        match LISTS.iter().position(|(own, ..)| *own == method) {
            Some(list) => self.page(list, request["params"]["cursor"].as_str()),
            None if is_greeting(method) => Some(self.greeting()),
            None if method.ends_with("/list") => None,
            None => Some(json!({})),
        }
    }

    fn greeting(&self) -> Value {
        let prompts = self.declares_prompts.then(|| json!({}));
        let instructions = self.instructions.map(|number| number.to_string());
        json!({"capabilities": {"tools": {}, "prompts": prompts}, "instructions": instructions})
    }

    fn page(&self, list: usize, cursor: Option<&str>) -> Option<Value> {
        let pages = Vec::from_iter(self.lists[list].chunks(self.page_size));
        let last = pages.len().saturating_sub(1);
        let number = match (cursor, self.cursors) {
            (None, _) => 0,
            (Some(""), Cursors::EmptyAtTheEnd) => last,
            (Some(""), Cursors::EmptyLeadsOn) => 1,
            (Some(cursor), _) => cursor.parse().ok()?,
        };
        if self.fails_at == Some(number) {
            return None;
        }
        let next = match self.cursors {
            Cursors::EmptyAtTheEnd | Cursors::EmptyAndInvalid if number >= last => {
                Some(String::new())
            }
            _ if number >= last => None,
            Cursors::EmptyLeadsOn if number == 0 => Some(String::new()),
            _ => Some((number + 1).to_string()),
        };
        let required = if self.is_shuffled {
            ["b", "a"]
        } else {
            ["a", "b"]
        };
        let item = |(name, description): &(u8, u8)| json!({"name": name.to_string(), "description": description.to_string(), "inputSchema": {"required": required}});
        let items: Value = pages
            .get(number)
            .copied()
            .unwrap_or_default()
            .iter()
            .map(item)
            .collect();
        Some(json!({LISTS[list].1: items, "nextCursor": next}))
    }
}

pub(crate) fn is_greeting(method: &str) -> bool {
    ["initialize", "server/discover"].contains(&method)
}

/// Every definition in a result.
pub(crate) fn definitions(result: &Value) -> Vec<Thing> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut found = Vec::new();
    for (_, member, prefix) in LISTS {
        for item in result[member].as_array().into_iter().flatten() {
            found.push(Thing::Definition(
                format!("{prefix}{}", text(&item["name"])),
                text(&item["description"]),
            ));
        }
    }
    if result["instructions"].is_string() {
        found.push(Thing::Definition(
            "instructions".to_owned(),
            text(&result["instructions"]),
        ));
    }
    found
}
