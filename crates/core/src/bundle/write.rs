use std::{
    io::{self, Write},
    ops::RangeInclusive,
};

use super::{
    MAGIC, SIEVED, Sieve, WHOLE,
    item::{self, Head, Sort},
};
use crate::{
    Checkpoint, Disclosure, Hash, VerifiedEntry,
    body::{CHECKPOINT, GENESIS, ROTATE},
    cbor,
    context::is_context,
    tree::node_hash,
};

/// Writes a bundle as a log's entries stream past, in bounded memory.
#[derive(Debug)]
pub struct Writer<W> {
    sink: W,
    size: u64,
    range: Option<RangeInclusive<u64>>,
    sieve: Option<Sieve>,
    /// The height and root of each subtree that was left out since the last item.
    skipped: Vec<(u8, Hash)>,
    written: io::Result<()>,
}

impl<W: Write> Writer<W> {
    /// Starts a bundle of entries under `checkpoint`. A `range` starts at the genesis or at a
    /// checkpoint's entry; without one, the bundle is a selection.
    pub fn new(
        sink: W,
        checkpoint: &Checkpoint,
        range: Option<RangeInclusive<u64>>,
    ) -> io::Result<Self> {
        Self::start(sink, checkpoint, range, None)
    }

    /// Starts a range that needs none of the repeats before it. `sieve` has had the entries up to the
    /// range's first, which [confirms](Sieve::is_confirmed_by) it. Include all the same each session that an
    /// included entry belongs to, with its listings.
    pub fn without_repeats(
        sink: W,
        checkpoint: &Checkpoint,
        range: RangeInclusive<u64>,
        sieve: Sieve,
    ) -> io::Result<Self> {
        Self::start(sink, checkpoint, Some(range), Some(sieve))
    }

    fn start(
        mut sink: W,
        checkpoint: &Checkpoint,
        range: Option<RangeInclusive<u64>>,
        sieve: Option<Sieve>,
    ) -> io::Result<Self> {
        let ends = range.clone().map(RangeInclusive::into_inner);
        let head = Head {
            version: if sieve.is_some() { SIEVED } else { WHOLE },
            note: checkpoint.clone(),
            range: ends,
        };
        sink.write_all(MAGIC)?;
        item::write(
            &mut sink,
            Sort::Head,
            &[&cbor::encode(&head).map_err(io::Error::other)?],
        )?;
        Ok(Self {
            sink,
            size: checkpoint.size(),
            range,
            sieve,
            skipped: Vec::new(),
            written: Ok(()),
        })
    }

    /// Whether the bundle would be damaged without `entry`.
    pub fn needs(&self, entry: &VerifiedEntry<'_>) -> bool {
        matches!(entry.kind(), GENESIS | ROTATE)
            || self.range.as_ref().is_some_and(|range| {
                range.contains(&entry.seq())
                    || (entry.seq() < *range.start()
                        && is_context(entry.kind())
                        && !self.is_repeat(entry))
            })
    }

    /// Takes the log's next entry, from the first on, and includes it or only its hash.
    /// Entries past the checkpoint are ignored.
    pub fn add(&mut self, entry: &VerifiedEntry<'_>, include: bool, disclosed: &[Disclosure]) {
        if entry.seq() >= self.size {
            return;
        }
        // No subtree spans a checkpoint, so the bundle can be compared with any that is held.
        if include || entry.kind() == CHECKPOINT {
            self.flush();
        }
        if !include {
            return self.skip(entry.seq(), entry.leaf_hash());
        }
        for Disclosure { salt, message } in disclosed {
            self.put(Sort::Disclosure, &[salt, message]);
        }
        let sort = if self.is_repeat(entry) {
            Sort::Repeat
        } else {
            Sort::Entry
        };
        self.put(sort, &[entry.bytes()]);
    }

    /// Ends the bundle, or gives the first error that the sink had.
    pub fn finish(mut self) -> io::Result<W> {
        self.flush();
        self.written
            .and_then(|()| self.sink.flush())
            .map(|()| self.sink)
    }

    fn is_repeat(&self, entry: &VerifiedEntry<'_>) -> bool {
        let first = self.range.as_ref().map_or(0, |range| *range.start());
        entry.seq() < first
            && self
                .sieve
                .as_ref()
                .is_some_and(|sieve| sieve.is_repeat(entry))
    }

    fn skip(&mut self, seq: u64, leaf: Hash) {
        let mut height = 0;
        let mut root = leaf;
        while let Some((_, left)) = self
            .skipped
            .pop_if(|(own, _)| *own == height && seq >> height & 1 == 1)
        {
            height += 1;
            root = node_hash(&left, &root);
        }
        self.skipped.push((height, root));
    }

    fn flush(&mut self) {
        for (height, root) in std::mem::take(&mut self.skipped) {
            self.put(Sort::Subtree, &[&[height], &root.0]);
        }
    }

    fn put(&mut self, sort: Sort, parts: &[&[u8]]) {
        if self.written.is_ok() {
            self.written = item::write(&mut self.sink, sort, parts);
        }
    }
}
