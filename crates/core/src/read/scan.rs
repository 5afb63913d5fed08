//! Splits bytes into entries and hashes them. It needs no state, so threads can share the work.

use std::{mem::MaybeUninit, ops::Range};

use super::{hashes, notes::NoteChecker, shapes::Shapes};
use crate::{
    Fault, Malformed,
    chain::Scanned,
    entry::{Entry, FIRST_BYTE},
    key_table::KeyTable,
    workers::Workers,
};

/// What a thread takes at a time.
const PIECE_BYTES: usize = 64 << 10;

/// How far past the start of a piece to look for the start of an entry.
const SEARCH_BYTES: usize = 4096;

/// With fewer, starting a thread costs more than it saves.
const SIGNATURES_A_PIECE: usize = 32;

pub(super) struct Chunk<'a> {
    pub(super) bytes: &'a [u8],
    /// In the pieces that were scanned: to join them here would keep the other threads waiting.
    pub(super) entries: Vec<Vec<Scanned<'a>>>,
    /// How many of the bytes the entries take.
    pub(super) length: usize,
    /// Why no further entry follows. At the end of the bytes it is "truncated".
    pub(super) stop: Fault,
}

impl Chunk<'_> {
    pub(super) fn empty() -> Self {
        scan_in_order(&[], None)
    }
}

/// Scans `bytes`, which start at an entry, while this thread does `meanwhile`.
/// The result is the same on any number of threads.
pub(super) fn scan<'a, T>(
    bytes: &'a [u8],
    notes: Option<&NoteChecker>,
    workers: &Workers,
    meanwhile: impl FnOnce() -> T,
) -> (Chunk<'a>, T) {
    let mut bounds = vec![0];
    if workers.are_several() {
        let places = (PIECE_BYTES..bytes.len()).step_by(PIECE_BYTES);
        bounds.extend(places.filter_map(|place| guess_boundary(bytes, place)));
    }
    bounds.push(bytes.len());
    let pieces = Vec::from_iter(bounds.windows(2).map(|ends| ends[0]..ends[1]));
    let scan_piece = |piece: &Range<usize>| scan_in_order(&bytes[piece.clone()], notes);
    let (scanned, done) = workers.map_while(&pieces, scan_piece, meanwhile);
    (join(bytes, &pieces, scanned), done)
}

fn join<'a>(bytes: &'a [u8], pieces: &[Range<usize>], scanned: Vec<Chunk<'a>>) -> Chunk<'a> {
    let mut whole = Chunk {
        bytes,
        entries: Vec::new(),
        length: 0,
        stop: Malformed::Truncated.into(),
    };
    for (bounds, piece) in pieces.iter().zip(scanned) {
        // A guess was right only if the entries before it end exactly there.
        let is_right = whole.length == bounds.start;
        let piece = if is_right {
            piece
        } else {
            scan_in_order(&bytes[whole.length..], None)
        };
        whole.entries.extend(piece.entries);
        whole.length += piece.length;
        whole.stop = piece.stop;
        if !is_right {
            break;
        }
    }
    whole
}

/// How many entries from the start are signed by the key of `table`.
pub(super) fn count_signed(entries: &[Scanned<'_>], table: &KeyTable, workers: &Workers) -> usize {
    let pieces: Vec<&[Scanned<'_>]> = entries.chunks(SIGNATURES_A_PIECE).collect();
    let failures = workers.map(&pieces, |piece| {
        let signed = Vec::from_iter(piece.iter().map(|scanned| scanned.entry.signed()));
        table
            .verify_each(&signed)
            .iter()
            .position(|is_signed| !is_signed)
    });
    let first = failures
        .iter()
        .enumerate()
        .find_map(|(piece, at)| Some(piece * SIGNATURES_A_PIECE + (*at)?));
    first.unwrap_or(entries.len())
}

fn guess_boundary(bytes: &[u8], from: usize) -> Option<usize> {
    let window = bytes.get(from..from + SEARCH_BYTES)?;
    let start = memchr::memchr_iter(FIRST_BYTE, window)
        .find(|&at| Entry::peek_kind(&window[at..]).is_some());
    start.map(|at| from + at)
}

fn scan_in_order<'a>(bytes: &'a [u8], notes: Option<&NoteChecker>) -> Chunk<'a> {
    const USUAL_ENTRY_BYTES: usize = 200;
    let mut entries = Vec::with_capacity(bytes.len() / USUAL_ENTRY_BYTES);
    // Another core has read this memory last. One sweep takes it over faster than many small writes.
    entries.spare_capacity_mut().fill_with(MaybeUninit::zeroed);
    let mut shapes = Shapes::default();
    let mut length = 0;
    let stop = loop {
        match shapes.scan(&bytes[length..]) {
            Ok(scanned) => {
                length += scanned.entry.bytes.len();
                entries.push(scanned);
            }
            Err(stop) => break stop,
        }
    };
    hashes::fill_in(&mut entries);
    if let Some(notes) = notes {
        notes.check(&mut entries);
    }
    Chunk {
        bytes,
        entries: vec![entries],
        length,
        stop,
    }
}
