//! The body of a `session` entry.

use serde::{Deserialize, Serialize};

use crate::{Hash, observation::Enclosure};

/// The start of one run of a server.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Session {
    /// The name by which the server is followed.
    pub name: String,
    /// The server digest.
    pub server: Hash,
    /// Why the digest may not cover all the code that runs. Empty if it does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partial: Vec<String>,
    /// Whether calls were passed on before they were synced.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unsynced: bool,
    /// Whether unapproved changes were kept from running.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub blocking: bool,
    /// Whether the host stated the digest, and nothing was hashed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub asserted: bool,
    /// Whether commitments are to messages that were parsed and encoded anew.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reencoded: bool,
    /// Whether its messages were kept beside the log.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept: bool,
    /// If the name was derived, not given: the tag of the command, which keeps that name from then on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Hash>,
    /// How the server was started.
    #[serde(default)]
    pub started: Circumstances,
    /// The grant that bounds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<GrantRecord>,
    /// What it ran in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Enclosure>,
    /// Why the server was not started, if it wasn't.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub barred: Option<String>,
}

/// All of a grant that deciding needs, and nothing that could be used as the token.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GrantRecord {
    /// The key that issued it.
    pub issuer: String,
    /// The issuer's block, and then each narrowing.
    pub blocks: Vec<GrantBlock>,
}

/// One block of a grant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GrantBlock {
    /// The SHA-256 of its signature.
    pub id: Hash,
    /// Each fact's name and values.
    pub facts: Vec<Vec<String>>,
}

/// How a server was started, apart from its code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Circumstances {
    /// The interpreter and its version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<String>,
    /// The tag of the interpreter's path and size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interpreter: Option<Hash>,
    /// The tag of the server's arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Hash>,
    /// The names of its environment variables.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<String>,
    /// The names of the files and folders that the operator had covered as well.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub code: Vec<String>,
    /// The globs that the operator had left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclude: Vec<String>,
}
