use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use mcp_receipt_core::{
    DraftError, Fault, Malformed,
    body::{self, Approval, Definition},
    drift::Finding,
};
use mcp_receipt_identity::Identity;
use mcp_receipt_ledger::{Error as LedgerError, Ledger, Page, SyncMode};

use crate::{Error, Session};

const MAX_NAME_BYTES: usize = 1024;

/// A log that is open for writing. Clones share it, as may other processes.
#[derive(Clone)]
pub struct Log {
    ledger: Arc<Ledger>,
    path: PathBuf,
}

impl Log {
    pub(crate) fn new(ledger: Ledger, path: &Path) -> Self {
        Self { ledger: Arc::new(ledger), path: path.to_owned() }
    }

    /// Records the start of a run of `server`, which is followed under `name`.
    pub fn session(&self, name: &str, server: &Identity) -> Result<Session, Error> {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(Error::Request(format!("a server's name has 1 to {MAX_NAME_BYTES} bytes")));
        }
        let digest = server.manifest.digest();
        let session = body::Session {
            name: name.to_owned(),
            server: digest,
            partial: server.partial.clone(),
            unsynced: self.ledger.mode() == SyncMode::Never,
        };
        let seq = self.write(|page| {
            if page.drift().manifest(&digest).is_none() {
                match page.push(&Definition { code: server.manifest.clone() }) {
                    // Its digest, in the session's entry, then stands for it.
                    Err(LedgerError::Draft(DraftError::Invalid(Fault::Encoding(
                        Malformed::TooLarge,
                    )))) => {}
                    other => drop(other?),
                }
            }
            page.push(&session)
        })?;
        let drift = self.write(|page| Ok(page.drift().code_finding(name, &digest)))?;
        Ok(Session::new(self.clone(), seq, digest, drift.filter(|finding| !finding.approved)))
    }

    /// Accepts all that the log saw of the server `name`, up to the entry `through` or else up
    /// to now. Returns the findings that this approves; if there are none, nothing is written.
    pub fn approve(
        &self,
        name: &str,
        through: Option<u64>,
        by: &str,
        reason: Option<&str>,
    ) -> Result<Vec<Finding>, Error> {
        let approved = self.write(|page| {
            let last = page.next_seq() - 1;
            let through = through.unwrap_or(last);
            if through > last {
                return Ok(Err(format!(
                    "the log ends at entry {last}, so it can't be approved through {through}"
                )));
            }
            if !page.drift().servers().contains_key(name) {
                let known: Vec<&str> = page.drift().servers().keys().map(String::as_str).collect();
                return Ok(Err(format!(
                    "the log has seen no server named `{name}`; it knows: {}",
                    known.join(", ")
                )));
            }
            let mut findings = page.drift().findings();
            findings.retain(|finding| {
                finding.server == name && !finding.approved && finding.seq <= through
            });
            if !findings.is_empty() {
                page.push(&Approval {
                    name: name.to_owned(),
                    through,
                    by: by.to_owned(),
                    reason: reason.map(str::to_owned),
                })?;
            }
            findings.iter_mut().for_each(|finding| finding.approved = true);
            Ok(Ok(findings))
        })?;
        self.checkpoint()?;
        approved.map_err(Error::Request)
    }

    pub(crate) fn write<T>(
        &self,
        fill: impl FnOnce(&mut Page<'_, '_>) -> Result<T, LedgerError>,
    ) -> Result<T, Error> {
        self.ledger.write(fill).map_err(Error::in_log(&self.path))
    }

    pub(crate) fn settle(&self) -> Result<(), Error> {
        self.ledger.settle().map_err(Error::in_log(&self.path))
    }

    pub(crate) fn checkpoint(&self) -> Result<(), Error> {
        self.ledger.checkpoint().map_err(Error::in_log(&self.path))
    }
}
