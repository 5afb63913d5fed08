//! Has `ssh-keygen` sign, since it reaches agents and hardware keys, and asks for passphrases.

use std::{
    io::{self, Write},
    path::Path,
    process::{Command, Stdio},
};

use crate::NAMESPACE;

/// Why nothing was signed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SignError {
    /// `ssh-keygen` is missing.
    #[error("can't run `ssh-keygen`: {0}; install OpenSSH 8.2 or later")]
    Start(#[from] io::Error),
    /// It has said why on stderr.
    #[error(
        "`ssh-keygen` did not sign; give a private key, or the public half of one in ssh-agent"
    )]
    Refused,
}

/// The armoured signature of `statement` by the key in this file.
pub fn sign(key: &Path, statement: &str) -> Result<String, SignError> {
    let mut child = Command::new("ssh-keygen")
        .args(["-q", "-Y", "sign", "-n", NAMESPACE, "-f"])
        .arg(key)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    // This fails only if it has given up, which its status says too.
    let is_written = child
        .stdin
        .take()
        .is_some_and(|mut stdin| stdin.write_all(statement.as_bytes()).is_ok());
    let output = child.wait_with_output()?;
    if !is_written || !output.status.success() {
        return Err(SignError::Refused);
    }
    let armoured = String::from_utf8_lossy(&output.stdout);
    Ok(armoured.replace('\r', ""))
}
