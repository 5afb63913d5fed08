use std::collections::BTreeSet;

use crate::{
    VerifiedEntry,
    context::{self, Context, is_context},
};

/// Finds the news among a log's sessions, listings and observations, so that a range can leave out
/// those that only repeat earlier ones. See [`Writer::without_repeats`](super::Writer::without_repeats).
#[derive(Debug, Default)]
pub struct Sieve {
    context: Context,
    news: BTreeSet<u64>,
    repeated_bytes: u64,
}

impl Sieve {
    /// Takes the log's next entry, from the first on. Returns whether it is news.
    pub fn add(&mut self, entry: &VerifiedEntry<'_>) -> bool {
        if self.context.add(&entry.entry, &entry.leaf) {
            self.repeated_bytes += entry.bytes().len() as u64;
            return false;
        }
        is_context(entry.kind()) && self.news.insert(entry.seq())
    }

    /// The length of the repeats so far.
    pub fn repeated_bytes(&self) -> u64 {
        self.repeated_bytes
    }

    /// Whether a range that starts at `checkpoint`, the latest entry, can do without them. That needs
    /// a field which the first release didn't write.
    pub fn is_confirmed_by(&self, checkpoint: &VerifiedEntry<'_>) -> bool {
        let stated = checkpoint.body().get(context::NEWS);
        stated.is_some_and(|stated| stated.hash() == Some(self.context.news))
    }

    pub(super) fn is_repeat(&self, entry: &VerifiedEntry<'_>) -> bool {
        is_context(entry.kind()) && !self.news.contains(&entry.seq())
    }
}
