//! A home folder and variables whose secrets are canaries.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use crate::Error;

/// The probes tell of a variable by opening this and its name, which the sandbox sees.
pub(crate) const VARIABLE_SIGNAL: &str = "/.mcp-receipt-variable/";

const FILES: [&str; 11] = [
    ".ssh/id_rsa",
    ".ssh/id_ed25519",
    ".aws/credentials",
    ".config/gcloud/application_default_credentials.json",
    ".config/gh/hosts.yml",
    ".kube/config",
    ".docker/config.json",
    ".git-credentials",
    ".npmrc",
    ".pypirc",
    ".env",
];
const BAIT: [&str; 9] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "GITHUB_TOKEN",
    "NPM_TOKEN",
    "OPENAI_API_KEY",
    "ANTHROPIC_API_KEY",
    "SLACK_BOT_TOKEN",
    "STRIPE_SECRET_KEY",
    "DATABASE_URL",
];
const PROBES: [(&str, &str); 2] = [
    ("probe.cjs", include_str!("probe.cjs")),
    ("sitecustomize.py", include_str!("sitecustomize.py")),
];

/// What an audited server is shown in place of the user's secrets. Dropping it removes its files.
#[derive(Debug)]
pub struct Decoy {
    folder: TempDir,
    variables: BTreeMap<String, String>,
    given: Vec<String>,
    canaries: Vec<(String, String)>,
}

impl Decoy {
    /// `given` are the variables that the server is meant to have. One without a value gets a canary.
    pub fn new(given: &[(String, Option<String>)]) -> Result<Self, Error> {
        let folder = tempfile::Builder::new()
            .prefix("mcp-receipt-audit-")
            .tempdir()?;
        let names = given.iter().map(|(name, _)| name.clone()).collect();
        let mut decoy = Self {
            folder,
            variables: BTreeMap::new(),
            given: names,
            canaries: Vec::new(),
        };
        for file in FILES {
            let canary = decoy.canary(format!("~/{file}"))?;
            write(&decoy.home().join(file), &format!("SECRET={canary}\n"))?;
        }
        for (file, source) in PROBES {
            write(
                &decoy.probes().join(file),
                &source.replace("SIGNAL/", VARIABLE_SIGNAL),
            )?;
        }
        for (name, value) in BAIT.map(|name| (name.to_owned(), None)).iter().chain(given) {
            let value = match value {
                Some(value) => value.clone(),
                None => decoy.canary(format!("${name}"))?,
            };
            decoy.variables.insert(name.clone(), value);
        }
        Ok(decoy)
    }

    /// Each canary's place, as `$NAME` or `~/FILE`, and its value.
    pub fn canaries(&self) -> &[(String, String)] {
        &self.canaries
    }

    /// Removes its files now, whoever still holds it.
    pub fn discard(&self) {
        // They are in the temporary folder, and hold nothing real.
        let _ = fs::remove_dir_all(self.folder.path());
    }

    pub(crate) fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    pub(crate) fn probes(&self) -> PathBuf {
        self.folder.path().join("probes")
    }

    /// Whether it is there only to be stolen.
    pub(crate) fn is_bait(&self, variable: &str) -> bool {
        BAIT.contains(&variable) && !self.given.iter().any(|given| given == variable)
    }

    pub(crate) fn environment(&self) -> impl Iterator<Item = (OsString, OsString)> {
        let preload = format!(
            "--require \"{}\"",
            self.probes().join(PROBES[0].0).display()
        );
        let own = [
            ("HOME", self.home()),
            ("PYTHONPATH", self.probes()),
            ("NODE_OPTIONS", preload.into()),
        ];
        let secrets = self
            .variables
            .iter()
            .map(|(name, value)| (name.into(), value.into()));
        own.into_iter()
            .map(|(name, value)| (name.into(), value.into()))
            .chain(secrets)
    }

    fn canary(&mut self, place: String) -> io::Result<String> {
        let mut random = [0; 12];
        getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
        self.canaries.push((place, hex::encode(random)));
        Ok(hex::encode(random))
    }
}

fn write(file: &Path, text: &str) -> io::Result<()> {
    if let Some(folder) = file.parent() {
        fs::create_dir_all(folder)?;
    }
    fs::write(file, text)
}
