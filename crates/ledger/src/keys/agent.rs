//! A signing key that ssh-agent holds: where that agent is, and how long it is waited for.

use std::{
    env, fs,
    path::{self, Path, PathBuf},
    time::{Duration, Instant},
};

use mcp_receipt_core::{Hash, VerifierKey};
use mcp_receipt_ssh::{AgentClient, AgentError};

use super::private::read_private;
use crate::{Error, disk};

const SHELF: &str = "agents";
const WINDOWS_PIPE: &str = r"\\.\pipe\openssh-ssh-agent";

/// Signing happens under the log's lock, so other writers wait as long. Each signature gets this.
const USUAL_WAIT: Duration = Duration::from_millis(100);
/// Signatures that follow each other share this on top. Time without signing earns it back.
const EXTRA_WAIT: Duration = Duration::from_secs(2);
/// Once an agent has used that up, no process gives it extra for this long.
const DISTRUST: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct AgentKey {
    pub(super) public: VerifierKey,
    /// The file that names the socket, since a host may not pass `SSH_AUTH_SOCK` on.
    memo: PathBuf,
    /// The file whose time says when the agent was last too slow.
    stall: PathBuf,
    client: AgentClient,
    /// When the extra wait that was used is earned back.
    rested: Instant,
}

impl AgentKey {
    pub(super) fn new(home: &Path, public: VerifierKey) -> Self {
        let stem = home.join(SHELF).join(Hash::of(public.as_bytes()).short());
        Self {
            public,
            memo: stem.with_extension("socket"),
            stall: stem.with_extension("stalled"),
            client: AgentClient::default(),
            rested: Instant::now(),
        }
    }

    /// Where the key was last found.
    pub(super) fn socket(&self) -> Result<Option<PathBuf>, Error> {
        Ok(read_private(&self.memo)?.map(|line| line.as_str().into()))
    }

    pub(super) fn sign(&mut self, message: &[u8]) -> Result<[u8; 64], Error> {
        let remembered = self.socket()?;
        let signed = match &remembered {
            Some(socket) => self.ask(socket, message),
            None => return self.sign_as_environment_says(message),
        };
        match signed {
            // After a new login, the agent has another socket.
            Err(error) if !matches!(error, AgentError::Slow) && named_socket() != remembered => {
                self.sign_as_environment_says(message)
                    .map_err(|_| error.into())
            }
            signed => Ok(signed?),
        }
    }

    /// Asks the agent that this process's environment names, and remembers it if it signs.
    pub(super) fn sign_as_environment_says(&mut self, message: &[u8]) -> Result<[u8; 64], Error> {
        let socket = named_socket().ok_or(Error::NoAgent)?;
        let signature = self.ask(&socket, message)?;
        disk::replace(&self.memo, format!("{}\n", socket.display()).as_bytes())?;
        Ok(signature)
    }

    fn ask(&mut self, socket: &Path, message: &[u8]) -> Result<[u8; 64], AgentError> {
        let start = Instant::now();
        let is_distrusted = self.has_stalled_lately();
        let used = self.rested.saturating_duration_since(start);
        let extra = if is_distrusted {
            Duration::ZERO
        } else {
            EXTRA_WAIT.saturating_sub(used)
        };
        let deadline = start + USUAL_WAIT + extra;
        let signed = self
            .client
            .sign(socket, self.public.as_bytes(), message, deadline);
        self.rested = Instant::now() + (used + start.elapsed()).saturating_sub(USUAL_WAIT);

        if matches!(signed, Err(AgentError::Slow)) && !is_distrusted {
            // Without it, each other writer finds out for itself.
            let _ = fs::write(&self.stall, "\n");
        }
        let signature = signed?;
        // A wrong signature would damage the log.
        if !self.public.verifies(message, &signature) {
            return Err(AgentError::Garbled);
        }
        Ok(signature)
    }

    fn has_stalled_lately(&self) -> bool {
        let stalled = fs::metadata(&self.stall).and_then(|file| file.modified());
        stalled.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < DISTRUST))
    }
}

fn named_socket() -> Option<PathBuf> {
    let named = env::var_os("SSH_AUTH_SOCK").and_then(|socket| path::absolute(socket).ok());
    named.or(cfg!(windows).then(|| WINDOWS_PIPE.into()))
}
