//! What the home folder remembers of installs: backups, and how to undo each.

use std::{
    fs, io,
    path::{self, Path, PathBuf},
};

use mcp_receipt_core::Hash;
use mcp_receipt_host::{Error, Home};
use mcp_receipt_ledger::{private_file, save_private};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::wrapping::Undo;
use crate::output::Failure;

const FOLDER: &str = "installs";

/// What `install` did to one config.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// Each server that it wrapped, by its place in the file.
    servers: Vec<(Vec<String>, Undo)>,
    /// The name of each that it ever wrapped: under a new one, an upgrade would be no drift.
    names: Vec<(Vec<String>, String)>,
    /// The digest of each text that it wrote, and the backup of what that replaced.
    steps: Vec<(Hash, PathBuf)>,
}

impl Record {
    pub(super) fn file(home: &Home, config: &Path) -> PathBuf {
        file(home, &config.to_string_lossy())
    }

    pub(super) fn undo(&self, place: &[String]) -> Option<&Undo> {
        let found = self.servers.iter().find(|(own, _)| own == place);
        found.map(|(_, undo)| undo)
    }

    pub(super) fn name(&self, place: &[String]) -> Option<&str> {
        let found = self.names.iter().find(|(own, _)| own == place);
        found.map(|(_, name)| name.as_str())
    }

    pub(super) fn note_undo(&mut self, place: &[String], undo: Option<Undo>) {
        self.servers.retain(|(own, _)| own != place);
        self.servers.extend(undo.map(|undo| (place.to_vec(), undo)));
    }

    pub(super) fn note_name(&mut self, place: &[String], name: &str) {
        self.names.retain(|(own, _)| own != place);
        self.names.push((place.to_vec(), name.to_owned()));
    }

    pub(super) fn note_step(&mut self, backup: &Path, written: &str) {
        self.steps
            .push((Hash::of(written.as_bytes()), backup.to_owned()));
    }

    pub(super) fn has_written(&self, text: &str) -> bool {
        let digest = Hash::of(text.as_bytes());
        self.steps.iter().any(|(written, _)| *written == digest)
    }

    /// What `text` replaced, if `install` wrote it. That step is then forgotten.
    pub(super) fn text_before(&mut self, text: &str) -> Option<String> {
        let digest = Hash::of(text.as_bytes());
        let at = self
            .steps
            .iter()
            .rposition(|(written, _)| *written == digest)?;
        fs::read_to_string(self.steps.remove(at).1).ok()
    }
}

pub(super) fn file(home: &Home, key: &str) -> PathBuf {
    private_file(home.folder(), FOLDER, key)
}

/// In the home folder and for its owner alone, since configs hold keys and projects get committed.
pub(super) fn back_up(home: &Home, config: &Path, text: &str) -> Result<PathBuf, Failure> {
    let key = format!("{}\0{text}", config.display());
    let folder = private_file(home.folder(), "backups", &key).with_extension("");
    let backup = path::absolute(folder.join(config.file_name().unwrap_or_default()))?;
    save_private(&backup, text.as_bytes()).map_err(Error::from)?;
    Ok(backup)
}

pub(super) fn load<T: Default + DeserializeOwned>(file: &Path) -> Result<T, Failure> {
    match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        read => read
            .and_then(|text| Ok(serde_json::from_slice(&text)?))
            .map_err(|error| {
                Failure::Usage(format!(
                    "can't read {}: {error}; move it away",
                    file.display()
                ))
            }),
    }
}

pub(super) fn save(file: &Path, value: &impl Serialize) -> Result<(), Failure> {
    let text = serde_json::to_vec(value).map_err(io::Error::from)?;
    Ok(save_private(file, text.as_slice()).map_err(Error::from)?)
}
