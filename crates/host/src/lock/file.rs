//! Reads and writes the lock's text.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use mcp_receipt_core::{Approvers, Hash, Statement, body::Step, drift::Drift};
use mcp_receipt_releases::{Copy, Frozen};
use mcp_receipt_text::saved;
use serde::{Deserialize, Serialize};

use crate::Error;

const VERSION: i64 = 1;
const HEADING: &str =
    "# The code that each MCP server runs. `mcp-receipt lock --out` writes this file.\n";
const MERGE_MARKERS: [&str; 4] = ["<<<<<<<", "|||||||", "=======", ">>>>>>>"];

/// A team's lock. What it names is approved, by the lock, and nothing else starts under it.
///
/// ```no_run
/// use mcp_receipt_host::{Config, Lock};
///
/// let lock = Lock::read("mcp.lock".as_ref())?;
/// let session = Config::command(["uvx", "mcp-server-time"]).name("time").lock(lock).start()?;
/// # Ok::<(), mcp_receipt_host::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    version: i64,
    #[serde(default)]
    pub(super) servers: BTreeMap<String, LockedServer>,
    #[serde(skip)]
    pub(super) path: PathBuf,
}

/// What a lock says of one server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LockedServer {
    /// For whoever reads the lock's diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) release: Option<String>,
    /// One tree has several: for each platform, and before and after its install scripts.
    pub(crate) digests: BTreeSet<Hash>,
    /// The meanings of each item's definitions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) definitions: BTreeMap<String, BTreeSet<Hash>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) varies: BTreeMap<String, Varying>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) approvals: BTreeSet<SignedApproval>,
    /// None for a server that can't be held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tree: Option<Frozen>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Varying {
    pub(super) pointers: Vec<String>,
    pub(super) templates: Vec<Hash>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SignedApproval {
    pub(super) statement: String,
    pub(super) signature: String,
}

impl Lock {
    /// Reads a lock. Line ends, a byte order mark, comments and trailing space make no difference.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = saved::text(path)?;
        let lines = Vec::from_iter(text.lines().map(str::trim_end));
        let is_marker = |line: &&str| MERGE_MARKERS.iter().any(|own| line.starts_with(own));
        if let Some(index) = lines.iter().position(is_marker) {
            let why = format!(
                "line {} is a merge marker; take either side of the conflict whole, and run `mcp-receipt lock --out` again",
                index + 1
            );
            return Err(Error::file(path, why));
        }
        let mut lock = Self::parse(&lines.join("\n"), path)?;
        lock.path = path.to_owned();
        lock.check_pins()?;
        Ok(lock)
    }

    /// The names of its servers.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.servers.keys().map(String::as_str)
    }

    /// The digest that sessions under it record.
    pub fn digest(&self) -> Hash {
        digest_of(self)
    }

    pub(super) fn empty(path: &Path) -> Self {
        Self {
            version: VERSION,
            servers: BTreeMap::new(),
            path: path.to_owned(),
        }
    }

    pub(crate) fn server(&self, name: &str) -> Result<&LockedServer, Error> {
        self.servers.get(name).ok_or_else(|| {
            Error::Request(format!(
                "the lock {} has no server `{name}`, only: {}. Start it once without --lock, and add it with `mcp-receipt lock --out`",
                self.path.display(),
                Vec::from_iter(self.names()).join(", ")
            ))
        })
    }

    pub(super) fn text(&self) -> Result<String, Error> {
        let body = toml::to_string_pretty(self).map_err(|error| Error::file(&self.path, error))?;
        Ok(format!("{HEADING}{body}"))
    }

    fn parse(text: &str, path: &Path) -> Result<Self, Error> {
        let malformed = |error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start));
            let line = before.unwrap_or_default().matches('\n').count() + 1;
            let why = format!(
                "it is no lock: {} (line {line}); `mcp-receipt lock --out` writes one",
                error.message()
            );
            Error::file(path, why)
        };
        let table: toml::Table = text.parse().map_err(malformed)?;
        match table.get("version").and_then(toml::Value::as_integer) {
            Some(version) if version != VERSION => Err(Error::file(
                path,
                format!(
                    "it has version {version}, and this release knows only {VERSION}; upgrade mcp-receipt"
                ),
            )),
            _ => toml::from_str(text).map_err(malformed),
        }
    }

    pub(super) fn check_pins(&self) -> Result<(), Error> {
        for (name, server) in &self.servers {
            let unpinned = match &server.tree {
                _ if server.digests.is_empty() => Some("its code"),
                Some(tree) => tree.first_unpinned(),
                None => None,
            };
            if let Some(unpinned) = unpinned {
                let why = format!(
                    "no hash pins {unpinned} of `{name}`; write it anew with `mcp-receipt lock --out`"
                );
                return Err(Error::file(&self.path, why));
            }
        }
        Ok(())
    }
}

impl LockedServer {
    pub(crate) fn digest(&self) -> Hash {
        digest_of(self)
    }

    /// Whether this is the locked code: by a digest that it names, or as its tree came out on this machine.
    pub(crate) fn covers(&self, drift: &Drift, digest: Hash) -> bool {
        let own = self.digest();
        drift
            .lineage(digest)
            .any(|origin| self.digests.contains(&origin) || was_approved_by(drift, own, origin))
    }

    /// A digest in its list doesn't show that, since its tree may have been edited or merged since.
    pub(crate) fn is_tree_of(&self, copy: &Copy) -> bool {
        self.tree.as_ref().is_none_or(|tree| copy.comes_from(tree))
    }

    pub(super) fn items(&self) -> Vec<(String, Hash)> {
        let mut items = Vec::new();
        for (item, meanings) in &self.definitions {
            items.extend(meanings.iter().map(|meaning| (item.clone(), *meaning)));
        }
        items
    }

    /// The statements that one of `approvers` has signed.
    pub(super) fn proved(&self, approvers: &dyn Approvers) -> Vec<Statement> {
        let proved = |approval: &SignedApproval| {
            let statement: Statement = approval.statement.parse().ok()?;
            approvers.signer(&approval.statement, &approval.signature, statement.time)?;
            Some(statement)
        };
        self.approvals.iter().filter_map(proved).collect()
    }
}

/// Whether the log says that the part of a lock with the digest `part` has approved this code.
pub(super) fn was_approved_by(drift: &Drift, part: Hash, code: Hash) -> bool {
    drift.releases().iter().any(|event| {
        let release = &event.release;
        release.step == Step::Approved && release.server == code && release.lock == Some(part)
    })
}

/// Of its content, however the text was laid out.
fn digest_of(content: &impl Serialize) -> Hash {
    let sorted = serde_json::to_value(content).unwrap_or_default();
    Hash::of_parts(&[b"mcp-receipt/v1 lock\0", sorted.to_string().as_bytes()])
}
