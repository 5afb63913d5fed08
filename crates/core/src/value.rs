use serde::{Serialize, Serializer, de::DeserializeOwned, ser::Error};

use crate::{
    Hash,
    cbor::{ARRAY, BYTES, Cursor, FALSE, MAP, NINT, SIMPLE, TEXT, TRUE, UINT},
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
    pub fn get(self, key: &str) -> Option<Self> {
        self.fields().find(|(name, _)| *name == key.as_bytes()).map(|(_, value)| value)
    }

    /// The number, if this is an unsigned one.
    pub fn uint(self) -> Option<u64> {
        Cursor::new(self.0).expect(UINT, "").ok()
    }

    /// The text, if this is text.
    pub fn text(self) -> Option<&'a str> {
        str::from_utf8(self.string(TEXT)?).ok()
    }

    /// The digest, if this is a string of 32 bytes.
    pub fn hash(self) -> Option<Hash> {
        Hash::from_slice(self.bytes()?)
    }

    /// Decodes into an owned type, such as one of [`crate::body`].
    pub fn decode<T: DeserializeOwned>(self) -> Option<T> {
        ciborium::from_reader(self.0).ok()
    }

    pub(crate) fn bytes(self) -> Option<&'a [u8]> {
        self.string(BYTES)
    }

    pub(crate) fn encoded(self) -> &'a [u8] {
        self.0
    }

    pub(crate) fn is_text(self) -> bool {
        self.string(TEXT).is_some()
    }

    pub(crate) fn fields(self) -> impl Iterator<Item = (&'a [u8], Self)> {
        let mut cursor = Cursor::new(self.0);
        let count = cursor.expect(MAP, "").unwrap_or(0);
        (0..count).map_while(move |_| {
            let length = cursor.head().ok()?.1;
            Some((cursor.take(length).ok()?, Self::next(&mut cursor)?))
        })
    }

    fn string(self, major: u8) -> Option<&'a [u8]> {
        let mut cursor = Cursor::new(self.0);
        let length = cursor.expect(major, "").ok()?;
        cursor.take(length).ok()
    }

    /// Steps over one value without checking it again.
    fn next(cursor: &mut Cursor<'a>) -> Option<Self> {
        let start = cursor.position();
        let mut owed = 1;
        while owed > 0 {
            owed -= 1;
            match cursor.head().ok()? {
                (BYTES | TEXT, length) => drop(cursor.take(length).ok()?),
                (ARRAY, count) => owed += count,
                (MAP, count) => owed += 2 * count,
                _ => {}
            }
        }
        Some(Self(cursor.since(start)))
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut cursor = Cursor::new(self.0);
        match cursor.head().map_err(S::Error::custom)? {
            (UINT, n) => serializer.serialize_u64(n),
            (NINT, n) => serializer.serialize_i128(-1 - i128::from(n)),
            (BYTES, _) => self.bytes().map(hex::encode).serialize(serializer),
            (TEXT, _) => self.text().serialize(serializer),
            (ARRAY, count) => {
                serializer.collect_seq((0..count).map_while(|_| Self::next(&mut cursor)))
            }
            (MAP, _) => serializer.collect_map(
                self.fields().map(|(key, value)| (String::from_utf8_lossy(key), value)),
            ),
            (SIMPLE, FALSE) => serializer.serialize_bool(false),
            (SIMPLE, TRUE) => serializer.serialize_bool(true),
            _ => serializer.serialize_none(),
        }
    }
}
