//! The definitions that were kept from the host because nobody had approved them.

use std::collections::{BTreeMap, HashSet};

use mcp_receipt_core::{Hash, body::Definition, drift::Standing};
use mcp_receipt_json::{Json, canonical};

use crate::{listener::Topic, surface::List};

/// One definition on a page.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Listed {
    topic: Option<Topic>,
    item: String,
    digest: Hash,
}

/// It needs no limit, since the log's own state holds each of these too.
#[derive(Debug, Default)]
pub(crate) struct Hidden(BTreeMap<Topic, HashSet<Listed>>);

impl Listed {
    pub(crate) fn on(list: &List, definition: Json<'_>) -> Self {
        Self {
            topic: Topic::of(list),
            item: list.item(definition),
            digest: Definition::digest_of_json(&canonical(definition)),
        }
    }

    pub(crate) fn is_accepted(&self, standing: Standing<'_>) -> bool {
        standing.accepts_definition(&self.item, self.digest)
    }
}

impl Hidden {
    pub(crate) fn remember(&mut self, definitions: Vec<Listed>) {
        for listed in definitions {
            if let Some(topic) = listed.topic {
                self.0.entry(topic).or_default().insert(listed);
            }
        }
    }

    /// Those of which something is hidden.
    pub(crate) fn topics(&self) -> impl Iterator<Item = Topic> {
        self.0.keys().copied()
    }

    /// Forgets the definitions of `topic` that are accepted now. Returns whether there were any.
    pub(crate) fn release(&mut self, topic: Topic, standing: Standing<'_>) -> bool {
        let Some(mut definitions) = self.0.remove(&topic) else {
            return false;
        };
        let before = definitions.len();
        definitions.retain(|listed| !listed.is_accepted(standing));
        let has_released = definitions.len() < before;
        if !definitions.is_empty() {
            self.0.insert(topic, definitions);
        }
        has_released
    }
}
