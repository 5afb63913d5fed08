//! The bodies that a sandbox adds to the log.

use serde::{Deserialize, Serialize};

/// What a session's server ran in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enclosure {
    /// The means, such as `seccomp, landlock 6`.
    pub by: String,
    /// Whether its attempts were recorded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub observed: bool,
    /// What it got no more of than was granted: `folders`, `hosts`, `programs`, `variables`, `signals`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub enforced: Vec<String>,
    /// Whether it had a decoy home folder and canaries, and what the auditor allowed it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub audit: bool,
}

/// Something that a server tried. Its texts are untrusted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Observation {
    /// The `seq` of its [`Session`](crate::body::Session).
    pub session: u64,
    /// What it tried.
    pub act: Act,
    /// A folder, a secret's well-known name, a program, a host or a variable.
    pub target: String,
    /// The address behind a host's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// Whether the target is a secret.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub secret: bool,
    /// Whether the sandbox stopped it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refused: bool,
    /// The host's calls that were in flight.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<u64>,
}

/// What a server tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Act {
    /// A canary was in a message of its.
    Leak,
    /// To start a program.
    Start,
    /// To connect or send to an address.
    Contact,
    /// To look up a name.
    Lookup,
    /// To take connections.
    Listen,
    /// Something that could hide the rest, or reach past it.
    System,
    /// To create or change a file.
    Write,
    /// To rename a file, or link to it.
    Rename,
    /// To remove a file.
    Remove,
    /// To read a file or list a folder.
    Read,
    /// To read an environment variable, or with `*` all.
    Variable,
    /// Nothing: it got its first tool call, so later sessions add nothing to its baseline.
    Called,
    /// One from a later release.
    #[serde(other)]
    Other,
}

impl Observation {
    /// In no session yet.
    pub fn of(act: Act, target: impl Into<String>) -> Self {
        let target = target.into();
        Self {
            session: 0,
            act,
            target,
            address: None,
            secret: false,
            refused: false,
            calls: Vec::new(),
        }
    }

    /// What drift follows, such as `host:example.com:443`.
    pub fn item(&self) -> Option<String> {
        let sort = match self.act {
            Act::Called => return None,
            Act::Leak => "leak",
            Act::Write | Act::Rename | Act::Remove if self.secret => "secret-write",
            _ if self.secret => "secret",
            Act::Start => "program",
            Act::Contact | Act::Lookup => "host",
            Act::Listen => "listen",
            Act::System | Act::Other => "system",
            Act::Write | Act::Rename | Act::Remove => "write",
            Act::Read => "read",
            Act::Variable => "variable",
        };
        Some(format!("{sort}:{}", self.target))
    }
}
