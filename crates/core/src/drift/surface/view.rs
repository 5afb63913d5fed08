//! What one kind of client was last shown of one list. Only against this can an item be absent.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Hash;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct View {
    pub(super) version: Option<String>,
    /// Some listing has ended, so an item that is new here was absent before.
    pub(super) is_whole: bool,
    shown: BTreeMap<String, Hash>,
    /// What it was shown once, and a later listing lacked.
    gone: BTreeMap<String, Hash>,
}

impl View {
    /// Returns the definition that it was last shown.
    pub(super) fn show(&mut self, item: &str, digest: Hash) -> Option<Hash> {
        self.gone.remove(item);
        self.shown.insert(item.to_owned(), digest)
    }

    /// A listing has ended. Returns the items that it has dropped.
    pub(super) fn end_listing(&mut self, has: impl Fn(&str) -> bool) -> BTreeMap<String, Hash> {
        let (shown, dropped): (_, BTreeMap<String, Hash>) = std::mem::take(&mut self.shown)
            .into_iter()
            .partition(|(item, _)| has(item));
        self.shown = shown;
        self.gone.extend(dropped.clone());
        self.is_whole = true;
        dropped
    }

    /// Each item that it was ever shown, with its last definition.
    pub(super) fn ever_shown(&self) -> impl Iterator<Item = (&String, &Hash)> {
        self.shown.iter().chain(&self.gone)
    }

    pub(super) fn note_gone(&mut self, item: &str, digest: Hash) {
        self.gone.insert(item.to_owned(), digest);
    }
}
