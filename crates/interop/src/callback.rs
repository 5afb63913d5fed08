//! What only the host's own language can do: sign with its key, and post to a witness.

use std::sync::Arc;

use mcp_receipt_host::{
    Error,
    format::{SignError, Signer, VerifierKey},
};
use serde::Deserialize;
use serde_json::json;

use crate::parse::wrong;

/// Given `sign` and a message, it gives the signature. Given `post` and the JSON of a URL and a body, it
/// gives that of a status and a body. Any thread may call it.
pub type Callback = Arc<dyn Fn(&str, &[u8]) -> Result<Vec<u8>, String> + Send + Sync>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SignerKey {
    name: String,
    key: Vec<u8>,
}

struct ForeignSigner {
    key: VerifierKey,
    callback: Callback,
}

impl SignerKey {
    pub(crate) fn signer(self, callback: &Callback) -> Result<Arc<dyn Signer>, Error> {
        let bytes = <[u8; 32]>::try_from(self.key);
        let bytes =
            bytes.map_err(|_| wrong("a signer's public key is the 32 bytes of an Ed25519 key"))?;
        let key =
            VerifierKey::new(&self.name, &bytes).map_err(|error| wrong(&error.to_string()))?;
        let callback = Arc::clone(callback);
        Ok(Arc::new(ForeignSigner { key, callback }))
    }
}

impl Signer for ForeignSigner {
    fn key(&self) -> Result<VerifierKey, SignError> {
        Ok(self.key.clone())
    }

    fn sign(&self, key: &VerifierKey, message: &[u8]) -> Result<[u8; 64], SignError> {
        if *key != self.key {
            return Err(SignError::NotHeld(key.to_string()));
        }
        let failed = |why: String| SignError::Failed(format!("the signer failed: {why}").into());
        let signature = (self.callback)("sign", message).map_err(failed)?;
        let signature = signature.try_into();
        signature.map_err(|_| failed("a signature has 64 bytes".to_owned()))
    }
}

pub(crate) fn post(callback: &Callback, url: &str, body: &str) -> Result<(u16, String), String> {
    let answer = callback("post", json!([url, body]).to_string().as_bytes())?;
    serde_json::from_slice(&answer).map_err(|error| error.to_string())
}
