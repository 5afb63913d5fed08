use std::{cmp::Ordering, fmt, io, str::FromStr};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};

/// A SHA-256 digest. It is a byte string in CBOR, and lower-case hex in text and JSON.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Hash(pub [u8; 32]);

/// By their bytes. Each call is looked up by digests, and this spares those a `memcmp`.
impl Ord for Hash {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let halves = |hash: &Self| {
            let (halves, _) = hash.0.as_chunks();
            (
                u128::from_be_bytes(halves[0]),
                u128::from_be_bytes(halves[1]),
            )
        };
        halves(self).cmp(&halves(other))
    }
}

impl PartialOrd for Hash {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash {
    /// The digest of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self::of_parts(&[bytes])
    }

    /// The digest of `parts`, joined with nothing between them.
    #[inline(always)]
    pub fn of_parts(parts: &[&[u8]]) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update(part);
        }
        Self(hasher.finalize().into())
    }

    /// The digest of all that `source` yields.
    pub fn of_stream(source: impl io::Read) -> io::Result<Self> {
        struct Sink(Sha256);
        impl io::Write for Sink {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.0.update(bytes);
                Ok(bytes.len())
            }
            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
        let mut sink = Sink(Sha256::new());
        io::copy(
            &mut io::BufReader::with_capacity(1 << 16, source),
            &mut sink,
        )?;
        Ok(Self(sink.0.finalize().into()))
    }

    /// The commitment, under `salt`, to the message with this digest.
    pub fn salted(&self, salt: &[u8; 32]) -> Self {
        Self::of_parts(&[salt, &self.0])
    }

    /// The first twelve hex digits: enough for a person to tell digests apart, not to trust one.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }

    /// Standard base64, as checkpoints spell a root.
    pub fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(self.0)
    }

    pub(crate) fn from_slice(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Hash {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = hex::decode(text).unwrap_or_default();
        Self::from_slice(&bytes)
            .ok_or("a digest is 64 hex digits, as `digest` and `--json` print it")
    }
}

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            serializer.serialize_bytes(&self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Bytes;
        impl de::Visitor<'_> for Bytes {
            type Value = Hash;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("32 bytes")
            }
            fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Hash, E> {
                Hash::from_slice(bytes).ok_or_else(|| E::invalid_length(bytes.len(), &self))
            }
        }
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?
                .parse()
                .map_err(de::Error::custom)
        } else {
            deserializer.deserialize_bytes(Bytes)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Hash;

    #[test]
    fn digests_are_in_the_order_of_their_bytes() {
        let all = (0..32).flat_map(|at| {
            [1, 0x80].map(|byte| Hash(std::array::from_fn(|own| if own == at { byte } else { 0 })))
        });
        for one in all.clone() {
            assert!(
                all.clone()
                    .all(|other| one.cmp(&other) == one.0.cmp(&other.0))
            );
        }
    }
}
