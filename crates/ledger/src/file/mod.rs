//! A log in the file system, and what is remembered of it.

mod recover;
mod snapshot;
mod store;

use std::{
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use mcp_receipt_core::{Checkpoint, Hash, Memo, Store};
pub use recover::Recovered;
pub use snapshot::Snapshot;
use store::FileStore;

use crate::{Error, disk, writer::parse_remembered};

/// The memo that names a log which is still written to.
const PATH_MEMO: &str = "path";

/// Where a log is, and where the memos about it are. Neither need exist.
#[derive(Clone, Debug)]
pub struct LogFile {
    /// As the user spelled it. Readers open this, since a pipe has no other name.
    given: PathBuf,
    /// With links resolved, so that all writers take the same lock.
    real: PathBuf,
    /// The name under which it is remembered.
    known_as: PathBuf,
    memory: PathBuf,
}

impl LogFile {
    /// The log at `path`, with its memos in the folder `memory`.
    pub fn locate(path: &Path, memory: &Path) -> Result<Self, Error> {
        let given = disk::step("find", path, || std::path::absolute(path))?;
        let real = disk::step("find", path, || resolve(&given))?;
        let mut file = Self { known_as: given.clone(), given, real, memory: memory.to_owned() };
        // A log that was replaced by a link is still judged by what is remembered of its own place.
        let own_place = disk::step("find", path, || resolve(disk::parent(&file.given)))?;
        for place in
            [file.given.clone(), own_place.join(file.given.file_name().unwrap_or_default())]
        {
            file.known_as = place;
            if file.memo_path(Memo::Checkpoint).exists() {
                return Ok(file);
            }
        }
        Ok(Self { known_as: file.real.clone(), ..file })
    }

    /// Every log that has been written with memos in `memory`, and not set aside.
    pub fn all(memory: &Path) -> Result<Vec<Self>, Error> {
        let mut logs = Vec::new();
        for memo in disk::optional(disk::step("list", memory, || fs::read_dir(memory)))?
            .into_iter()
            .flatten()
        {
            let memo = memo?.path();
            if memo.extension().is_some_and(|extension| extension == PATH_MEMO) {
                let read =
                    |file| ciborium::from_reader::<OsString, _>(file).map_err(io::Error::other);
                let path = disk::step("read", &memo, || read(fs::File::open(&memo)?))?;
                logs.push(Self::locate(Path::new(&path), memory)?);
            }
        }
        logs.sort_by(|a, b| a.given.cmp(&b.given));
        Ok(logs)
    }

    /// The log's absolute path.
    pub fn path(&self) -> &Path {
        &self.given
    }

    /// The latest checkpoint that a writer synced at this path.
    pub fn remembered(&self) -> Result<Option<Checkpoint>, Error> {
        disk::read(&self.memo_path(Memo::Checkpoint))?
            .map(|text| parse_remembered(&text))
            .transpose()
    }

    /// The store to give to [`Ledger::open`](crate::Ledger::open).
    pub fn store(&self) -> Result<Box<dyn Store>, Error> {
        Ok(Box::new(FileStore::open(self.clone())?))
    }

    fn lock_path(&self) -> PathBuf {
        disk::beside(&self.real, ".lock")
    }

    fn memo_path(&self, memo: Memo) -> PathBuf {
        let id = Hash::of(self.known_as.as_os_str().as_encoded_bytes());
        self.memory.join(hex::encode(&id.0[..16])).with_extension(match memo {
            Memo::Checkpoint => "checkpoint",
            Memo::Summary => "summary",
        })
    }

    /// Enters the log in the list that [`all`](Self::all) reads.
    fn enlist(&self) -> io::Result<()> {
        let memo = self.memo_path(Memo::Checkpoint).with_extension(PATH_MEMO);
        if memo.exists() {
            return Ok(());
        }
        let mut encoded = Vec::new();
        ciborium::into_writer(self.known_as.as_os_str(), &mut encoded).map_err(io::Error::other)?;
        disk::replace(&memo, encoded.as_slice())
    }
}

/// The canonical form of an absolute path whose last parts may be missing.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    if let Some(canonical) = disk::optional(fs::canonicalize(path))? {
        return Ok(canonical);
    }
    match (fs::read_link(path), path.parent(), path.file_name()) {
        (Ok(target), Some(parent), _) => resolve(&parent.join(target)),
        (_, Some(parent), Some(name)) => Ok(resolve(parent)?.join(name)),
        _ => Err(io::ErrorKind::NotFound.into()),
    }
}
