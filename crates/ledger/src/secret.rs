use std::{fmt, path::Path};

use hmac::{Hmac, KeyInit, Mac};
use mcp_receipt_core::{Hash, State};
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::{Error, keys, random};

const FILE: &str = "salt.key";

/// Change it when `State` draws other conclusions from the same entries: summaries are then rebuilt.
const SUMMARY_FORMAT: &str = "9";

/// The secret from which salts are derived, and by which summaries are authenticated.
/// It outlives key rotations, and is wiped when dropped.
#[derive(Clone)]
pub struct Secret(Hmac<Sha256>);

impl Secret {
    /// Wraps 32 random bytes.
    pub fn new(bytes: &[u8; 32]) -> Self {
        // HMAC pads a short key with zeros; doing so here avoids a constructor that can fail.
        let mut block = Zeroizing::new([0; 64]);
        block[..32].copy_from_slice(bytes);
        Self(Hmac::new((&*block).into()))
    }

    /// The secret in `folder`, made on first use.
    pub fn at(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(FILE);
        let text = keys::read_or_create_private(&path, || {
            Ok(Zeroizing::new(hex::encode(random::<32>()?)))
        })?;
        let mut bytes = Zeroizing::new([0; 32]);
        hex::decode_to_slice(text.as_str(), bytes.as_mut_slice())
            .map_err(|_| keys::unusable(&path, "it is not 64 hex digits"))?;
        Ok(Self::new(&bytes))
    }

    /// The secret in `folder`, if there is one.
    pub fn existing(folder: &Path) -> Result<Option<Self>, Error> {
        if !folder.join(FILE).exists() {
            return Ok(None);
        }
        Self::at(folder).map(Some)
    }

    /// The salt under which entry `seq` of a log commits to the message with this SHA-256.
    /// Handing it over lets someone check that one message, and no other.
    pub fn salt(&self, origin: &str, seq: u64, message: &Hash) -> [u8; 32] {
        self.mac("salt", origin, &[&seq.to_be_bytes(), &message.0])
            .finalize()
            .into_bytes()
            .into()
    }

    /// What entry `seq` of a log holds in place of the message with this SHA-256.
    pub fn commitment(&self, origin: &str, seq: u64, message: &Hash) -> Hash {
        message.salted(&self.salt(origin, seq, message))
    }

    /// A stand-in for a value, the same throughout one series of logs, from which the value can't be guessed.
    pub(crate) fn tag(&self, series: &str, value: &Hash) -> Hash {
        Hash(
            self.mac("tag", series, &[&value.0])
                .finalize()
                .into_bytes()
                .into(),
        )
    }

    pub(crate) fn seal_summary(&self, state: &State) -> std::io::Result<Vec<u8>> {
        let mut sealed = Vec::new();
        ciborium::into_writer(state, &mut sealed).map_err(std::io::Error::other)?;
        sealed.extend(self.summary_mac(&sealed).finalize().into_bytes());
        Ok(sealed)
    }

    pub(crate) fn open_summary(&self, sealed: &[u8]) -> Option<State> {
        let (encoded, tag) = sealed.split_last_chunk::<32>()?;
        self.summary_mac(encoded).verify_slice(tag).ok()?;
        ciborium::from_reader(encoded).ok()
    }

    fn summary_mac(&self, encoded: &[u8]) -> Hmac<Sha256> {
        self.mac("summary", SUMMARY_FORMAT, &[encoded])
    }

    fn mac(&self, purpose: &str, scope: &str, parts: &[&[u8]]) -> Hmac<Sha256> {
        let label: [&[u8]; 5] = [
            b"mcp-receipt/v1 ",
            purpose.as_bytes(),
            b"\0",
            scope.as_bytes(),
            b"\0",
        ];
        label
            .iter()
            .chain(parts)
            .fold(self.0.clone(), Mac::chain_update)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").finish_non_exhaustive()
    }
}
