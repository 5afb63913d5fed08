//! A log and its archives.

use std::path::{Path, PathBuf};

use mcp_receipt_core::Period;
use mcp_receipt_ledger::{Archived, LogFile, Secret};

use crate::{Error, Home, VerifyOptions, reading::genesis_of};

impl Home {
    /// Closes `log`, which stays beside it under a numbered name, and starts a successor with all its
    /// standings. Open logs and running sessions go on in that one, in any process.
    ///
    /// ```
    /// use mcp_receipt_host::{Home, SyncMode};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// let home = Home::at(folder.path());
    /// let log = home.open(&home.default_log(), SyncMode::Always)?;
    /// let archived = home.archive(&home.default_log())?;
    /// assert_eq!(home.archives(&home.default_log()), [archived.path]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn archive(&self, log: &Path) -> Result<Archived, Error> {
        let file = self.locate_for_reading(log)?;
        self.insist_on_own(log)?;
        self.refuse_archive(&file)?;
        let archive = || file.archive(self.log_signer(), Secret::at(self.folder())?);
        self.keys()
            .while_steady(archive)
            .map_err(Error::in_log(file.path()))
    }

    /// The archives that lie beside `log`, oldest first, going by their names.
    /// [`verify_set`](Self::verify_set) says whether they lead up to it.
    pub fn archives(&self, log: &Path) -> Vec<PathBuf> {
        // Whoever then reads the log hears that its predecessor is missing, or of the failure itself.
        let listed = self.locate(log).and_then(|file| Ok(file.archives()?));
        listed.unwrap_or_default()
    }

    /// Those of `log` and its archives that `period` may lie in, oldest first. There is at least one.
    pub fn logs_of_period(&self, log: &Path, period: Period) -> Vec<PathBuf> {
        let mut logs = self.archives(log);
        if logs.is_empty() {
            return vec![log.to_owned()];
        }
        logs.push(log.to_owned());
        // Each log ends when the next begins. A log whose start can't be read may hold anything.
        let start_of = |log: &PathBuf| Some(genesis_of(&log.into())?.time);
        let starts = Vec::from_iter(logs[1..].iter().map(start_of));
        let is_before = |start: &&Option<u64>| start.is_some() && **start < period.since;
        let is_after = |start: &&Option<u64>| period.until.is_some() && **start > period.until;
        let first = starts.iter().take_while(is_before).count();
        let last = starts.len() - starts.iter().rev().take_while(is_after).count();
        logs.drain(first..=last.max(first)).collect()
    }

    pub(crate) fn refuse_archive(&self, file: &LogFile) -> Result<(), Error> {
        if file.is_archive() || self.is_moved_archive(file) {
            let why = "it is an archive, and so closed; name the log that took its place";
            return Err(Error::file(file.path(), why));
        }
        Ok(())
    }

    /// A log in use may end in the same way, if `archive` was killed, but then it is remembered.
    fn is_moved_archive(&self, file: &LogFile) -> bool {
        let is_unknown = file.path().is_file() && matches!(file.remembered(), Ok(None));
        let verify = || self.verify(file.path(), &VerifyOptions::default(), |_| {});
        is_unknown && verify().is_ok_and(|report| report.successor.is_some())
    }
}
