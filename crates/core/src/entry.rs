//! The envelope: `[seq, prev, time, kind, body, sig]`.

use serde::{Deserialize, Serialize};

use crate::{
    Hash, Malformed, Value, VerifierKey,
    body::{Body, Call, CallResult, Notice, Refusal},
    cbor::{Cursor, MAP, TEXT, UINT},
};

/// The head of a six-item array, and so the first byte of every entry.
pub(crate) const FIRST_BYTE: u8 = 0x86;
pub(crate) const PREV_HEAD: [u8; 2] = [0x58, 32];
pub(crate) const SIGNATURE_HEAD: [u8; 2] = [0x58, 64];
pub(crate) const SIGNATURE_BYTES: usize = 64;
pub(crate) const SIGNATURE_FIELD_BYTES: usize = SIGNATURE_HEAD.len() + SIGNATURE_BYTES;

/// An entry that is well encoded, linked to all before it, and vouched for by a valid signature:
/// its own, a later entry's or a checkpoint's. Only verification makes one.
///
/// Whether the key that signed deserves trust is the [`Report`](crate::Report)'s to say.
#[derive(Clone, Copy, Debug)]
pub struct VerifiedEntry<'a> {
    pub(crate) entry: Entry<'a>,
    pub(crate) leaf: Hash,
    pub(crate) offset: u64,
}

impl<'a> VerifiedEntry<'a> {
    /// Its place in the log, from 0.
    pub fn seq(&self) -> u64 {
        self.entry.seq
    }

    /// Microseconds since 1970, as the writer claimed. It may step back.
    pub fn time(&self) -> u64 {
        self.entry.time
    }

    /// Such as `call` or `result`. Later writers may add kinds.
    pub fn kind(&self) -> &'a str {
        self.entry.kind
    }

    /// The body, which is a map.
    pub fn body(&self) -> Value<'a> {
        self.entry.body
    }

    /// The entry as the log holds it.
    pub fn bytes(&self) -> &'a [u8] {
        self.entry.bytes
    }

    /// Its leaf hash in the tree, which the next entry holds as `prev`.
    pub fn leaf_hash(&self) -> Hash {
        self.leaf
    }

    /// Each commitment to a message that it holds, with its field's name. The main one comes first.
    pub fn commitments(&self) -> impl Iterator<Item = (&'static str, Hash)> + use<'a> {
        let fields: &[&str] = match self.kind() {
            Call::KIND | Refusal::KIND => &["request", "response"],
            CallResult::KIND => &["response", "forwarded"],
            Notice::KIND | crate::body::Tape::KIND => &["message"],
            _ => &[],
        };
        let body = self.body();
        fields
            .iter()
            .filter_map(move |field| Some((*field, body.get(field)?.hash()?)))
    }

    /// Where it starts in its file, in bytes.
    pub fn offset(&self) -> u64 {
        self.offset
    }
}

/// A well-encoded entry, of which nothing else is known.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) seq: u64,
    pub(crate) prev: &'a [u8; 32],
    pub(crate) time: u64,
    pub(crate) kind: &'a str,
    pub(crate) body: Value<'a>,
}

/// Where an entry stands in the log, and the time that it claims.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) seq: u64,
    pub(crate) time: u64,
}

/// What comes before an entry's kind.
#[derive(Clone, Copy)]
pub(crate) struct Stamp<'a> {
    seq: u64,
    prev: &'a [u8; 32],
    time: u64,
}

impl<'a> Stamp<'a> {
    #[inline(always)]
    pub(crate) fn read(cursor: &mut Cursor<'a>) -> Result<Self, Malformed> {
        cursor.literal(&[FIRST_BYTE], "an array of six items")?;
        let seq = cursor.expect(UINT, "a number as seq")?;
        cursor.literal(&PREV_HEAD, "32 bytes as prev")?;
        let prev = cursor.take(32)?.first_chunk().ok_or(Malformed::Truncated)?;
        let time = cursor.expect(UINT, "a number as time")?;
        Ok(Self { seq, prev, time })
    }
}

impl<'a> Entry<'a> {
    pub(crate) fn place(&self) -> Place {
        Place {
            seq: self.seq,
            time: self.time,
        }
    }

    #[inline]
    pub(crate) fn of(bytes: &'a [u8], stamp: Stamp<'a>, kind: &'a str, body: Value<'a>) -> Self {
        let Stamp { seq, prev, time } = stamp;
        Self {
            bytes,
            seq,
            prev,
            time,
            kind,
            body,
        }
    }

    /// Reads the entry at the start of `bytes`.
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut cursor = Cursor::new(bytes);
        let stamp = Stamp::read(&mut cursor)?;
        let kind = Self::kind(&mut cursor)?;
        let start = cursor.position();
        let count = cursor.expect(MAP, "a map as the body")?;
        cursor.pairs(count, 2)?;
        let body = Value::checked(cursor.since(start));
        cursor.literal(&SIGNATURE_HEAD, "a signature of 64 bytes")?;
        cursor.take(SIGNATURE_BYTES as u64)?;
        Ok(Self::of(cursor.since(0), stamp, kind, body))
    }

    /// The kind, if `bytes` look like an entry as far as the head of its body.
    pub(crate) fn peek_kind(bytes: &'a [u8]) -> Option<&'a str> {
        let mut cursor = Cursor::new(bytes);
        Stamp::read(&mut cursor).ok()?;
        let kind = Self::kind(&mut cursor).ok()?;
        cursor.expect(MAP, "").ok().map(|_| kind)
    }

    pub(crate) fn is_signed_by(&self, key: &VerifierKey) -> bool {
        let (message, signature) = self.signed();
        key.verifies(&message, signature)
    }

    /// What its signature must sign, and the signature.
    pub(crate) fn signed(&self) -> (Vec<u8>, &'a [u8]) {
        let (signed, field) = self
            .bytes
            .split_at(self.bytes.len() - SIGNATURE_FIELD_BYTES);
        (signed_message(signed), &field[SIGNATURE_HEAD.len()..])
    }

    fn kind(cursor: &mut Cursor<'a>) -> Result<&'a str, Malformed> {
        let length = cursor.expect(TEXT, "text as kind")?;
        str::from_utf8(cursor.take_text(length)?).map_err(|_| Malformed::Utf8)
    }
}

/// What `sig` signs, given the entry's bytes up to the signature field.
pub(crate) fn signed_message(unsigned: &[u8]) -> Vec<u8> {
    [b"mcp-receipt/v1\0".as_slice(), &Hash::of(unsigned).0].concat()
}

/// What a `rotate` entry's `proof` signs.
pub(crate) fn rotation_message(prev: &Hash, old: &VerifierKey, new: &VerifierKey) -> Vec<u8> {
    [
        b"mcp-receipt/v1 rotate\0".as_slice(),
        &prev.0,
        format!("{old}\n{new}").as_bytes(),
    ]
    .concat()
}
