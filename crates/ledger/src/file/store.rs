//! The [`Store`] of a log in a file.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use mcp_receipt_core::{Hash, Memo, Store, body::Recovery};
use parking_lot::Mutex;
use same_file::Handle;

use super::{
    LogFile,
    lock::WriteLock,
    system::{self, Stamp, length_at},
};
use crate::{
    Error, disk,
    writer::{are_of_one_series, head_of},
};

/// Only a writer that has much to catch up with reads so much at once.
const LONG_READ_BYTES: usize = 128 << 10;

pub(super) struct FileStore {
    file: LogFile,
    lock_path: PathBuf,
    /// Empty, unless a sync failed: a length can be set even on a full disk.
    lock: Mutex<WriteLock>,
    /// Opened once the log has its genesis.
    log: Mutex<Option<Arc<Handle>>>,
    /// The remembered checkpoint, as long as its files are the same.
    checkpoint: Mutex<(Vec<Stamp>, Option<Vec<u8>>)>,
    stopped: AtomicBool,
    /// Set by `recover`, which alone may work on a stopped log.
    pub(super) overrides_stop: bool,
}

impl FileStore {
    pub(super) fn open(file: LogFile) -> io::Result<Self> {
        if fs::metadata(&file.real).is_ok_and(|metadata| !metadata.is_file()) {
            return Err(io::Error::other(format!(
                "{} is not a regular file",
                file.real.display()
            )));
        }
        disk::create_folder(disk::parent(&file.real))?;
        let lock_path = file.lock_path();
        let lock = Mutex::new(WriteLock::open(lock_path.clone(), file.real.clone())?);
        let stamps = file
            .names()
            .map(|name| Stamp::unknown(file.memo_path(name, Memo::Checkpoint)))
            .collect();
        Ok(Self {
            checkpoint: Mutex::new((stamps, None)),
            file,
            lock_path,
            lock,
            log: Mutex::new(None),
            stopped: false.into(),
            overrides_stop: false,
        })
    }

    pub(super) fn is_stopped(&self) -> io::Result<bool> {
        let marked = disk::step("inspect", &self.lock_path, || {
            self.lock.lock().file().metadata()
        })?
        .len()
            > 0;
        Ok(marked || self.stopped.load(Ordering::Acquire))
    }

    pub(super) fn clear_stop(&self) -> io::Result<()> {
        disk::step("clear", &self.lock_path, || {
            self.lock.lock().file().set_len(0)
        })
    }

    fn checked_length(&self) -> io::Result<u64> {
        let path = &self.file.real;
        let mut log = self.log.lock();
        let Some(open) = log.clone() else {
            *log = self.open_log()?.map(Arc::new);
            return log
                .as_ref()
                .map_or(Ok(0), |log| Ok(log.as_file().metadata()?.len()));
        };
        if let Some(length) = length_at(&open, path)? {
            return Ok(length);
        }
        let head = |log: &Handle| head_of(at(log.as_file(), 0)?);
        match self.open_log()? {
            // The writer must see an older copy as it would see a cut, and so put the loss on record.
            Some(other)
                if is_older_copy(other.as_file(), open.as_file())?
                    || are_of_one_series(&head(&other)?, &head(&open)?) =>
            {
                let length = other.as_file().metadata()?.len();
                *log = Some(Arc::new(other));
                Ok(length)
            }
            _ => Err(io::Error::other(
                "the log was moved or replaced while it was open; restart the server",
            )),
        }
    }

    /// None while there is no log.
    fn open_log(&self) -> io::Result<Option<Handle>> {
        let path = &self.file.real;
        let opened = disk::step("open", path, || {
            File::options().read(true).write(true).open(path)
        });
        match disk::optional(opened)? {
            Some(file) if file.metadata()?.len() > 0 => Ok(Some(Handle::from_file(file)?)),
            _ => Ok(None),
        }
    }

    fn with_log<T>(
        &self,
        verb: &'static str,
        run: impl FnOnce(&File) -> io::Result<T>,
    ) -> io::Result<T> {
        let log = self.log.lock().clone();
        disk::step(verb, &self.file.real, || {
            run(log.ok_or(io::ErrorKind::NotFound)?.as_file())
        })
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.with_log("truncate", |log| log.set_len(length))
    }
}

