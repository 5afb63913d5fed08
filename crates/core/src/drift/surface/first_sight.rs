//! Which pages may add to a server's baseline.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{body::Baseline, record::Page};

/// The lists that this release knows, by method, with what their items' names start with.
const LISTS: [(&str, &str); 4] = [
    ("tools/list", "tool:"),
    ("prompts/list", "prompt:"),
    ("resources/templates/list", "template:"),
    (INITIALIZE, "instructions"),
];

/// Both give the instructions, so they are one list.
const INITIALIZE: &str = "initialize";
const DISCOVER: &str = "server/discover";

impl Baseline {
    /// The [`lists`](Self::lists) of a baseline that leaves none to be seen.
    pub fn every_list() -> Vec<String> {
        let methods = LISTS.iter().map(|(method, _)| *method).chain([DISCOVER]);
        let mut lists: Vec<String> = methods.map(str::to_owned).collect();
        lists.sort();
        lists
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::drift) struct FirstSight {
    /// A list that is not here is still to be seen.
    lists: BTreeMap<String, Progress>,
    has_ended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Progress {
    /// The server has said that it has no such list.
    Lacking,
    Reading(Reading),
    Over,
}

/// The first session to get an answer has not seen the last page yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Reading {
    session: u64,
    /// How many pages it has seen.
    pages: u64,
    /// The furthest of them had an empty cursor, which most hosts take for the end.
    seemed_to_end: bool,
}

impl Reading {
    /// A page that is shown again must be as it was. One with no number may be any.
    fn lacks(self, page: &Page) -> bool {
        page.number.is_none_or(|number| number >= self.pages)
    }

    fn after(self, page: &Page) -> Progress {
        if page.last {
            return Progress::Over;
        }
        let Some(pages) = page.number.map(|number| number.saturating_add(1)) else {
            return Progress::Reading(self);
        };
        if pages > self.pages {
            return Progress::Reading(Self {
                pages,
                seemed_to_end: page.has_empty_cursor,
                ..self
            });
        }
        let has_grown = pages == self.pages && self.seemed_to_end && !page.has_empty_cursor;
        if has_grown {
            Progress::Over
        } else {
            Progress::Reading(self)
        }
    }
}

impl FirstSight {
    /// Takes a page in. Returns whether it belongs to the first sight of its list.
    pub(super) fn admit(&mut self, method: &str, session: u64, page: &Page) -> bool {
        if !self.is_open(method, session) {
            return false;
        }
        let list = list_of_method(method);
        let reading = match self.lists.get(list) {
            Some(Progress::Reading(reading)) => *reading,
            _ => Reading {
                session,
                ..Reading::default()
            },
        };
        self.lists.insert(list.to_owned(), reading.after(page));
        reading.lacks(page)
    }

    pub(in crate::drift) fn is_open(&self, method: &str, to_session: u64) -> bool {
        match self.lists.get(list_of_method(method)) {
            _ if self.has_ended => false,
            None | Some(Progress::Lacking) => true,
            Some(Progress::Reading(reading)) => reading.session == to_session,
            Some(Progress::Over) => false,
        }
    }

    pub(in crate::drift) fn is_lacking(&self, method: &str) -> bool {
        self.lists.get(method) == Some(&Progress::Lacking)
    }

    /// A list that appears where the server had none is all new, though it is seen for the first time.
    pub(super) fn note_capabilities(&mut self, lacking: &[String]) {
        for (method, progress) in &mut self.lists {
            if *progress == Progress::Lacking && !lacking.contains(method) {
                *progress = Progress::Over;
            }
        }
        for method in lacking {
            self.lists
                .entry(method.clone())
                .or_insert(Progress::Lacking);
        }
    }

    /// For all lists, as at an approval or with other code.
    pub(in crate::drift) fn end(&mut self) {
        self.has_ended = true;
    }

    pub(super) fn end_list(&mut self, method: &str) {
        self.lists
            .insert(list_of_method(method).to_owned(), Progress::Over);
    }

    pub(in crate::drift) fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The methods of the lists of which a successor log has no first sight.
    pub(in crate::drift) fn lists_seen(&self) -> Vec<String> {
        let mut methods = Vec::from_iter(self.lists.keys().map(String::as_str));
        if self.has_ended {
            methods.extend(LISTS.map(|(method, _)| method));
        }
        if methods.contains(&INITIALIZE) {
            methods.push(DISCOVER);
        }
        methods.sort_unstable();
        methods.dedup();
        methods.into_iter().map(str::to_owned).collect()
    }
}

/// Whether `item` can be on the list `method`. A tool gets no baseline from the first list of prompts.
pub(super) fn belongs_on(method: &str, item: &str) -> bool {
    let own = LISTS.iter().find(|(_, prefix)| item.starts_with(prefix));
    own.is_none_or(|(own, _)| *own == list_of_method(method))
}

fn list_of_method(method: &str) -> &str {
    if method == DISCOVER {
        INITIALIZE
    } else {
        method
    }
}
