//! The page on many logs: each one's verdict, and who ran which code.

use std::{cmp::Reverse, path::Path};

use maud::{Markup, html};
use mcp_receipt_core::{Report, Verdict};
use mcp_receipt_host::Error;
use mcp_receipt_text::visible;
use mcp_receipt_verify::{
    finding, report_text, time,
    words::{clip, count},
};

use super::{
    census::Census,
    html::{document, grouped, left_out, tone},
};

const MAX_LOGS: usize = 5000;
const MAX_FINDINGS: usize = 3;
/// Code that ran in more logs than this is folded away.
const FEW_LOGS: usize = 5;

#[derive(Default)]
pub(crate) struct Fleet {
    census: Census,
    logs: Vec<Line>,
}

struct Line {
    file: String,
    /// None if it can't be read.
    verdict: Option<Verdict>,
    words: String,
    calls: u64,
    ends: Option<u64>,
    details: Vec<String>,
}

impl Fleet {
    pub(crate) fn add_unreadable(&mut self, log: &Path, error: &Error) {
        self.logs.push(Line {
            file: log.to_string_lossy().into_owned(),
            verdict: None,
            words: "can't be read".to_owned(),
            calls: 0,
            ends: None,
            details: vec![error.to_string()],
        });
    }

    pub(crate) fn add(&mut self, log: &Path, report: &Report) {
        self.census.add(log, report, |_| true);
        let pending = report
            .drift
            .iter()
            .filter(|drift| !drift.approved)
            .take(MAX_FINDINGS);
        let pending =
            pending.map(|drift| format!("{}: {}", finding::change(drift), finding::gist(drift)));
        self.logs.push(Line {
            file: log.to_string_lossy().into_owned(),
            verdict: Some(report.verdict()),
            words: report_text::verdict(report),
            calls: report.served.iter().map(|served| served.calls).sum(),
            ends: report.times.map(|(_, last)| last),
            details: report
                .problem
                .iter()
                .map(ToString::to_string)
                .chain(pending)
                .collect(),
        });
    }

    pub(crate) fn page(mut self, place: &Path) -> String {
        self.logs
            .sort_by_key(|line| (line.verdict.is_some(), Reverse(line.verdict)));
        let troubled = self
            .logs
            .iter()
            .filter(|line| line.verdict != Some(Verdict::Intact))
            .count() as u64;
        let headline = match (troubled, count(self.logs.len() as u64, "log")) {
            (0, all) => format!("{all}, all intact"),
            (_, all) => format!("{troubled} of {all} need a look"),
        };
        let body = html! {
            header .(tone(self.logs.first().and_then(|gravest| gravest.verdict))) {
                p .kicker { "mcp-receipt report on " code { (visible(&place.to_string_lossy())) } }
                h1 { (headline) }
            }
            h2 { "Who ran which code" }
            (self.code())
            h2 { "Logs" }
            div .scroll { table #logs {
                thead { tr { th { "Log" } th { "Verdict" } th { "Ends" } th .number { "Calls" } } }
                tbody { @for line in self.logs.iter().take(MAX_LOGS) { tr {
                    td { (visible(&line.file)) }
                    td { span .tag.(tone(line.verdict)) { (line.words) } @for detail in &line.details { div { (visible(detail)) } } }
                    td .time { (line.ends.map(time::format).unwrap_or_default()) }
                    td .number { (grouped(line.calls)) }
                } } }
            } }
            (left_out(self.logs.len(), MAX_LOGS, "verify"))
        };
        document(&headline, body)
    }

    fn code(&self) -> Markup {
        html! { div .scroll { table #census {
            thead { tr { th { "Server" } th { "Code" } th { "Logs" } } }
            tbody { @for (name, tally) in self.census.servers() { @for (digest, runs) in tally.rarest_first() { tr {
                td { (visible(&clip(name))) }
                td { code title=(digest) { (digest.short()) } " " (visible(&clip(runs.release.as_deref().unwrap_or_default()))) }
                td { details open[runs.logs.len() <= FEW_LOGS] {
                    summary { (count(runs.logs.len() as u64, "log")) }
                    @for run in runs.logs.iter().take(MAX_LOGS) { div { (visible(&run.words())) } }
                } }
            } } } }
        } } }
    }
}
