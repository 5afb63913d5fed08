//! A log in the file system, and what is remembered of it.

mod archive;
mod lock;
mod recover;
mod snapshot;
mod store;
mod system;

use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

pub use archive::Archived;
use mcp_receipt_core::{Checkpoint, Draft, Hash, Memo, State, Store};
use mcp_receipt_platform::RealPath;
pub use snapshot::Snapshot;
use store::FileStore;

use crate::{Error, disk, writer::parse_remembered};

/// The memo that names a log which is still written to.
const PATH_MEMO: &str = "path";
/// The empty memo of a log that was closed.
const ARCHIVE_MEMO: &str = "archive";

/// Where a log is, and where the memos about it are. Neither need exist.
#[derive(Clone, Debug)]
pub struct LogFile {
    /// As the user spelled it. Readers open this, since a pipe has no other name.
    given: PathBuf,
    /// With links resolved, so that all writers take the same lock.
    real: PathBuf,
    memory: PathBuf,
}

impl LogFile {
    /// The log at `path`, with its memos in the folder `memory`.
    pub fn locate(path: &Path, memory: &Path) -> Result<Self, Error> {
        let given = disk::step("find", path, || std::path::absolute(path))?;
        let real = disk::step("find", path, || resolve(&given))?;
        Ok(Self {
            given,
            real,
            memory: memory.to_owned(),
        })
    }

    /// Every log that has been written with memos in `memory`, and not set aside.
    pub fn all(memory: &Path) -> Result<Vec<Self>, Error> {
        let mut logs = Self::listed(memory)?;
        logs.sort_by(|a, b| (&a.real, a.given != a.real).cmp(&(&b.real, b.given != b.real)));
        logs.dedup_by(|a, b| a.real == b.real);
        Ok(logs)
    }

    /// Another log, with its memos in the same folder.
    pub fn beside(&self, path: &Path) -> Result<Self, Error> {
        Self::locate(path, &self.memory)
    }

    /// The log's absolute path.
    pub fn path(&self) -> &Path {
        &self.given
    }

    /// The latest checkpoint that a writer synced at this path.
    pub fn remembered(&self) -> Result<Option<Checkpoint>, Error> {
        self.recall(Memo::Checkpoint)?
            .map(|text| parse_remembered(&text))
            .transpose()
    }

    /// Whether `checkpoint` is the latest that a writer synced at any path, as for a log that was moved.
    pub fn is_remembered_anywhere(&self, checkpoint: &Checkpoint) -> Result<bool, Error> {
        let text = checkpoint.to_string();
        let memos = memos(&self.memory, extension(Memo::Checkpoint))?;
        Ok(memos
            .iter()
            .any(|memo| fs::read(memo).is_ok_and(|remembered| remembered == text.as_bytes())))
    }

    /// Whether writers append to a log at this path. One that was set aside or copied here has none.
    pub fn is_in_use(&self) -> bool {
        self.names().any(|name| self.path_memo(name).exists())
    }

    /// Whether a log was archived under this name. It is never in use, though it may get an erasure or a cosignature.
    pub fn is_archive(&self) -> bool {
        self.archive_memo(&self.real).exists()
    }

    /// Fails if a sync failed, which stops every writer.
    pub fn check_not_stopped(&self) -> Result<(), Error> {
        match self.lock_path().metadata() {
            Ok(lock) if lock.len() > 0 => Err(store::stopped("a sync of the log failed").into()),
            _ => Ok(()),
        }
    }

    /// Fails if a writer keeps the lock and does nothing, which stops all the others.
    pub fn check_not_stuck(&self) -> Result<(), Error> {
        match lock::Shared::take(&self.lock_path(), &self.real) {
            lock::Shared::Stuck => Err(lock::stuck(&self.lock_path()).into()),
            lock::Shared::Held(_) | lock::Shared::Busy => Ok(()),
        }
    }

    /// The store to give to [`Ledger::open`](crate::Ledger::open).
    pub fn store(&self) -> Result<Box<dyn Store>, Error> {
        Ok(Box::new(FileStore::open(self.clone())?))
    }

    /// Every name under which a log was written.
    fn listed(memory: &Path) -> Result<Vec<Self>, Error> {
        let read = |memo: &Path| {
            ciborium::from_reader::<OsString, _>(fs::File::open(memo)?).map_err(io::Error::other)
        };
        let locate = |memo: &PathBuf| {
            Self::locate(Path::new(&disk::step("read", memo, || read(memo))?), memory)
        };
        memos(memory, PATH_MEMO)?.iter().map(locate).collect()
    }

