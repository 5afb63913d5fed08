use std::collections::HashMap;

use mcp_receipt_core::{
    Hash, Report, VerifiedEntry,
    body::{Body, Definition},
    drift::DefinitionChange,
};

use crate::diff;

/// The definitions that changed, by digest, with the text of those that were seen.
pub struct Texts(HashMap<Hash, Option<String>>);

impl Texts {
    pub fn wanted_by(report: &Report) -> Self {
        let changes = report.drift.iter().flat_map(|finding| &finding.definitions);
        Self(
            changes
                .flat_map(|change| [change.from, change.to])
                .flatten()
                .map(|digest| (digest, None))
                .collect(),
        )
    }

    pub fn add(&mut self, entry: &VerifiedEntry<'_>) {
        if entry.kind() == Definition::KIND
            && let Some(json) = entry.body().get("json").and_then(|json| json.text())
            && let Some(text) = self.0.get_mut(&Definition::digest_of_json(json.as_bytes()))
        {
            *text = Some(json.to_owned());
        }
    }

    /// None if the new text is unknown. Without the old one, all of the new is shown.
    pub fn diff(&self, change: &DefinitionChange) -> Option<Vec<String>> {
        let Some(to) = change.to else {
            return Some(Vec::new());
        };
        let text = |digest: Hash| self.0.get(&digest)?.as_deref();
        Some(diff::between(
            change.from.and_then(text).unwrap_or_default(),
            text(to)?,
        ))
    }
}
