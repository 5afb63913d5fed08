//! Counts, lists and labelled lines.

use std::borrow::Cow;

use mcp_receipt_text::visible;

use crate::style::LABEL;

/// Untrusted lines beside their labels. A section without lines is left out.
pub fn sections(sections: &[(&str, Vec<String>)]) -> String {
    let width = sections
        .iter()
        .map(|(label, _)| label.len())
        .fold(8, usize::max);
    let mut text = String::new();
    for (label, lines) in sections {
        for (index, line) in lines.iter().enumerate() {
            let label = if index == 0 { label } else { "" };
            text += &format!("  {LABEL}{label:width$}{LABEL:#} {}\n", visible(line));
        }
    }
    text
}

/// Such as "1 call" or "2 entries".
pub fn count(number: u64, noun: &str) -> String {
    match (number, noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) if !stem.ends_with(['a', 'e']) => format!("{number} {stem}ies"),
        _ => format!("{number} {noun}s"),
    }
}

/// The start of `text`, so that a server can't flood a report with one name.
pub fn clip(text: &str) -> Cow<'_, str> {
    const MAX_CHARS: usize = 120;
    text.char_indices()
        .nth(MAX_CHARS)
        .map_or(text.into(), |(end, _)| {
            format!("{}...", &text[..end]).into()
        })
}

/// The word that JSON has for a unit variant.
pub fn word(variant: &impl serde::Serialize) -> String {
    serde_json::to_value(variant)
        .ok()
        .and_then(|value| value.as_str().map(str::to_owned))
        .unwrap_or_default()
}

/// Such as "it knows: files, time".
pub fn known_servers<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names = Vec::from_iter(names.into_iter().map(clip));
    if names.is_empty() {
        "it knows none".to_owned()
    } else {
        format!("it knows: {}", names.join(", "))
    }
}
