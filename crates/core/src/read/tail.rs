//! Tells a write that never finished from damage.

use std::io::{self, BufRead, Read};

use super::{Ending, ReadError};
use crate::{
    Fault, MAX_ENTRY_BYTES, Malformed, VerifierKey,
    body::ROTATE,
    cbor::{Cursor, TEXT},
    chain::Chain,
    entry::{Entry, FIRST_BYTE},
};

/// Holds an unfinished entry, and any whole one that starts within it.
const WINDOW_BYTES: usize = 2 * MAX_ENTRY_BYTES;

/// Bounds the search for signed entries. Text can't imitate the start of an entry, so a tail
/// with more look-alikes than this was crafted.
const MAX_LOOK_ALIKES: usize = 64;

/// Longer than any run of zeros that an entry has by itself.
const MIN_HOLE_BYTES: usize = 64;
const SECTOR_BYTES: u64 = 512;

/// Judges all that follows the verified entries: `tail`, then `rest`.
pub(super) fn judge(
    chain: &Chain,
    fault: Fault,
    mut tail: Vec<u8>,
    mut rest: impl Read,
) -> Result<Ending, ReadError> {
    match fault {
        Fault::Version(version) => return Err(ReadError::Version(version)),
        Fault::Encoding(_) if chain.keys.is_empty() => {
            return Ok(Ending::Damaged(chain.problem(Fault::NoGenesis)));
        }
        _ if chain.keys.is_empty() => return Ok(Ending::Damaged(chain.problem(fault))),
        _ => {}
    }
    rest.by_ref()
        .take(WINDOW_BYTES.saturating_sub(tail.len()) as u64)
        .read_to_end(&mut tail)?;
    if tail.is_empty() {
        return Ok(Ending::Complete);
    }
    let written = tail
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1);
    if is_beginning(&tail[..written])
        && !may_hold_signed_entry(&tail, &chain.keys)
        && let Some(zeros) = count_if_all_zero(rest)?
    {
        return Ok(Ending::Unfinished(tail.len() as u64 + zeros));
    }
    let problem = chain.problem(fault);
    Ok(if starts_with_hole(&tail, chain.length()) {
        Ending::Hole(problem)
    } else {
        Ending::Damaged(problem)
    })
}

fn is_beginning(bytes: &[u8]) -> bool {
    matches!(Entry::parse(bytes), Err(Malformed::Truncated))
}

/// A changed length makes an entry swallow those after it, and so look unfinished.
fn may_hold_signed_entry(tail: &[u8], keys: &[VerifierKey]) -> bool {
    let announced = announced_key(tail);
    let starts = memchr::memchr_iter(FIRST_BYTE, tail).map(|at| &tail[at..]);
    starts
        .filter(|start| Entry::peek_kind(start).is_some())
        .enumerate()
        .any(|(tried, start)| {
            let mut signers = keys.last().into_iter().chain(&announced);
            tried >= MAX_LOOK_ALIKES
                || Entry::parse(start).is_ok_and(|entry| signers.any(|key| entry.is_signed_by(key)))
        })
}

/// The new key of a broken `rotate` entry, which signed whatever that entry swallowed.
fn announced_key(tail: &[u8]) -> Option<VerifierKey> {
    const FIELD: &[u8] = b"\x63key";
    Entry::peek_kind(tail).filter(|kind| *kind == ROTATE)?;
    let mut cursor = Cursor::new(&tail[memchr::memmem::find(tail, FIELD)? + FIELD.len()..]);
    let length = cursor.expect(TEXT, "").ok()?;
    str::from_utf8(cursor.take(length).ok()?).ok()?.parse().ok()
}

fn count_if_all_zero(source: impl Read) -> io::Result<Option<u64>> {
    let mut source = io::BufReader::new(source);
    let mut count = 0;
    loop {
        let length = match source.fill_buf()? {
            [] => return Ok(Some(count)),
            bytes if bytes.iter().any(|&byte| byte != 0) => return Ok(None),
            zeros => zeros.len(),
        };
        source.consume(length);
        count += length as u64;
    }
}

/// Whether the first entry of `tail` runs into blocks that never reached the disk.
fn starts_with_hole(tail: &[u8], offset: u64) -> bool {
    let leading = tail.iter().take_while(|&&byte| byte == 0).count() as u64;
    let fills_sector = leading > 0 && (offset + leading).is_multiple_of(SECTOR_BYTES);
    fills_sector
        || memchr::memmem::find(tail, &[0; MIN_HOLE_BYTES])
            .is_some_and(|at| is_beginning(&tail[..at]))
}
