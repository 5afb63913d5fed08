//! Has ssh-agent sign with an Ed25519 key, as RFC 9987 describes.

use std::{
    io::{self, Read, Write},
    path::Path,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Instant,
};

use ssh_key::PublicKey;

const FAILURE: u8 = 5;
const SIGN_REQUEST: u8 = 13;
const SIGN_RESPONSE: u8 = 14;
const NO_FLAGS: [u8; 4] = [0; 4];
const ALGORITHM: &[u8] = b"ssh-ed25519";
/// An Ed25519 signature comes in 88 bytes.
const MAX_ANSWER_BYTES: u32 = 1024;

/// Why text names no key that an agent can sign a log with.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AgentKeyError {
    /// It must not be echoed.
    #[error("it is a private key; add it with `ssh-add`, and give its .pub file")]
    Private,
    /// No key, or several.
    #[error("it doesn't hold one SSH public key; give the key's .pub file")]
    NotOneKey,
    /// A security key signs more than the message, so its signatures are no log's.
    #[error("it is no plain Ed25519 key; make one with `ssh-keygen -t ed25519`")]
    OtherAlgorithm,
}

/// Why an agent gave no signature. Each message goes on from "the agent".
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AgentError {
    /// Nothing listens there, or the connection broke.
    #[error(
        "can't be reached ({0}); start it and add the key with `ssh-add`, and then run `mcp-receipt status` in that shell"
    )]
    Unreachable(#[from] io::Error),
    /// An agent gives the same answer in both cases.
    #[error(
        "is locked or lacks the key; unlock it with `ssh-add -X`, or add the key with `ssh-add`"
    )]
    Refused,
    /// The deadline has passed.
    #[error("is too slow; check that it runs, and add the key without asking for confirmation")]
    Slow,
    /// Its answer is something else.
    #[error("answers with something that is no signature by the key; use another agent")]
    Garbled,
}

/// The Ed25519 key in the text of a `.pub` file.
pub fn agent_key(text: &str) -> Result<[u8; 32], AgentKeyError> {
    if text.contains("PRIVATE KEY-----") {
        return Err(AgentKeyError::Private);
    }
    let mut lines = Vec::from_iter(text.lines().map(str::trim));
    lines.retain(|line| !line.is_empty() && !line.starts_with('#'));
    let [line] = lines[..] else {
        return Err(AgentKeyError::NotOneKey);
    };
    let key = PublicKey::from_openssh(line).map_err(|_| AgentKeyError::NotOneKey)?;
    let point = key.key_data().ed25519();
    Ok(point.ok_or(AgentKeyError::OtherAlgorithm)?.0)
}

/// Asks agents, one request at a time.
///
/// A request has a thread of its own, since neither connecting nor a Windows pipe takes a time limit.
#[derive(Debug, Default)]
pub struct AgentClient {
    /// The request that was given up on. No other starts before it ends, so threads can't pile up.
    overdue: Option<Receiver<io::Result<Vec<u8>>>>,
}

impl AgentClient {
    /// The signature of `message` by `key`, from the agent at `socket`. It is not checked.
    pub fn sign(
        &mut self,
        socket: &Path,
        key: &[u8; 32],
        message: &[u8],
        deadline: Instant,
    ) -> Result<[u8; 64], AgentError> {
        if let Some(overdue) = self.overdue.take()
            && let Err(slow @ AgentError::Slow) = self.wait(overdue, deadline)
        {
            return Err(slow);
        }
        let socket = socket.to_owned();
        let request = sign_request(key, message);
        let (sender, answer) = mpsc::channel();
        let asker = thread::Builder::new().name("receipt-agent".into());
        asker.spawn(move || sender.send(exchange(&socket, &request)))?;
        signature_in(&self.wait(answer, deadline)?)
    }

    fn wait(
        &mut self,
        answer: Receiver<io::Result<Vec<u8>>>,
        deadline: Instant,
    ) -> Result<Vec<u8>, AgentError> {
        match answer.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(answer) => Ok(answer?),
            Err(RecvTimeoutError::Disconnected) => Err(AgentError::Garbled),
            Err(RecvTimeoutError::Timeout) => {
                self.overdue = Some(answer);
                Err(AgentError::Slow)
            }
        }
    }
}

fn sign_request(key: &[u8; 32], message: &[u8]) -> Vec<u8> {
    let parts = [
        &[SIGN_REQUEST][..],
        &typed(key),
        &string(message),
        &NO_FLAGS,
    ];
    string(&parts.concat())
}

fn signature_in(answer: &[u8]) -> Result<[u8; 64], AgentError> {
    match (answer, answer.last_chunk()) {
        ([FAILURE, ..], _) => Err(AgentError::Refused),
        ([SIGN_RESPONSE, rest @ ..], Some(signature)) if rest == typed(signature) => Ok(*signature),
        _ => Err(AgentError::Garbled),
    }
}

/// A key or a signature, after the name of its algorithm.
fn typed(bytes: &[u8]) -> Vec<u8> {
    string(&[string(ALGORITHM), string(bytes)].concat())
}

fn string(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn exchange(socket: &Path, request: &[u8]) -> io::Result<Vec<u8>> {
    let mut agent = connect(socket)?;
    agent.write_all(request)?;
    let mut length = [0; 4];
    agent.read_exact(&mut length)?;
    let mut answer = vec![0; u32::from_be_bytes(length).min(MAX_ANSWER_BYTES) as usize];
    agent.read_exact(&mut answer)?;
    Ok(answer)
}

#[cfg(unix)]
fn connect(socket: &Path) -> io::Result<impl Read + Write> {
    /// A hung agent may have been replaced meanwhile.
    const HANG_UP_AFTER: std::time::Duration = std::time::Duration::from_secs(3);
    let agent = std::os::unix::net::UnixStream::connect(socket)?;
    agent.set_read_timeout(Some(HANG_UP_AFTER))?;
    Ok(agent)
}

#[cfg(not(unix))]
fn connect(pipe: &Path) -> io::Result<impl Read + Write> {
    std::fs::File::options().read(true).write(true).open(pipe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_ed25519_signature_is_taken() {
        let answer = [&[SIGN_RESPONSE][..], &typed(&[7; 64])].concat();
        assert_eq!(signature_in(&answer).unwrap(), [7; 64]);
        assert!(matches!(signature_in(&[FAILURE]), Err(AgentError::Refused)));
        for end in 0..answer.len() {
            assert!(matches!(
                signature_in(&answer[..end]),
                Err(AgentError::Garbled)
            ));
        }
    }
}
