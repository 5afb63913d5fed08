//! A host's own signer, which is not taken at its word.

use std::{fmt, panic::AssertUnwindSafe, sync::Arc};

use mcp_receipt_core::{SignError, Signer, VerifierKey};

/// A signer whose every signature is checked.
pub(crate) struct CheckedSigner(AssertUnwindSafe<Arc<dyn Signer>>);

impl CheckedSigner {
    pub(crate) fn around(signer: Arc<dyn Signer>) -> Arc<Self> {
        Arc::new(Self(AssertUnwindSafe(signer)))
    }
}

impl fmt::Debug for CheckedSigner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CheckedSigner").finish_non_exhaustive()
    }
}

impl Signer for CheckedSigner {
    fn key(&self) -> Result<VerifierKey, SignError> {
        self.0.key()
    }

    fn sign(&self, key: &VerifierKey, message: &[u8]) -> Result<[u8; 64], SignError> {
        let signature = self.0.sign(key, message)?;
        if !key.verifies(message, &signature) {
            let why = format!("the signer's answer is no signature by {key}");
            return Err(SignError::Failed(why.into()));
        }
        Ok(signature)
    }
}
