//! Finds the digests in a log that belong to a name, or to a copy.

use std::collections::BTreeSet;

use mcp_receipt_core::{Hash, Manifest, PartKind, drift::Drift};
use mcp_receipt_releases::Copy;

/// Each digest that the log has under `name`, with its label.
pub(super) fn known_codes(drift: &Drift, name: &str) -> Vec<(Hash, String)> {
    let ran = drift
        .servers()
        .get(name)
        .into_iter()
        .flat_map(|server| server.codes.keys());
    let events = drift
        .releases()
        .iter()
        .filter(|event| event.release.name == name);
    let label = |digest: &Hash| {
        drift
            .manifest(digest)
            .and_then(Manifest::label)
            .unwrap_or_default()
    };
    ran.chain(events.map(|event| &event.release.server))
        .map(|digest| (*digest, label(digest)))
        .collect()
}

/// The digests of the log's sessions that ran `copy` together with files of the user's own.
pub(crate) fn codes_around(drift: &Drift, copy: &Copy) -> BTreeSet<Hash> {
    let Some(own) = drift.manifest(&copy.digest()) else {
        return BTreeSet::new();
    };
    let is_around = |digest: &Hash| {
        let manifest = drift.manifest(digest);
        *digest != copy.digest() && manifest.is_some_and(|manifest| has_copy(manifest, own))
    };
    let servers = drift.servers().values();
    let codes = servers.flat_map(|server| server.codes.keys().copied());
    codes.filter(is_around).collect()
}

/// Whether a session's code is that of a copy, and no other package.
pub(super) fn has_copy(session: &Manifest, copy: &Manifest) -> bool {
    let mut packages = session
        .parts
        .iter()
        .filter(|part| part.kind == PartKind::Package);
    copy.parts.iter().all(|part| session.parts.contains(part))
        && packages.all(|part| copy.parts.contains(part))
}

/// The names under which one of these digests, or one that was derived from it, has served calls.
pub(super) fn served_as(drift: &Drift, rejected: &BTreeSet<Hash>) -> Vec<String> {
    let is_meant = |digest: Hash| drift.lineage(digest).any(|own| rejected.contains(&own));
    let mut names = Vec::new();
    for (name, server) in drift.servers() {
        let mut codes = server.codes.iter();
        if codes.any(|(digest, code)| code.calls > 0 && is_meant(*digest)) {
            names.push(name.clone());
        }
    }
    names
}
