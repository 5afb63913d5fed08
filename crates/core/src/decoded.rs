//! A server says the same at each start, so a reader decodes each `session` and `surface` body once.

use std::{collections::BTreeMap, sync::Arc};

/// Of encoded bodies. Those of a hundred servers fit.
const MAX_BYTES: usize = 512 << 10;

/// The values that were decoded lately, by their bytes.
pub(crate) struct Decoded<T> {
    /// First by their length, since many start alike.
    values: BTreeMap<usize, BTreeMap<Box<[u8]>, Arc<T>>>,
    bytes: usize,
}

impl<T> Default for Decoded<T> {
    fn default() -> Self {
        Self {
            values: BTreeMap::new(),
            bytes: 0,
        }
    }
}

impl<T> Decoded<T> {
    /// What `decode` gives must depend on `key` alone.
    pub(crate) fn get(&mut self, key: &[u8], decode: impl FnOnce() -> Option<T>) -> Option<Arc<T>> {
        if let Some(known) = self.values.get(&key.len()).and_then(|alike| alike.get(key)) {
            return Some(Arc::clone(known));
        }
        let value = Arc::new(decode()?);
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
        self.bytes += key.len();
        let alike = self.values.entry(key.len()).or_default();
        alike.insert(key.into(), Arc::clone(&value));
        Some(value)
    }
}
