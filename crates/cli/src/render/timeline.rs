//! `drift` for one log: each server's history, and its changes, gravest first.

use std::{collections::HashMap, path::Path};

use mcp_receipt_core::{
    Form, Hash, Report, Verdict, VerifiedEntry,
    body::{Body, Definition},
    drift::{Class, Code, DefinitionChange, Finding, Server},
};
use mcp_receipt_text::{approve_command, visible};
use mcp_receipt_verify::{
    doubts, finding, report_text,
    style::{ADDED, DOUBTFUL, LABEL, REMOVED},
    time,
    words::{clip, count, known_servers},
};
use serde_json::{Value, json};

use super::diff;
use crate::output;

pub(crate) struct View<'a> {
    pub(crate) log: &'a Path,
    pub(crate) is_default: bool,
    pub(crate) report: &'a Report,
    pub(crate) texts: &'a Texts,
}

/// The definitions that changed, by digest, with the text of those that were seen.
pub(crate) struct Texts(HashMap<Hash, Option<String>>);

struct History<'a> {
    name: &'a str,
    server: &'a Server,
    /// In the order of the log.
    codes: Vec<(&'a Hash, &'a Code)>,
    /// Gravest first.
    findings: Vec<&'a Finding>,
}

impl View<'_> {
    pub(crate) fn text(&self, is_wanted: impl Fn(&str) -> bool) -> String {
        let mut text = report_text::headline(self.log, self.report);
        text.extend(
            self.report
                .problem
                .iter()
                .map(|problem| format!("{}\n", visible(&problem.to_string()))),
        );
        if self.report.verdict() == mcp_receipt_core::Verdict::Untrusted {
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
        histories
            .iter()
            .for_each(|history| self.write_history(history, &mut text));
        text
    }

    /// Programs rely on these fields.
    pub(crate) fn json(&self, is_wanted: impl Fn(&str) -> bool) -> Value {
        let with_diffs = |finding: &&Finding| {
            let mut fields = json!(finding);
            for (at, change) in finding.definitions.iter().enumerate() {
                fields["definitions"][at]["diff"] = json!(self.texts.diff(change));
            }
            fields
        };
        let server = |history: &History<'_>| {
            let code = |(digest, code): &(&Hash, &Code)| {
                json!({
                    "digest": digest, "seq": code.seq, "time": code.time, "version": code.version,
                    "calls": code.calls, "partial": code.partial, "asserted": code.asserted, "standing": standing(history.server, code),
                })
            };
            json!({
                "name": history.name,
                "timeline": history.codes.iter().map(code).collect::<Value>(),
                "drift": history.findings.iter().map(with_diffs).collect::<Value>(),
                "notes": history.server.notes,
            })
        };
        let servers: Value = self.histories(is_wanted).iter().map(server).collect();
        json!({
            "file": self.log.to_string_lossy(),
            "status": self.report.status,
            "trusted": self.report.trusted,
            "servers": servers,
        })
    }

    fn histories(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<History<'_>> {
        let mut findings: HashMap<&str, Vec<&Finding>> = HashMap::new();
        self.report
            .drift
            .iter()
            .for_each(|finding| findings.entry(&finding.server).or_default().push(finding));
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
        let History {
            name,
            server,
            codes,
            findings,
        } = history;
        let pending = findings.iter().filter(|finding| !finding.approved).count();
        let summary = match (findings.len() as u64, pending) {
            (0, _) => "no drift".to_owned(),
            (changes, 0) => format!("{}, approved", count(changes, "change")),
            (changes, _) => format!("{}, {pending} not approved", count(changes, "change")),
        };
        let mut line = |style: anstyle::Style, line: &str| {
            *text += &format!("{style}{}{style:#}\n", visible(line))
        };
        let plain = anstyle::Style::new();
        line(plain, "");
        line(LABEL, &format!("{}: {summary}", clip(name)));
        for (digest, code) in codes {
            let version = code
                .version
                .as_ref()
                .map(|version| format!(", reports {}", clip(version)))
                .unwrap_or_default();
            let (when, calls) = (time::format(code.time), count(code.calls, "call"));
            line(
                plain,
                &format!(
                    "  {when}  code {}, {}{version}, {calls}",
                    digest.short(),
                    standing(server, code)
                ),
            );
            if code.asserted {
                line(plain, &format!("{:24}asserted by the host", ""));
            }
            code.partial
                .iter()
                .for_each(|reason| line(plain, &format!("{:24}partial: {}", "", clip(reason))));
        }
        server.notes.iter().for_each(|note| {
            line(
                plain,
                &format!("  {}  note: {}", time::format(note.time), clip(&note.text)),
            )
        });
        if let Some(started) = server.circumstances() {
            started.code.iter().for_each(|name| {
                line(plain, &format!("  also covered, by --code: {}", clip(name)))
            });
            started
                .exclude
                .iter()
                .for_each(|glob| line(plain, &format!("  left out, by --exclude: {}", clip(glob))));
        }
        for drift in findings {
            let while_running = matches!(drift.class, Class::Code | Class::Endpoint)
                && server
                    .codes
                    .get(&drift.to)
                    .is_some_and(|code| code.while_running);
            line(plain, "");
            line(
                if drift.approved { LABEL } else { DOUBTFUL },
                &format!("  {}; {}", finding::change(drift), finding::approval(drift)),
            );
            line(
                plain,
                &format!(
                    "    {}{}{}",
                    time::format(drift.time),
                    if while_running {
                        ", under a running session"
                    } else {
                        ""
                    },
                    finding::calls_since(drift)
                ),
            );
            line(plain, &format!("    {}", finding::versions(drift)));
            drift
                .parts
                .iter()
                .for_each(|part| line(plain, &format!("    {}", finding::part(part))));
            finding::habits(drift)
                .iter()
                .for_each(|habit| line(plain, &format!("    {habit}")));
            for change in &drift.definitions {
                line(plain, &format!("    {}", finding::definition(change)));
                match self.texts.diff(change) {
                    None => line(
                        plain,
                        "      (its text is not in this log: too long, or recorded in an earlier one)",
                    ),
                    Some(diff) => diff.iter().for_each(|row| {
                        line(
                            if row.starts_with('+') { ADDED } else { REMOVED },
                            &format!("      {row}"),
                        )
                    }),
                }
            }
        }
        if pending > 0 && self.report.form == Form::Log && self.report.verdict() == Verdict::Drifted
        {
            let through = findings.iter().map(|finding| finding.through).max();
            line(plain, "");
            line(
                plain,
                &format!(
                    "  To accept all of this: {}",
                    approve_command(name, Some(self.log).filter(|_| !self.is_default), through)
                ),
            );
        }
    }
}

