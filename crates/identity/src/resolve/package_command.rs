//! A command that has a launcher fetch from a registry, read without starting anything.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

use mcp_receipt_core::Hash;
use serde::{Deserialize, Serialize};

/// What a launcher is asked to fetch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    /// Who has it.
    pub registry: Registry,
    /// Each with its version or range, as its package manager takes it. The server's own is first.
    pub packages: Vec<String>,
    /// The program to run, unless it is the first package's own.
    pub program: Option<String>,
    /// Flags for `npm install`, for `uv pip install` or for the engine's `pull`.
    pub flags: Vec<String>,
    /// Flags that choose the Python, or the engine's daemon.
    pub runtime_flags: Vec<String>,
    /// The launcher takes a package of that name that the user has installed, whatever its version.
    pub takes_installed: bool,
}

/// Where packages come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Registry {
    /// An npm registry.
    Npm,
    /// A Python index.
    Python,
    /// A container registry.
    Image,
}

/// A command whose code can be fetched by other means than its launcher.
#[derive(Clone, Debug)]
pub struct PackageCommand {
    /// What it fetches.
    pub spec: Spec,
    /// `npm`, `uv` or the container engine that goes with its launcher.
    pub manager: PathBuf,
    /// The server's own.
    pub arguments: Vec<OsString>,
    /// The folder that the launcher would run in.
    pub folder: PathBuf,
    /// The environment that it would have.
    pub environment: BTreeMap<OsString, OsString>,
    /// As [`Circumstances::command`](crate::Circumstances::command).
    pub digest: Hash,
    pub(super) words: Vec<OsString>,
}

/// What a launcher's arguments ask for, and the server's own among them.
pub(super) type Asked = (Spec, Vec<OsString>);

impl Spec {
    /// The name of the server's package or image.
    pub fn name(&self) -> String {
        self.name_of(self.packages.first().map_or("", String::as_str))
    }

    /// The name in one of its [`packages`](Self::packages).
    pub fn name_of(&self, package: &str) -> String {
        match self.registry {
            Registry::Npm => npm_name(package).unwrap_or(package).to_owned(),
            Registry::Python => crate::survey::normalised(python_name(package).unwrap_or(package)),
            Registry::Image => repository(package).to_owned(),
        }
    }
}

/// The name in `name@version`; none for a URL, a path or a repository.
pub(super) fn npm_name(spec: &str) -> Option<&str> {
    let version_at = spec.char_indices().skip(1).find(|(_, c)| *c == '@');
    let name = &spec[..version_at.map_or(spec.len(), |(at, _)| at)];
    let is_name = name.matches('/').count() == usize::from(name.starts_with('@'))
        && !name.contains([':', '\\']);
    (is_name && !name.starts_with('.') && !name.ends_with(".tgz") && !name.ends_with(".tar.gz"))
        .then_some(name)
}

/// Whether `spec` is a name, alone or with a version, a range or a tag.
pub(super) fn is_from_npm_registry(spec: &str) -> bool {
    npm_name(spec).is_some_and(|name| {
        let version = &spec[name.len()..];
        let is_file = [".tgz", ".tar", ".tar.gz"]
            .iter()
            .any(|suffix| spec.ends_with(suffix));
        !is_file && !version.starts_with("@.") && !version.contains([':', '/', '\\'])
    })
}

/// The name in a requirement such as `name[extra]>=1`; none for a URL, a path or a repository.
pub(super) fn python_name(requirement: &str) -> Option<&str> {
    let name = requirement
        .split(['@', '=', '<', '>', '~', '!', '[', ' ', ';'])
        .next()?;
    let is_file = [
        ".whl", ".tar", ".tar.bz2", ".tar.gz", ".tar.xz", ".tar.zst", ".tgz", ".zip",
    ]
    .iter()
    .any(|suffix| requirement.ends_with(suffix));
    let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    (is_name && !is_file && !requirement.contains(['/', ':', '\\'])).then_some(name)
}

/// An image's name without its tag and digest.
pub(super) fn repository(image: &str) -> &str {
    let image = image.split('@').next().unwrap_or(image);
    match image.rsplit_once(':') {
        Some((repository, tag)) if !tag.contains('/') => repository,
        _ => image,
    }
}

/// A path in a flag must mean the same in the folder where the package manager runs later.
pub(super) fn absolute_if_there(folder: &Path, value: &str) -> String {
    let path = folder.join(value);
    if path.exists() {
        path.to_string_lossy().into_owned()
    } else {
        value.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_registry_spec_has_a_name() {
        assert_eq!(
            ["a", "a@latest", "@s/a", "@s/a@^1"].map(npm_name),
            ["a", "a", "@s/a", "@s/a"].map(Some)
        );
        assert_eq!(
            [
                "./a",
                ".",
                "user/repo",
                "github:u/r",
                "a.tgz",
                "https://x/a"
            ]
            .map(npm_name),
            [None; 6]
        );
        assert_eq!(
            ["a", "a@1", "a[x]>=1", "a==1"].map(python_name),
            [Some("a"); 4]
        );
        assert_eq!(
            [".", "a @ git+https://x/a", "a-1-py3-none-any.whl"].map(python_name),
            [None; 3]
        );
    }
}