impl Store for FileStore {
    fn lock(&self) -> io::Result<u64> {
        let check = |mark: u64| {
            if !self.overrides_stop && (mark > 0 || self.stopped.load(Ordering::Acquire)) {
                return Err(stopped("a sync of the log failed"));
            }
            self.checked_length()
        };
        let mark = self.lock.lock().take()?;
        check(mark).inspect_err(|_| self.unlock())
    }

    fn unlock(&self) {
        self.lock.lock().release();
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.len() >= LONG_READ_BYTES {
            self.lock.lock().show_work();
        }
        self.with_log("read", |log| system::read_at(log, offset, buffer))
    }

    fn append(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if offset == 0 {
            self.file.enlist()?;
            disk::replace(&self.file.real, bytes)?;
            return self.checked_length().map(drop);
        }
        self.with_log("append to", |log| system::write_at(log, offset, bytes))
            .inspect_err(|_| {
                // Nobody has seen these bytes. If they stay, the next writer verifies them or moves them aside.
                let _ = self.truncate(offset);
            })
    }

    fn sync(&self) -> io::Result<()> {
        if self.stopped.load(Ordering::Acquire) {
            return Err(stopped("a sync of the log failed"));
        }
        self.with_log("sync", File::sync_data).map_err(|error| {
            self.stopped.store(true, Ordering::Release);
            // Through a handle of its own, since another thread may be waiting for the lock.
            // If this fails too, the others learn of it from their own syncs.
            let _ = disk::open_lock(&self.lock_path)
                .and_then(|lock| lock.set_len(1).and(lock.sync_all()));
            stopped(&error.to_string())
        })
    }

    fn set_aside(&self, offset: u64, label: &str) -> io::Result<Option<Recovery>> {
        let side = disk::beside(&self.file.real, &format!(".{label}"));
        if self.with_log("inspect", File::metadata)?.len() > offset {
            let earlier = disk::read(&side)?.unwrap_or_default();
            let log = disk::open(&self.file.real)?;
            disk::replace(&side, earlier.as_slice().chain(at(&log, offset)?))?;
            self.truncate(offset)?;
            // Otherwise a power cut could leave the next entry with the old tail behind it.
            self.sync()?;
        }
        disk::optional(describe(&side))
    }

    fn recall(&self, memo: Memo) -> io::Result<Option<Vec<u8>>> {
        if memo != Memo::Checkpoint {
            return self.file.recall(memo);
        }
        // It is asked for at each append, and seldom changes.
        let (stamps, text) = &mut *self.checkpoint.lock();
        if !stamps.iter().all(Stamp::holds) {
            let fresh = stamps.iter().map(Stamp::again).collect();
            *text = self.file.recall(memo)?;
            *stamps = fresh;
        }
        Ok(text.clone())
    }

    fn remember(&self, memo: Memo, bytes: &[u8]) -> io::Result<()> {
        self.file.remember(memo, bytes)
    }
}

/// Whether `other` starts as `log` does, and lacks its end.
fn is_older_copy(other: &File, log: &File) -> io::Result<bool> {
    /// It takes in a genesis's time and key, or a last entry's signature.
    const SAMPLE_BYTES: u64 = 128;
    let agree_at = |offset: u64| {
        let mut ours = [0; SAMPLE_BYTES as usize];
        let mut theirs = [0; SAMPLE_BYTES as usize];
        system::read_at(log, offset, &mut ours)?;
        system::read_at(other, offset, &mut theirs)?;
        io::Result::Ok(ours == theirs)
    };
    Ok(agree_at(0)? && !agree_at(log.metadata()?.len().saturating_sub(SAMPLE_BYTES))?)
}

/// The `recovery` entry for a file that was set aside.
pub(super) fn describe(side: &Path) -> io::Result<Recovery> {
    let file = disk::open(side)?;
    Ok(Recovery {
        file: side
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
        length: file.metadata()?.len(),
        digest: disk::step("read", side, || Hash::of_stream(&file))?,
        reason: None,
    })
}

pub(super) fn stopped(cause: &str) -> io::Error {
    io::Error::other(Error::NeedsRecovery(format!(
        "{cause}, so its last entries may not be on the disk"
    )))
}

fn at(mut file: &File, offset: u64) -> io::Result<&File> {
    file.seek(SeekFrom::Start(offset)).map(|_| file)
}
