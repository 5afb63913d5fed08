//! A config in either syntax, edited so that all else stays as it was written.

use std::path::Path;

use jsonc_parser::cst::CstRootNode;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use toml_edit::DocumentMut;

use super::{json, toml};

const BOM: char = '\u{feff}';
/// The parsers take some hundred bytes for each value, however short.
const MAX_ITEMS: usize = 1_000_000;

/// A change to the member at a path of keys. Where that is not there, only `Set` does anything.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Edit {
    pub(super) path: Vec<String>,
    pub(super) change: Change,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Change {
    Set(Value),
    Remove,
    Rename(String),
    Prepend(Vec<String>),
    /// Takes so many items off an array's front.
    Shift(usize),
}

pub(super) struct Document {
    syntax: Syntax,
    has_bom: bool,
}

enum Syntax {
    Json(CstRootNode),
    /// With the text that it came from, whose line ends `toml_edit` forgets.
    Toml(Box<DocumentMut>, String),
}

impl Document {
    /// The error names the line.
    pub(super) fn parse(path: &Path, text: &str) -> Result<Self, String> {
        let (has_bom, text) = (text.starts_with(BOM), text.trim_start_matches(BOM));
        if text.bytes().filter(|byte| b",[{\n".contains(byte)).count() > MAX_ITEMS {
            return Err("it has over a million commas, brackets and lines".to_owned());
        }
        let syntax = match path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
        {
            true => Syntax::Toml(toml::parse(text)?.into(), text.to_owned()),
            false => Syntax::Json(json::parse(text)?),
        };
        Ok(Self { syntax, has_bom })
    }

    pub(super) fn value(&self) -> Value {
        match &self.syntax {
            Syntax::Json(root) => root.to_serde_value().unwrap_or_default(),
            Syntax::Toml(root, _) => toml::value(root.as_item()),
        }
    }

    /// `edit`'s path starts at `place`.
    pub(super) fn apply(&mut self, place: &[String], edit: &Edit) {
        let path = [place, &edit.path].concat();
        let Some((key, parents)) = path.split_last() else {
            return;
        };
        match &mut self.syntax {
            Syntax::Json(root) => json::apply(root, parents, key, &edit.change),
            Syntax::Toml(root, _) => toml::apply(root, parents, key, &edit.change),
        };
    }

    pub(super) fn text(&self) -> String {
        let text = match &self.syntax {
            Syntax::Json(root) => root.to_string(),
            Syntax::Toml(root, original) => toml::text(root, original),
        };
        self.has_bom
            .then_some(BOM)
            .into_iter()
            .chain(text.chars())
            .collect()
    }
}
