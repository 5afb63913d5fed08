//! C2SP cosignatures: a witness's word that it saw a checkpoint, and no history at odds with it.

use std::{fmt, str::FromStr};

use base64::prelude::{BASE64_STANDARD, Engine};
use ml_dsa::MlDsa44;
use serde::{Serialize, Serializer};

use crate::{Checkpoint, Hash, VerifierKey, key::is_key_name};

const ED25519: u8 = 4;
const ML_DSA_44: u8 = 6;

/// Why text is not a witness's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a witness's key reads NAME+ID+BASE64, and is an Ed25519 or ML-DSA-44 cosigning key \
     (type 4 or 6), not a log's; copy it again from the witness's operator"
)]
#[non_exhaustive]
pub struct WitnessKeyError;

/// A witness's public key, as a C2SP verifier key for Ed25519 or ML-DSA-44 cosignatures.
#[derive(Clone, PartialEq, Eq)]
pub struct WitnessKey {
    name: String,
    /// The algorithm's byte, and then the key.
    typed: Vec<u8>,
}

impl WitnessKey {
    /// The name, which anyone can choose: trust only the whole key.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// When it cosigned `checkpoint`, in microseconds since 1970; none if it didn't.
    /// One bad cosignature in its name spoils the note.
    pub fn cosigned(&self, checkpoint: &Checkpoint) -> Option<u64> {
        let times = checkpoint
            .signatures_of(&self.name, self.id())
            .map(|signature| {
                let (time, signature) = signature.split_first_chunk()?;
                let time = Some(u64::from_be_bytes(*time)).filter(|time| *time > 0)?;
                self.verifies(checkpoint, time, signature)?
                    .then_some(time.checked_mul(1_000_000)?)
            });
        times.collect::<Option<Vec<u64>>>()?.into_iter().min()
    }

    pub(crate) fn id(&self) -> [u8; 4] {
        let [a, b, c, d, ..] = Hash::of_parts(&[self.name.as_bytes(), b"\n", &self.typed]).0;
        [a, b, c, d]
    }

    fn ed25519(&self) -> Option<VerifierKey> {
        VerifierKey::new(
            &self.name,
            self.typed.strip_prefix(&[ED25519])?.try_into().ok()?,
        )
        .ok()
    }

    fn ml_dsa(&self) -> Option<ml_dsa::VerifyingKey<MlDsa44>> {
        Some(ml_dsa::VerifyingKey::decode(
            self.typed.strip_prefix(&[ML_DSA_44])?.try_into().ok()?,
        ))
    }

    fn verifies(&self, note: &Checkpoint, time: u64, signature: &[u8]) -> Option<bool> {
        if let Some(key) = self.ed25519() {
            let message = format!("cosignature/v1\ntime {time}\n{}", note.text());
            return Some(key.verifies(message.as_bytes(), signature));
        }
        let counted = |text: &str| Some([&[text.len().try_into().ok()?], text.as_bytes()].concat());
        let message: [&[u8]; 7] = [
            b"subtree/v1\n\0",
            &counted(&self.name)?,
            &time.to_be_bytes(),
            &counted(note.origin())?,
            &0u64.to_be_bytes(),
            &note.size().to_be_bytes(),
            &note.root().0,
        ];
        let signature = ml_dsa::Signature::decode(signature.try_into().ok()?)?;
        Some(
            self.ml_dsa()?
                .verify_with_context(&message.concat(), &[], &signature),
        )
    }
}

impl Checkpoint {
    /// Adds the signature lines of `other` that it lacks, if the two say the same. With a
    /// `witness`, only the lines of that key.
    pub fn adopt(&mut self, other: &Self, witness: Option<&WitnessKey>) {
        self.adopt_lines(other, |name, bytes| {
            witness.is_none_or(|key| name == key.name() && bytes.starts_with(&key.id()))
        });
    }
}

impl FromStr for WitnessKey {
    type Err = WitnessKeyError;

    fn from_str(text: &str) -> Result<Self, WitnessKeyError> {
        let parse = || {
            let (name, rest) = text.split_once('+')?;
            let (id, encoded) = rest.split_once('+')?;
            let key = Self {
                name: name.to_owned(),
                typed: BASE64_STANDARD.decode(encoded).ok()?,
            };
            let is_sound = key.ed25519().is_some() || key.ml_dsa().is_some();
            (is_sound && is_key_name(name) && hex::encode(key.id()) == id).then_some(key)
        };
        parse().ok_or(WitnessKeyError)
    }
}

impl fmt::Display for WitnessKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = hex::encode(self.id());
        let encoded = BASE64_STANDARD.encode(&self.typed);
        write!(f, "{}+{id}+{encoded}", self.name)
    }
}

impl fmt::Debug for WitnessKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for WitnessKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
