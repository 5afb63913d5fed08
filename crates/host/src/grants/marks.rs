//! Proposes marks from what tools say of themselves.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::Path,
};

use mcp_receipt_core::{
    Hash, Value, VerifiedEntry,
    body::{Body, Definition, GrantRecord, Session, Surface},
};
use mcp_receipt_grant::{Policy, Term};
use serde::Deserialize;

use crate::{Error, Home};

/// What [`Home::propose_marks`] found. But for `kept`, it is the server's own word, for a person to judge.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ProposedMarks {
    /// The marks of the server's latest session, which a new grant should keep.
    pub kept: Vec<Term>,
    /// Further marks.
    pub marks: Vec<Term>,
    /// The tools that leave open whether they need a mark which they are not given.
    pub unstated: Vec<String>,
}

/// A tool's `annotations`.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hints {
    open_world_hint: Option<bool>,
    read_only_hint: Option<bool>,
    destructive_hint: Option<bool>,
}

/// What one server has listed, as far as the log has been read.
#[derive(Default)]
struct Listings {
    sessions: BTreeSet<u64>,
    /// That of the latest session.
    grant: Option<GrantRecord>,
    by_definition: HashMap<Hash, Hints>,
    /// As each tool was last listed.
    by_tool: BTreeMap<String, Hints>,
}

impl Home {
    /// The marks that the annotations in `log` point to, for the tools of the server `name` that
    /// `terms` name exactly, as those of [`suggest`](Self::suggest) do.
    pub fn propose_marks(
        &self,
        log: &Path,
        name: &str,
        terms: &[Term],
    ) -> Result<ProposedMarks, Error> {
        let mut listings = Listings::default();
        self.read_series(log)?
            .poll(|entry| listings.add(name, entry))?;
        let mut proposed = ProposedMarks::default();
        for (tool, hints) in &listings.by_tool {
            if terms.contains(&Term::Tool(Term::glob_of(tool))) {
                proposed.add(tool, *hints);
            }
        }
        if let Some(grant) = listings.grant {
            proposed.keep_marks_of(&Policy::from_record(grant)?);
        }
        proposed.marks.sort();
        Ok(proposed)
    }
}

impl ProposedMarks {
    fn keep_marks_of(&mut self, grant: &Policy) {
        let terms = grant.blocks().flat_map(|(_, terms)| terms);
        let marks = terms.filter(|term| matches!(term, Term::Taints(_) | Term::CleanOnly(_)));
        self.kept = marks.cloned().collect();
        self.marks.retain(|mark| !self.kept.contains(mark));
    }

    fn add(&mut self, tool: &str, hints: Hints) {
        let changes_things = match (hints.read_only_hint, hints.destructive_hint) {
            (Some(is_read_only), _) => Some(!is_read_only),
            (None, Some(true)) => Some(true),
            (None, _) => None,
        };
        if hints.open_world_hint == Some(true) {
            self.marks.push(Term::Taints(Term::glob_of(tool)));
        }
        if changes_things == Some(true) {
            self.marks.push(Term::CleanOnly(Term::glob_of(tool)));
        }
        if hints.open_world_hint.is_none() || changes_things.is_none() {
            self.unstated.push(tool.to_owned());
        }
    }
}

impl Listings {
    fn add(&mut self, server: &str, entry: &VerifiedEntry<'_>) {
        let text = |key: &str| entry.body().get(key).and_then(Value::text);
        match entry.kind() {
            "genesis" => self.sessions.clear(),
            Session::KIND if text("name") == Some(server) => {
                self.sessions.insert(entry.seq());
                self.grant = entry.body().get("grant").and_then(Value::decode);
            }
            Definition::KIND => self.add_definition(text("json").unwrap_or_default()),
            Surface::KIND => self.add_page(&entry.body().decode().unwrap_or_default()),
            _ => {}
        }
    }

    fn add_definition(&mut self, json: &str) {
        #[derive(Deserialize)]
        struct Tool {
            annotations: Hints,
        }
        if let Ok(Tool { annotations }) = serde_json::from_str(json) {
            self.by_definition
                .insert(Definition::digest_of_json(json.as_bytes()), annotations);
        }
    }

    fn add_page(&mut self, page: &Surface) {
        if !self.sessions.contains(&page.session) {
            return;
        }
        for (item, definition) in &page.items {
            if let Some(tool) = item.strip_prefix("tool:") {
                let hints = self.by_definition.get(definition).copied();
                self.by_tool
                    .insert(tool.to_owned(), hints.unwrap_or_default());
            }
        }
    }
}
