//! `drift` for one log: each server's history, and its changes, gravest first.

use std::{collections::HashMap, path::Path};

use anstyle::Style;
use mcp_receipt_core::{
    Form, Hash, Report, Verdict,
    drift::{Class, Code, Declined, DefinitionChange, Exception, Finding, ReleaseEvent, Server},
};
use mcp_receipt_text::{approve_command, visible};
use mcp_receipt_verify::{
    doubts, exceptions, finding, releases, report_text,
    style::{ADDED, DOUBTFUL, LABEL, REMOVED},
    time,
    words::{clip, count, known_servers},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::Texts;
use crate::output;

pub(crate) struct View<'a> {
    pub(crate) log: &'a Path,
    pub(crate) is_default: bool,
    pub(crate) report: &'a Report,
    pub(crate) texts: &'a Texts,
}

struct History<'a> {
    name: &'a str,
    server: &'a Server,
    /// In the order of the log.
    codes: Vec<(&'a Hash, &'a Code)>,
    /// Gravest first.
    findings: Vec<&'a Finding>,
    releases: Vec<&'a ReleaseEvent>,
    /// Those and its plain approvals, in words.
    decisions: Vec<String>,
}

/// On whose word a server's code runs.
#[derive(Clone, Copy, Serialize)]
#[serde(into = "&'static str")]
pub(super) enum Standing {
    Baseline,
    Approved,
    NotApproved,
    Rejected,
    PassedOver,
}

impl View<'_> {
    pub(crate) fn text(&self, is_wanted: impl Fn(&str) -> bool) -> String {
        let mut text = report_text::headline(self.log, self.report);
        if let Some(problem) = &self.report.problem {
            text += &output::lines(&[problem.to_string()]);
        }
        if self.report.verdict() == Verdict::Untrusted {
            text += "No key that you trust signed it; give its owner's with --signer.\n";
        }
        text += &output::lines(&doubts::entries(self.report));
        let histories = self.histories(is_wanted);
        if histories.is_empty() {
            let names = self.report.servers.servers().keys().map(String::as_str);
            text += &output::lines(&[format!(
                "It has seen no such server; {}.",
                known_servers(names)
            )]);
        }
        for history in &histories {
            self.write_history(history, &mut text);
        }
        text
    }

    /// Programs rely on these fields.
    pub(crate) fn json(&self, is_wanted: impl Fn(&str) -> bool) -> Value {
        let histories = self.histories(is_wanted);
        let servers: Value = histories
            .iter()
            .map(|history| self.history_json(history))
            .collect();
        json!({
            "file": self.log.to_string_lossy(),
            "status": self.report.status,
            "trusted": self.report.trusted,
            "servers": servers,
        })
    }

    fn history_json(&self, history: &History<'_>) -> Value {
        let code = |(digest, code): &(&Hash, &Code)| {
            json!({
                "digest": digest,
                "seq": code.seq,
                "time": code.time,
                "version": code.version,
                "calls": code.calls,
                "partial": code.partial,
                "asserted": code.asserted,
                "standing": Standing::of(history.server, code),
            })
        };
        let with_diffs = |finding: &&Finding| self.finding_json(finding);
        json!({
            "name": history.name,
            "timeline": history.codes.iter().map(code).collect::<Value>(),
            "drift": history.findings.iter().map(with_diffs).collect::<Value>(),
            "releases": history.releases,
            "notes": history.server.notes,
            "protection": Vec::from_iter(self.weakenings(history)),
        })
    }

    /// Where the server had less protection.
    fn weakenings(&self, history: &History<'_>) -> impl Iterator<Item = &Exception> {
        let all = self.report.exceptions.iter();
        all.filter(|own| own.server == history.name && exceptions::is_about_protection(own))
    }

    fn finding_json(&self, finding: &Finding) -> Value {
        let mut fields = json!(finding);
        for (at, change) in finding.definitions.iter().enumerate() {
            fields["definitions"][at]["diff"] = json!(self.texts.diff(change));
        }
        fields
    }

    fn histories(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<History<'_>> {
        let mut findings: HashMap<&str, Vec<&Finding>> = HashMap::new();
        for finding in &self.report.drift {
            findings.entry(&finding.server).or_default().push(finding);
        }
        let mut decisions: HashMap<&str, Vec<String>> = HashMap::new();
        for (_, name, line) in releases::decisions(self.report) {
            decisions.entry(name).or_default().push(line);
        }
        let mut histories = Vec::new();
        for (name, server) in self
            .report
            .servers
            .servers()
            .iter()
            .filter(|(name, _)| is_wanted(name))
        {
            let findings = findings.remove(name.as_str()).unwrap_or_default();
            let mut history = History {
                name,
                server,
                codes: server.codes.iter().collect(),
                findings,
                decisions: decisions.remove(name.as_str()).unwrap_or_default(),
                releases: Vec::from_iter(
                    self.report
                        .servers
                        .releases()
                        .iter()
                        .filter(|event| event.release.name == *name),
                ),
            };
            history.codes.sort_by_key(|(_, code)| code.seq);
            history.findings.sort_by_key(|finding| finding.gravity());
            histories.push(history);
        }
        histories.sort_by_key(|history| {
            (
                history.findings.is_empty(),
                history.findings.first().map(|finding| finding.gravity()),
            )
        });
        histories
    }

    fn write_history(&self, history: &History<'_>, text: &mut String) {
        push_line(text, "");
        let heading = format!("{}: {}", clip(history.name), history.summary());
        push_styled(text, LABEL, &heading);
        for (digest, code) in &history.codes {
            write_code(history.server, digest, code, text);
        }
        for decision in &history.decisions {
            push_line(text, &format!("  {decision}"));
        }
        write_notes(history.server, text);
        for weakening in self.weakenings(history) {
            let when = time::format(weakening.first);
            let ground = exceptions::ground(self.report, &weakening.ground);
            let entries = exceptions::entries(weakening);
            push_styled(
                text,
                DOUBTFUL,
                &format!("  {when}  note: it {ground}; {entries}"),
            );
        }
        for drift in &history.findings {
            write_finding(history.server, drift, text);
            for change in &drift.definitions {
                self.write_definition(change, text);
            }
        }
        self.write_approve_command(history, text);
    }

    fn write_definition(&self, change: &DefinitionChange, text: &mut String) {
        push_line(text, &format!("    {}", finding::definition(change)));
        let Some(diff) = self.texts.diff(change) else {
            push_line(
                text,
                "      (its text is not in this log: too long, or recorded in an earlier one)",
            );
            return;
        };
        for row in diff {
            let style = if row.starts_with('+') { ADDED } else { REMOVED };
            push_styled(text, style, &format!("      {row}"));
        }
    }

    fn write_approve_command(&self, history: &History<'_>, text: &mut String) {
        let is_open_log = self.report.form == Form::Log && self.report.successor.is_none();
        let can_approve = is_open_log && self.report.verdict() == Verdict::Drifted;
        let awaits = |drift: &&Finding| !drift.approved && drift.declined.is_none();
        if !can_approve || !history.findings.iter().any(awaits) {
            return;
        }
        let through = history.findings.iter().map(|drift| drift.through).max();
        let log = if self.is_default {
            None
        } else {
            Some(self.log)
        };
        let command = approve_command(history.name, log, through);
        push_line(text, "");
        push_line(text, &format!("  To accept all of this: {command}"));
    }
}

