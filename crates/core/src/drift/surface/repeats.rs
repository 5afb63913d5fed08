//! Most pages are the same as at the start before, and change nothing.
//!
//! A whole listing that changed nothing will change nothing again, and give the session the same
//! items, as long as nothing else has changed meanwhile. So it need not be compared again.

use std::sync::Arc;

use super::{Occasion, listing::Listing};
use crate::{Hash, record::Page};

/// Lists times kinds of client.
const MAX_REPEATS: usize = 16;

#[derive(Clone, Debug, Default)]
pub(super) struct Repeats(Vec<Repeat>);

#[derive(Clone, Debug)]
struct Repeat {
    page: Arc<Page>,
    release: Option<Hash>,
    epoch: u64,
    listing: Listing,
}

impl Repeats {
    /// What a session has once it is shown `page`, if that is known to change nothing.
    pub(super) fn of(&self, page: &Arc<Page>, occasion: Occasion<'_>) -> Option<&Listing> {
        let is_same = |own: &&Repeat| {
            Arc::ptr_eq(&own.page, page)
                && own.release == occasion.release
                && own.epoch == occasion.epoch
        };
        Some(&self.0.iter().find(is_same)?.listing)
    }

    /// `page` has changed nothing, and has left a session with `listing`.
    pub(super) fn add(&mut self, page: &Arc<Page>, occasion: Occasion<'_>, listing: &Listing) {
        if page.number != Some(0) || !page.last || page.has_empty_cursor {
            return;
        }
        self.0.truncate(MAX_REPEATS - 1);
        let repeat = Repeat {
            page: Arc::clone(page),
            release: occasion.release,
            epoch: occasion.epoch,
            listing: listing.clone(),
        };
        self.0.insert(0, repeat);
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }
}
