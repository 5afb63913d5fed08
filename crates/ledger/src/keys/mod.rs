//! The signing key: in a file, or in ssh-agent.

mod agent;
mod private;

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use agent::AgentKey;
use mcp_receipt_core::{Hash, SecretKey, SignError, Signer, VerifierKey};
use parking_lot::Mutex;
use private::read_private;
pub(crate) use private::{read_or_create_private, unusable};

use crate::{Error, disk, random};

const SECRET: &str = "signing.key";
/// Stands in its place while ssh-agent holds the key, and has only the public half.
const AGENT: &str = "signing.agent";
/// Exists only while a rotation is under way, and is like one of those.
const NEXT: &str = "signing.key.next";
const LOCK: &str = "signing.lock";

/// Signed only to see that a key can sign.
pub(crate) const PROBE: &[u8] = b"mcp-receipt/v1 probe";

/// The signing key of a folder. It is made on first use, and follows rotations by other processes.
#[derive(Debug)]
pub struct KeyRing {
    folder: PathBuf,
    loaded: Mutex<Option<Key>>,
}

#[derive(Debug)]
enum Key {
    Secret(SecretKey),
    Agent(AgentKey),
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
        Ok(self.load_current()?.map(|key| key.public().clone()))
    }

    /// The current public key. Processes that make it at once all get the same.
    pub fn current(&self) -> Result<VerifierKey, Error> {
        Ok(self.load_or_create_current()?.public().clone())
    }

    /// Where the current key was last found, if ssh-agent holds it.
    pub fn agent_socket(&self) -> Result<Option<PathBuf>, Error> {
        match self.load_current()? {
            Some(Key::Agent(key)) => key.socket(),
            _ => Ok(None),
        }
    }

    /// Fails unless the ring can sign with `key` now.
    pub fn check_holds(&self, key: &VerifierKey) -> Result<(), Error> {
        if let Some(mut held) = self.find(key)? {
            return held.sign(PROBE).map(drop);
        }
        let mut files = [AGENT, SECRET]
            .into_iter()
            .map(|file| self.folder.join(file));
        let trouble = match files.find(|path| path.exists()) {
            Some(path) => format!("{} holds another key than the log's", path.display()),
            None => format!("{} is missing", self.folder.join(SECRET).display()),
        };
        Err(Error::NeedsRecovery(format!(
            "{trouble}; restore it from a backup, or else start a successor log"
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
        let old = self.key_to_hand_over()?;
        let new = self.load_or_create(NEXT, old.name())?;
        let is_as_asked = matches!(new, Key::Secret(_));
        self.rotation(old, new, is_as_asked, lock)
    }

    /// The same for this Ed25519 key, in the agent that the environment names.
    pub fn begin_rotation_to_agent(&self, public: &[u8; 32]) -> Result<Rotation, Error> {
        let lock = self.lock(File::lock)?;
        let path = self.folder.join(NEXT);
        let name = match self.existing()? {
            Some(old) => old.name().to_owned(),
            None => new_name()?,
        };
        let wanted = VerifierKey::new(&name, public).map_err(|error| unusable(&path, error))?;
        AgentKey::new(&self.folder, wanted.clone()).sign_as_environment_says(PROBE)?;
        let old = match self.existing()? {
            Some(_) => self.key_to_hand_over()?,
            None => wanted.clone(),
        };
        let line = read_or_create_private(&path, || Ok(wanted.to_string().into()))?;
        let new = self.parse(NEXT, &line)?;
        let is_as_asked = *new.public() == wanted;
        self.rotation(old, new, is_as_asked, lock)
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

    /// The current key, which must sign each log's `rotate` entry.
    fn key_to_hand_over(&self) -> Result<VerifierKey, Error> {
        let mut key = self.load_or_create_current()?;
        self.check_signs(&mut key, AGENT)?;
        Ok(key.public().clone())
    }

    /// Only a key in an agent can fail. `file` is the one that names it.
    fn check_signs(&self, key: &mut Key, file: &str) -> Result<(), Error> {
        let lost = "If that key is lost for good, delete this file, and run `mcp-receipt recover` on each log";
        key.sign(PROBE).map(drop).map_err(|error| Error::Key {
            path: self.folder.join(file),
            reason: format!("{error}. {lost}"),
        })
    }

    fn rotation(
        &self,
        old: VerifierKey,
        mut new: Key,
        is_as_asked: bool,
        lock: File,
    ) -> Result<Rotation, Error> {
        self.check_signs(&mut new, NEXT)?;
        let [kept, dropped] = match new {
            Key::Secret(_) => [SECRET, AGENT],
            Key::Agent(_) => [AGENT, SECRET],
        };
        Ok(Rotation {
            old,
            new: new.public().clone(),
            is_as_asked,
            next: self.folder.join(NEXT),
            kept: self.folder.join(kept),
            dropped: self.folder.join(dropped),
            _lock: lock,
        })
    }

    fn load_current(&self) -> Result<Option<Key>, Error> {
        // A rotation may leave only the next key for a moment, and rename that meanwhile.
        let files = [AGENT, SECRET, NEXT, AGENT, SECRET];
        let mut keys = files.into_iter().map(|file| self.load(file));
        keys.find_map(Result::transpose).transpose()
    }

    fn find(&self, wanted: &VerifierKey) -> Result<Option<Key>, Error> {
        // In this order, a key that is renamed meanwhile can't be missed.
        for file in [NEXT, AGENT, SECRET] {
            if let Some(key) = self.load(file)?
                && key.public() == wanted
            {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    fn load_or_create_current(&self) -> Result<Key, Error> {
        match self.load_current()? {
            Some(key) => Ok(key),
            None => self.load_or_create(SECRET, &new_name()?),
        }
    }

    fn load_or_create(&self, file: &str, name: &str) -> Result<Key, Error> {
        let path = self.folder.join(file);
        let line = read_or_create_private(&path, || {
            let key =
                SecretKey::from_seed(name, &*random()?).map_err(|error| unusable(&path, error))?;
            Ok(key.expose())
        })?;
        self.parse(file, &line)
    }

    fn load(&self, file: &str) -> Result<Option<Key>, Error> {
        read_private(&self.folder.join(file))?
            .map(|line| self.parse(file, &line))
            .transpose()
    }

    fn parse(&self, file: &str, line: &str) -> Result<Key, Error> {
        match (line.parse(), line.parse()) {
            (Ok(secret), _) if file != AGENT => Ok(Key::Secret(secret)),
            (_, Ok(public)) if file != SECRET => {
                Ok(Key::Agent(AgentKey::new(&self.folder, public)))
            }
            _ => Err(unusable(&self.folder.join(file), "it is not a signing key")),
        }
    }
}

impl Signer for KeyRing {
    fn key(&self) -> Result<VerifierKey, SignError> {
        self.current().map_err(failed)
    }

    fn sign(&self, key: &VerifierKey, message: &[u8]) -> Result<[u8; 64], SignError> {
        let mut loaded = self.loaded.lock();
        if loaded.as_ref().is_none_or(|own| own.public() != key) {
            *loaded = self.find(key).map_err(failed)?;
        }
        match loaded.as_mut() {
            Some(own) => own.sign(message).map_err(failed),
            None => Err(SignError::NotHeld(key.to_string())),
        }
    }
}

impl Key {
    fn public(&self) -> &VerifierKey {
        match self {
            Self::Secret(key) => key.public(),
            Self::Agent(key) => &key.public,
        }
    }

    fn sign(&mut self, message: &[u8]) -> Result<[u8; 64], Error> {
        match self {
            Self::Secret(key) => Ok(key.sign(key.public(), message)?),
            Self::Agent(key) => key.sign(message),
        }
    }
}

/// A change of key that is under way. Dropping it leaves both keys, for the next rotation to finish.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rotation {
    /// The key that the folder gives up, unless it is the new one too.
    pub old: VerifierKey,
    /// The key that takes over.
    pub new: VerifierKey,
    /// False if it takes up an interrupted rotation to another place, which must be finished first.
    pub is_as_asked: bool,
    next: PathBuf,
    kept: PathBuf,
    dropped: PathBuf,
    _lock: File,
}

impl Rotation {
    /// Replaces the old key with the new one. Hand each log over first.
    pub fn finish(self) -> Result<(), Error> {
        // First, so that a crash never leaves two current keys.
        if self.dropped.exists() {
            disk::remove(&self.dropped)?;
        }
        Ok(disk::rename(&self.next, &self.kept)?)
    }
}

fn new_name() -> Result<String, Error> {
    Ok(format!("mcp-receipt-{}", hex::encode(*random::<4>()?)))
}

fn failed(error: Error) -> SignError {
    SignError::Failed(error.into())
}
