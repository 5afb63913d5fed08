//! The stdio framing: one message a line.

use std::io::{BufRead, BufReader, Read};

/// The longest message, in bytes.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

const READ_BYTES: usize = 64 << 10;

pub(crate) struct Lines<R> {
    source: BufReader<R>,
    block: Vec<u8>,
}

pub(crate) enum Arrival<'a> {
    /// One line, and any whole ones that came with it. Blank ones are left out.
    Lines(Vec<Line<'a>>),
    TooLong,
    End,
}

pub(crate) struct Line<'a> {
    /// With its line end.
    pub(crate) framed: &'a [u8],
    pub(crate) message: &'a [u8],
}

impl<R: Read> Lines<R> {
    pub(crate) fn new(source: R) -> Self {
        Self {
            source: BufReader::with_capacity(READ_BYTES, source),
            block: Vec::new(),
        }
    }

    /// Takes no byte from `source` that lies past the line which it returns.
    pub(crate) fn unbuffered(source: R) -> Self {
        Self {
            source: BufReader::with_capacity(1, source),
            block: Vec::new(),
        }
    }

    /// Waits for the next line. Nothing more is read until the caller comes back, so a slow
    /// receiver slows the sender.
    pub(crate) fn next(&mut self) -> Arrival<'_> {
        self.block.clear();
        self.block.shrink_to(2 * READ_BYTES);
        while !self.block.ends_with(b"\n") {
            // Room first, so that running out of memory is a refusal and no crash.
            if self.block.len() > MAX_MESSAGE_BYTES + "\r".len()
                || self.block.try_reserve(2 * READ_BYTES).is_err()
            {
                return Arrival::TooLong;
            }
            match self
                .source
                .by_ref()
                .take(READ_BYTES as u64)
                .read_until(b'\n', &mut self.block)
            {
                Ok(1..) => {}
                Ok(0) if !self.block.is_empty() => break,
                _ => return Arrival::End,
            }
        }
        if unframe(&self.block).len() > MAX_MESSAGE_BYTES {
            return Arrival::TooLong;
        }
        let first = self.block.len();
        let whole = memchr::memrchr(b'\n', self.source.buffer()).map_or(0, |last| last + 1);
        self.block.extend(&self.source.buffer()[..whole]);
        self.source.consume(whole);

        let (first, rest) = self.block.split_at(first);
        let lines = [first]
            .into_iter()
            .chain(rest.split_inclusive(|&byte| byte == b'\n'));
        let lines = lines.filter(|line| !line.trim_ascii().is_empty());
        Arrival::Lines(
            lines
                .map(|framed| Line {
                    framed,
                    message: unframe(framed),
                })
                .collect(),
        )
    }
}

fn unframe(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r\n")
        .or(line.strip_suffix(b"\n"))
        .unwrap_or(line)
}
