//! `drift` over several logs: which log ran which digest, and how much changed silently.

use std::{collections::BTreeMap, path::Path};

use mcp_receipt_core::{Hash, Report, Status};
use mcp_receipt_verify::{
    finding::is_unheard,
    words::{clip, count},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::timeline::standing;
use crate::output;

const MAX_LISTED_LOGS: usize = 20;

#[derive(Default)]
pub(crate) struct Census {
    logs: u64,
    /// Logs that are damaged or untrusted, with which it is.
    doubtful: Vec<(String, &'static str)>,
    servers: BTreeMap<String, Tally>,
    /// How the only digest that is asked about starts.
    sought: Option<String>,
}

#[derive(Default, Serialize)]
pub(super) struct Tally {
    changes: u64,
    silent: u64,
    unapproved: u64,
    digests: BTreeMap<Hash, Runs>,
}

#[derive(Default, Serialize)]
pub(super) struct Runs {
    /// The version of the server's own package, where it has one.
    pub(super) release: Option<String>,
    partial: bool,
    pub(super) logs: Vec<Run>,
}

#[derive(Serialize)]
pub(super) struct Run {
    file: String,
    calls: u64,
    standing: &'static str,
}

impl Census {
    pub(crate) fn of_digest(sought: Option<String>) -> Self {
        Self {
            sought,
            ..Self::default()
        }
    }

    pub(crate) fn add(&mut self, log: &Path, report: &Report, is_wanted: impl Fn(&str) -> bool) {
        let file = log.to_string_lossy().into_owned();
        self.logs += 1;
        match (report.status, report.trusted) {
            (Status::Damaged, _) => self.doubtful.push((file.clone(), "damaged")),
            (_, false) => self.doubtful.push((file.clone(), "not trusted")),
            _ => {}
        }
        let is_sought = |digest: &Hash| {
            self.sought
                .as_ref()
                .is_none_or(|start| digest.to_string().starts_with(start))
        };
        for (name, server) in report
            .servers
            .servers()
            .iter()
            .filter(|(name, _)| is_wanted(name))
        {
            for (digest, code) in server.codes.iter().filter(|(digest, _)| is_sought(digest)) {
                let runs = self
                    .servers
                    .entry(name.clone())
                    .or_default()
                    .digests
                    .entry(*digest)
                    .or_default();
                let main = report.servers.manifest(digest).and_then(|manifest| {
                    manifest
                        .parts
                        .iter()
                        .find(|part| part.item() == manifest.main)
                });
                runs.release = runs.release.take().or(main
                    .map(|part| part.version.clone())
                    .filter(|version| !version.is_empty()));
                runs.partial |= !code.partial.is_empty();
                runs.logs.push(Run {
                    file: file.clone(),
                    calls: code.calls,
                    standing: standing(server, code),
                });
            }
        }
        for finding in report.drift.iter().filter(|finding| is_sought(&finding.to)) {
            let tally = self.servers.entry(finding.server.clone()).or_default();
            tally.changes += 1;
            tally.silent += u64::from(finding.silent && !is_unheard(finding));
            tally.unapproved += u64::from(!finding.approved);
        }
    }

    /// Programs rely on these fields.
    pub(crate) fn json(&self) -> Value {
        let (changes, silent) = self.totals();
        let share = (changes > 0).then(|| silent as f64 / changes as f64);
        json!({"logs": self.logs, "changes": changes, "silent": silent, "silent_share": share, "servers": self.servers})
    }

    pub(crate) fn text(&self) -> String {
        let (changes, silent) = self.totals();
        let mut lines = vec![format!(
            "Census of {}: {}",
            count(self.logs, "log"),
            shares(changes, silent)
        )];
        lines.extend(
            self.doubtful
                .iter()
                .map(|(file, why)| format!("  {file} is {why}; see `mcp-receipt verify`")),
        );
        let none_ran = self.sought.as_ref().filter(|_| self.servers.is_empty());
        lines.extend(none_ran.map(|start| format!("None of what verified ran code {start}.")));
        let listed = if self.sought.is_some() {
            usize::MAX
        } else {
            MAX_LISTED_LOGS
        };
        for (name, tally) in self.servers() {
            let digests = count(tally.digests.len() as u64, "digest");
            lines.extend([
                String::new(),
                format!(
                    "{}: {digests}, {}, {} not approved",
                    clip(name),
                    shares(tally.changes, tally.silent),
                    tally.unapproved
                ),
            ]);
            for (digest, runs) in tally.rarest_first() {
                let release = runs
                    .release
                    .as_ref()
                    .map(|release| format!(" ({})", clip(release)))
                    .unwrap_or_default();
                let partial = if runs.partial { ", partial" } else { "" };
                lines.push(format!(
                    "  code {}{release}{partial}, in {}",
                    digest.short(),
                    count(runs.logs.len() as u64, "log")
                ));
                lines.extend(
                    runs.logs
                        .iter()
                        .take(listed)
                        .map(|run| format!("    {}", run.words())),
                );
                lines.extend(
                    runs.logs
                        .get(listed)
                        .map(|_| "    ... (--digest or --json lists all)".to_owned()),
                );
            }
        }
        output::lines(&lines)
    }

    /// The most troubled first.
    pub(super) fn servers(&self) -> Vec<(&String, &Tally)> {
        let mut servers: Vec<_> = self.servers.iter().collect();
        servers
            .sort_by_key(|(_, tally)| std::cmp::Reverse((tally.unapproved, tally.digests.len())));
        servers
    }

    fn totals(&self) -> (u64, u64) {
        self.servers
            .values()
            .fold((0, 0), |(changes, silent), tally| {
                (changes + tally.changes, silent + tally.silent)
            })
    }
}

impl Tally {
    pub(super) fn rarest_first(&self) -> Vec<(&Hash, &Runs)> {
        let mut digests: Vec<_> = self.digests.iter().collect();
        digests.sort_by_key(|(_, runs)| (runs.logs.len(), runs.release.clone()));
        digests
    }
}

impl Run {
    pub(super) fn words(&self) -> String {
        format!(
            "{}: {}, {}",
            self.file,
            count(self.calls, "call"),
            self.standing
        )
    }
}

fn shares(changes: u64, silent: u64) -> String {
    match changes {
        0 => "no changes".to_owned(),
        _ => format!(
            "{}, {silent} silent ({:.0}%)",
            count(changes, "change"),
            100.0 * silent as f64 / changes as f64
        ),
    }
}
