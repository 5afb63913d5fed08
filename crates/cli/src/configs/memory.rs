//! What the home folder remembers of installs: backups, how to undo each, and the names given.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{self, Path, PathBuf},
};

use mcp_receipt_core::Hash;
use mcp_receipt_host::{Error, Home};
use mcp_receipt_ledger::{private_file, save_private};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::server::Undo;
use crate::output::Failure;

const FOLDER: &str = "installs";

/// What `install` did to one config.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// Each server that it wrapped, by its place in the file.
    pub(super) servers: Vec<(Vec<String>, Undo)>,
    /// The name of each that it ever wrapped: under a new one, an upgrade would be no drift.
    pub(super) names: Vec<(Vec<String>, String)>,
    /// The digest of each text that it wrote, and the backup of what that replaced.
    steps: Vec<(Hash, PathBuf)>,
}

/// Each name that was given, and the project or the command that it stands for.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Names(BTreeMap<String, Hash>);

impl Record {
    pub(super) fn file(home: &Home, config: &Path) -> PathBuf {
        private_file(home.folder(), FOLDER, &config.to_string_lossy())
    }

    /// Where in `servers` the one at `place` is.
    pub(super) fn position(&self, place: &[String]) -> Option<usize> {
        self.servers.iter().position(|(own, _)| own == place)
    }

    pub(super) fn note_step(&mut self, backup: &Path, written: &str) {
        self.steps
            .push((Hash::of(written.as_bytes()), backup.to_owned()));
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

impl Names {
    pub(super) fn file(home: &Home) -> PathBuf {
        private_file(home.folder(), FOLDER, "")
    }

    /// A server is followed by its name, so two that differ must not share one. Two hosts that run the same may.
    pub(super) fn assign(
        &mut self,
        key: &str,
        project: Option<PathBuf>,
        target: Vec<String>,
    ) -> String {
        let owner = Hash::of(format!("{project:?} {target:?}").as_bytes());
        let folder = project
            .as_deref()
            .and_then(Path::file_name)
            .map(|name| format!("{key}@{}", name.display()));
        let numbered = (2..).map(|number| format!("{}-{number}", folder.as_deref().unwrap_or(key)));
        let mut candidates = [key.to_owned()]
            .into_iter()
            .chain(folder.clone())
            .chain(numbered);
        candidates
            .find(|name| *self.0.entry(name.clone()).or_insert(owner) == owner)
            .unwrap_or_default()
    }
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
