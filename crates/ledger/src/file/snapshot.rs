//! Reads a log that may be written to meanwhile.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
};

use mcp_receipt_core::Checkpoint;

use super::{LogFile, lock::Shared};
use crate::{Error, disk};

/// A log as it stood between two appends. Taking one writes nothing.
#[derive(Debug)]
pub struct Snapshot {
    file: File,
    length: Option<u64>,
    remembered: Option<Checkpoint>,
    source: LogFile,
}

impl LogFile {
    /// Opens the log for reading, with the checkpoint that was remembered at the same moment.
    pub fn snapshot(&self) -> Result<Snapshot, Error> {
        // A writer may have been suspended, so without the lock it is read anyway.
        let _lock = Shared::take(&self.lock_path(), &self.real);
        let remembered = self.remembered()?;
        let file = match (disk::open(&self.given), &remembered) {
            (Err(error), Some(remembered)) if error.kind() == io::ErrorKind::NotFound => {
                return Err(Error::NeedsRecovery(crate::writer::missing(remembered)));
            }
            (opened, _) => opened?,
        };
        let metadata = file.metadata()?;
        Ok(Snapshot {
            file,
            length: metadata.is_file().then_some(metadata.len()),
            remembered,
            source: self.clone(),
        })
    }
}

impl Snapshot {
    /// The log's length in bytes; none for a pipe.
    pub fn length(&self) -> Option<u64> {
        self.length
    }

    /// The checkpoint that the log must agree with.
    pub fn remembered(&self) -> Option<&Checkpoint> {
        self.remembered.as_ref()
    }

    /// The log's bytes from `offset` on.
    pub fn read_from(&self, offset: u64) -> io::Result<impl Read + '_> {
        if self.length.is_some() {
            (&self.file).seek(SeekFrom::Start(offset))?;
        }
        Ok((&self.file).take(
            self.length
                .map_or(u64::MAX, |length| length.saturating_sub(offset)),
        ))
    }

    /// Whether the file has another length now.
    pub fn is_stale(&self) -> bool {
        self.length
            .zip(self.file.metadata().ok())
            .is_some_and(|(length, now)| length != now.len())
    }

    /// Syncs a log that has writers. Call it before showing anyone a note from the log: a crash
    /// that lost the note's entry would make the log contradict it.
    pub fn make_durable(&self) -> Result<(), Error> {
        if !self.source.lock_path().exists() {
            return Ok(());
        }
        self.source.check_not_stopped()?;
        // Windows syncs only what is open for writing.
        let path = &self.source.real;
        let sync = || {
            File::options()
                .read(true)
                .write(cfg!(windows))
                .open(path)?
                .sync_data()
        };
        match disk::step("sync", path, sync) {
            // Read-only media hold nothing unsynced.
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::InvalidInput | io::ErrorKind::ReadOnlyFilesystem
                ) =>
            {
                Ok(())
            }
            other => Ok(other?),
        }
    }
}
