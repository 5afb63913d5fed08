//! Compares two manifests.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{Manifest, Part, PartKind};

/// Why a server's code changed, gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Cause {
    /// A package has the same version and other bytes.
    Modified,
    /// The server's own package has another version, or its image another ID.
    Release,
    /// Another package came, went or has another version.
    Dependency,
    /// A checkout or a lone file differs.
    Edit,
}

/// One item that differs between two digests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PartChange {
    /// Such as `package:zod`.
    pub item: String,
    /// Why it counts.
    pub cause: Cause,
    /// Its versions before; a short digest stands in where code has none. Empty if it is new.
    pub from: Vec<String>,
    /// The same, after. Empty if it is gone.
    pub to: Vec<String>,
}

#[derive(Default)]
pub(super) struct Difference {
    pub(super) cause: Option<Cause>,
    /// Gravest first.
    pub(super) parts: Vec<PartChange>,
}

impl Difference {
    pub(super) fn items(&self, wanted: impl Fn(&PartChange) -> bool) -> Vec<String> {
        let items = self
            .parts
            .iter()
            .filter(|part| wanted(part))
            .map(|part| part.item.clone());
        items.collect::<BTreeSet<_>>().into_iter().collect()
    }
}

pub(super) fn compare(old: &Manifest, new: &Manifest) -> Difference {
    // A package may be installed in several versions at once.
    let mut items: BTreeMap<String, [BTreeSet<&Part>; 2]> = BTreeMap::new();
    for (side, manifest) in [old, new].into_iter().enumerate() {
        for part in &manifest.parts {
            items.entry(part.item()).or_default()[side].insert(part);
        }
    }
    let mut parts: Vec<PartChange> = Vec::new();
    for (item, [before, after]) in items
        .into_iter()
        .filter(|(_, [before, after])| before != after)
    {
        let is_main = item == old.main || item == new.main;
        let cause = cause(&before, &after, is_main);
        parts.push(PartChange {
            item,
            cause,
            from: labels(&before),
            to: labels(&after),
        });
    }
    if parts.is_empty() {
        let start = |manifest: &Manifest| vec![format!("{} {}", manifest.main, manifest.entry)];
        parts.push(PartChange {
            item: "entry".to_owned(),
            cause: Cause::Edit,
            from: start(old),
            to: start(new),
        });
    }
    parts.sort_by_key(|part| part.cause);
    Difference {
        cause: parts.first().map(|part| part.cause),
        parts,
    }
}

fn cause(before: &BTreeSet<&Part>, after: &BTreeSet<&Part>, is_main: bool) -> Cause {
    let old_versions: BTreeSet<&str> = before.iter().map(|part| part.version.as_str()).collect();
    let is = |kind| before.iter().chain(after).all(|part| part.kind == kind);
    if is(PartKind::Image) {
        Cause::Release
    } else if !is(PartKind::Package) {
        Cause::Edit
    } else if after
        .difference(before)
        .any(|part| old_versions.contains(part.version.as_str()))
    {
        Cause::Modified
    } else if is_main {
        Cause::Release
    } else {
        Cause::Dependency
    }
}

fn labels(parts: &BTreeSet<&Part>) -> Vec<String> {
    let label = |part: &&Part| {
        if part.version.is_empty() && part.kind != PartKind::Endpoint {
            part.digest.short()
        } else {
            part.version.clone()
        }
    };
    parts.iter().map(label).collect()
}
