use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use mcp_receipt_core::{Hash, body::Approval, drift::Finding};
use mcp_receipt_identity::Identity;
use mcp_receipt_ledger::{Error as LedgerError, Ledger, Page, SyncMode};

use crate::{Error, Home, Session, SessionOptions, text};

/// A log that is open for writing. Clones share it, as may other processes.
#[derive(Clone)]
pub struct Log {
    ledger: Arc<Ledger>,
    path: PathBuf,
    is_default: bool,
    home: Home,
}

/// What [`Log::approve`] accepted.
#[derive(Debug)]
#[non_exhaustive]
pub struct Approved {
    /// The changes.
    pub findings: Vec<Finding>,
    /// The code that was first seen under the name, unless it had been approved before.
    pub baselines: Vec<Hash>,
}

impl Log {
    pub(crate) fn new(ledger: Ledger, path: &Path, home: &Home) -> Self {
        let is_default =
            std::path::absolute(home.default_log()).is_ok_and(|default| default == path);
        Self { ledger: Arc::new(ledger), path: path.to_owned(), is_default, home: home.clone() }
    }

    /// The log's absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Records the start of a run of `server`. Start it with [`Session::command`].
    pub fn session(&self, server: Identity, options: SessionOptions) -> Result<Session, Error> {
        Session::begin(self, server, options)
    }

    /// The shell command that shows this log's drift.
    pub fn review_command(&self) -> String {
        let log = self
            .unless_default()
            .map(|log| format!(" {}", text::shell_word(&log.to_string_lossy())));
        format!("mcp-receipt drift{}", log.unwrap_or_default())
    }

    /// The shell command that approves the server `name` in this log.
    pub fn approve_command(&self, name: &str, through: Option<u64>) -> String {
        text::approve_command(name, self.unless_default(), through)
    }

    /// Accepts all that the log saw of the server `name`, up to the entry `through` or else up
    /// to now, its first code included. If none of that awaits approval, nothing is written.
    pub fn approve(
        &self,
        name: &str,
        through: Option<u64>,
        by: &str,
        reason: Option<&str>,
    ) -> Result<Approved, Error> {
        let approved = self.write(|page| {
            let last = page.next_seq() - 1;
            let through = through.unwrap_or(last);
            if through > last {
                return Ok(Err(Error::Request(format!(
                    "the log ends at entry {last}, so it can't be approved through {through}"
                ))));
            }
            let Some(server) = page.drift().servers().get(name) else {
                return Ok(Err(Error::unknown_server(name, page.drift())));
            };
            let baselines = server.codes.iter().filter(|(_, code)| {
                code.replaced.is_none() && code.seq <= through && !server.has_approved(code)
            });
            let baselines: Vec<Hash> = baselines.map(|(digest, _)| *digest).collect();
            let mut findings = page.drift().findings();
            findings.retain(|finding| {
                finding.server == name && !finding.approved && finding.seq <= through
            });
            if !(findings.is_empty() && baselines.is_empty()) {
                page.push(&Approval {
                    name: name.to_owned(),
                    through,
                    by: by.to_owned(),
                    reason: reason.map(str::to_owned),
                })?;
            }
            // One that reaches past `through` is accepted only in part.
            findings.retain(|finding| finding.through <= through);
            findings.iter_mut().for_each(|finding| finding.approved = true);
            Ok(Ok(Approved { findings, baselines }))
        })?;
        self.checkpoint()?;
        approved
    }

    pub(crate) fn write<T>(
        &self,
        fill: impl FnOnce(&mut Page<'_, '_>) -> Result<T, LedgerError>,
    ) -> Result<T, Error> {
        self.ledger.write(fill).map_err(Error::in_log(&self.path))
    }

    fn unless_default(&self) -> Option<&Path> {
        Some(self.path()).filter(|_| !self.is_default)
    }

    pub(crate) fn mode(&self) -> SyncMode {
        self.ledger.mode()
    }

    pub(crate) fn home(&self) -> &Home {
        &self.home
    }

    pub(crate) fn settle(&self) -> Result<(), Error> {
        self.ledger.settle().map_err(Error::in_log(&self.path))
    }

    pub(crate) fn checkpoint(&self) -> Result<(), Error> {
        self.ledger.checkpoint().map_err(Error::in_log(&self.path))
    }
}
