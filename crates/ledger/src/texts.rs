//! Finds a log's definitions again, for its successor. Only their places are held in memory.

use std::{collections::HashMap, io::Read, ops::Range};

use mcp_receipt_core::{
    Hash, Value, VerifiedEntry,
    body::{Body, Definition},
};

use crate::writer::Locked;

#[derive(Default)]
pub(crate) struct Texts(HashMap<Hash, Range<u64>>);

impl Texts {
    pub(crate) fn note(&mut self, entry: &VerifiedEntry<'_>) {
        if entry.kind() == Definition::KIND
            && let Some(text) = entry.body().get("json").and_then(Value::text)
        {
            let within = text.as_ptr().addr() - entry.bytes().as_ptr().addr();
            let start = entry.offset() + within as u64;
            let digest = Definition::digest_of_json(text.as_bytes());
            self.0.insert(digest, start..start + text.len() as u64);
        }
    }

    /// A successor can do without a text, so one that can't be read is left out.
    pub(crate) fn read(&self, digest: &Hash, log: &Locked<'_>) -> Option<String> {
        let place = self.0.get(digest)?;
        let mut text = String::new();
        let mut bytes = log.read_from(place.start).take(place.end - place.start);
        bytes.read_to_string(&mut text).ok()?;
        (Definition::digest_of_json(text.as_bytes()) == *digest).then_some(text)
    }
}
