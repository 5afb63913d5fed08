//! A map by an entry's `seq`. Keys come in order, which would leave a `BTreeMap`'s nodes half empty.

use std::collections::BTreeMap;

/// How many consecutive keys share a block, and so the most that one change has to move.
const BLOCK_KEYS: u64 = 4096;

/// No block is empty, and each is sorted.
#[derive(Clone, Debug)]
pub(crate) struct SeqMap<V>(BTreeMap<u64, Vec<(u64, V)>>);

impl<V> SeqMap<V> {
    pub(crate) fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub(crate) fn insert(&mut self, seq: u64, value: V) {
        if let Some((&number, last)) = self.0.iter_mut().next_back()
            && number < seq / BLOCK_KEYS
        {
            last.shrink_to_fit();
        }
        let block = self.0.entry(seq / BLOCK_KEYS).or_default();
        match find(block, seq) {
            Ok(at) => block[at].1 = value,
            Err(at) => block.insert(at, (seq, value)),
        }
    }

    pub(crate) fn remove(&mut self, seq: u64) {
        if let Some(block) = self.0.get_mut(&(seq / BLOCK_KEYS))
            && let Ok(at) = find(block, seq)
        {
            block.remove(at);
            if block.is_empty() {
                self.0.remove(&(seq / BLOCK_KEYS));
            }
        }
    }

    #[inline]
    pub(crate) fn get(&self, seq: u64) -> Option<&V> {
        let block = self.0.get(&(seq / BLOCK_KEYS))?;
        Some(&block[find(block, seq).ok()?].1)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, seq: u64) -> Option<&mut V> {
        let block = self.0.get_mut(&(seq / BLOCK_KEYS))?;
        let at = find(block, seq).ok()?;
        Some(&mut block[at].1)
    }

    pub(crate) fn retain(&mut self, keeps: impl Fn(u64, &V) -> bool) {
        self.0.retain(|_, block| {
            block.retain(|(seq, value)| keeps(*seq, value));
            block.shrink_to_fit();
            !block.is_empty()
        });
    }

    pub(crate) fn len(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &(u64, V)> {
        self.0.values().flatten()
    }

    pub(crate) fn values_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut V> {
        self.0.values_mut().flatten().map(|(_, value)| value)
    }
}

#[inline]
fn find<V>(block: &[(u64, V)], seq: u64) -> Result<usize, usize> {
    block.binary_search_by_key(&seq, |(own, _)| *own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_btreemap() {
        let mut ours = SeqMap::new();
        let mut model = BTreeMap::new();
        for step in 0..3000_u64 {
            let seq = step.pow(3) % 61 * 700;
            if step % 3 == 0 {
                ours.remove(seq);
                model.remove(&seq);
            } else {
                ours.insert(seq, step);
                model.insert(seq, step);
            }
            if step % 100 == 0 {
                ours.retain(|seq, value| (seq + value) % 3 == 0);
                model.retain(|seq, value| (seq + *value) % 3 == 0);
            }
            let other = step % 61 * 700;
            assert_eq!(ours.get(other), model.get(&other));
            assert_eq!(ours.get_mut(other), model.get_mut(&other));
            assert_eq!(ours.len(), model.len());
            assert!(ours.iter().copied().eq(model.clone()));
            assert!(ours.values_mut().rev().eq(model.values_mut().rev()));
            assert!(ours.0.values().all(|block| !block.is_empty()));
        }
    }
}
