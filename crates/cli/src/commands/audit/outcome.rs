//! What an audit found, as text, as JSON and as an exit code.

use std::{borrow::Cow, collections::BTreeSet, path::PathBuf};

use mcp_receipt_core::{Hash, body::Act};
use mcp_receipt_text::shell_word;
use mcp_receipt_verify::words::{clip, sections};
use serde_json::{Value, json};

use crate::{
    output::{self, TROUBLE},
    render::behaviour::{self, Attempts},
    trial::{Visit, install::Step},
};

/// As `verify` has it for what nobody approved.
const ALARMING: u8 = 3;
const NAMES_PER_LINE: usize = 5;

pub(super) struct Outcome {
    pub(super) name: String,
    pub(super) digest: Hash,
    pub(super) log: PathBuf,
    /// None if it was not installed in the sandbox.
    pub(super) install: Option<Vec<Step>>,
    pub(super) visit: Visit,
    pub(super) attempts: Attempts,
    /// The suggested grant.
    pub(super) grant: Value,
}

impl Outcome {
    pub(super) fn exit_code(&self) -> u8 {
        if self.is_alarming() {
            ALARMING
        } else if self.visit.problem.is_some() {
            TROUBLE
        } else {
            0
        }
    }

    pub(super) fn json(&self) -> Value {
        json!({
            "name": self.name,
            "digest": self.digest,
            "log": self.log.to_string_lossy(),
            "problem": self.visit.problem,
            "alarming": self.is_alarming(),
            "install": self.install,
            "advertised": self.visit.advertised,
            "calls": self.visit.calls,
            "attempts": self.attempts.list,
            "grant": self.grant,
        })
    }

    pub(super) fn text(&self) -> String {
        let verdict = if self.is_alarming() {
            "IT WENT FOR SECRETS"
        } else {
            "it went for no known secret in this run"
        };
        let headline = format!(
            "{}, code {}: {verdict}",
            clip(&self.name),
            self.digest.short()
        );
        let report_command = format!(
            "mcp-receipt report {} --out audit.html",
            shell_word(&self.log.to_string_lossy())
        );
        let grant_command = self.grant["command"].as_str().unwrap_or_default();
        let (tried, variables) = self.tried_and_variables();
        let body = sections(&[
            ("Problem", Vec::from_iter(self.visit.problem.clone())),
            ("Install", self.install_lines()),
            ("Tools", self.advertised("tools")),
            ("Prompts", self.advertised("prompts")),
            ("Templates", self.advertised("resourceTemplates")),
            ("Calls", self.visit.calls.iter().map(call_line).collect()),
            ("Tried", tried),
            ("Variables", variables),
            ("Log", vec![report_command]),
            ("Grant", vec![grant_command.to_owned()]),
        ]);
        output::lines(&[headline]) + &body
    }

    fn is_alarming(&self) -> bool {
        let installing = self
            .install
            .iter()
            .flatten()
            .flat_map(|step| &step.attempts);
        let running = self.attempts.list.iter().map(|attempt| &attempt.seen);
        installing.chain(running).any(|seen| seen.secret)
    }

    fn install_lines(&self) -> Vec<String> {
        let Some(steps) = &self.install else {
            return Vec::new();
        };
        if steps.is_empty() {
            return vec!["it has no install script, and needs no build".to_owned()];
        }
        let mut lines = Vec::new();
        for step in steps {
            lines.push(clip(&step.step).into_owned());
            lines.extend(
                step.attempts
                    .iter()
                    .map(|seen| format!("  tried to {}", behaviour::attempt(seen))),
            );
            lines.extend(
                step.failure
                    .iter()
                    .map(|why| format!("  failed: {}", clip(why))),
            );
        }
        lines
    }

    fn advertised(&self, list: &str) -> Vec<String> {
        let items = self.visit.advertised.iter().filter(|(key, _)| *key == list);
        in_lines(items.map(|(_, name)| clip(name)))
    }

    /// The lines for what it tried, secrets first, and those for the other variables that it read.
    fn tried_and_variables(&self) -> (Vec<String>, Vec<String>) {
        let mut attempts = Vec::from_iter(&self.attempts.list);
        attempts.sort_by_key(|attempt| (!attempt.seen.secret, attempt.seen.act));
        let mut tried = Vec::new();
        let mut variables = BTreeSet::new();
        for attempt in attempts {
            if attempt.seen.act == Act::Variable && !attempt.seen.secret {
                variables.insert(clip(&attempt.seen.target));
            } else {
                tried.push(attempt.words());
            }
        }
        if tried.is_empty() {
            tried.push("nothing beyond its own code and runtime".to_owned());
        }
        (tried, in_lines(variables))
    }
}

fn call_line((tool, failure): &(String, Option<String>)) -> String {
    match failure {
        Some(why) => format!("{tool}: failed: {}", clip(why)),
        None => format!("{tool}: ok"),
    }
}

fn in_lines<'a>(names: impl IntoIterator<Item = Cow<'a, str>>) -> Vec<String> {
    let names = Vec::from_iter(names);
    names
        .chunks(NAMES_PER_LINE)
        .map(|line| line.join(", "))
        .collect()
}
