//! A release as a team's lock names it: the package manager's own resolution, with the hashes of its
//! files for all platforms, and with no path or address of the machine that wrote it.

use std::collections::BTreeMap;

use mcp_receipt_core::Hash;
use mcp_receipt_identity::Registry;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::pattern;

/// The `packages` of npm's lockfile.
pub(crate) type NpmPackages = BTreeMap<String, Map<String, Value>>;

/// All that is needed to fetch one release again, byte for byte.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Frozen {
    /// What the launcher was asked for.
    pub packages: Vec<String>,
    /// What its package manager chose.
    pub resolution: Choice,
}

/// What a package manager chose.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Choice {
    /// The packages by their folders.
    Npm(NpmPackages),
    /// An environment.
    Python {
        /// The version of Python, such as 3.12.
        version: String,
        /// Each `name==version`, perhaps with a marker, and the hashes of its files.
        requirements: BTreeMap<String, Vec<String>>,
    },
    /// An image.
    Image {
        /// Its ID.
        id: Hash,
        /// The digests by which its registry knows it.
        manifests: Vec<String>,
    },
}

impl Frozen {
    /// Who has it.
    pub fn registry(&self) -> Registry {
        match self.resolution {
            Choice::Npm(_) => Registry::Npm,
            Choice::Python { .. } => Registry::Python,
            Choice::Image { .. } => Registry::Image,
        }
    }

    pub(crate) fn digest(&self) -> Hash {
        Hash::of(&serde_json::to_vec(self).unwrap_or_default())
    }

    /// The first thing in it that no hash pins, or that would steer the package manager.
    pub fn first_unpinned(&self) -> Option<&str> {
        let is_flag = |package: &&String| package.starts_with('-');
        let unpinned = match &self.resolution {
            Choice::Npm(packages) => packages
                .iter()
                .find(|(folder, fields)| !is_pinned_package(folder, fields))
                .map(|(folder, _)| folder),
            Choice::Python { version, .. } if !is_python_version(version) => Some(version),
            Choice::Python { requirements, .. } => requirements
                .iter()
                .find(|(line, hashes)| !is_pinned_requirement(line, hashes))
                .map(|(line, _)| line),
            Choice::Image { manifests, .. } => manifests.iter().find(|own| !is_hash(own)),
        };
        unpinned
            .or(self.packages.iter().find(is_flag))
            .map(String::as_str)
    }
}

fn is_pinned_package(folder: &str, fields: &Map<String, Value>) -> bool {
    let is_root = folder.is_empty();
    let is_inside = pattern!(r"\A(?:/?node_modules/(?:@[\w.~-]+/)?[\w~-][\w.~-]*)+\z")
        .is_match(folder.as_bytes())
        && !folder.starts_with('/');
    let integrity = fields.get("integrity").and_then(Value::as_str);
    // npm passes over a weaker hash if the registry states a stronger one.
    let has_hash = integrity.is_some_and(|text| {
        pattern!(r"\Asha512-[A-Za-z0-9+/]{86}==(?: sha1-\S+)?\z").is_match(text.as_bytes())
    });
    // It comes in the tarball of the package that it lies in.
    let is_bundled = fields.get("inBundle") == Some(&Value::Bool(true))
        && folder.contains("/node_modules/")
        && !fields.contains_key("resolved");
    // npm would take a path or a repository in either of these.
    let text = |name| fields.get(name).and_then(Value::as_str);
    let has_version = text("version")
        .is_some_and(|own| pattern!(r"\A\d+\.\d+\.\d[\w.+-]*\z").is_match(own.as_bytes()));
    let is_download = text("resolved")
        .is_none_or(|own| own.starts_with("https://") || own.starts_with("http://"));
    is_root || (is_inside && has_version && is_download && (has_hash || is_bundled))
}

fn is_pinned_requirement(line: &str, hashes: &[String]) -> bool {
    let pin = pattern!(
        r#"\A[A-Za-z0-9][\w.-]*==[\w.!+]+(?: ; [\w .,<>=!~*+()'"]*(?:\w-\w[\w .,<>=!~*+()'"]*)*)?\z"#
    );
    pin.is_match(line.as_bytes()) && !hashes.is_empty() && hashes.iter().all(|hash| is_hash(hash))
}

fn is_python_version(text: &str) -> bool {
    pattern!(r"\A\d+\.\d+\z").is_match(text.as_bytes())
}

fn is_hash(text: &str) -> bool {
    pattern!(r"\Asha(?:256|384|512):[0-9a-f]{64,128}\z").is_match(text.as_bytes())
}
