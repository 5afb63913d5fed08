//! What one block of a grant says, and its spelling as Biscuit facts.

use std::{fmt, str::FromStr};

use mcp_receipt_core::Hash;

use crate::{Bound, Error, Test, place};

const MAX_VALUE_BYTES: usize = 4096;

/// One statement in a block. Terms of the same sort in one block are alternatives.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Term {
    /// Only the server with this name.
    Server(String),
    /// Only the code with this server digest.
    Digest(Hash),
    /// Tools whose names match this glob.
    Tool(String),
    /// What an argument of some tools must be.
    Argument(Bound),
    /// Prompts whose names match this glob.
    Prompt(String),
    /// Resources whose URIs match this glob.
    Resource(String),
    /// The server may have the host's model answer.
    Sampling,
    /// The server may ask the user.
    Elicitation,
    /// Exactly this method, which is no part of MCP as this release knows it.
    Method(String),
    /// Nothing from this time on, in microseconds since 1970.
    Expires(u64),
    /// At most this many tool calls in a log, by all copies together.
    Calls(u64),
    /// For a sandbox: a folder that the server may read.
    Read(String),
    /// For a sandbox: a folder that it may read and change.
    Write(String),
    /// For a sandbox: a host that it may contact.
    Host(String),
    /// For a sandbox: a program that it may start, by its name on PATH or its absolute path.
    Program(String),
    /// For a sandbox: an environment variable that it gets.
    Variable(String),
    /// Nothing of this kind.
    Without(Kind),
    /// The results of tools whose names match this glob are untrusted content.
    Taints(String),
    /// Tools whose names match this glob are refused after untrusted content.
    CleanOnly(String),
}

/// A kind of thing that is granted. A narrowing keeps the kinds that it doesn't mention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is named after its terms")]
pub enum Kind {
    Tools,
    Prompts,
    Resources,
    Sampling,
    Elicitation,
    Methods,
    Folders,
    Hosts,
    Programs,
    Variables,
}

impl Kind {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Tools,
        Self::Prompts,
        Self::Resources,
        Self::Sampling,
        Self::Elicitation,
        Self::Methods,
        Self::Folders,
        Self::Hosts,
        Self::Programs,
        Self::Variables,
    ];

    /// Whether only a sandbox can enforce it.
    pub fn needs_sandbox(self) -> bool {
        matches!(
            self,
            Self::Folders | Self::Hosts | Self::Programs | Self::Variables
        )
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources => "resources",
            Self::Sampling => "sampling",
            Self::Elicitation => "elicitation",
            Self::Methods => "methods",
            Self::Folders => "folders",
            Self::Hosts => "hosts",
            Self::Programs => "programs",
            Self::Variables => "variables",
        })
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::ALL
            .iter()
            .copied()
            .find(|kind| kind.to_string() == text)
            .ok_or_else(|| {
                let kinds: Vec<String> = Self::ALL.iter().map(Self::to_string).collect();
                Error::term(text, format!("the kinds are {}", kinds.join(", ")))
            })
    }
}

impl Term {
    /// The glob that matches `name` and nothing else.
    pub fn glob_of(name: &str) -> String {
        globset::escape(name).replace('\\', r"\\")
    }

    /// The kind that it grants something of, and which things; empty for all.
    pub fn grants(&self) -> Option<(Kind, &str)> {
        Some(match self {
            Self::Tool(glob) => (Kind::Tools, glob),
            Self::Prompt(glob) => (Kind::Prompts, glob),
            Self::Resource(glob) => (Kind::Resources, glob),
            Self::Sampling => (Kind::Sampling, ""),
            Self::Elicitation => (Kind::Elicitation, ""),
            Self::Method(name) => (Kind::Methods, name),
            Self::Read(folder) | Self::Write(folder) => (Kind::Folders, folder),
            Self::Host(host) => (Kind::Hosts, host),
            Self::Program(name) => (Kind::Programs, name),
            Self::Variable(name) => (Kind::Variables, name),
            _ => return None,
        })
    }

