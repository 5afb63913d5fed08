//! The question that is put to a grant, and its answer.

use mcp_receipt_core::{GrantUse, Hash, Tainted};

use crate::{Argument, Kind};

/// Something that a host or a server wants to do.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Use<'a> {
    /// What any grant allows while it is in force, such as asking for a list.
    Any,
    /// To call a tool.
    Tool {
        /// Its name.
        name: &'a str,
        /// Looks an argument up by name; none if the arguments are not disclosed.
        arguments: Option<&'a dyn Fn(&str) -> Argument>,
    },
    /// To get a prompt.
    Prompt(&'a str),
    /// To read or watch the resource with this URI; none if that is not disclosed.
    Resource(Option<&'a str>),
    /// To have the host's model answer.
    Sampling,
    /// To ask the user.
    Elicitation,
    /// To use a method that is no part of MCP as this release knows it.
    Method(&'a str),
    /// To follow or feed the task with this tag.
    Task(Hash),
    /// To stop the task with this tag, which stays possible once the grant has lapsed.
    Cancellation(Hash),
}

/// All that a decision depends on, apart from the grant and the request.
#[derive(Clone, Copy, Debug)]
pub struct Situation<'a> {
    /// The server's name.
    pub server: &'a str,
    /// The server digest.
    pub digest: Hash,
    /// The time of the entry that records the decision, in microseconds since 1970.
    pub time: u64,
    /// What the log shows of grants before that entry.
    pub used: &'a GrantUse,
}

/// What a grant says to a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Every block allows it.
    Allowed,
    /// A block doesn't.
    Denied(Denial),
    /// It depends on something that is not disclosed.
    Undecidable,
}

impl Decision {
    /// The decision on doing all of several things: a denial outweighs doubt.
    pub fn all(decisions: impl IntoIterator<Item = Self>) -> Self {
        let mut overall = Self::Allowed;
        for decision in decisions {
            match decision {
                Self::Allowed => {}
                Self::Undecidable => overall = decision,
                Self::Denied(_) => return decision,
            }
        }
        overall
    }
}

/// Why a request is denied. It quotes the grant or the log and never the request, so it can be logged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Denial {
    #[error("the grant was revoked")]
    Revoked,
    #[error("the grant has expired")]
    Expired,
    #[error("the grant is only for the server named `{}`", .0.join("` or `"))]
    Server(Vec<String>),
    #[error("the grant is only for code with another digest than the server has now")]
    Digest,
    #[error("the grant's limit of tool calls ({0}) is used up")]
    Spent(u64),
    #[error("the grant doesn't allow {}", one_of(*.0))]
    Ungranted(Kind),
    #[error("under the grant, the argument {0}")]
    Argument(String),
    #[error("the task was not started under this grant")]
    Task,
    #[error("the request doesn't say plainly what it is for, so the grant can't allow it")]
    Unclear,
    #[error("the grant doesn't allow this tool after untrusted content, and {0} has brought some")]
    Tainted(Box<Tainted>),
}

impl Denial {
    /// The word for it in a `refusal` entry.
    pub fn code(&self) -> String {
        let code = match self {
            Self::Ungranted(kind) => return kind.to_string(),
            Self::Revoked => "revoked",
            Self::Expired => "expired",
            Self::Server(_) => "server",
            Self::Digest => "digest",
            Self::Spent(_) => "calls",
            Self::Argument(_) => "argument",
            Self::Task => "task",
            Self::Unclear => "unclear",
            Self::Tainted(_) => "taint",
        };
        code.to_owned()
    }
}

fn one_of(kind: Kind) -> String {
    let kind = kind.to_string();
    kind.strip_suffix('s')
        .map_or(kind.clone(), |one| format!("this {one}"))
}