    fn lock_path(&self) -> PathBuf {
        disk::beside(&self.real, ".lock")
    }

    /// A log is remembered under both, so that no change of a link hides a cut or a swap.
    fn names(&self) -> impl Iterator<Item = &Path> {
        let other_name = (self.real != self.given).then_some(self.real.as_path());
        [self.given.as_path()].into_iter().chain(other_name)
    }

    fn memo_path(&self, name: &Path, memo: Memo) -> PathBuf {
        let id = Hash::of(name.as_os_str().as_encoded_bytes());
        self.memory
            .join(hex::encode(&id.0[..16]))
            .with_extension(extension(memo))
    }

    fn path_memo(&self, name: &Path) -> PathBuf {
        self.memo_path(name, Memo::Checkpoint)
            .with_extension(PATH_MEMO)
    }

    fn archive_memo(&self, name: &Path) -> PathBuf {
        self.path_memo(name).with_extension(ARCHIVE_MEMO)
    }

    /// The memo under the given name, unless the real name has a later checkpoint of the same log.
    fn recall(&self, memo: Memo) -> io::Result<Option<Vec<u8>>> {
        let mut best: Option<Vec<u8>> = None;
        for name in self.names() {
            let Some(text) = disk::read(&self.memo_path(name, memo))? else {
                continue;
            };
            if best.as_ref().is_none_or(|best| is_later(&text, best)) {
                best = Some(text);
            }
        }
        Ok(best)
    }

    fn remember(&self, memo: Memo, bytes: &[u8]) -> io::Result<()> {
        self.enlist()?;
        self.names()
            .try_for_each(|name| disk::replace(&self.memo_path(name, memo), bytes))
    }

    /// Under every name that leads here, or a successor would look like a swap under the others.
    fn remember_everywhere(&self, checkpoint: &Checkpoint) -> Result<(), Error> {
        let note = checkpoint.to_string();
        for alias in Self::listed(&self.memory)?.iter().chain([self]) {
            if alias.real == self.real {
                alias.remember(Memo::Checkpoint, note.as_bytes())?;
            }
        }
        Ok(())
    }

    /// Makes `successor` the log, and returns what it knows.
    fn put_in_place(&self, successor: Draft<'_>) -> Result<State, Error> {
        disk::replace(&self.real, successor.bytes())?;
        let mut state = State::default();
        successor.commit(&mut state);
        self.remember_everywhere(state.checkpoint().ok_or(Error::NotALog)?)?;
        Ok(state)
    }

    /// Enters the log in the list that [`all`](Self::all) reads.
    fn enlist(&self) -> io::Result<()> {
        if self.is_archive() {
            return Ok(());
        }
        for name in self.names() {
            let memo = self.path_memo(name);
            if !memo.exists() {
                let mut encoded = Vec::new();
                ciborium::into_writer(name.as_os_str(), &mut encoded).map_err(io::Error::other)?;
                disk::replace(&memo, encoded.as_slice())?;
            }
        }
        Ok(())
    }
}

/// Whether both are checkpoints of one log, and `text` is the later one.
fn is_later(text: &[u8], than: &[u8]) -> bool {
    match (parse_remembered(text), parse_remembered(than)) {
        (Ok(one), Ok(other)) => one.origin() == other.origin() && one.size() > other.size(),
        _ => false,
    }
}

fn extension(memo: Memo) -> &'static str {
    match memo {
        Memo::Checkpoint => "checkpoint",
        Memo::Summary => "summary",
    }
}

fn memos(memory: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    let entries = disk::optional(disk::step("list", memory, || fs::read_dir(memory)))?
        .into_iter()
        .flatten();
    let paths: io::Result<Vec<PathBuf>> = entries.map(|entry| Ok(entry?.path())).collect();
    Ok(paths?
        .into_iter()
        .filter(|path| path.extension().is_some_and(|own| own == extension))
        .collect())
}

/// The canonical form of an absolute path whose last parts may be missing.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    if let Some(canonical) = disk::optional(path.real_path())? {
        return Ok(canonical);
    }
    match (fs::read_link(path), path.parent(), path.file_name()) {
        (Ok(target), Some(parent), _) => resolve(&parent.join(target)),
        (_, Some(parent), Some(name)) => Ok(resolve(parent)?.join(name)),
        _ => Err(io::ErrorKind::NotFound.into()),
    }
}
