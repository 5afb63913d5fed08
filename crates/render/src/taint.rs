//! Taint, and the marks of grants, in words.

use std::{collections::BTreeMap, path::Path};

use mcp_receipt_core::{Report, Tainted, body::GrantRecord};
use mcp_receipt_grant::{Policy, Term};
use mcp_receipt_text::clear_taint_command;
use mcp_receipt_verify::{
    time,
    words::{clip, count},
};
use serde::Serialize;

/// A gateway may have a tainted scope for each of its users.
const MAX_SCOPES_IN_A_SUMMARY: usize = 10;

/// The globs of a grant's marks. Programs rely on these fields.
#[derive(Default, Serialize)]
pub struct Marks {
    taints: Vec<String>,
    clean_only: Vec<String>,
}

impl Marks {
    pub fn among<'a>(terms: impl IntoIterator<Item = &'a Term>) -> Self {
        let mut marks = Self::default();
        for term in terms {
            let (globs, glob) = match term {
                Term::Taints(glob) => (&mut marks.taints, glob),
                Term::CleanOnly(glob) => (&mut marks.clean_only, glob),
                _ => continue,
            };
            if !globs.contains(glob) {
                globs.push(glob.clone());
            }
        }
        marks
    }

    pub fn of(policy: &Policy) -> Self {
        Self::among(policy.blocks().flat_map(|(_, terms)| terms))
    }

    pub fn recorded(grant: &GrantRecord) -> Self {
        let policy = Policy::from_record(grant.clone());
        policy.as_ref().map(Self::of).unwrap_or_default()
    }

    /// Those of each server whose latest session had any.
    pub fn by_server(report: &Report) -> BTreeMap<&str, Self> {
        let grants = report.grants.iter();
        grants
            .map(|(server, grant)| (server.as_str(), Self::recorded(grant)))
            .filter(|(_, marks)| !marks.lines().is_empty())
            .collect()
    }

    pub fn lines(&self) -> Vec<String> {
        let kinds = [("taints", &self.taints), ("clean-only", &self.clean_only)];
        kinds
            .into_iter()
            .filter(|(_, globs)| !globs.is_empty())
            .map(|(mark, globs)| format!("{mark} {}", globs.join(", ")))
            .collect()
    }
}

/// The marks in force and the first tainted scopes; nothing for a log that has neither.
pub fn summary(report: &Report) -> [(&'static str, Vec<String>); 2] {
    sections(report, MAX_SCOPES_IN_A_SUMMARY)
}

/// The same, with up to `most` scopes.
pub fn sections(report: &Report, most: usize) -> [(&'static str, Vec<String>); 2] {
    let mut marks = Vec::new();
    for (server, own) in Marks::by_server(report) {
        marks.push(format!("{}: {}", clip(server), own.lines().join("; ")));
        marks.extend(idle_marks(report, server));
    }
    let mut scopes = Vec::from_iter(report.taint.iter().take(most).map(scope));
    if report.taint.len() > most {
        let others = count((report.taint.len() - most) as u64, "other principal");
        scopes.push(format!("and {others}; see `mcp-receipt taint show`"));
    }
    if scopes.is_empty() && !marks.is_empty() && report.form.shows_drift() {
        scopes.push("nothing".to_owned());
    }
    [("Marks", marks), ("Tainted", scopes)]
}

/// None if every mark matches a tool, or the log has no list of the server's tools.
fn idle_marks(report: &Report, server: &str) -> Option<String> {
    let items = report.servers.servers().get(server)?.items();
    let tools = Vec::from_iter(
        items
            .iter()
            .filter_map(|(item, _)| item.strip_prefix("tool:")),
    );
    let policy = Policy::from_record(report.grants.get(server)?.clone()).ok()?;
    let idle = policy.idle_marks(&tools);
    (!tools.is_empty() && !idle.is_empty()).then(|| {
        format!(
            "  it lists NO TOOL that matches {}; check the spelling",
            idle.join(" or ")
        )
    })
}

/// What to do about the taint of `log`, or else of the default log.
pub fn advice(log: Option<&Path>) -> String {
    let command = clear_taint_command(None, log);
    format!("clean-only calls are refused; start a new conversation, then run `{command}`")
}

pub fn scope(tainted: &Tainted) -> String {
    format!(
        "{}, by {tainted} since {}",
        whose(tainted.principal.as_deref()),
        time::format(tainted.time)
    )
}

pub fn whose(principal: Option<&str>) -> String {
    match principal {
        Some(principal) => format!("the calls for {}", clip(principal)),
        None => "the whole log".to_owned(),
    }
}
