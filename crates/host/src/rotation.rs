//! Hands a home's logs to a new signing key.

use std::path::{Path, PathBuf};

use mcp_receipt_core::{State, VerifierKey};
use mcp_receipt_ledger::{Error as LedgerError, LogFile, Rotation, SyncMode};
use mcp_receipt_text::saved;

use crate::{Error, Home, home::RETIRED};

/// What [`Home::rotate_key`] did.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rotated {
    /// The key that signs from now on.
    pub key: VerifierKey,
    /// The logs that were handed over to it.
    pub logs: Vec<PathBuf>,
    /// The logs that are missing or damaged, and so stay with the old key.
    pub skipped: Vec<(PathBuf, Error)>,
}

impl Home {
    /// Hands every log of this home to a new key, and destroys the old one.
    ///
    /// If a sound log can't be written, both keys are kept, and a second call finishes the job.
    pub fn rotate_key(&self) -> Result<Rotated, Error> {
        self.rotate(|| self.keys().begin_rotation())
    }

    /// The same, to the Ed25519 key in this `.pub` file, which the agent at `SSH_AUTH_SOCK` must
    /// hold. The home is left with no private signing key, and remembers that socket.
    pub fn rotate_key_to_agent(&self, public_key: &Path) -> Result<Rotated, Error> {
        let key = mcp_receipt_ssh::agent_key(&saved::text(public_key)?)
            .map_err(|error| Error::file(public_key, error))?;
        self.rotate(|| self.keys().begin_rotation_to_agent(&key))
    }

    fn rotate(&self, begin: impl Fn() -> Result<Rotation, LedgerError>) -> Result<Rotated, Error> {
        loop {
            let rotation = begin()?;
            let is_as_asked = rotation.is_as_asked;
            let rotated = self.hand_over(rotation)?;
            if is_as_asked {
                return Ok(rotated);
            }
        }
    }

    fn hand_over(&self, rotation: Rotation) -> Result<Rotated, Error> {
        let mut rotated = Rotated {
            key: rotation.new.clone(),
            logs: Vec::new(),
            skipped: Vec::new(),
        };
        for file in self.own_logs()? {
            let path = file.path().to_owned();
            if !path.exists() {
                rotated
                    .skipped
                    .push((path.clone(), Error::file(&path, "it is missing")));
                continue;
            }
            let handed_over = self
                .ledger(State::default(), &file, SyncMode::Always)
                .and_then(|ledger| ledger.rotate(&rotation.new));
            match handed_over.map_err(Error::in_log(file.path())) {
                Ok(()) => rotated.logs.push(path),
                Err(error @ (Error::NeedsRecovery { .. } | Error::File { .. })) => {
                    rotated.skipped.push((path, error))
                }
                Err(error) => {
                    let next_step = "both keys are kept, so mend that and rotate again";
                    return Err(Error::Request(format!("{error}; {next_step}")));
                }
            }
        }
        if rotation.old != rotation.new {
            self.keys().shelve(RETIRED, &rotation.old)?;
        }
        rotation.finish()?;
        Ok(rotated)
    }

    fn own_logs(&self) -> Result<Vec<LogFile>, Error> {
        let mut files = LogFile::all(&self.memory())?;
        // The home may have been moved, or have lost its memory.
        let default = self.locate(&self.default_log())?;
        if default.path().exists() && matches!(default.remembered(), Ok(None)) {
            files.push(default);
        }
        Ok(files)
    }
}
