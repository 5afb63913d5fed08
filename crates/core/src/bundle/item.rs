//! A bundle's framing: `[sort, bytes]`, one after another.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

use crate::{
    Checkpoint, Fault, Form, MAX_ENTRY_BYTES,
    cbor::{self, BYTES, Cursor},
};

/// The longest message that a proxy passes on, and its salt.
const MAX_DISCLOSURE_BYTES: u64 = (256 << 20) + 32;
const ARRAY_OF_TWO: u8 = 0x82;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sort {
    Head,
    Entry,
    Subtree,
    Disclosure,
    /// An entry before the range that is no news.
    Repeat,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Head {
    pub(super) version: u64,
    pub(super) note: Checkpoint,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) range: Option<(u64, u64)>,
}

impl Head {
    pub(super) fn form(&self) -> Form {
        match self.range {
            Some((first, last)) => Form::Range {
                first,
                last,
                whole_context: true,
            },
            None => Form::Selection,
        }
    }
}

pub(super) fn write(sink: &mut impl Write, sort: Sort, parts: &[&[u8]]) -> io::Result<()> {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    // A string's head is its length's own encoding, under another major type.
    let mut head = cbor::encode(&length).map_err(io::Error::other)?;
    head[0] |= BYTES << 5;
    [&[ARRAY_OF_TWO, sort as u8], head.as_slice()]
        .iter()
        .chain(parts)
        .try_for_each(|part| sink.write_all(part))
}

pub(super) struct Items<R> {
    source: R,
    /// Where the last item starts, and where the next one does.
    pub(super) offset: u64,
    next: u64,
}

/// Why reading stopped early.
pub(super) enum Stop {
    Io(io::Error),
    Version(u64),
    Fault(Fault),
}

impl<F: Into<Fault>> From<F> for Stop {
    fn from(fault: F) -> Self {
        Self::Fault(fault.into())
    }
}

impl<R: Read> Items<R> {
    pub(super) fn new(source: R) -> Self {
        Self {
            source,
            offset: 0,
            next: 0,
        }
    }

    /// None at the end.
    pub(super) fn next(&mut self) -> Result<Option<(Sort, Vec<u8>)>, Stop> {
        const SORTS: [Sort; 5] = [
            Sort::Head,
            Sort::Entry,
            Sort::Subtree,
            Sort::Disclosure,
            Sort::Repeat,
        ];
        const FRAMING: Fault = Fault::Part("framing");
        self.offset = self.next;
        let (sort, initial) = match self.up_to(3)?[..] {
            [] => return Ok(None),
            [ARRAY_OF_TWO, sort @ 0..5, initial] => (SORTS[usize::from(sort)], initial),
            _ => return Err(FRAMING.into()),
        };
        let width = if let info @ 24..=27 = initial & 31 {
            1 << (info - 24)
        } else {
            0
        };
        let head = [vec![initial], self.exactly(width)?].concat();
        let most = if sort == Sort::Disclosure {
            MAX_DISCLOSURE_BYTES
        } else {
            MAX_ENTRY_BYTES as u64
        };
        let length = Cursor::new(&head)
            .expect(BYTES, "")
            .ok()
            .filter(|length| *length <= most);
        Ok(Some((sort, self.exactly(length.ok_or(FRAMING)?)?)))
    }

    pub(super) fn exactly(&mut self, length: u64) -> Result<Vec<u8>, Stop> {
        let bytes = self.up_to(length)?;
        if bytes.len() as u64 == length {
            Ok(bytes)
        } else {
            Err(Fault::Short.into())
        }
    }

    /// Memory grows with what is really there, not with what a length claims.
    fn up_to(&mut self, length: u64) -> Result<Vec<u8>, Stop> {
        let mut bytes = Vec::with_capacity(length.min(4096) as usize);
        self.source
            .by_ref()
            .take(length)
            .read_to_end(&mut bytes)
            .map_err(Stop::Io)?;
        self.next += bytes.len() as u64;
        Ok(bytes)
    }
}
