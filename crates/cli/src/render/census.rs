//! `drift` over several logs: which log ran which digest, and how much changed silently.

use std::{cmp::Reverse, collections::BTreeMap, path::Path};

use mcp_receipt_core::{Hash, Report, Status, drift::Server};
use mcp_receipt_verify::{
    finding::is_unheard,
    words::{clip, count},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::timeline::Standing;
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
    standing: Standing,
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
        for (name, server) in report.servers.servers() {
            if is_wanted(name) {
                self.add_runs(&file, report, name, server);
            }
        }
        for finding in &report.drift {
            if !self.is_sought(&finding.to) {
                continue;
            }
            let tally = self.servers.entry(finding.server.clone()).or_default();
            tally.changes += 1;
            tally.silent += u64::from(finding.silent && !is_unheard(finding));
            tally.unapproved += u64::from(!finding.approved);
        }
    }

    fn add_runs(&mut self, file: &str, report: &Report, name: &str, server: &Server) {
        for (digest, code) in &server.codes {
            if !self.is_sought(digest) {
                continue;
            }
            let tally = self.servers.entry(name.to_owned()).or_default();
            let runs = tally.digests.entry(*digest).or_default();
            if runs.release.is_none() {
                runs.release = main_version(report, digest);
            }
            runs.partial |= !code.partial.is_empty();
            runs.logs.push(Run {
                file: file.to_owned(),
                calls: code.calls,
                standing: Standing::of(server, code),
            });
        }
    }

    fn is_sought(&self, digest: &Hash) -> bool {
        self.sought
            .as_ref()
            .is_none_or(|start| digest.to_string().starts_with(start))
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
        if let Some(start) = &self.sought
            && self.servers.is_empty()
        {
            lines.push(format!("None of what verified ran code {start}."));
        }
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
                lines.extend(runs.lines(digest, listed));
            }
        }
        output::lines(&lines)
    }

    /// The most troubled first.
    pub(super) fn servers(&self) -> Vec<(&String, &Tally)> {
        let mut servers: Vec<_> = self.servers.iter().collect();
        servers.sort_by_key(|(_, tally)| Reverse((tally.unapproved, tally.digests.len())));
        servers
    }

    fn totals(&self) -> (u64, u64) {
        let changes = self.servers.values().map(|tally| tally.changes).sum();
        let silent = self.servers.values().map(|tally| tally.silent).sum();
        (changes, silent)
    }
}

impl Tally {
    pub(super) fn rarest_first(&self) -> Vec<(&Hash, &Runs)> {
        let mut digests: Vec<_> = self.digests.iter().collect();
        digests.sort_by_key(|(_, runs)| (runs.logs.len(), runs.release.clone()));
        digests
    }
}

impl Runs {
    /// A heading, and the first `listed` logs.
    fn lines(&self, digest: &Hash, listed: usize) -> Vec<String> {
        let release = self
            .release
            .as_ref()
            .map(|release| format!(" ({})", clip(release)))
            .unwrap_or_default();
        let partial = if self.partial { ", partial" } else { "" };
        let mut lines = vec![format!(
            "  code {}{release}{partial}, in {}",
            digest.short(),
            count(self.logs.len() as u64, "log")
        )];
        for run in self.logs.iter().take(listed) {
            lines.push(format!("    {}", run.words()));
        }
        if self.logs.len() > listed {
            lines.push("    ... (--digest or --json lists all)".to_owned());
        }
        lines
    }
}

impl Run {
    pub(super) fn words(&self) -> String {
        format!(
            "{}: {}, {}",
            self.file,
            count(self.calls, "call"),
            self.standing.word()
        )
    }
}

fn main_version(report: &Report, digest: &Hash) -> Option<String> {
    let manifest = report.servers.manifest(digest)?;
    let main = manifest
        .parts
        .iter()
        .find(|part| part.item() == manifest.main)?;
    if main.version.is_empty() {
        return None;
    }
    Some(main.version.clone())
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
