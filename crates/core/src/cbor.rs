//! The one accepted encoding: RFC 8949 §4.2.1, without tags, floats or non-text map keys.

use std::cmp::Ordering;

use serde::Serialize;

/// The size limit of one entry.
pub const MAX_ENTRY_BYTES: usize = 1 << 20;

/// Arrays and maps within one another, counting the entry's own array.
pub(crate) const MAX_DEPTH: usize = 16;

pub(crate) const UINT: u8 = 0;
pub(crate) const NINT: u8 = 1;
pub(crate) const BYTES: u8 = 2;
pub(crate) const TEXT: u8 = 3;
pub(crate) const ARRAY: u8 = 4;
pub(crate) const MAP: u8 = 5;
pub(crate) const SIMPLE: u8 = 7;
pub(crate) const FALSE: u64 = 20;
pub(crate) const TRUE: u64 = 21;

/// Why bytes are not an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Malformed {
    /// The bytes are right as far as they go.
    #[error("it ends early")]
    Truncated,
    /// Over [`MAX_ENTRY_BYTES`].
    #[error("it is over 1 MiB")]
    TooLarge,
    /// Nested too deep.
    #[error("it nests more than 16 deep")]
    TooDeep,
    /// A number or length has a shorter encoding.
    #[error("a number is not in its shortest form")]
    NotShortest,
    /// A tag, float, indefinite length or reserved byte.
    #[error("byte {0:#04x} starts no allowed value")]
    Forbidden(u8),
    /// Map keys are repeated or not sorted.
    #[error("map keys are repeated or out of order")]
    KeyOrder,
    /// Text is not UTF-8.
    #[error("text is not UTF-8")]
    Utf8,
    /// The named item is missing or has another type.
    #[error("expected {0}")]
    Expected(&'static str),
}

/// Checks items one after another, borrowing from the input.
#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    pub(crate) fn position(&self) -> usize {
        self.at
    }

    pub(crate) fn since(&self, start: usize) -> &'a [u8] {
        &self.bytes[start..self.at]
    }

    /// The major type and argument of the next item.
    #[inline(always)]
    pub(crate) fn head(&mut self) -> Result<(u8, u64), Malformed> {
        let initial = self.take(1)?[0];
        let major = initial >> 5;
        let info = initial & 31;
        let (argument, least) = match (major, info) {
            (..=MAP, ..=23) | (SIMPLE, 20..=22) => return Ok((major, info.into())),
            (..=MAP, 24) => (self.number::<1>()?, 24),
            (..=MAP, 25) => (self.number::<2>()?, 1 << 8),
            (..=MAP, 26) => (self.number::<4>()?, 1 << 16),
            (..=MAP, 27) => (self.number::<8>()?, 1 << 32),
            _ => return Err(Malformed::Forbidden(initial)),
        };
        if argument < least {
            return Err(Malformed::NotShortest);
        }
        Ok((major, argument))
    }

    #[inline]
    fn number<const WIDTH: usize>(&mut self) -> Result<u64, Malformed> {
        let mut bytes = [0; 8];
        bytes[8 - WIDTH..].copy_from_slice(self.take(WIDTH as u64)?);
        Ok(u64::from_be_bytes(bytes))
    }

    /// The argument of the next item, which must be of the `major` type.
    #[inline(always)]
    pub(crate) fn expect(&mut self, major: u8, what: &'static str) -> Result<u64, Malformed> {
        // Judged by the first byte, so that a wrong type is never merely "truncated".
        if self
            .bytes
            .get(self.at)
            .is_some_and(|initial| initial >> 5 != major)
        {
            return Err(Malformed::Expected(what));
        }
        Ok(self.head()?.1)
    }

    /// Steps over exactly the bytes of `head`.
    #[inline]
    pub(crate) fn literal(&mut self, head: &[u8], what: &'static str) -> Result<(), Malformed> {
        for &byte in head {
            if self.take(1)?[0] != byte {
                return Err(Malformed::Expected(what));
            }
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn take(&mut self, length: u64) -> Result<&'a [u8], Malformed> {
        let end = self.end_of(length)?;
        let taken = self.bytes.get(self.at..end).ok_or(Malformed::Truncated)?;
        self.at = end;
        Ok(taken)
    }

    /// As [`take`](Self::take), of bytes that must be UTF-8.
    #[inline]
    pub(crate) fn take_text(&mut self, length: u64) -> Result<&'a [u8], Malformed> {
        match self.take(length) {
            Ok(bytes) if bytes.is_ascii() || str::from_utf8(bytes).is_ok() => Ok(bytes),
            Ok(_) => Err(Malformed::Utf8),
            Err(Malformed::Truncated) => match str::from_utf8(&self.bytes[self.at..]) {
                Err(error) if error.error_len().is_some() => Err(Malformed::Utf8),
                _ => Err(Malformed::Truncated),
            },
            Err(other) => Err(other),
        }
    }

    /// Checks one value that lies inside `depth` arrays and maps.
    #[inline]
    pub(crate) fn value(&mut self, depth: usize) -> Result<(), Malformed> {
        match self.head()? {
            (BYTES, length) => self.take(length).map(drop),
            (TEXT, length) => self.take_text(length).map(drop),
            (ARRAY | MAP, _) if depth >= MAX_DEPTH => Err(Malformed::TooDeep),
            (ARRAY, count) => {
                self.end_of(count)?;
                (0..count).try_for_each(|_| self.value(depth + 1))
            }
            (MAP, count) => self.pairs(count, depth + 1),
            _ => Ok(()),
        }
    }

    /// Checks the contents of a map whose head has been read.
    pub(crate) fn pairs(&mut self, count: u64, depth: usize) -> Result<(), Malformed> {
        self.end_of(count.saturating_mul(2))?;
        let mut previous: &[u8] = &[];
        for _ in 0..count {
            let start = self.at;
            let length = self.expect(TEXT, "a text key")?;
            match self.take_text(length) {
                // Most keys differ in their first byte, so this is quicker than a call of `memcmp`.
                Ok(_) if self.since(start).iter().gt(previous) => previous = self.since(start),
                Ok(_) => return Err(Malformed::KeyOrder),
                Err(Malformed::Truncated) if sorts_before(&self.bytes[start..], previous) => {
                    return Err(Malformed::KeyOrder);
                }
                Err(other) => return Err(other),
            }
            self.value(depth)?;
        }
        Ok(())
    }

    #[inline]
    fn end_of(&self, length: u64) -> Result<usize, Malformed> {
        if length > (MAX_ENTRY_BYTES - self.at) as u64 {
            return Err(Malformed::TooLarge);
        }
        Ok(self.at + length as usize)
    }
}

