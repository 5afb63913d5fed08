//! One message after another, for any CPU.

use sha2::{Digest, Sha256};

pub(crate) fn hash_each(prefix: u8, messages: &[&[u8]], digests: &mut [[u8; 32]]) {
    for (message, digest) in messages.iter().zip(digests) {
        let mut hasher = Sha256::new();
        hasher.update([prefix]);
        hasher.update(message);
        *digest = hasher.finalize().into();
    }
}
