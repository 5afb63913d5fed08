use serde::{Serialize, Serializer, de::DeserializeOwned, ser::Error};

use crate::{
    Hash,
    cbor::{ARRAY, BYTES, FALSE, MAP, NINT, SIMPLE, TEXT, TRUE, UINT},
};

/// A value inside an entry, read in place. It serializes as it is, with byte strings in hex.
#[derive(Clone, Copy, Debug)]
pub struct Value<'a>(&'a [u8]);

impl<'a> Value<'a> {
    /// `bytes` have passed the strict scan.
    pub(crate) fn checked(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// The field `key`, if this is a map that has it.
    #[inline(always)]
    pub fn get(self, key: &str) -> Option<Self> {
        self.fields()
            .find(|(name, _)| *name == key.as_bytes())
            .map(|(_, value)| value)
    }

    /// The number, if this is an unsigned one.
    pub fn uint(self) -> Option<u64> {
        head(self.0)
            .filter(|(major, ..)| *major == UINT)
            .map(|(_, number, _)| number)
    }

    /// The text, if this is text.
    pub fn text(self) -> Option<&'a str> {
        str::from_utf8(self.string(TEXT)?).ok()
    }

    /// The digest, if this is a string of 32 bytes.
    pub fn hash(self) -> Option<Hash> {
        self.hash_bytes().copied().map(Hash)
    }

    /// Decodes into an owned type, such as one of [`crate::body`].
    pub fn decode<T: DeserializeOwned>(self) -> Option<T> {
        ciborium::from_reader(self.0).ok()
    }

    #[inline]
    pub(crate) fn hash_bytes(self) -> Option<&'a [u8; 32]> {
        self.bytes()?.try_into().ok()
    }

    pub(crate) fn bytes(self) -> Option<&'a [u8]> {
        self.string(BYTES)
    }

    /// The field `key`, and the bytes of this map before and after that value.
    pub(crate) fn split_at(self, key: &str) -> Option<(Self, [&'a [u8]; 2])> {
        let value = self.get(key)?;
        let start = value.0.as_ptr().addr() - self.0.as_ptr().addr();
        Some((value, [&self.0[..start], &self.0[start + value.0.len()..]]))
    }

    pub(crate) fn encoded(self) -> &'a [u8] {
        self.0
    }

    pub(crate) fn boolean(self) -> Option<bool> {
        match head(self.0)? {
            (SIMPLE, FALSE, _) => Some(false),
            (SIMPLE, TRUE, _) => Some(true),
            _ => None,
        }
    }

    pub(crate) fn is(self, text: &str) -> bool {
        self.string(TEXT) == Some(text.as_bytes())
    }

    pub(crate) fn is_text(self) -> bool {
        self.string(TEXT).is_some()
    }

    #[inline(always)]
    pub(crate) fn fields(self) -> impl Iterator<Item = (&'a [u8], Self)> {
        let (count, mut rest) = match head(self.0) {
            Some((MAP, count, rest)) => (count, rest),
            _ => (0, self.0),
        };
        (0..count).map_while(
            #[inline(always)]
            move |_| {
                let (_, length, after) = head(rest)?;
                let name;
                (name, rest) = after.split_at_checked(length as usize)?;
                Some((name, Self::next(&mut rest)?))
            },
        )
    }

    #[inline]
    fn string(self, major: u8) -> Option<&'a [u8]> {
        head(self.0)
            .filter(|(own, ..)| *own == major)
            .map(|(.., content)| content)
    }

    /// Steps over one value without checking it again.
    #[inline(always)]
    fn next(rest: &mut &'a [u8]) -> Option<Self> {
        let start = *rest;
        let mut owed = 1;
        while owed > 0 {
            let (major, argument, after) = head(rest)?;
            (*rest, owed) = match major {
                BYTES | TEXT => (after.get(argument as usize..)?, owed - 1),
                ARRAY => (after, owed - 1 + argument),
                MAP => (after, owed - 1 + 2 * argument),
                _ => (after, owed - 1),
            };
        }
        Some(Self(&start[..start.len() - rest.len()]))
    }
}

/// The major type and argument of an item that has passed the strict scan, and what follows them.
#[inline(always)]
fn head(bytes: &[u8]) -> Option<(u8, u64, &[u8])> {
    let (initial, rest) = bytes.split_first()?;
    let major = initial >> 5;
    let info = initial & 31;
    match info.checked_sub(24) {
        None => Some((major, info.into(), rest)),
        Some(0) => rest
            .split_first()
            .map(|(byte, rest)| (major, (*byte).into(), rest)),
        Some(size) => {
            let (argument, rest) = rest.split_at_checked(1 << size)?;
            Some((
                major,
                argument.iter().fold(0, |n, &byte| n << 8 | u64::from(byte)),
                rest,
            ))
        }
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (major, argument, mut rest) =
            head(self.0).ok_or_else(|| S::Error::custom("no value"))?;
        match (major, argument) {
            (UINT, n) => serializer.serialize_u64(n),
            (NINT, n) => serializer.serialize_i128(-1 - i128::from(n)),
            (BYTES, _) => self.bytes().map(hex::encode).serialize(serializer),
            (TEXT, _) => self.text().serialize(serializer),
            (ARRAY, count) => {
                serializer.collect_seq((0..count).map_while(|_| Self::next(&mut rest)))
            }
            (MAP, _) => serializer.collect_map(
                self.fields()
                    .map(|(key, value)| (String::from_utf8_lossy(key), value)),
            ),
            (SIMPLE, FALSE) => serializer.serialize_bool(false),
            (SIMPLE, TRUE) => serializer.serialize_bool(true),
            _ => serializer.serialize_none(),
        }
    }
}
