//! What one session was last shown of each list, which a successor log must be told again.

use std::{collections::BTreeMap, sync::Arc};

use mcp_receipt_core::{
    Hash,
    body::{Surface, split_items},
};

/// Twice what a listing may have, since pages may come out of their order.
const MAX_ITEMS: usize = 20_000;

#[derive(Clone, Debug, Default)]
pub(crate) struct Shown(BTreeMap<&'static str, Arc<Listing>>);

#[derive(Clone, Debug, Default)]
struct Listing {
    client: Hash,
    /// An item has several definitions if one page has several under its name.
    items: BTreeMap<String, Vec<Hash>>,
}

impl Shown {
    /// `items` are sorted. A page that `is_whole` is all of its list.
    pub(crate) fn add(
        &mut self,
        method: &'static str,
        client: Hash,
        items: &[(String, Hash)],
        is_whole: bool,
    ) {
        let listing = self.0.entry(method).or_default();
        if is_whole || listing.items.len() > MAX_ITEMS {
            *listing = Arc::default();
        }
        let listing = Arc::make_mut(listing);
        listing.client = client;
        for same in items.chunk_by(|a, b| a.0 == b.0) {
            let digests = same.iter().map(|(_, digest)| *digest);
            listing.items.insert(same[0].0.clone(), digests.collect());
        }
    }

    /// The pages have no place, so they make nothing absent that later sessions were shown.
    pub(crate) fn restate(&self, session: u64) -> Vec<Surface> {
        let mut pages = Vec::new();
        for (method, listing) in self.0.iter().filter(|(_, own)| !own.items.is_empty()) {
            let mut items = Vec::new();
            for (item, digests) in &listing.items {
                items.extend(digests.iter().map(|digest| (item.clone(), *digest)));
            }
            pages.extend(split_items(items).into_iter().map(|items| Surface {
                session,
                list: Some((*method).to_owned()),
                client: Some(listing.client),
                items,
                ..Surface::default()
            }));
        }
        pages
    }
}
