//! A host's config in words, ready to print.

use mcp_receipt_text::visible;
use mcp_receipt_verify::{
    style::{ADDED, REMOVED},
    words::clip,
};

use super::diff;
use crate::{
    configs::{Config, Outcome},
    output,
};

/// Some hosts write their whole state on one line.
const MAX_LINE_CHARS: usize = 400;

pub(crate) fn outcomes(config: &Config) -> String {
    let line = |Outcome {
                    server,
                    state,
                    name,
                    note,
                }: &Outcome| {
        let name = name
            .as_ref()
            .filter(|name| *name != server)
            .map(|name| format!(" as {}", clip(name)));
        let note = note.as_ref().map(|note| format!("; {note}"));
        format!(
            "  {}: {state}{}{}",
            clip(server),
            name.unwrap_or_default(),
            note.unwrap_or_default()
        )
    };
    let heading = format!(
        "{}{}",
        config.path.display(),
        if config.outcomes.is_empty() {
            ": no such servers"
        } else {
            ""
        }
    );
    output::lines(&Vec::from_iter(
        [heading]
            .into_iter()
            .chain(config.outcomes.iter().map(line)),
    ))
}

pub(crate) fn difference(config: &Config) -> String {
    let [old, new] = [&config.before, &config.after].map(|text| {
        text.lines()
            .map(|line| line.replace('\t', "  "))
            .collect::<Vec<_>>()
    });
    let paint = |line: String| {
        let style = if line.starts_with('+') {
            ADDED
        } else {
            REMOVED
        };
        format!(
            "    {style}{}{style:#}\n",
            visible(&line.chars().take(MAX_LINE_CHARS).collect::<String>())
        )
    };
    diff::of_lines(&old, &new).into_iter().map(paint).collect()
}
