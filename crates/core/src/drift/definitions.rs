//! What the log's `definition` entries say. The text of a tool or the like stays in the log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::manifests::Manifests;
use crate::{Hash, body::Definition, flaw::Flaw, meaning};

/// Each costs a pass over every later definition.
const MAX_POINTER_SETS: usize = 256;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Definitions {
    pub(super) manifests: Manifests,
    texts: BTreeMap<Hash, Text>,
    /// The pointers of each `variance` entry so far.
    pointer_sets: Vec<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Text {
    meaning: Hash,
    /// For each set of pointers that was known before it.
    templates: Vec<Option<Hash>>,
}

/// The digests by which one definition is known again.
#[derive(Clone, Copy)]
pub(super) struct Likeness {
    pub(super) digest: Hash,
    /// Shared by all that differ only in the order of a set.
    pub(super) meaning: Hash,
    /// Shared by all that differ only where the item may vary.
    pub(super) template: Option<Hash>,
}

impl Definitions {
    pub(super) fn add_text(&mut self, json: &str) {
        let templates = self
            .pointer_sets
            .iter()
            .map(|pointers| meaning::template(json, pointers));
        let text = Text {
            meaning: meaning::digest(json),
            templates: templates.collect(),
        };
        self.texts
            .insert(Definition::digest_of_json(json.as_bytes()), text);
    }

    pub(super) fn add_pointers(&mut self, pointers: &[String]) -> Result<(), Flaw> {
        if self.pointer_set(pointers).is_none() {
            if self.pointer_sets.len() == MAX_POINTER_SETS {
                return Err(Flaw::TooManyVariances);
            }
            self.pointer_sets.push(pointers.to_vec());
        }
        Ok(())
    }

    pub(super) fn has(&self, digest: &Hash) -> bool {
        let has_templates = |text: &Text| text.templates.len() == self.pointer_sets.len();
        self.texts.get(digest).is_some_and(has_templates) || self.manifests.has(digest)
    }

    /// For an item that may vary at `pointers`. Without its text, a definition is like no other.
    pub(super) fn likeness(&self, digest: Hash, pointers: &[String]) -> Likeness {
        let Some(text) = self.texts.get(&digest) else {
            return Likeness::without_text(digest);
        };
        let template = self
            .pointer_set(pointers)
            .and_then(|set| *text.templates.get(set)?);
        Likeness {
            digest,
            meaning: text.meaning,
            template,
        }
    }

    fn pointer_set(&self, pointers: &[String]) -> Option<usize> {
        self.pointer_sets.iter().position(|set| set == pointers)
    }
}

impl Likeness {
    pub(super) fn without_text(digest: Hash) -> Self {
        Self {
            digest,
            meaning: digest,
            template: None,
        }
    }

    /// One from before the item could vary has no template, and so differs from none that has.
    pub(super) fn differs_from(self, other: Self) -> bool {
        self.meaning != other.meaning
            && match (self.template, other.template) {
                (Some(own), Some(other)) => own != other,
                (None, None) => true,
                _ => false,
            }
    }
}
