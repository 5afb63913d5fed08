//! Follows a log as it grows.

use std::{
    collections::VecDeque,
    mem,
    path::{Path, PathBuf},
};

use mcp_receipt_core::{Checkpoint, Ending, ReadError, State, VerifiedEntry, drift::Drift};
use mcp_receipt_ledger::{LogFile, Snapshot};

use crate::{
    Error, Home, Source, VerifyOptions,
    reading::{against_memory, read_options},
};

/// Reads a log's verified entries, and those that are added later. It doesn't judge the signer.
#[derive(Debug)]
pub struct Reader {
    file: LogFile,
    state: State,
    /// The logs that go on from this file.
    later: VecDeque<LogFile>,
}

impl Home {
    /// Starts to read a log from its first entry.
    pub fn read(&self, log: &Path) -> Result<Reader, Error> {
        if self.is_excerpt(log) {
            return Err(Error::only_part(log));
        }
        Ok(Reader {
            file: self.locate_for_reading(log)?,
            state: State::default(),
            later: VecDeque::new(),
        })
    }

    /// The same from the first entry of its oldest archive. Each log of the series counts its entries from 0.
    pub fn read_series(&self, log: &Path) -> Result<Reader, Error> {
        let mut reader = self.read(log)?;
        reader.go_back_to(reader.file.archives()?)?;
        Ok(reader)
    }

    /// Passes on the entries that a log has now, as [`Reader::poll`] does.
    pub(crate) fn read_to_end(
        &self,
        log: &Source,
        visit: impl FnMut(&VerifiedEntry<'_>),
    ) -> Result<(), Error> {
        match &log.stored {
            None => self.read(log)?.poll(visit),
            Some(stored) => {
                let options = read_options(&VerifyOptions::default());
                insist_on_sound(log, State::default().read(stored.bytes(), &options, visit))
            }
        }
    }

    /// The latest checkpoint of a sound log, synced and so safe to hand out, and how many entries follow it.
    pub fn checkpoint(&self, log: &Path) -> Result<(Checkpoint, u64), Error> {
        let mut reader = self.read(log)?;
        reader.poll(|_| {})?;
        let latest = reader
            .state
            .checkpoint()
            .ok_or_else(|| Error::file(log, "it has no checkpoint yet"))?;
        Ok((latest.clone(), reader.state.entries() - latest.size() - 1))
    }
}

impl Reader {
    pub(crate) fn drift(&self) -> &Drift {
        self.state.drift()
    }

    /// Passes on the entries that are new since the last call, up to an unfinished tail or to
    /// damage, which is an error. They are synced first, since they may hold notes.
    ///
    /// If the log is archived, it goes on with the successor's genesis.
    pub fn poll(&mut self, mut visit: impl FnMut(&VerifiedEntry<'_>)) -> Result<(), Error> {
        loop {
            if !self.poll_file(&mut visit)? {
                self.find_archive()?;
                continue;
            }
            let Some(next) = self.later.pop_front() else {
                return Ok(());
            };
            self.file = next;
            self.state = State::default();
        }
    }

    /// Returns false if the file is not the one that was read so far.
    fn poll_file(&mut self, visit: impl FnMut(&VerifiedEntry<'_>)) -> Result<bool, Error> {
        let log = self.file.path();
        let snapshot = self.file.snapshot().map_err(Error::in_log(log))?;
        let mut options = against_memory(&snapshot, &VerifyOptions::default());
        if self.state.entries() > 0 {
            if !self.still_has_last_entry(&snapshot) {
                return Ok(false);
            }
            if snapshot.length() == Some(self.state.length()) {
                return Ok(true);
            }
            // What is remembered may lag behind what was read already.
            options.held.clear();
        }
        snapshot.make_durable().map_err(Error::in_log(log))?;
        let source = snapshot
            .read_from(self.state.length())
            .map_err(ReadError::Io);
        let ending = source.and_then(|source| self.state.read(source, &options, visit));
        insist_on_sound(log, ending).map(|()| true)
    }

    /// Turns to the archive that the log has become.
    fn find_archive(&mut self) -> Result<(), Error> {
        let mut archives = self.file.archives()?;
        let is_ours = |path: &PathBuf| {
            let snapshot = self.file.beside(path).and_then(|file| file.snapshot());
            snapshot.is_ok_and(|snapshot| self.still_has_last_entry(&snapshot))
        };
        let Some(ours) = archives.iter().position(is_ours) else {
            let why = "it was cut or replaced while it was being read";
            return Err(Error::file(self.file.path(), why));
        };
        self.go_back_to(archives.split_off(ours))
    }

    /// Reads these before the present file.
    fn go_back_to(&mut self, archives: Vec<PathBuf>) -> Result<(), Error> {
        for path in archives.iter().rev() {
            let earlier = self.file.beside(path)?;
            self.later.push_front(mem::replace(&mut self.file, earlier));
        }
        Ok(())
    }

    fn still_has_last_entry(&self, snapshot: &Snapshot) -> bool {
        let [_, last] = self.state.landmarks();
        snapshot
            .read_from(last.offset)
            .and_then(|source| last.starts(source))
            .unwrap_or(false)
    }
}

fn insist_on_sound(log: &Path, read: Result<Ending, ReadError>) -> Result<(), Error> {
    match read.map_err(|error| Error::file(log, error))? {
        Ending::Complete | Ending::Unfinished(_) => Ok(()),
        Ending::Hole(problem) | Ending::Damaged(problem) => Err(Error::Damaged {
            log: log.to_owned(),
            problem,
        }),
    }
}
