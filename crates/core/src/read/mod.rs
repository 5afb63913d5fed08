//! One streaming pass over a log, or over what was added to it.
//!
//! Each chunk of bytes is split into entries and hashed (`scan`, `shapes`, `hashes`, `notes`), linked and vouched for (`accept`),
//! and held against checkpoints from outside (`held`). What follows the last entry goes to `tail`.

mod accept;
mod again;
mod hashes;
mod held;
mod notes;
mod options;
mod scan;
mod shapes;
mod tail;

use std::{
    io::{self, Read},
    mem,
    ops::ControlFlow::{self, Break, Continue},
};

use accept::Acceptor;
pub(crate) use accept::Observed;
pub use again::{Bookmark, Growth};
pub(crate) use held::Comparison;
use notes::NoteChecker;
pub use options::{Ending, Held, ReadError, ReadOptions};
use scan::Chunk;

use crate::{Fault, Malformed, State, VerifiedEntry, record::Repeated, workers::Workers};

/// How much is read, scanned and vouched for at a time.
const CHUNK_BYTES: u64 = 512 << 10;

/// Left free before what is read, for the entry that the last read cut in two. Most fit.
const ROOM_BYTES: usize = 1024;

impl State {
    /// Verifies `source`, which starts at byte [`length`](Self::length) of the log, and passes
    /// each entry to `visit` once a signature has vouched for it.
    pub fn read(
        &mut self,
        source: impl Read,
        options: &ReadOptions,
        mut visit: impl FnMut(&VerifiedEntry<'_>),
    ) -> Result<Ending, ReadError> {
        self.read_records(source, options, |read| visit(read.entry))
    }

    /// As [`read`](Self::read), with what was made of each entry.
    pub(crate) fn read_records(
        &mut self,
        source: impl Read,
        options: &ReadOptions,
        visit: impl FnMut(Observed<'_, '_>),
    ) -> Result<Ending, ReadError> {
        let workers = Workers::new(options.threads);
        let acceptor = Acceptor {
            comparison: Comparison::new(&options.held, &self.chain),
            state: self,
            every_signature: options.every_signature,
            workers: &workers,
            table: None,
            repeated: Repeated::default(),
            visit,
        };
        let mut pass = Pass {
            source,
            acceptor,
            ahead: Vec::new(),
            has_more: true,
            notes: None,
        };
        let ending = pass.run()?;
        let Acceptor {
            comparison, state, ..
        } = pass.acceptor;
        Ok(comparison.conclude(&state.chain, ending))
    }
}

/// One call of [`State::read`].
struct Pass<'a, R, V> {
    source: R,
    acceptor: Acceptor<'a, V>,
    /// What follows the bytes that are scanned, after [`ROOM_BYTES`].
    ahead: Vec<u8>,
    /// Stopping at the first short read keeps a growing file from changing the verdict.
    has_more: bool,
    notes: Option<NoteChecker>,
}

impl<R: Read, V: FnMut(Observed<'_, '_>)> Pass<'_, R, V> {
    /// Buffers take turns: one is scanned while the entries of another are linked, and a third is filled.
    fn run(&mut self) -> Result<Ending, ReadError> {
        self.read_ahead()?;
        let mut first = Vec::new();
        let mut second = Vec::new();
        let mut chunk = Chunk::empty();
        loop {
            let next = match self.advance(chunk, &mut first)? {
                Continue(next) => next,
                Break(ending) => return Ok(ending),
            };
            chunk = match self.advance(next, &mut second)? {
                Continue(next) => next,
                Break(ending) => return Ok(ending),
            };
        }
    }

    /// Accepts `chunk` and reads on, while the one after it is scanned in `buffer`.
    fn advance<'b>(
        &mut self,
        chunk: Chunk<'_>,
        buffer: &'b mut Vec<u8>,
    ) -> Result<ControlFlow<Ending, Chunk<'b>>, ReadError> {
        let goes_on = self.ahead.len() > ROOM_BYTES && chunk.stop == Malformed::Truncated.into();
        let following = self.take_ahead(&chunk.bytes[chunk.length..], buffer);
        let chunk_offset = self.acceptor.state.length();

        let to_scan = if goes_on { following } else { &[] };
        // A writer that catches up reads too little for a table to pay.
        let notes = if self.has_more || self.notes.is_some() {
            NoteChecker::for_key_of(&self.acceptor.state.chain, self.notes.take())
        } else {
            None
        };
        let mut read = Ok(());
        let (next, accepted) = scan::scan(to_scan, notes.as_ref(), self.acceptor.workers, || {
            let table = notes.as_ref().map(|notes| &notes.table);
            self.acceptor.accept(&chunk.entries.concat(), table)?;
            if goes_on {
                read = self.read_ahead();
            }
            Ok(())
        });
        read?;
        self.notes = notes;
        let fault = match accepted {
            Ok(()) if goes_on => return Ok(Continue(next)),
            Ok(()) => chunk.stop,
            Err(fault) => fault,
        };

        let accepted_bytes = (self.acceptor.state.length() - chunk_offset) as usize;
        let rest = [&chunk.bytes[accepted_bytes..chunk.length], following].concat();
        Ok(Break(self.judge_tail(fault, rest)?))
    }

    /// Moves what was read ahead into `buffer`. Returns it, after the `cut_entry` that the last read ended in.
    fn take_ahead<'b>(&mut self, cut_entry: &[u8], buffer: &'b mut Vec<u8>) -> &'b [u8] {
        mem::swap(buffer, &mut self.ahead);
        let unused = ROOM_BYTES.saturating_sub(cut_entry.len());
        buffer.splice(unused..ROOM_BYTES, cut_entry.iter().copied());
        &buffer[unused..]
    }

    fn judge_tail(&mut self, fault: Fault, rest: Vec<u8>) -> Result<Ending, ReadError> {
        let limit = if self.has_more { u64::MAX } else { 0 };
        let unread = self.source.by_ref().take(limit);
        tail::judge(&self.acceptor.state.chain, fault, rest, unread)
    }

    fn read_ahead(&mut self) -> io::Result<()> {
        self.ahead.resize(ROOM_BYTES, 0);
        if self.has_more {
            let read = self
                .source
                .by_ref()
                .take(CHUNK_BYTES)
                .read_to_end(&mut self.ahead)?;
            self.has_more = read as u64 == CHUNK_BYTES;
        }
        Ok(())
    }
}
