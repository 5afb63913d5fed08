use std::{io, mem, path::PathBuf};

use clap::{Args, ValueEnum};
use mcp_receipt_core::{
    Hash, Report,
    drift::{Acceptance, Decision, Ground, Story},
};
use mcp_receipt_host::{Evidence, Exhibit, Row, VerifyOptions};
use serde::Serialize;
use serde_json::json;

use super::{
    filter::Filter,
    together,
    trust::{Trust, warn_of_doubt},
};
use crate::{
    output::{self, Failure, Stream},
    render::{ocsf, spreadsheet},
};

/// Print the verified entries of a log or bundle for other tools
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt export --format csv --since 2026-03-03 --until 2026-03-09 > march.csv
  mcp-receipt export laptop.cbor --signer laptop.vkey --format ocsf > events.jsonl

It exits with 1 if the file is damaged, and with 5 if no trusted key signed it.")]
pub(crate) struct Arguments {
    /// The log or bundle; a folder or s3://BUCKET/PREFIX for all logs beneath it [default: log.cbor in the home folder]
    log: Option<PathBuf>,
    /// What to print
    #[arg(long)]
    format: Format,
    #[command(flatten)]
    trust: Trust,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// A JSON object a line, for each entry
    Jsonl,
    /// A row for each entry, safe to open in a spreadsheet
    Csv,
    /// An OCSF event a line, for each receipt and each drift finding
    Ocsf,
}

/// Programs rely on these fields.
#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    row: &'a Row<'a>,
    origin: &'a str,
    leaf: Hash,
    digest: Option<Hash>,
    #[serde(flatten)]
    approval: Option<Approval<'a>>,
}

/// What each call has beyond its entry. Programs rely on these fields.
#[derive(Serialize)]
struct Approval<'a> {
    standing: Acceptance,
    approver: Option<&'a str>,
    approval: Option<&'a Decision>,
    exceptions: &'a [Ground],
}

impl<'a> Approval<'a> {
    fn of(story: &'a Story) -> Self {
        let approval = story.approval.as_ref();
        Self {
            standing: story.standing,
            approver: approval.and_then(|own| own.by.as_deref()),
            approval,
            exceptions: &story.exceptions,
        }
    }
}

pub(crate) fn run(
    Arguments {
        log,
        format,
        trust,
        filter,
    }: &Arguments,
) -> Result<u8, Failure> {
    let (home, mut sources, options) = trust.prepare(log.as_slice(), &filter.when)?;
    if filter.entries.is_empty() {
        sources = sources.with_archives(&home);
    }
    let mut is_first = true;
    // Only together do the logs of a series show what was approved, and which time they cover.
    let is_series = sources.is_one_history() && sources.logs.len() > 1;
    let joint = is_series.then(|| together::check(&home, &sources, &options).reports);
    let mut joint = joint.into_iter().flatten();
    let plain = VerifyOptions::default();
    sources.each(
        |log| home.examine(log, if is_series { &plain } else { &options }),
        |log, evidence| {
            let joint = joint.next().transpose()?;
            let evidence = evidence?;
            let report = joint.as_ref().unwrap_or(evidence.report());
            let code = warn_of_doubt(log, report);
            if sources.logs.len() == 1 {
                filter.warn_of_misspelling(evidence.report());
            }
            let has_header = mem::take(&mut is_first);
            match format {
                Format::Jsonl => print_jsonl(&evidence, report, filter)?,
                Format::Csv => print_csv(&evidence, report, filter, has_header)?,
                Format::Ocsf => print_ocsf(&evidence, report, filter)?,
            }
            Ok(code)
        },
    )
}

/// Passes on each entry that the filter admits, with its story if it is a call.
fn each_entry(
    evidence: &Evidence,
    report: &Report,
    filter: &Filter,
    mut visit: impl FnMut(&Exhibit<'_>, Option<&Story>) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut stories = report.stories();
    evidence.walk(|exhibit| {
        let story = stories.next(&exhibit.entry);
        if filter.admits(&exhibit.row) {
            visit(exhibit, story.as_ref())?;
        }
        Ok(())
    })
}

fn print_jsonl(evidence: &Evidence, report: &Report, filter: &Filter) -> Result<(), Failure> {
    let origin = origin(evidence);
    let mut stdout = Stream::new();
    each_entry(
        evidence,
        report,
        filter,
        |Exhibit { entry, row, .. }, story| {
            stdout.put(output::json(&Line {
                row,
                origin,
                leaf: entry.leaf_hash(),
                digest: row.digest,
                approval: story.map(Approval::of),
            })?);
            Ok(())
        },
    )
}

fn print_csv(
    evidence: &Evidence,
    report: &Report,
    filter: &Filter,
    has_header: bool,
) -> Result<(), Failure> {
    let mut stdout = Stream::new();
    let mut sheet = spreadsheet::writer(&mut stdout, has_header)?;
    each_entry(evidence, report, filter, |Exhibit { row, .. }, story| {
        let cells = spreadsheet::cells(origin(evidence), row, story);
        Ok(sheet.write_record(cells).map_err(io::Error::from)?)
    })
}

fn print_ocsf(evidence: &Evidence, report: &Report, filter: &Filter) -> Result<(), Failure> {
    let origin = origin(evidence);
    let drift = &report.drift;
    let mut stdout = Stream::new();
    each_entry(evidence, report, filter, |Exhibit { row, .. }, story| {
        if let Some(mut event) = ocsf::receipt(origin, row) {
            if let Some(Approval {
                standing, approver, ..
            }) = story.map(Approval::of)
            {
                event["unmapped"]["standing"] = json!(standing);
                event["unmapped"]["approver"] = json!(approver);
            }
            stdout.put(output::json(&event)?);
        }
        let later = &drift[drift.partition_point(|finding| finding.seq < row.seq)..];
        for finding in later.iter().take_while(|finding| finding.seq == row.seq) {
            stdout.put(output::json(&ocsf::finding(origin, finding))?);
        }
        Ok(())
    })
}

fn origin(evidence: &Evidence) -> &str {
    evidence.report().origin.as_deref().unwrap_or_default()
}
