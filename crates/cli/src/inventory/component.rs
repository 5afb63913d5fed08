//! The parts of a manifest that an advisory could name, and the ecosystem of each.

use std::collections::BTreeMap;

use mcp_receipt_advisories::{Ecosystem, Package};
use mcp_receipt_core::{Part, PartKind};
use serde::Serialize;

use super::run::Run;

/// A package, a checkout or an image. Programs rely on these fields.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Component {
    pub(crate) name: String,
    /// Of an image, its ID. Empty if it has none.
    pub(crate) version: String,
    pub(crate) kind: PartKind,
    pub(crate) ecosystem: Option<Ecosystem>,
}

/// How a component's ecosystem is known, the surest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Basis {
    Recorded,
    Inferred,
    Unknown,
}

/// Each once, though a tree may have one version twice with other bytes.
pub(super) fn of(run: &Run<'_>) -> BTreeMap<Component, Basis> {
    let parts = run.manifest.iter().flat_map(|manifest| &manifest.parts);
    let mut components = BTreeMap::new();
    for (index, part) in parts.enumerate() {
        let recorded = run.ecosystems.get(index).map(String::as_str);
        let (version, (ecosystem, basis)) = match part.kind {
            PartKind::Package | PartKind::Checkout => (
                part.version.clone(),
                ecosystem_of(part, recorded, run.runtime()),
            ),
            PartKind::Image => (format!("sha256:{}", part.digest), (None, Basis::Recorded)),
            _ => continue,
        };
        let component = Component {
            name: part.name.clone(),
            version,
            kind: part.kind,
            ecosystem,
        };
        components.insert(component, basis);
    }
    components
}

fn ecosystem_of(
    part: &Part,
    recorded: Option<&str>,
    runtime: Option<&str>,
) -> (Option<Ecosystem>, Basis) {
    if let Some(ecosystem) = recorded.and_then(Ecosystem::named) {
        return (Some(ecosystem), Basis::Recorded);
    }
    let interpreter = runtime.and_then(|runtime| runtime.split(' ').next());
    match interpreter {
        // Only npm has scopes.
        _ if part.name.starts_with('@') => (Some(Ecosystem::Npm), Basis::Inferred),
        Some("node") => (Some(Ecosystem::Npm), Basis::Inferred),
        Some("python") => (Some(Ecosystem::PyPi), Basis::Inferred),
        _ => (None, Basis::Unknown),
    }
}

impl Component {
    /// The packages that it may be: one in each ecosystem if its own is unknown, and none for an image.
    pub(crate) fn candidates(&self) -> impl Iterator<Item = Package<'_>> {
        let may_be_of = |ecosystem: &Ecosystem| {
            self.kind != PartKind::Image && self.ecosystem.is_none_or(|own| own == *ecosystem)
        };
        let ecosystems = Ecosystem::ALL.into_iter().filter(may_be_of);
        ecosystems.map(|ecosystem| Package {
            ecosystem,
            name: &self.name,
            version: &self.version,
        })
    }
}