impl Texts {
    pub(crate) fn wanted_by(report: &Report) -> Self {
        let changes = report.drift.iter().flat_map(|finding| &finding.definitions);
        Self(
            changes
                .flat_map(|change| [change.from, change.to])
                .flatten()
                .map(|digest| (digest, None))
                .collect(),
        )
    }

    pub(crate) fn add(&mut self, entry: &VerifiedEntry<'_>) {
        let json = (entry.kind() == Definition::KIND).then(|| entry.body().get("json")?.text());
        if let Some(json) = json.flatten()
            && let Some(text) = self.0.get_mut(&Definition::digest_of_json(json.as_bytes()))
        {
            *text = Some(json.to_owned());
        }
    }

    /// None if the new text is unknown. Without the old one, all of the new is shown.
    pub(crate) fn diff(&self, change: &DefinitionChange) -> Option<Vec<String>> {
        let Some(to) = change.to else {
            return Some(Vec::new());
        };
        let text = |digest: Hash| self.0.get(&digest)?.as_deref();
        Some(diff::between(
            change.from.and_then(text).unwrap_or_default(),
            text(to)?,
        ))
    }
}

pub(super) fn standing(server: &Server, code: &Code) -> &'static str {
    match (code.replaced, server.accepts(code)) {
        (None, _) => "baseline",
        (_, true) => "approved",
        (_, false) => "not approved",
    }
}
