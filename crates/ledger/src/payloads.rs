//! The side store of messages: a file each, so that one can be erased without touching another.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use mcp_receipt_core::Hash;

use crate::{Error, disk};

const ENTRIES_A_FOLDER: u64 = 10_000;

/// The messages that are kept for one log. They follow its origin, wherever the file goes.
#[derive(Clone, Debug)]
pub struct Payloads {
    folder: PathBuf,
}

impl Payloads {
    /// The store in `home` for the log with this origin. It is made when something is kept.
    pub fn at(home: &Path, origin: &str) -> Self {
        let name = hex::encode(&Hash::of(origin.as_bytes()).0[..16]);
        Self {
            folder: home.join("payloads").join(name),
        }
    }

    /// Its folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Whether anything was ever kept in it.
    pub fn exists(&self) -> bool {
        self.folder.is_dir()
    }

    /// Keeps the message to which entry `seq` makes this commitment, for the owner alone.
    /// Syncing is left to the OS.
    pub fn keep(&self, seq: u64, commitment: &Hash, message: &[u8]) -> Result<(), Error> {
        let path = self.path(seq, commitment);
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        disk::create_folder(disk::parent(&path))?;
        let write = || {
            options
                .write(true)
                .create(true)
                .truncate(true)
                .open(&path)?
                .write_all(message)
        };
        Ok(disk::step("write", &path, write)?)
    }

    /// Whether it has a file for that message.
    pub fn has(&self, seq: u64, commitment: &Hash) -> bool {
        self.path(seq, commitment).exists()
    }

    /// What it has for that message, unchecked. An empty file, as a power cut leaves, is nothing.
    pub fn get(&self, seq: u64, commitment: &Hash) -> Result<Option<Vec<u8>>, Error> {
        Ok(disk::read(&self.path(seq, commitment))?.filter(|message| !message.is_empty()))
    }

    /// Deletes that message, if it is there.
    pub fn remove(&self, seq: u64, commitment: &Hash) -> Result<(), Error> {
        let path = self.path(seq, commitment);
        Ok(disk::optional(disk::step("delete", &path, || fs::remove_file(&path))).map(drop)?)
    }

    fn path(&self, seq: u64, commitment: &Hash) -> PathBuf {
        let name = format!("{seq}-{}.json", commitment.short());
        self.folder
            .join((seq / ENTRIES_A_FOLDER).to_string())
            .join(name)
    }
}
