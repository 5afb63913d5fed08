//! Ed25519 keys in the text forms of C2SP signed notes.

use std::{fmt, str::FromStr};

use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_dalek::{Signature, Signer as _, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::Hash;

const ED25519: u8 = 1;
const SECRET_PREFIX: &str = "PRIVATE+KEY+";

/// Signs for a log. Implement it to keep the key in a key service.
pub trait Signer: Send + Sync {
    /// The key that a new log starts with.
    fn key(&self) -> Result<VerifierKey, SignError>;

    /// The Ed25519 signature of `message` by `key`, which is the log's current key.
    /// After a rotation by another process it differs from the key asked for before.
    fn sign(&self, key: &VerifierKey, message: &[u8]) -> Result<[u8; 64], SignError>;
}

/// Why a [`Signer`] gave no signature.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SignError {
    /// The signer doesn't hold this key.
    #[error("the key {0} is not ours, or has been retired")]
    NotHeld(String),
    /// The signer failed; a later try may work.
    #[error(transparent)]
    Failed(Box<dyn std::error::Error + Send + Sync>),
}

/// Why text is not a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// Not three parts, or not the one spelling of them.
    #[error("a key reads NAME+ID+BASE64, as `mcp-receipt key show` prints it")]
    Form,
    /// A secret key stands where a public one belongs.
    #[error("this is a secret key: keep it private, and give what `mcp-receipt key show` prints")]
    Secret,
    /// The name is not allowed.
    #[error("a key's name is not empty, and has no space, control character or `+`")]
    Name,
    /// The ID is not the hash of name and key.
    #[error("the key's ID doesn't match its name and bytes; copy it again")]
    Id,
    /// Another algorithm, not a point, or a point of small order.
    #[error("it is not a sound Ed25519 key")]
    Unsound,
}

/// A public key with its name: `NAME+ID+BASE64`. Two are equal only if all three parts are.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct VerifierKey {
    name: String,
    id: [u8; 4],
    point: VerifyingKey,
}

impl VerifierKey {
    /// Names a raw Ed25519 public key. Weak keys are rejected.
    pub fn new(name: &str, public: &[u8; 32]) -> Result<Self, KeyError> {
        if !is_key_name(name) {
            return Err(KeyError::Name);
        }
        let point = VerifyingKey::from_bytes(public)
            .ok()
            .filter(|point| !point.is_weak());
        let [a, b, c, d, ..] = Hash::of_parts(&[name.as_bytes(), b"\n", &[ED25519], public]).0;
        Ok(Self {
            name: name.to_owned(),
            id: [a, b, c, d],
            point: point.ok_or(KeyError::Unsound)?,
        })
    }

    /// The name, which anyone can choose: trust only the whole key.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The raw Ed25519 public key.
    pub fn as_bytes(&self) -> &[u8; 32] {
        self.point.as_bytes()
    }

    pub(crate) fn point(&self) -> curve25519_dalek::EdwardsPoint {
        self.point.to_edwards()
    }

    pub(crate) fn id(&self) -> [u8; 4] {
        self.id
    }

    /// Whether `signature` is this key's over `message`, by the strict rules.
    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        Signature::from_slice(signature)
            .is_ok_and(|signature| self.point.verify_strict(message, &signature).is_ok())
    }

    /// This key's name and ID, followed by `material`.
    fn spell(&self, material: &[u8; 32]) -> Zeroizing<String> {
        let typed = Zeroizing::new([[ED25519].as_slice(), material].concat());
        let encoded = Zeroizing::new(BASE64_STANDARD.encode(&*typed));
        Zeroizing::new([self.name.as_str(), &hex::encode(self.id), &encoded].join("+"))
    }
}

impl FromStr for VerifierKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        if text.starts_with(SECRET_PREFIX) {
            return Err(KeyError::Secret);
        }
        let (name, id, material) = split_key(text)?;
        let key = Self::new(name, &material)?;
        if hex::encode(key.id) == id {
            Ok(key)
        } else {
            Err(KeyError::Id)
        }
    }
}

impl fmt::Display for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spell(self.point.as_bytes()))
    }
}

