//! The bodies of the entries that say what was accepted, in this log or in the one before it.

use serde::{Deserialize, Serialize};

use crate::{Hash, Manifest, meaning};

/// Acceptance of all that the log saw of a server, up to an entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    /// The server's name.
    pub name: String,
    /// The last entry that is accepted.
    pub through: u64,
    /// Who approved, by their own account.
    pub by: String,
    /// Why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// An [`Approval`] whose code may also run under every other name.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ApprovalOfCodes {
    #[serde(flatten)]
    pub(crate) approval: Approval,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) codes: Vec<Hash>,
    /// If a successor log restates it: when it was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) earlier: Option<u64>,
}

/// The same for a server with code that was rejected or passed over. Readers that know of neither
/// would take that code in, so this is of a kind that they ignore.
#[derive(Clone, Debug, Serialize)]
pub struct NarrowApproval(pub ApprovalOfCodes);

impl Approval {
    /// Approves these server digests under every name as well.
    pub fn of_codes(self, codes: Vec<Hash>) -> ApprovalOfCodes {
        ApprovalOfCodes {
            approval: self,
            codes,
            earlier: None,
        }
    }
}

/// Acceptance of any value at some places in one item's definition.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Variance {
    /// The server's name.
    pub name: String,
    /// Such as `tool:search`.
    pub item: String,
    /// All the places, as RFC 6901 pointers.
    pub pointers: Vec<String>,
    /// The [templates](Self::template) of the accepted definitions.
    pub templates: Vec<Hash>,
    /// Who approved, by their own account; none if it was done in another log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// Why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl Variance {
    /// The digest that definitions share if they differ only at `pointers`.
    /// None if `definition` has a value at none of them.
    pub fn template(definition: &str, pointers: &[String]) -> Option<Hash> {
        meaning::template(definition, pointers)
    }
}

/// What was accepted in the log that this one succeeds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Baseline {
    /// The server's name.
    pub name: String,
    /// The server digest.
    pub server: Hash,
    /// The version that this code reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// As in [`Session::partial`](crate::body::Session::partial).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partial: Vec<String>,
    /// The list methods that had been seen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lists: Vec<String>,
    /// Accepted definitions, as in [`Surface::items`](crate::body::Surface::items).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<(String, Hash)>,
    /// Accepted [items](crate::body::Observation::item) of behaviour, if the server had been observed at work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub behaviour: Option<Vec<String>>,
}

impl Baseline {
    /// A baseline after which any code under this name is a change.
    pub fn of_no_code(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            server: Manifest::default().digest(),
            ..Self::default()
        }
    }
}

/// What one kind of client was last shown of a list, in the log that this one succeeds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Shown {
    /// The server's.
    pub(crate) name: String,
    pub(crate) list: String,
    pub(crate) client: Hash,
    pub(crate) items: Vec<(String, Hash)>,
    /// The absence of these items was accepted.
    pub(crate) optional: bool,
    /// One of its listings had ended.
    pub(crate) whole: bool,
    /// An empty cursor ends no listing of this method.
    pub(crate) goes_on: bool,
}
