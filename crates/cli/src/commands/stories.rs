//! For `show --entry`: finds the file that has the entries, and the whole story of each call among them.

use std::collections::BTreeMap;

use mcp_receipt_core::{Form, Hash, Report, Verdict, drift::Story};
use mcp_receipt_host::{Error, Home, Row, Rows, Source, VerifyOptions};
use mcp_receipt_verify::{report_text, style, words::sections};
use serde::Serialize;

use super::{sources::Sources, together};
use crate::{output::Failure, render::story};

/// Programs rely on these fields.
#[derive(Serialize)]
pub(super) struct Told {
    #[serde(flatten)]
    story: Story,
    digest: Hash,
    result: Option<Ending>,
    #[serde(skip)]
    lines: Vec<(&'static str, Vec<String>)>,
}

#[derive(Serialize)]
struct Ending {
    seq: u64,
    outcome: Option<String>,
    microseconds: Option<u64>,
}

/// By the call's entry.
#[derive(Default)]
pub(super) struct Stories(BTreeMap<u64, Told>);

/// The file that has these entries, and their stories. All the files are read as one history, so that a
/// later decision counts. With `insists`, each must be sound and trusted.
pub(super) fn find<'a>(
    home: &Home,
    sources: &'a Sources,
    options: &VerifyOptions,
    entries: &[u64],
    insists: bool,
) -> Result<(&'a Source, Stories), Failure> {
    let reports = together::check(home, sources, options).reports;
    let reports = reports.into_iter().collect::<Result<Vec<_>, _>>()?;
    let files = Vec::from_iter(sources.logs.iter().zip(&reports));
    let is_doubtful = |(_, report): &&(&Source, &Report)| report.verdict() >= Verdict::Untrusted;
    if insists && let Some((log, report)) = files.iter().find(is_doubtful) {
        let verdict = report_text::verdict(report);
        return Err(Failure::Usage(format!(
            "{}: {verdict}; see `mcp-receipt verify`",
            log.display()
        )));
    }
    if reports
        .iter()
        .any(|report| report.origin != reports[0].origin)
    {
        let why = "each log numbers its own entries, so name only files of one";
        return Err(Failure::Usage(why.to_owned()));
    }
    let has_them = |(_, report): &&(&Source, &Report)| match report.form {
        Form::Range { first, last, .. } => entries.iter().all(|seq| (first..=last).contains(seq)),
        _ => entries.iter().all(|seq| *seq < report.size),
    };
    let chosen = files.iter().find(has_them).or(files.last());
    let (log, report) = chosen.ok_or_else(|| Failure::Usage("name a log".to_owned()))?;
    Ok((log, Stories::of(home, log, report, entries)?))
}

impl Stories {
    fn of(home: &Home, log: &Source, report: &Report, entries: &[u64]) -> Result<Self, Error> {
        let mut told = BTreeMap::new();
        let mut rows = Rows::default();
        let mut stories = report.stories();
        home.reread(log, report, |entry| {
            let row = rows.next(entry);
            if let Some(story) = stories.next(entry).filter(|_| entries.contains(&row.seq)) {
                told.insert(row.seq, Told::of(report, &row, story));
            } else if let Some(call) = row.call.and_then(|call| told.get_mut(&call)) {
                call.result.get_or_insert_with(|| Ending::of(&row));
            }
        })?;
        Ok(Self(told))
    }

    pub(super) fn get(&self, seq: u64) -> Option<&Told> {
        self.0.get(&seq)
    }
}

impl Told {
    fn of(report: &Report, call: &Row<'_>, story: Story) -> Self {
        let digest = call.digest.unwrap_or_default();
        Self {
            lines: story::sections(report, &digest, &story),
            story,
            digest,
            result: None,
        }
    }

    /// Ready to print.
    pub(super) fn text(&self) -> String {
        let result = self
            .result
            .as_ref()
            .map_or("none in this file".to_owned(), Ending::words);
        style::strip(&sections(
            &[&self.lines[..], &[("Result", vec![result])]].concat(),
        ))
    }
}

impl Ending {
    fn of(result: &Row<'_>) -> Self {
        Self {
            seq: result.seq,
            outcome: result.outcome.map(str::to_owned),
            microseconds: result.took,
        }
    }

    fn words(&self) -> String {
        let took = self
            .microseconds
            .map(|own| format!(" after {:.1} ms", own as f64 / 1000.0));
        let outcome = self.outcome.as_deref().unwrap_or_default();
        format!(
            "{outcome}{}, in entry {}",
            took.unwrap_or_default(),
            self.seq
        )
    }
}
