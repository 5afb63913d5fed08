use crate::Hash;

/// A message with the salt that opens a receipt's commitment to it, and no other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disclosure {
    /// The commitment's own salt.
    pub salt: [u8; 32],
    /// The JSON message as it was received, without its framing.
    pub message: Vec<u8>,
}

impl Disclosure {
    /// What a receipt holds in its place.
    pub fn commitment(&self) -> Hash {
        Hash::of(&self.message).salted(&self.salt)
    }
}
