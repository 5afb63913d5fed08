//! What reports say of a change.

use serde::{Deserialize, Serialize};

use super::{Cause, PartChange};
use crate::Hash;

/// One change under a server's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The server's name.
    pub server: String,
    /// What sort of thing changed.
    pub class: Class,
    /// The entry that first shows the change.
    pub seq: u64,
    /// The entry that shows the last of it, through which an approval must reach.
    pub through: u64,
    /// The first entry's time, in microseconds since 1970.
    pub time: u64,
    /// Whether the server reported no other version than before.
    pub silent: bool,
    /// The versions that it reported before and after.
    pub versions: [Option<String>; 2],
    /// Whether an approval covers it.
    pub approved: bool,
    /// For code: why it awaits no approval, though it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declined: Option<Declined>,
    /// New items, such as `package:zod` or `tool:search`.
    pub added: Vec<String>,
    /// Items that are gone.
    pub removed: Vec<String>,
    /// Items that differ.
    pub changed: Vec<String>,
    /// For code: the gravest reason, if the log defines both digests.
    pub cause: Option<Cause>,
    /// For code: the server digest before.
    pub from: Option<Hash>,
    /// The server digest under which the change was seen.
    pub to: Hash,
    /// For code: the parts that differ, gravest first.
    pub parts: Vec<PartChange>,
    /// For the surface: the definitions that differ.
    pub definitions: Vec<DefinitionChange>,
    /// How many calls the changed code, or the changed tools and prompts, served.
    pub calls: u64,
    /// For behaviour: the calls that were in flight.
    pub during: Vec<u64>,
}

/// What sort of thing changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Class {
    /// The server digest.
    #[default]
    Code,
    /// A tool, a prompt, a resource template or the instructions.
    Surface,
    /// The URL, or where it redirects.
    Endpoint,
    /// What an observed server touches, starts or contacts.
    Behaviour,
}

/// How code was turned down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Declined {
    /// Someone rejected it.
    Rejected,
    /// It was blocked, and later code was approved in its place.
    PassedOver,
}

/// One item of the surface that differs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DefinitionChange {
    /// Such as `tool:search`.
    pub item: String,
    /// The digest of its definition before; none if it is new.
    pub from: Option<Hash>,
    /// The same, after; none if it is gone.
    pub to: Option<Hash>,
}

/// A change in how a server is started. It is not drift, and needs no approval.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Note {
    /// The session that shows it.
    pub seq: u64,
    /// That entry's time.
    pub time: u64,
    /// What is different, in words.
    pub text: String,
}

impl Finding {
    /// Whether it is neither approved nor turned down.
    pub fn awaits_decision(&self) -> bool {
        !self.approved && self.declined.is_none()
    }

    /// Whether it is a change of the server digest.
    pub fn is_about_code(&self) -> bool {
        matches!(self.class, Class::Code | Class::Endpoint)
    }

    /// Sorts the gravest first: what awaits approval; then behaviour, endpoints and modified packages, the surface,
    /// releases, dependencies and edits; then what was silent; then the latest.
    pub fn gravity(&self) -> impl Ord + use<> {
        let rank = match (self.class, self.cause) {
            (Class::Code, Some(Cause::Modified)) | (Class::Endpoint | Class::Behaviour, _) => None,
            (_, cause) => Some(cause),
        };
        (
            self.approved,
            rank,
            !self.silent,
            std::cmp::Reverse(self.seq),
        )
    }

    pub(super) fn between(before: Option<String>, after: Option<String>) -> Self {
        let silent = before
            .as_ref()
            .zip(after.as_ref())
            .is_none_or(|(before, after)| before == after);
        Self {
            silent,
            versions: [before, after],
            ..Self::default()
        }
    }
}
