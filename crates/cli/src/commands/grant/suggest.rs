//! `grant suggest`: a command to paste, and marks to consider.

use std::{collections::BTreeSet, path::Path};

use mcp_receipt_core::body::{Act, Observation};
use mcp_receipt_host::{Home, ProposedMarks, grant::Term};
use mcp_receipt_text::{shell_word, visible};
use mcp_receipt_verify::words::clip;
use serde_json::{Value, json};

use super::flags;
use crate::{
    commands::home_and_log,
    output::{self, Failure, warn},
    render::{
        behaviour::{self, Attempts},
        taint::Marks,
    },
};

const MAX_PASTED_BYTES: usize = 300;
const MAX_LEFT_OUT: usize = 10;

pub(super) fn run(name: &str, log: Option<&Path>, as_json: bool) -> Result<(), Failure> {
    let (home, log) = home_and_log(log)?;
    let mut terms = home.suggest(&log, name)?;
    let proposed = home.propose_marks(&log, name, &terms)?;
    terms.extend_from_slice(&proposed.kept);
    let mut fields = command_for(&terms, name);
    fields["proposed_marks"] = json!(Marks::among(&proposed.marks));
    fields["unstated_marks"] = json!(proposed.unstated);
    let command = fields["command"].as_str().unwrap_or_default();
    output::print_either(as_json, &fields, &output::lines(&[command]))?;
    if terms.iter().any(|term| matches!(term, Term::Variable(_))) {
        warn(
            &"the server gets the value of each --env; take out any secret that it should not have",
        );
    }
    warn_of_left_out(&home, &log, name)?;
    propose(&proposed);
    Ok(())
}

/// The `command` that covers what `log` saw, and its `arguments`.
pub(in crate::commands) fn suggestion(
    home: &Home,
    log: &Path,
    name: &str,
) -> Result<Value, Failure> {
    Ok(command_for(&home.suggest(log, name)?, name))
}

fn command_for(terms: &[Term], name: &str) -> Value {
    let mut arguments = ["grant", "issue"].map(str::to_owned).to_vec();
    arguments.extend(flags_for(terms));
    if terms.contains(&Term::Resource("*".to_owned())) {
        warn(&"the log doesn't say which resources were read; put their URIs in place of '*'");
    }
    arguments.extend(["--out".to_owned(), file_name_for(name)]);
    let command = format!("mcp-receipt {}", quoted(&arguments));
    json!({"command": command, "arguments": arguments})
}

/// What the server tried, and will be refused under the grant.
fn warn_of_left_out(home: &Home, log: &Path, name: &str) -> Result<(), Failure> {
    let mut attempts = Attempts::default();
    home.examine(log, &Default::default())?.walk(|exhibit| {
        if exhibit.row.server.as_deref() == Some(name) {
            attempts.add(&exhibit.row);
        }
        Ok::<(), Failure>(())
    })?;
    let left_out = attempts
        .list
        .iter()
        .map(|attempt| &attempt.seen)
        .filter(|seen| !seen.refused && is_left_out(seen));
    let deeds = BTreeSet::from_iter(left_out.map(behaviour::attempt));
    if !deeds.is_empty() {
        let deeds = Vec::from_iter(deeds.into_iter().take(MAX_LEFT_OUT));
        warn(&format!(
            "it also tried this, which the grant leaves out: {}",
            deeds.join("; ")
        ));
    }
    Ok(())
}

fn is_left_out(seen: &Observation) -> bool {
    seen.secret || matches!(seen.act, Act::Listen | Act::System) || seen.target.starts_with("unix:")
}

/// They stay out of the command, since a server can say what it likes of its tools.
fn propose(proposed: &ProposedMarks) {
    let flags = flags_for(&proposed.marks);
    if !flags.is_empty() {
        warn(&format!(
            "going by the server's own annotations, consider adding: {}",
            quoted(&flags)
        ));
    }
    if !proposed.unstated.is_empty() {
        let tools = Vec::from_iter(proposed.unstated.iter().map(|tool| clip(tool)));
        warn(&format!(
            "the annotations leave open whether these need --taints or --clean-only: {}",
            tools.join(", ")
        ));
    }
}

fn flags_for(terms: &[Term]) -> Vec<String> {
    let mut all = Vec::new();
    for words in terms.iter().map(flags::words) {
        match words.iter().find(|word| is_odd(word)) {
            Some(odd) => warn(&format!(
                "left out `{}`, which is too odd to paste safely",
                clip(odd)
            )),
            None => all.extend(words),
        }
    }
    all
}

fn is_odd(word: &str) -> bool {
    // PowerShell 5 hands these to a program in such a way that they split into other words.
    let splits = word.contains('"') || (word.ends_with('\\') && word.contains(' '));
    visible(word) != word || word.len() > MAX_PASTED_BYTES || (cfg!(windows) && splits)
}

fn quoted(words: &[String]) -> String {
    Vec::from_iter(words.iter().map(|word| shell_word(word))).join(" ")
}

fn file_name_for(server: &str) -> String {
    let stem = server.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    match stem.trim_matches('-') {
        "" => "server.grant".to_owned(),
        stem => format!("{stem}.grant"),
    }
}
