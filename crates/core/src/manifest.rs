use serde::{Deserialize, Serialize};

use crate::{Hash, cbor};

/// The code that a command runs. Its [digest](Self::digest) is the server digest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    /// The part that holds the entry point.
    pub main: String,
    /// Where in that part the server starts; empty if the part is one file.
    pub entry: String,
    /// All that is covered, sorted.
    pub parts: Vec<Part>,
}

/// One package, project or file of a server.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Part {
    /// The package's or file's name.
    pub name: String,
    /// The version that an installed package states; otherwise empty.
    pub version: String,
    /// The digest of its contents.
    pub digest: Hash,
    /// What it is.
    pub kind: PartKind,
}

/// What a [`Part`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum PartKind {
    /// An installed package.
    Package,
    /// A project's own folder.
    Checkout,
    /// A lone file.
    File,
    /// A container image, whose digest is its ID.
    Image,
    /// A URL, behind which the code is unknown.
    Endpoint,
}

impl Manifest {
    /// The server digest.
    pub fn digest(&self) -> Hash {
        // Text, hashes and arrays always encode.
        Self::digest_of_encoded(&cbor::encode(self).unwrap_or_default())
    }

    /// The name and version of its main part, such as `zod 4.1.0`.
    pub fn label(&self) -> Option<String> {
        let main = self.parts.iter().find(|part| part.item() == self.main)?;
        Some(
            format!("{} {}", main.name, main.version)
                .trim_end()
                .to_owned(),
        )
    }

    /// Whether it stands for a remote server.
    pub fn is_remote(&self) -> bool {
        self.parts
            .iter()
            .any(|part| part.kind == PartKind::Endpoint)
    }

    pub(crate) fn digest_of_encoded(encoded: &[u8]) -> Hash {
        Hash::of_parts(&[b"mcp-receipt/v1 code\0", encoded])
    }
}

impl Part {
    /// How reports name it, such as `package:zod`.
    pub fn item(&self) -> String {
        self.kind.item(&self.name)
    }
}

impl PartKind {
    /// How reports name a part of this kind.
    pub fn item(self, name: &str) -> String {
        let kind = match self {
            Self::Package => "package",
            Self::Checkout => "checkout",
            Self::File => "file",
            Self::Image => "image",
            Self::Endpoint => "endpoint",
        };
        format!("{kind}:{name}")
    }
}
