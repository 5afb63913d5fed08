//! What a session is started with.

use std::{path::PathBuf, sync::Arc};

use mcp_receipt_core::{Hash, Manifest, Part, PartKind, body::Enclosure, drift::Finding};
use mcp_receipt_grant::Reach;
use mcp_receipt_identity::Identity;
use mcp_receipt_sandbox::Decoy;

use super::endpoint;
use crate::Lock;

/// What a session does beyond recording.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct SessionOptions {
    /// The name by which the server is followed; by default the [`Identity::name`] that its command first had.
    pub name: Option<String>,
    /// Start no changed code, and hide and refuse changed tools, until someone approves.
    pub block: bool,
    /// Block, and have [`Log::identify`](crate::Log::identify) give the accepted copy of a package or an image.
    pub hold: bool,
    /// Hold exactly what this lock names, and start nothing else.
    pub lock: Option<Lock>,
    /// What this grant doesn't allow is hidden and refused. If it is unreadable, altered, foreign,
    /// expired or revoked, that is the session's [`obstacle`](crate::Session::obstacle).
    pub grant: Option<GrantSource>,
    /// Observe or confine the server that [`Session::command`](crate::Session::command) starts.
    pub sandbox: Option<Sandbox>,
    /// Keep each message in the home folder, so that it can be shown, disclosed or erased later.
    pub keep_payloads: bool,
    /// Whom the host's requests are made for, unless a [`Message`](crate::Message) names another.
    pub principal: Option<String>,
    /// The session sees messages that were parsed and encoded anew, not the bytes on the wire.
    pub reencoded: bool,
    /// Told once of each unapproved change that the session meets. It must not block for long.
    pub on_drift: Option<DriftListener>,
    /// Told once, in a sentence that is safe to show, of each thing that a confined server is refused or
    /// not given. It must not block for long.
    pub on_refusal: Option<RefusalListener>,
}

impl SessionOptions {
    pub(crate) fn holds(&self) -> bool {
        self.hold || self.lock.is_some()
    }
}

/// The code that a session's receipts name.
#[derive(Debug)]
#[non_exhaustive]
pub enum Server {
    /// It was found and hashed here, and is watched for changes.
    Identified(Box<Identity>),
    /// The host states its digest. The session needs a name.
    Asserted(Hash),
    /// It is remote, at this URL without credentials or a query. The session needs a name.
    Endpoint(String),
    /// It is the WebAssembly module with this SHA-256, which the host runs itself. The session needs a name.
    Module(Hash),
}

impl Server {
    /// The server digest.
    pub fn digest(&self) -> Hash {
        match self {
            Self::Asserted(digest) => *digest,
            other => other
                .code()
                .map(|(manifest, _)| manifest.digest())
                .unwrap_or_default(),
        }
    }

    /// What the digest stands for, and why that is partial.
    pub(super) fn code(&self) -> Option<(Manifest, Vec<String>)> {
        match self {
            Self::Identified(identity) => Some((identity.manifest().clone(), identity.partial())),
            Self::Asserted(_) => None,
            Self::Endpoint(url) => Some((
                endpoint::manifest(url),
                vec![endpoint::UNKNOWN_CODE.to_owned()],
            )),
            Self::Module(digest) => {
                let part = Part {
                    name: "module.wasm".to_owned(),
                    version: String::new(),
                    digest: *digest,
                    kind: PartKind::File,
                };
                Some((
                    Manifest {
                        main: part.item(),
                        entry: String::new(),
                        parts: vec![part],
                    },
                    Vec::new(),
                ))
            }
        }
    }
}

impl From<Identity> for Server {
    fn from(identity: Identity) -> Self {
        Self::Identified(Box::new(identity))
    }
}

/// Where a session's grant comes from.
#[derive(Clone)]
#[non_exhaustive]
pub enum GrantSource {
    /// The token itself.
    Text(String),
    /// A file that holds it.
    File(PathBuf),
}

/// See [`SessionOptions::on_drift`].
pub type DriftListener = Arc<dyn Fn(&Finding) + Send + Sync>;

/// See [`SessionOptions::on_refusal`].
pub(super) type RefusalListener = Arc<dyn Fn(&str) + Send + Sync>;

/// How a local server is run. The first three need Linux, and [`init_sandbox`](crate::init_sandbox) first in `main`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Sandbox {
    /// Record what it touches, starts and contacts.
    Observe,
    /// The same, and refuse all but its own code, its runtime and what the grant names.
    Confine,
    /// The same with a decoy, and with this reach in place of a grant's.
    Audit(Arc<Decoy>, Reach),
    /// The host has one of its own, on any system, which gives the server no more than [`Session::reach`](crate::Session::reach).
    Own(Enclosure),
}
