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
    let mut heading = config.path.display().to_string();
    if config.outcomes.is_empty() {
        heading += ": no such servers";
    }
    let mut lines = vec![heading];
    lines.extend(config.outcomes.iter().map(outcome_line));
    output::lines(&lines)
}

fn outcome_line(outcome: &Outcome) -> String {
    let mut line = format!("  {}: {}", clip(&outcome.server), outcome.state);
    if let Some(name) = &outcome.name
        && *name != outcome.server
    {
        line += &format!(" as {}", clip(name));
    }
    if let Some(note) = &outcome.note {
        line += &format!("; {note}");
    }
    line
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
