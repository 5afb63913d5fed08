//! The bodies of the entries that say what became of a release. "Releases" in `spec/entries.md` is
//! the normative text.

use serde::{Deserialize, Serialize};

use crate::Hash;

/// One step in the life of a release.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Release {
    /// The server's name.
    pub name: String,
    /// The release's server digest.
    pub server: Hash,
    /// What became of it.
    pub step: Step,
    /// Its main package and that one's version, by the writer's own account.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The digest that it was derived from, or rolled back from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Hash>,
    /// Who took the step, by their own account.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// Why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The items that are approved along with it, each with the [meaning](crate::body::Definition::meaning_of_json)
    /// of its definition.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<(String, Hash)>,
    /// Its items were not listed before it was approved, so its first listing is accepted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unlisted: bool,
    /// If a team's lock approves it: the digest of what that says of the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lock: Option<Hash>,
    /// The text of a signed [`Statement`](crate::Statement).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub statement: Option<String>,
    /// The SSH signature over that, as `ssh-keygen -Y sign` writes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    /// If a successor log restates the step: when it was taken, in microseconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier: Option<u64>,
}

/// What became of a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Step {
    /// It was fetched, and waits for a decision.
    Staged,
    /// It may run, under any name.
    Approved,
    /// Someone signed its approval. That counts only under [`Approvers`](crate::Approvers).
    Signed,
    /// It is what another digest became once it was installed, and shares that one's standing.
    Derived,
    /// It must not run, under any name.
    Rejected,
    /// It was blocked, and later code was approved in its place.
    PassedOver,
    /// The server returned to it.
    RolledBack,
}

impl Release {
    /// With nothing but what each step has.
    pub fn new(name: &str, server: Hash, step: Step) -> Self {
        Self {
            name: name.to_owned(),
            server,
            step,
            label: None,
            from: None,
            by: None,
            reason: None,
            items: Vec::new(),
            unlisted: false,
            lock: None,
            statement: None,
            signature: None,
            earlier: None,
        }
    }
}
