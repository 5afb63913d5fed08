//! What the strict verdict objects to.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Safeguard;
use crate::{Hash, entry::Place};

const MAX_LISTED_ENTRIES: usize = 20;
/// Of one server. A host may make up names of tools without end.
const MAX_EXCEPTIONS: usize = 1000;

/// Why a call or a session is an exception.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Ground {
    /// This code served it, or was loaded in its process, and had no approval at that moment.
    Code {
        /// The server digest.
        digest: Hash,
    },
    /// The code had one, but not the definition of the tool or prompt.
    Tool {
        /// Such as `tool:search`; none for all that come after a thousand other exceptions.
        item: Option<String>,
    },
    /// The server had less protection than when it was last approved.
    Protection {
        /// What it had less of.
        lost: Vec<Safeguard>,
    },
    /// It had less than in an earlier session, in a way that no approval asks for. This is only a note.
    Weakened {
        /// What it had less of.
        lost: Vec<Safeguard>,
    },
}

/// The calls and sessions of one server that have one [`Ground`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Exception {
    /// The server's name.
    pub server: String,
    /// Why.
    #[serde(flatten)]
    pub ground: Ground,
    /// How many entries there are.
    pub count: u64,
    /// How many of them are tool calls.
    pub tool_calls: u64,
    /// The first 20.
    pub entries: Vec<u64>,
    /// The last.
    pub last_entry: u64,
    /// The time of the first.
    pub first: u64,
    /// The time of the last.
    pub last: u64,
}

pub(super) type Exceptions = BTreeMap<Ground, Exception>;

impl Ground {
    /// Whether it fails the strict verdict.
    pub fn is_objection(&self) -> bool {
        !matches!(self, Self::Weakened { .. })
    }
}

pub(super) fn add(
    exceptions: &mut Exceptions,
    name: &str,
    mut ground: Ground,
    place: Place,
    is_tool_call: bool,
) {
    let is_full = exceptions.len() >= MAX_EXCEPTIONS && !exceptions.contains_key(&ground);
    if is_full && let Ground::Tool { item } = &mut ground {
        *item = None;
    }
    let exception = exceptions
        .entry(ground)
        .or_insert_with_key(|ground| Exception {
            server: name.to_owned(),
            ground: ground.clone(),
            count: 0,
            tool_calls: 0,
            entries: Vec::new(),
            last_entry: place.seq,
            first: place.time,
            last: place.time,
        });
    exception.count += 1;
    exception.tool_calls += u64::from(is_tool_call);
    if exception.entries.len() < MAX_LISTED_ENTRIES {
        exception.entries.push(place.seq);
    }
    exception.last_entry = place.seq;
    exception.last = place.time;
}