/// Whether a key that starts with `beginning` sorts before `previous`, however it goes on.
fn sorts_before(beginning: &[u8], previous: &[u8]) -> bool {
    beginning < previous && !previous.starts_with(beginning)
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum EncodeError {
    #[error(transparent)]
    Serialize(#[from] ciborium::value::Error),
    #[error(transparent)]
    Write(#[from] ciborium::ser::Error<std::io::Error>),
}

/// Encodes `value` with its map keys sorted, which `ciborium` doesn't do by itself.
pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>, EncodeError> {
    let mut tree = ciborium::Value::serialized(value)?;
    sort_keys(&mut tree);
    let mut bytes = Vec::with_capacity(256);
    ciborium::into_writer(&tree, &mut bytes)?;
    Ok(bytes)
}

fn sort_keys(value: &mut ciborium::Value) {
    match value {
        ciborium::Value::Array(items) => {
            for item in items {
                sort_keys(item);
            }
        }
        ciborium::Value::Map(pairs) => {
            for (_, item) in pairs.iter_mut() {
                sort_keys(item);
            }
            pairs.sort_by(|(a, _), (b, _)| key_order(a.as_text(), b.as_text()));
        }
        _ => {}
    }
}

/// The order of encoded text: shorter first, then by bytes.
fn key_order(a: Option<&str>, b: Option<&str>) -> Ordering {
    a.map(|a| (a.len(), a)).cmp(&b.map(|b| (b.len(), b)))
}

#[cfg(test)]
mod tests {
    use ciborium::Value;
    use proptest::{collection, prelude::*, test_runner::RngSeed};

    use super::*;

    fn check(bytes: &[u8]) -> Result<usize, Malformed> {
        let mut cursor = Cursor::new(bytes);
        cursor.value(0).map(|()| cursor.position())
    }

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            (any::<u64>(), 0..64u32).prop_map(|(n, shift)| Value::from(n >> shift)),
            (any::<i64>(), 0..64u32).prop_map(|(n, shift)| Value::from(n >> shift)),
            any::<bool>().prop_map(Value::from),
            Just(Value::Null),
            ".{0,30}".prop_map(Value::from),
            any::<Vec<u8>>().prop_map(Value::Bytes),
        ];
        leaf.prop_recursive(4, 32, 5, |inner| {
            prop_oneof![
                collection::vec(inner.clone(), 0..5).prop_map(Value::Array),
                collection::btree_map(".{0,30}", inner, 0..5).prop_map(|map| Value::Map(
                    map.into_iter().map(|(k, v)| (k.into(), v)).collect()
                )),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_we_encode_passes_and_each_beginning_is_truncated(value in values()) {
            let bytes = encode(&value).unwrap();
            prop_assert_eq!(check(&bytes), Ok(bytes.len()));
            for end in 0..bytes.len() {
                prop_assert_eq!(check(&bytes[..end]), Err(Malformed::Truncated));
            }
        }

        #[test]
        fn what_passes_encodes_to_the_same_bytes(value in values(), at: prop::sample::Index, byte: u8) {
            let mut bytes = encode(&value).unwrap();
            *at.get_mut(&mut bytes) = byte;
            if let Ok(length) = check(&bytes) {
                let decoded: Value = ciborium::from_reader(&bytes[..length]).unwrap();
                prop_assert_eq!(encode(&decoded).unwrap(), &bytes[..length]);
            }
        }
    }

    #[test]
    fn a_beginning_that_no_ending_can_save_is_not_truncated() {
        assert_eq!(check(b"\x65ab\xff"), Err(Malformed::Utf8));
        assert_eq!(check(b"\xa2\x62mm\x00\x62a"), Err(Malformed::KeyOrder));
        assert_eq!(check(b"\x5a\x00\x10\x00\x00"), Err(Malformed::TooLarge));
        assert_eq!(
            check(b"\x9b\xff\xff\xff\xff\xff\xff\xff\xff"),
            Err(Malformed::TooLarge)
        );
    }
}
