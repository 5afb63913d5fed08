use std::{mem, path::PathBuf};

use clap::Args;
use mcp_receipt_core::{Checkpoint, Hash, Predecessor, Report, SetReport, Verdict};
use mcp_receipt_host::{Error, Home};
use mcp_receipt_text::report_json;
use mcp_receipt_verify::{exceptions, report_text, words::count};
use serde_json::json;

use super::{
    filter::When,
    sources::{Sources, graver},
    together,
    trust::{Trust, asked},
};
use crate::output::{self, Failure, TROUBLE};

/// Check that a log or bundle is intact, who signed it, and what code ran
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt verify
  mcp-receipt verify log.cbor --signer laptop.vkey --checkpoint march.note
  mcp-receipt verify s3://evidence/laptops --signer fleet.vkeys
  mcp-receipt verify march.bundle --signer laptop.vkey --since 2026-03-03 --until 2026-03-09
  mcp-receipt verify q1.bundle q2.bundle --signer laptop.vkey --strict

Exit codes; the first that applies to any file:
  2  bad usage, a file that can't be read, an unknown format version, or a bundle that lacks the period
  1  damaged, signed by none of the --signer keys, at odds with a checkpoint, or not cosigned
  5  consistent in itself, but no trusted key signed it
  3  intact, but with drift that nobody approved, code that was not expected, an entry that can't be
     accounted for or a refuted time; or it doesn't reach over the whole period; or --strict has an exception
  4  intact up to an unfinished tail
  0  intact")]
pub(crate) struct Arguments {
    /// The logs, bundles or proofs; a folder or s3://BUCKET/PREFIX for all logs beneath it [default: log.cbor in the home folder]
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    trust: Trust,
    #[command(flatten)]
    when: When,
    /// No code may have served a call but that with these digests
    #[arg(long = "expect", value_name = "DIGEST", num_args = 1..)]
    expected: Vec<Hash>,
    /// Also exit 3 unless every call ran code and tools that were approved beforehand, with no less protection, and no gap
    #[arg(long)]
    strict: bool,
    /// Print one JSON object a file
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    arguments.when.check()?;
    let home = Home::from_env()?;
    let mut options = arguments.trust.options()?;
    options.period = arguments.when.period();
    options.expected = arguments.expected.clone();
    options.strict = arguments.strict;
    let sources = Sources::of(&home, &arguments.logs)?;
    let set = together::check(&home, &sources, &options);
    if arguments.json {
        print_json(&sources, &set)?;
    }
    for (index, (log, report)) in sources.logs.iter().zip(&set.reports).enumerate() {
        let is_minor = sources.is_fleet() || sources.is_archive(index);
        match report {
            Err(error) => output::warn(error),
            Ok(_) if arguments.json => {}
            Ok(report) if is_minor && is_unremarkable(report, &set) => {
                output::print(&report_text::headline(log, report))?;
            }
            Ok(report) => {
                let gap = if index > 0 && !sources.is_fleet() {
                    "\n"
                } else {
                    ""
                };
                let text = report_text::of(log, report, asked(&home, &options, report));
                output::print(&(gap.to_owned() + &text))?;
            }
        }
    }
    for origin in set.missing.iter().map(Checkpoint::origin) {
        let why = format!("{origin}: MISSING, though a checkpoint of it is held");
        let fields = json!({"file": null, "origin": origin, "error": why});
        output::print_either(arguments.json, &fields, &output::lines(&[why]))?;
    }
    if sources.is_fleet() && !arguments.json {
        output::print(&fleet_summary(&set))?;
    }
    Ok(graver(sources.code, set.exit_code()))
}

/// One object for each log that was named. It holds those of its archives, and the gravest of their exit codes.
fn print_json(sources: &Sources, set: &SetReport<Error>) -> Result<(), Failure> {
    let mut archives = Vec::new();
    let mut code = 0;
    for (index, (log, report)) in sources.logs.iter().zip(&set.reports).enumerate() {
        let (mut fields, own_code) = match report {
            Ok(report) => (report_json(log, report), report.verdict().exit_code()),
            Err(error) => (
                json!({"file": log.to_string_lossy(), "error": error.to_string()}),
                TROUBLE,
            ),
        };
        code = graver(code, own_code);
        if sources.is_archive(index) {
            archives.push(fields);
            continue;
        }
        if !archives.is_empty() {
            fields["archives"] = mem::take(&mut archives).into();
            fields["exit_code"] = code.into();
        }
        code = 0;
        output::print(&output::json(&fields)?)?;
    }
    Ok(())
}

/// In a fleet, or as an archive, such a log gets one line.
fn is_unremarkable(report: &Report, set: &SetReport<Error>) -> bool {
    let is_successor = |other: &Report| other.origin == report.successor;
    report.verdict() == Verdict::Intact
        && (report.successor.is_none() || set.reports.iter().flatten().any(is_successor))
        && (report.follows.is_none() || report.predecessor == Predecessor::Confirmed)
        && !report.period.is_bounded()
        && !report
            .exceptions
            .iter()
            .any(exceptions::is_about_protection)
}

fn fleet_summary(set: &SetReport<Error>) -> String {
    let intact = set
        .reports
        .iter()
        .flatten()
        .filter(|report| report.verdict() == Verdict::Intact);
    let all = count((set.reports.len() + set.missing.len()) as u64, "log");
    format!(
        "\n{} of {all} intact and trusted, with no drift that awaits approval.\n",
        intact.count()
    )
}
