//! A config in either syntax, edited so that all else stays as it was written.

use std::path::Path;

use jsonc_parser::{cst::CstRootNode, errors::ParseError};
use serde_json::Value;
use toml_edit::DocumentMut;

use super::{edit::Edit, json, toml};

const BOM: char = '\u{feff}';
/// The parsers take some hundred bytes for each value, however short.
const MAX_ITEMS: usize = 1_000_000;

/// Why a text is no config. An error of syntax names the line.
#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("it has over a million commas, brackets and lines")]
    TooManyItems,
    #[error(transparent)]
    Json(#[from] ParseError),
    #[error(transparent)]
    Toml(#[from] toml::Error),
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
    pub(super) fn parse(path: &Path, text: &str) -> Result<Self, Error> {
        let has_bom = text.starts_with(BOM);
        let text = text.trim_start_matches(BOM);
        if text.bytes().filter(|byte| b",[{\n".contains(byte)).count() > MAX_ITEMS {
            return Err(Error::TooManyItems);
        }
        let is_toml = path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
        let syntax = if is_toml {
            Syntax::Toml(toml::parse(text)?.into(), text.to_owned())
        } else {
            Syntax::Json(json::parse(text)?)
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
        if self.has_bom {
            format!("{BOM}{text}")
        } else {
            text
        }
    }
}
