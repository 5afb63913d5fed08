//! What stands for a remote server's code: its URL, and where redirects have led.

use std::time::{Duration, Instant};

use mcp_receipt_core::{Hash, Manifest, Part, PartKind, drift::Drift};

pub(super) const UNKNOWN_CODE: &str = "it is a remote server, so its code is unknown";
pub(super) const MAX_PLACES: usize = 32;
/// A remote server is deployed anew without a word, so its lists hold only this long.
const LIST_LIFETIME: Duration = Duration::from_secs(60);

pub(super) struct Endpoint {
    pub(super) manifest: Manifest,
    /// When its lists were last doubted.
    pub(super) doubted: Instant,
}

impl Endpoint {
    pub(super) fn new(manifest: Manifest) -> Self {
        Self {
            manifest,
            doubted: Instant::now(),
        }
    }

    /// It is true once for each lifetime of the lists.
    pub(super) fn have_lists_expired(&mut self) -> bool {
        let have_expired = self.doubted.elapsed() > LIST_LIFETIME;
        if have_expired {
            self.doubted = Instant::now();
        }
        have_expired
    }

    /// The manifest with `place` as well; none if it has that.
    pub(super) fn with(&self, place: &str) -> Option<Manifest> {
        let at = self.manifest.parts.binary_search(&part(place)).err()?;
        let mut wider = self.manifest.clone();
        wider.parts.insert(at, part(place));
        Some(wider)
    }
}

pub(super) fn manifest(endpoint: &str) -> Manifest {
    let part = part(endpoint);
    Manifest {
        main: part.item(),
        entry: String::new(),
        parts: vec![part],
    }
}

pub(super) fn is_known(drift: &Drift, name: &str, place: &str) -> bool {
    let Some(server) = drift.servers().get(name) else {
        return false;
    };
    let mut manifests = server.codes.keys().filter_map(|code| drift.manifest(code));
    // A baseline from an earlier log may have only the digest.
    server.codes.contains_key(&manifest(place).digest())
        || manifests.any(|manifest| manifest.parts.contains(&part(place)))
}

fn part(place: &str) -> Part {
    Part {
        name: place.to_owned(),
        version: String::new(),
        digest: Hash::of(place.as_bytes()),
        kind: PartKind::Endpoint,
    }
}
