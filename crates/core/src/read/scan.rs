//! Splits bytes into entries and hashes them. It needs no state, so threads can share the work.

use std::thread;

use crate::{
    Fault, Malformed,
    chain::Scanned,
    entry::{Entry, FIRST_BYTE},
};

/// Below this, starting a thread costs more than it saves.
const MIN_BYTES_A_THREAD: usize = 128 << 10;

/// How far past the middle of a chunk to look for the start of an entry.
const SPLIT_SEARCH_BYTES: usize = 4096;

pub(super) struct Chunk<'a> {
    pub(super) entries: Vec<Scanned<'a>>,
    /// The bytes that the entries take.
    length: usize,
    /// Why no further entry follows. At the end of the bytes it is "truncated".
    pub(super) stop: Fault,
}

/// Scans `bytes`, which start at an entry. The result is the same on any number of threads.
pub(super) fn scan(bytes: &[u8], threads: usize) -> Chunk<'_> {
    let divisible = threads > 1 && bytes.len() >= 2 * MIN_BYTES_A_THREAD;
    let Some(split) = divisible.then(|| guess_boundary(bytes)).flatten() else {
        return scan_in_order(bytes);
    };
    let (mut front, back) = thread::scope(|scope| {
        let back =
            thread::Builder::new().spawn_scoped(scope, || scan(&bytes[split..], threads / 2));
        (scan(&bytes[..split], threads - threads / 2), back.ok().and_then(|back| back.join().ok()))
    });
    // The guess was right only if the front half ends exactly there.
    let back = back
        .filter(|_| front.length == split)
        .unwrap_or_else(|| scan_in_order(&bytes[front.length..]));
    front.entries.extend(back.entries);
    Chunk { entries: front.entries, length: front.length + back.length, stop: back.stop }
}

fn guess_boundary(bytes: &[u8]) -> Option<usize> {
    let middle = bytes.len() / 2;
    let window = bytes.get(middle..middle + SPLIT_SEARCH_BYTES)?;
    let start = memchr::memchr_iter(FIRST_BYTE, window)
        .find(|&at| Entry::peek_kind(&window[at..]).is_some());
    start.map(|at| middle + at)
}

fn scan_in_order(bytes: &[u8]) -> Chunk<'_> {
    let mut chunk = Chunk { entries: Vec::new(), length: 0, stop: Malformed::Truncated.into() };
    loop {
        match Scanned::parse(&bytes[chunk.length..]) {
            Ok(scanned) => {
                chunk.length += scanned.entry.bytes.len();
                chunk.entries.push(scanned);
            }
            Err(stop) => return Chunk { stop, ..chunk },
        }
    }
}
