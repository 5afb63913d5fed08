//! The keys whose approvals count.

use mcp_receipt_core::Approvers;
use ssh_key::{PublicKey, SshSig};

use crate::{
    NAMESPACE,
    line::{Line, LineError},
};

/// Public keys, and lines of `allowed_signers` files.
#[derive(Clone, Debug, Default)]
pub struct AllowedSigners(Vec<Line>);

/// Why a file names no approvers.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ListError {
    /// A line is neither a public key nor an allowed signer.
    #[error("line {0}: {1}")]
    Line(usize, LineError),
    /// It must not be echoed.
    #[error("it is a private key; give its .pub file")]
    Private,
    /// It has no lines but comments.
    #[error("it holds no key; give an SSH public key or an allowed_signers file")]
    Empty,
    /// Its keys are all kept to other purposes.
    #[error("none of its keys may sign approvals; add {NAMESPACE} to their `namespaces`")]
    OtherNamespaces,
}

impl AllowedSigners {
    /// Adds those in the text of a `.pub` file or an `allowed_signers` file.
    pub fn add(&mut self, text: &str) -> Result<(), ListError> {
        if text.contains("PRIVATE KEY-----") {
            return Err(ListError::Private);
        }
        let mut lines = Vec::new();
        for (number, line) in (1..).zip(text.lines().map(str::trim)) {
            if !line.is_empty() && !line.starts_with('#') {
                lines.push(Line::parse(line).map_err(|error| ListError::Line(number, error))?);
            }
        }
        if lines.is_empty() {
            return Err(ListError::Empty);
        }
        lines.retain(|line| line.allows_namespace(NAMESPACE));
        if lines.is_empty() {
            return Err(ListError::OtherNamespaces);
        }
        self.0.extend(lines);
        Ok(())
    }
}

impl Approvers for AllowedSigners {
    fn signer(&self, statement: &str, signature: &str, time: u64) -> Option<String> {
        let signature = SshSig::from_pem(signature).ok()?;
        let key = signature.public_key();
        // The key is the signature's own word, so it is looked up before any work is done with it.
        let name = self.0.iter().find_map(|line| line.name_of(key, time))?;
        let plain = key.certificate().map_or(key, |own| own.public_key());
        let plainly_signed = SshSig::new(
            plain.clone(),
            signature.namespace(),
            signature.hash_alg(),
            signature.signature().clone(),
        );
        PublicKey::from(plain.clone())
            .verify(NAMESPACE, statement.as_bytes(), &plainly_signed.ok()?)
            .ok()?;
        Some(name)
    }
}
