use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use mcp_receipt_core::{Hash, body::Approval, drift::Finding};
use mcp_receipt_ledger::{Error as LedgerError, Ledger, Page, SyncMode};

use crate::{Error, Home, Server, Session, SessionOptions, text};

/// A log that is open for writing. Clones share it, as may other processes.
#[derive(Clone)]
pub struct Log {
    ledger: Arc<Ledger>,
    /// None in a store of the host's own.
    path: Option<PathBuf>,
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
    pub(crate) fn new(ledger: Ledger, path: Option<&Path>, home: &Home) -> Self {
        let is_default =
            std::path::absolute(home.default_log()).is_ok_and(|default| Some(&*default) == path);
        Self {
            ledger: Arc::new(ledger),
            path: path.map(Path::to_owned),
            is_default,
            home: home.clone(),
        }
    }

    /// The log's absolute path, if it is a file.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Records the start of a run of `server`. Start it with [`Session::command`].
    pub fn session(
        &self,
        server: impl Into<Server>,
        options: SessionOptions,
    ) -> Result<Session, Error> {
        Session::begin(self, server.into(), options)
    }

    /// The shell command that shows this log's drift.
    #[doc(hidden)]
    pub fn review_command(&self) -> String {
        let log = self
            .unless_default()
            .map(|log| format!(" {}", text::shell_word(&log.to_string_lossy())));
        format!("mcp-receipt drift{}", log.unwrap_or_default())
    }

    /// The shell command that approves the server `name` in this log.
    #[doc(hidden)]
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
        self.ledger.write(fill).map_err(|error| self.explain(error))
    }

    /// What a refusal says about approving the server `name`.
    pub(crate) fn advice(&self, name: &str) -> String {
        let (review, approve) = (self.review_command(), self.approve_command(name, None));
        match self.path {
            Some(_) => format!(
                "The user can review the change with `{review}`, accept it with `{approve}`, and then restart the server."
            ),
            None => "The operator can approve the change, and then start a new session.".to_owned(),
        }
    }

    fn explain(&self, error: LedgerError) -> Error {
        match &self.path {
            Some(path) => Error::in_log(path)(error),
            None => error.into(),
        }
    }

    fn unless_default(&self) -> Option<&Path> {
        self.path().filter(|_| !self.is_default)
    }

    pub(crate) fn mode(&self) -> SyncMode {
        self.ledger.mode()
    }

    pub(crate) fn home(&self) -> &Home {
        &self.home
    }

    pub(crate) fn settle(&self) -> Result<(), Error> {
        self.ledger.settle().map_err(|error| self.explain(error))
    }

    pub(crate) fn checkpoint(&self) -> Result<(), Error> {
        self.ledger.checkpoint().map_err(|error| self.explain(error))
    }
}
