//! Hashes a run of entries, and the nodes of the tree above them, many at a time.

#[cfg(feature = "lanes")]
use mcp_receipt_lanes::hash_each;

use crate::{Hash, chain::Scanned, tree::Peak};

const LEAF: u8 = 0;
const NODE: u8 = 1;

/// Their peaks are right if their numbers are, which linking them checks.
pub(super) fn fill_in(entries: &mut [Scanned<'_>]) {
    let bytes = Vec::from_iter(entries.iter().map(|scanned| scanned.entry.bytes));
    let mut level = digests(LEAF, &bytes);
    for (scanned, leaf) in entries.iter_mut().zip(&level) {
        scanned.leaf = Hash(*leaf);
        scanned.peak.root = scanned.leaf;
    }
    // The place of the level's first node among all of its height, and the index of that node's last leaf.
    let mut place = entries.first().map_or(0, |first| first.entry.seq);
    let mut end = 0;
    let mut height = 0;
    while level.len() > 1 {
        // A right child whose sibling came before the run has no parent here.
        let orphans = (place % 2) as usize;
        let pairs = level[orphans..].chunks_exact(2);
        level = digests(NODE, &Vec::from_iter(pairs.map(<[_]>::as_flattened)));
        place = place.div_ceil(2);
        end += (orphans + 1) << height;
        height += 1;
        let last_leaves = entries.iter_mut().skip(end).step_by(1 << height);
        for (scanned, root) in last_leaves.zip(&level) {
            scanned.peak = Peak {
                height,
                root: Hash(*root),
            };
        }
    }
}

fn digests(prefix: u8, messages: &[&[u8]]) -> Vec<[u8; 32]> {
    let mut digests = vec![[0; 32]; messages.len()];
    hash_each(prefix, messages, &mut digests);
    digests
}

#[cfg(not(feature = "lanes"))]
fn hash_each(prefix: u8, messages: &[&[u8]], digests: &mut [[u8; 32]]) {
    for (message, digest) in messages.iter().zip(digests) {
        *digest = Hash::of_parts(&[&[prefix], message]).0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Draft, SecretKey, body::Mark, tree::Frontier};

    #[test]
    fn any_run_gives_the_tree_that_its_leaves_give_one_by_one() {
        let key = SecretKey::from_seed("a", &[1; 32]).unwrap();
        let mut log = Draft::genesis(&key, "a", None, 0).unwrap();
        for _ in 0..40 {
            log.push(&Mark {}).unwrap();
        }
        let mut entries = Vec::new();
        let mut rest = log.bytes();
        while let Ok(scanned) = Scanned::parse(rest) {
            rest = &rest[scanned.entry.bytes.len()..];
            entries.push(scanned);
        }
        for (start, end) in (0..20).flat_map(|start| (start..=41).map(move |end| (start, end))) {
            let mut hashed = entries[..end].to_vec();
            fill_in(&mut hashed[start..]);
            let (mut tree, mut plain) = (Frontier::default(), Frontier::default());
            for (scanned, single) in hashed.iter().zip(&entries) {
                tree.push_last_of(scanned.peak);
                plain.push(single.leaf);
                assert_eq!((&tree, scanned.leaf), (&plain, single.leaf));
            }
            let highest = hashed.iter().map(|scanned| scanned.peak.height).max();
            assert!(end - start < 16 || highest >= Some(3));
        }
    }
}