impl History<'_> {
    fn pending(&self) -> usize {
        self.findings.iter().filter(|drift| !drift.approved).count()
    }

    fn summary(&self) -> String {
        match (self.findings.len() as u64, self.pending()) {
            (0, _) => "no drift".to_owned(),
            (changes, 0) => format!("{}, approved", count(changes, "change")),
            (changes, pending) => format!("{}, {pending} not approved", count(changes, "change")),
        }
    }
}

fn write_code(server: &Server, digest: &Hash, code: &Code, text: &mut String) {
    let version = code
        .version
        .as_ref()
        .map(|version| format!(", reports {}", clip(version)))
        .unwrap_or_default();
    let when = time::format(code.time);
    let digest = digest.short();
    let standing = Standing::of(server, code).word();
    let calls = count(code.calls, "call");
    push_line(
        text,
        &format!("  {when}  code {digest}, {standing}{version}, {calls}"),
    );
    if code.asserted {
        push_line(text, &format!("{:24}asserted by the host", ""));
    }
    for reason in &code.partial {
        push_line(text, &format!("{:24}partial: {}", "", clip(reason)));
    }
}

/// The server's notes, and the flags that changed what its digest covers.
fn write_notes(server: &Server, text: &mut String) {
    for note in &server.notes {
        let when = time::format(note.time);
        push_line(text, &format!("  {when}  note: {}", clip(&note.text)));
    }
    let Some(started) = server.circumstances() else {
        return;
    };
    for name in &started.code {
        push_line(text, &format!("  also covered, by --code: {}", clip(name)));
    }
    for glob in &started.exclude {
        push_line(text, &format!("  left out, by --exclude: {}", clip(glob)));
    }
}

fn write_finding(server: &Server, drift: &Finding, text: &mut String) {
    let style = if drift.approved { LABEL } else { DOUBTFUL };
    let heading = format!("  {}; {}", finding::change(drift), finding::approval(drift));
    push_line(text, "");
    push_styled(text, style, &heading);

    let while_running = matches!(drift.class, Class::Code | Class::Endpoint)
        && server
            .codes
            .get(&drift.to)
            .is_some_and(|code| code.while_running);
    let mut when = time::format(drift.time);
    if while_running {
        when += ", under a running session";
    }
    push_line(text, &format!("    {when}{}", finding::calls_since(drift)));
    push_line(text, &format!("    {}", finding::versions(drift)));
    for part in &drift.parts {
        push_line(text, &format!("    {}", finding::part(part)));
    }
    for habit in finding::habits(drift) {
        push_line(text, &format!("    {habit}"));
    }
}

fn push_line(text: &mut String, untrusted: &str) {
    push_styled(text, Style::new(), untrusted);
}

fn push_styled(text: &mut String, style: Style, untrusted: &str) {
    *text += &format!("{style}{}{style:#}\n", visible(untrusted));
}

impl Standing {
    pub(super) fn of(server: &Server, code: &Code) -> Self {
        match server.declined(code) {
            Some(Declined::Rejected) => Self::Rejected,
            Some(_) => Self::PassedOver,
            None if code.inherited && server.has_approved(code) => Self::Approved,
            None if code.replaced.is_none() => Self::Baseline,
            None if server.accepts(code) => Self::Approved,
            None => Self::NotApproved,
        }
    }

    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Baseline => "baseline",
            Self::Approved => "approved",
            Self::NotApproved => "not approved",
            Self::Rejected => "rejected",
            Self::PassedOver => "passed over",
        }
    }
}

impl From<Standing> for &'static str {
    fn from(standing: Standing) -> Self {
        standing.word()
    }
}
