use std::{
    env, fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use etcetera::BaseStrategy;
use mcp_receipt_core::{Report, Signer, State, Store, VerifierKey};
use mcp_receipt_ledger::{KeyRing, Ledger, LogFile, Recovered, Secret, SyncMode};
use mcp_receipt_text::saved;

use crate::{Error, signer::CheckedSigner};

const TRUSTED: &str = "trusted";
pub(crate) const RETIRED: &str = "retired";

/// The folder that holds the signing key, the default log, the trusted keys, and the last
/// checkpoint of each log. It is made when something is first written.
#[derive(Clone, Debug)]
pub struct Home {
    folder: PathBuf,
    signer: Option<Arc<CheckedSigner>>,
}

impl Home {
    /// `$MCP_RECEIPT_HOME`, or else `mcp-receipt` in the platform's data folder.
    pub fn from_env() -> Result<Self, Error> {
        if let Some(folder) = env::var_os("MCP_RECEIPT_HOME").filter(|folder| !folder.is_empty()) {
            return Ok(Self::at(folder));
        }
        let platform =
            etcetera::base_strategy::choose_native_strategy().map_err(|_| Error::NoHome)?;
        Ok(Self::at(platform.data_dir().join("mcp-receipt")))
    }

    /// The home in `folder`.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            signer: None,
        }
    }

    /// Has `signer` sign its logs, in place of the home's key, and trusts those logs. The home's key
    /// still issues grants. Each signature is checked, so a faulty signer can't damage a log.
    #[must_use]
    pub fn signed_by(self, signer: Arc<dyn Signer>) -> Self {
        Self {
            signer: Some(CheckedSigner::around(signer)),
            ..self
        }
    }

    pub(crate) fn log_signer(&self) -> Arc<dyn Signer> {
        match &self.signer {
            Some(own) => own.clone(),
            None => Arc::new(self.keys()),
        }
    }

    /// The keys whose logs it trusts.
    pub(crate) fn log_keys(&self) -> Result<Vec<VerifierKey>, Error> {
        let own = self.signer.as_ref().map(|own| own.key()).transpose();
        let own = own.map_err(mcp_receipt_ledger::Error::from)?;
        Ok(self.trusted()?.into_iter().chain(own).collect())
    }

    pub(crate) fn at_or_from_env(folder: Option<PathBuf>) -> Result<Self, Error> {
        folder.map_or_else(Self::from_env, |folder| Ok(Self::at(folder)))
    }

    /// The log that is used when none is named.
    pub fn default_log(&self) -> PathBuf {
        self.folder.join("log.cbor")
    }

    /// The public half of the signing key, which is made on first use.
    pub fn key(&self) -> Result<VerifierKey, Error> {
        Ok(self.keys().current()?)
    }

    /// Where the signing key was last found, if ssh-agent holds it.
    pub fn agent_socket(&self) -> Result<Option<PathBuf>, Error> {
        Ok(self.keys().agent_socket()?)
    }

    /// Fails if the home has a key that can't sign now. An agent that has moved is found again.
    pub fn check_key(&self) -> Result<(), Error> {
        match self.keys().existing()? {
            Some(key) => Ok(self.keys().check_holds(&key)?),
            None => Ok(()),
        }
    }

    /// The store behind [`open`](Self::open), to use a file with a signer of your own.
    pub fn file_store(&self, log: &Path) -> Result<Box<dyn Store>, Error> {
        Ok(self.locate(log)?.store()?)
    }

    /// Verifies a whole log, and does what it takes for writers to accept it again.
    pub fn recover(&self, log: &Path) -> Result<Recovered, Error> {
        let file = self.locate_for_reading(log)?;
        self.refuse_archive(&file)?;
        let recover = || file.recover(self.log_signer(), Secret::at(&self.folder)?);
        self.keys()
            .while_steady(recover)
            .map_err(Error::in_log(file.path()))
    }

    /// Trusts logs that `key` signed. Returns the file to delete to take that back.
    pub fn trust(&self, key: &VerifierKey) -> Result<PathBuf, Error> {
        Ok(self.keys().shelve(TRUSTED, key)?)
    }

    /// Whether `key` was once this home's own.
    pub fn has_retired(&self, key: &VerifierKey) -> bool {
        self.shelved(RETIRED).is_ok_and(|keys| keys.contains(key))
    }

    /// Whether `key` is this home's own, or once was.
    pub(crate) fn has_held(&self, key: &VerifierKey) -> bool {
        self.keys()
            .existing()
            .is_ok_and(|own| own.as_ref() == Some(key))
            || self.has_retired(key)
    }

    /// Fails with what would keep this home's writers from going on with the log that `report` is
    /// about, beyond damage. It writes nothing, and passes a log that this home doesn't write.
    pub fn check_writable(&self, log: &Path, report: &Report) -> Result<(), Error> {
        let file = self.locate(log)?;
        if !file.is_in_use() {
            return Ok(());
        }
        let Some(key) = report.keys.last() else {
            return Ok(());
        };
        Secret::existing(&self.folder)?;
        file.check_not_stopped()
            .and_then(|()| file.check_not_stuck())
            .and_then(|()| self.keys().check_holds(key))
            .map_err(Error::in_log(file.path()))
    }

    /// The home's own key, if it has one, and those that it trusts.
    pub(crate) fn trusted(&self) -> Result<Vec<VerifierKey>, Error> {
        Ok(self
            .keys()
            .existing()?
            .into_iter()
            .chain(self.shelved(TRUSTED)?)
            .collect())
    }

    /// Where it is. It may not exist yet.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn bytecode_cache(&self) -> PathBuf {
        self.folder.join("pycache")
    }

    fn shelved(&self, shelf: &str) -> Result<Vec<VerifierKey>, Error> {
        let files = self.shelf(shelf, "vkey")?;
        Ok(files
            .iter()
            .map(|file| saved::keys(file))
            .collect::<Result<Vec<_>, _>>()?
            .concat())
    }

    /// The files with this extension in one of the home's folders, sorted.
    pub(crate) fn shelf(&self, shelf: &str, extension: &str) -> Result<Vec<PathBuf>, Error> {
        let folder = self.folder.join(shelf);
        if !folder.is_dir() {
            return Ok(Vec::new());
        }
        let listed =
            fs::read_dir(&folder).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
        let mut files: Vec<PathBuf> = listed.map_err(|error| Error::file(&folder, error))?;
        files.retain(|file| file.extension().is_some_and(|own| own == extension));
        files.sort();
        Ok(files)
    }

    /// Whether this home wrote a log at that very path. To write to a copy would fork it.
    pub(crate) fn has_written(&self, log: &Path) -> Result<bool, Error> {
        Ok(self
            .locate(log)?
            .remembered()
            .map_err(Error::in_log(log))?
            .is_some())
    }

    pub(crate) fn insist_on_own(&self, log: &Path) -> Result<(), Error> {
        if self.has_written(log)? {
            return Ok(());
        }
        Err(Error::file(
            log,
            "this home has written no log there; name the log itself, not a copy",
        ))
    }

    pub(crate) fn locate(&self, log: &Path) -> Result<LogFile, Error> {
        Ok(LogFile::locate(log, &self.memory())?)
    }

    pub(crate) fn ledger(
        &self,
        first: State,
        file: &LogFile,
        mode: SyncMode,
    ) -> Result<Ledger, mcp_receipt_ledger::Error> {
        let log = file.clone();
        // Under approvers, a successor's own word for what was accepted counts for nothing.
        let first_state = move || match first.drift().has_approvers() {
            true => log.inherited(&first),
            false => Ok(first.clone()),
        };
        Ledger::open_from(
            Box::new(first_state),
            file.store()?,
            self.log_signer(),
            Secret::at(&self.folder)?,
            mode,
        )
    }

    pub(crate) fn keys(&self) -> KeyRing {
        KeyRing::at(&self.folder)
    }

    pub(crate) fn memory(&self) -> PathBuf {
        self.folder.join("logs")
    }
}