    /// The name of its fact, and then that fact's values.
    pub fn to_fact(&self) -> Vec<String> {
        let (name, value) = match self {
            Self::Argument(Bound {
                tool,
                names,
                test,
                value,
            }) => {
                let fact = ["argument", tool, &names.join(","), test.word(), value];
                return fact.map(str::to_owned).into();
            }
            Self::Server(name) => ("server", name.clone()),
            Self::Digest(digest) => ("digest", digest.to_string()),
            Self::Tool(glob) => ("tool", glob.clone()),
            Self::Prompt(glob) => ("prompt", glob.clone()),
            Self::Resource(glob) => ("resource", glob.clone()),
            Self::Sampling => ("ask", Kind::Sampling.to_string()),
            Self::Elicitation => ("ask", Kind::Elicitation.to_string()),
            Self::Method(name) => ("method", name.clone()),
            Self::Expires(time) => ("expires", time.to_string()),
            Self::Calls(count) => ("calls", count.to_string()),
            Self::Read(folder) => ("read", folder.clone()),
            Self::Write(folder) => ("write", folder.clone()),
            Self::Host(host) => ("host", host.clone()),
            Self::Program(name) => ("program", name.clone()),
            Self::Variable(name) => ("variable", name.clone()),
            Self::Without(kind) => ("without", kind.to_string()),
            Self::Taints(glob) => ("taints", glob.clone()),
            Self::CleanOnly(glob) => ("clean_only", glob.clone()),
        };
        vec![name.to_owned(), value]
    }

    /// Every term passes here on its way into a policy, so this is where it is checked.
    pub(crate) fn from_fact(fact: &[String]) -> Result<Self, Error> {
        let fact: Vec<&str> = fact.iter().map(String::as_str).collect();
        if let Some(long) = fact.iter().find(|value| value.len() > MAX_VALUE_BYTES) {
            return Err(Error::term(long, "it is over 4,096 bytes"));
        }
        let number = |text: &str| {
            text.parse()
                .map_err(|_| Error::term(text, "it is no number"))
        };
        Ok(match fact[..] {
            [name, ""] => return Err(Error::term(name, "its value is empty")),
            ["argument", tool, names, test, value] => {
                Self::Argument(Bound::new(tool, names, Test::from_word(test)?, value)?)
            }
            ["server", name] => Self::Server(name.to_owned()),
            ["digest", hex] => Self::Digest(hex.parse().map_err(|why| Error::term(hex, why))?),
            ["tool", glob] => Self::Tool(glob.to_owned()),
            ["prompt", glob] => Self::Prompt(glob.to_owned()),
            ["resource", glob] => Self::Resource(glob.to_owned()),
            ["ask", "sampling"] => Self::Sampling,
            ["ask", "elicitation"] => Self::Elicitation,
            ["method", name] => Self::Method(name.to_owned()),
            ["expires", time] => Self::Expires(number(time)?),
            ["calls", count] => Self::Calls(number(count)?),
            ["read", folder] => Self::Read(place::folder(folder)?),
            ["write", folder] => Self::Write(place::folder(folder)?),
            ["host", host] => Self::Host(place::host_or_any(host)?),
            ["program", name] => Self::Program(name.to_owned()),
            ["variable", name] if name.contains('=') => {
                return Err(Error::term(
                    "NAME=...",
                    "give a variable's name, without its value",
                ));
            }
            ["variable", name] => Self::Variable(name.to_owned()),
            ["without", kind] => Self::Without(kind.parse()?),
            ["taints", glob] => Self::Taints(glob.to_owned()),
            ["clean_only", glob] => Self::CleanOnly(glob.to_owned()),
            _ => {
                let name = fact.first().copied().unwrap_or_default();
                return Err(Error::Unknown(format!("the fact `{name}`")));
            }
        })
    }
}
