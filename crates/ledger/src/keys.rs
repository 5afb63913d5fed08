//! The signing key's files.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use mcp_receipt_core::{Hash, SecretKey, SignError, Signer, VerifierKey};
use parking_lot::Mutex;
use zeroize::Zeroizing;

use crate::{Error, disk, random};

const CURRENT: &str = "signing.key";
/// Exists only while a rotation is under way.
const NEXT: &str = "signing.key.next";
const LOCK: &str = "signing.lock";
const MAX_KEY_FILE_BYTES: usize = 4096;

/// The signing key in a folder. It is made on first use, and follows rotations by other processes.
#[derive(Debug)]
pub struct KeyRing {
    folder: PathBuf,
    loaded: Mutex<Option<SecretKey>>,
}

impl KeyRing {
    /// The ring in `folder`. Nothing is read or made yet.
    pub fn at(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            loaded: Mutex::new(None),
        }
    }

    /// The current public key, if there is one.
    pub fn existing(&self) -> Result<Option<VerifierKey>, Error> {
        Ok(self.load(CURRENT)?.map(|key| key.public().clone()))
    }

    /// The current public key. Processes that make it at once all get the same.
    pub fn current(&self) -> Result<VerifierKey, Error> {
        self.load_or_create(
            CURRENT,
            &format!("mcp-receipt-{}", hex::encode(*random::<4>()?)),
        )
    }

    /// The current key itself, to issue a grant with.
    pub fn secret(&self) -> Result<SecretKey, Error> {
        self.current()?;
        self.load(CURRENT)?
            .ok_or_else(|| unusable(&self.folder.join(CURRENT), "it vanished"))
    }

    /// Fails unless the ring can sign with `key`.
    pub fn check_holds(&self, key: &VerifierKey) -> Result<(), Error> {
        for file in [NEXT, CURRENT] {
            if self
                .load(file)?
                .is_some_and(|secret| secret.public() == key)
            {
                return Ok(());
            }
        }
        let path = self.folder.join(CURRENT);
        let state = if path.exists() {
            "holds another key than the log's"
        } else {
            "is missing"
        };
        Err(Error::NeedsRecovery(format!(
            "{} {state}; restore it from a backup, or else start a successor log",
            path.display()
        )))
    }

    /// Runs `open` while no rotation is under way, so that no log starts on a key that is about to go.
    pub fn while_steady<T>(&self, open: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        let _lock = self.lock(File::lock_shared)?;
        open()
    }

    /// Makes the next key, or takes up the one of a rotation that was interrupted.
    /// The ring signs with both until [`Rotation::finish`].
    pub fn begin_rotation(&self) -> Result<Rotation, Error> {
        let lock = self.lock(File::lock)?;
        let old = self.current()?;
        let new = self.load_or_create(NEXT, old.name())?;
        Ok(Rotation {
            old,
            new,
            folder: self.folder.clone(),
            _lock: lock,
        })
    }

    /// Saves a public key in the subfolder `shelf`, and returns its file.
    pub fn shelve(&self, shelf: &str, key: &VerifierKey) -> Result<PathBuf, Error> {
        let line = format!("{key}\n");
        let path = self
            .folder
            .join(shelf)
            .join(format!("{}.vkey", Hash::of(line.as_bytes()).short()));
        disk::replace(&path, line.as_bytes())?;
        Ok(path)
    }

    fn lock(&self, take: fn(&File) -> std::io::Result<()>) -> Result<File, Error> {
        disk::create_folder(&self.folder)?;
        let path = self.folder.join(LOCK);
        let lock = disk::open_lock(&path)?;
        disk::step("lock", &path, || take(&lock))?;
        Ok(lock)
    }

    fn load_or_create(&self, file: &str, name: &str) -> Result<VerifierKey, Error> {
        let path = self.folder.join(file);
        let text = read_or_create_private(&path, || {
            let key =
                SecretKey::from_seed(name, &*random()?).map_err(|error| unusable(&path, error))?;
            Ok(key.expose())
        })?;
        Ok(parse(&path, &text)?.public().clone())
    }

    fn load(&self, file: &str) -> Result<Option<SecretKey>, Error> {
        let path = self.folder.join(file);
        read_private(&path)?
            .map(|text| parse(&path, &text))
            .transpose()
    }
}

impl Signer for KeyRing {
    fn key(&self) -> Result<VerifierKey, SignError> {
        self.current()
            .map_err(|error| SignError::Failed(error.into()))
    }

    fn sign(&self, key: &VerifierKey, message: &[u8]) -> Result<[u8; 64], SignError> {
        let mut loaded = self.loaded.lock();
        // In this order, a key that is renamed meanwhile can't be missed.
        for file in [NEXT, CURRENT] {
            if loaded.as_ref().is_none_or(|secret| secret.public() != key) {
                *loaded = self
                    .load(file)
                    .map_err(|error| SignError::Failed(error.into()))?;
            }
        }
        loaded
            .as_ref()
            .ok_or_else(|| SignError::NotHeld(key.to_string()))?
            .sign(key, message)
    }
}

/// A change of key that is under way. Dropping it leaves both keys, for the next rotation to finish.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rotation {
    /// The key that will be destroyed.
    pub old: VerifierKey,
    /// The key that takes over.
    pub new: VerifierKey,
    folder: PathBuf,
    _lock: File,
}

impl Rotation {
    /// Replaces the old key with the new one. Hand each log over first.
    pub fn finish(self) -> Result<(), Error> {
        Ok(disk::rename(
            &self.folder.join(NEXT),
            &self.folder.join(CURRENT),
        )?)
    }
}

pub(crate) fn read_or_create_private(
    path: &Path,
    make: impl FnOnce() -> Result<Zeroizing<String>, Error>,
) -> Result<Zeroizing<String>, Error> {
    if let Some(text) = read_private(path)? {
        return Ok(text);
    }
    disk::create(path, make()?.as_bytes().chain(&b"\n"[..]))?;
    read_private(path)?.ok_or_else(|| unusable(path, "it vanished"))
}

/// The one line of a secret file, however an editor saved it.
fn read_private(path: &Path) -> Result<Option<Zeroizing<String>>, Error> {
    let Some(file) = disk::optional(disk::open(path))? else {
        return Ok(None);
    };
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&file.metadata()?) & 0o077 != 0 {
        let reason = "other users have access to it; run `chmod 600` on it".to_owned();
        return Err(Error::Key {
            path: path.to_owned(),
            reason,
        });
    }
    // Sized beforehand: a buffer that grows leaves copies behind.
    let mut text = Zeroizing::new(String::with_capacity(2 * MAX_KEY_FILE_BYTES));
    disk::step("read", path, || {
        file.take(MAX_KEY_FILE_BYTES as u64)
            .read_to_string(&mut text)
    })?;
    let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let line = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
    Ok(Some(Zeroizing::new(line.unwrap_or_default().to_owned())))
}

fn parse(path: &Path, text: &str) -> Result<SecretKey, Error> {
    text.parse()
        .map_err(|_| unusable(path, "it is not a signing key"))
}

pub(crate) fn unusable(path: &Path, why: impl std::fmt::Display) -> Error {
    let reason = format!("{why}; restore it from a backup, or move it away to get a new one");
    Error::Key {
        path: path.to_owned(),
        reason,
    }
}
