//! References to variables in a config's strings, which its host fills in.

use std::ops::Range;

/// How a host spells them.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Syntax {
    None,
    /// `${NAME}` and `${NAME:-default}`.
    Braced,
    /// Those, and `$NAME`.
    Shell,
    /// `${env:NAME}`, `${input:ID}`, `${file:PATH}`, and names of the host's own.
    Prefixed,
    /// Whatever is in braces.
    Any,
}

/// What a reference stands for.
pub(super) enum Reference<'a> {
    Variable {
        name: &'a str,
        default: Option<&'a str>,
    },
    File(&'a str),
    /// Something that the host knows or asks for, such as `workspaceFolder` or `input:key`.
    Hosts(&'a str),
}

impl Syntax {
    /// Where each reference in `text` is, in order.
    pub(super) fn find(self, text: &str) -> Vec<Range<usize>> {
        let mut found: Vec<Range<usize>> = Vec::new();
        for (start, _) in text.match_indices('$') {
            let is_inside = found.last().is_some_and(|last| last.contains(&start));
            if let (false, Some(length)) = (is_inside, self.length_at(&text[start + 1..])) {
                found.push(start..start + 1 + length);
            }
        }
        found
    }

    /// `text` with each reference filled in for which `value_of` has a value.
    pub(super) fn expand(
        self,
        text: &str,
        mut value_of: impl FnMut(Reference<'_>) -> Option<String>,
    ) -> String {
        let mut expanded = text.to_owned();
        for place in self.find(text).into_iter().rev() {
            if let Some(value) = value_of(self.read(&text[place.clone()])) {
                expanded.replace_range(place, &value);
            }
        }
        expanded
    }

    pub(super) fn reference_to(self, variable: &str) -> Option<String> {
        match self {
            Self::None | Self::Any => None,
            Self::Braced | Self::Shell => Some(format!("${{{variable}}}")),
            Self::Prefixed => Some(format!("${{env:{variable}}}")),
        }
    }

    /// How much of what follows a `$` belongs to it.
    fn length_at(self, rest: &str) -> Option<usize> {
        match self {
            Self::None => None,
            _ if rest.starts_with('{') => Some(rest.find('}')? + 1),
            Self::Shell if rest.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') => {
                Some(rest.find(|c| !is_name_part(c)).unwrap_or(rest.len()))
            }
            _ => None,
        }
    }

    fn read(self, spelled: &str) -> Reference<'_> {
        let inner = spelled.trim_start_matches(['$', '{']).trim_end_matches('}');
        let (name, default) = match inner.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (inner, None),
        };
        match inner.split_once(':') {
            Some(("env", name)) => Reference::Variable {
                name,
                default: None,
            },
            Some(("file", path)) => Reference::File(path),
            _ if self != Self::Prefixed && name.chars().all(is_name_part) => {
                Reference::Variable { name, default }
            }
            _ => Reference::Hosts(inner),
        }
    }
}

fn is_name_part(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