impl fmt::Debug for VerifierKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl TryFrom<String> for VerifierKey {
    type Error = KeyError;

    fn try_from(text: String) -> Result<Self, KeyError> {
        text.parse()
    }
}

impl From<VerifierKey> for String {
    fn from(key: VerifierKey) -> Self {
        key.to_string()
    }
}

/// A signing key in memory, wiped when dropped.
pub struct SecretKey {
    public: VerifierKey,
    // Boxed, so that moving a `SecretKey` leaves no copy behind.
    secret: Box<SigningKey>,
}

impl SecretKey {
    /// Derives a key from 32 random bytes.
    pub fn from_seed(name: &str, seed: &[u8; 32]) -> Result<Self, KeyError> {
        let secret = Box::new(SigningKey::from_bytes(seed));
        Ok(Self {
            public: VerifierKey::new(name, secret.verifying_key().as_bytes())?,
            secret,
        })
    }

    /// The public half.
    pub fn public(&self) -> &VerifierKey {
        &self.public
    }

    /// The 32 bytes that it was derived from.
    pub fn expose_seed(&self) -> &[u8; 32] {
        self.secret.as_bytes()
    }

    /// The secret as `PRIVATE+KEY+NAME+ID+BASE64`, which `parse` reads back.
    pub fn expose(&self) -> Zeroizing<String> {
        Zeroizing::new([SECRET_PREFIX, &self.public.spell(self.secret.as_bytes())].concat())
    }
}

impl FromStr for SecretKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let (name, id, seed) = split_key(text.strip_prefix(SECRET_PREFIX).ok_or(KeyError::Form)?)?;
        let key = Self::from_seed(name, &seed)?;
        if hex::encode(key.public.id) == id {
            Ok(key)
        } else {
            Err(KeyError::Id)
        }
    }
}

impl fmt::Debug for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecretKey")
            .field("public", &self.public)
            .finish_non_exhaustive()
    }
}

impl Signer for SecretKey {
    fn key(&self) -> Result<VerifierKey, SignError> {
        Ok(self.public.clone())
    }

    fn sign(&self, key: &VerifierKey, message: &[u8]) -> Result<[u8; 64], SignError> {
        if *key != self.public {
            return Err(SignError::NotHeld(key.to_string()));
        }
        Ok(self.secret.sign(message).to_bytes())
    }
}

pub(crate) fn is_key_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || c < ' ' || c == '+')
}

fn split_key(text: &str) -> Result<(&str, &str, Zeroizing<[u8; 32]>), KeyError> {
    let (name, rest) = text.split_once('+').ok_or(KeyError::Form)?;
    let (id, encoded) = rest.split_once('+').ok_or(KeyError::Form)?;
    let typed = Zeroizing::new(
        BASE64_STANDARD
            .decode(encoded)
            .map_err(|_| KeyError::Form)?,
    );
    let material = typed
        .strip_prefix(&[ED25519])
        .and_then(|bytes| bytes.try_into().ok());
    Ok((name, id, Zeroizing::new(material.ok_or(KeyError::Unsound)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_halves_survive_their_text_form() {
        let key = SecretKey::from_seed("example.com/a", &[1; 32]).unwrap();
        assert_eq!(
            key.expose().parse::<SecretKey>().unwrap().public(),
            key.public()
        );
        assert_eq!(
            &key.public().to_string().parse::<VerifierKey>().unwrap(),
            key.public()
        );
        assert!(!format!("{key:?}").contains(&key.expose()[35..]));
    }

    #[test]
    fn wrong_keys_say_what_is_wrong() {
        let key = SecretKey::from_seed("a", &[1; 32]).unwrap();
        let parse = |text: &str| text.parse::<VerifierKey>().unwrap_err();
        assert_eq!(parse(&key.expose()), KeyError::Secret);
        assert_eq!(parse(&format!("b{}", key.public())), KeyError::Id);
        assert_eq!(parse(&format!(" {}", key.public())), KeyError::Name);
        assert_eq!(parse("a+00000000"), KeyError::Form);
        let mut identity = [0; 32];
        identity[0] = 1;
        assert_eq!(VerifierKey::new("a", &identity), Err(KeyError::Unsound));
    }
}
