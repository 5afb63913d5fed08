use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use mcp_receipt_ledger::{Error as LedgerError, Ledger, Page, SyncMode};
use mcp_receipt_text as text;

use crate::{Error, Home, Server, Session, SessionOptions};

/// A log that is open for writing. Clones share it, as may other processes.
#[derive(Clone)]
pub struct Log {
    ledger: Arc<Ledger>,
    /// None in a store of the host's own.
    path: Option<PathBuf>,
    is_default: bool,
    home: Home,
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

    pub(crate) fn write<T>(
        &self,
        fill: impl FnOnce(&mut Page<'_, '_>) -> Result<T, LedgerError>,
    ) -> Result<T, Error> {
        self.ledger.write(fill).map_err(|error| self.explain(error))
    }

    /// What a refusal says about approving the server `name`.
    pub(crate) fn advice(&self, name: &str) -> String {
        let review = text::review_command(self.unless_default());
        let approve = text::approve_command(name, self.unless_default(), None);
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

    /// The log's path, unless commands find it without being told.
    pub fn unless_default(&self) -> Option<&Path> {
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
        self.ledger
            .checkpoint()
            .map_err(|error| self.explain(error))
    }
}
