use std::path::PathBuf;

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use mcp_receipt_core::{Checkpoint, Form, Hash, Report, Verdict};
use mcp_receipt_host::{Error, Home, Source, VerifyOptions, report_json};
use serde_json::json;

use super::{
    filter::When,
    sources::{Sources, graver},
    trust::Trust,
};
use crate::{
    output::{self, Failure, TROUBLE},
    render::{
        count,
        report_text::{self, Predecessor},
    },
};

/// The bar moves by this much at a time, so a short log shows none.
const PROGRESS_STEP_BYTES: u64 = 8 << 20;

/// Check that logs, bundles or proofs are intact, who signed them, and what code served the calls
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt verify
  mcp-receipt verify log.cbor --signer laptop.vkey --checkpoint march.note
  mcp-receipt verify s3://evidence/laptops --signer fleet.vkeys
  mcp-receipt verify march.bundle --signer laptop.vkey --since 2026-03-03 --until 2026-03-09

Exit codes; the first that applies to any file:
  2  bad usage, a file that can't be read, or an unknown format version
  1  damaged, signed by none of the --signer keys, at odds with a checkpoint, or not cosigned
  5  consistent in itself, but no trusted key signed it
  3  intact, with drift that nobody approved, or with code that was not expected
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
    /// Print one JSON object a file
    #[arg(long)]
    json: bool,
}

struct Checked {
    log: Source,
    options: VerifyOptions,
    report: Result<Report, Error>,
    predecessor: Predecessor,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    arguments.when.check()?;
    let (home, mut options) = (Home::from_env()?, arguments.trust.options()?);
    (options.period, options.expected) = (arguments.when.period(), arguments.expected.clone());
    let sources = Sources::of(&home, &arguments.logs)?;
    let must_share = sources.logs.len() > 1 && !options.checkpoints.is_empty();
    let origin = |log: &Source| must_share.then(|| home.origin(log))?;
    let origins: Vec<Option<String>> = sources.logs.iter().map(origin).collect();

    let check = |log: &Source| {
        let mut options = options.clone();
        options.checkpoints = held_for(&origin(log), &origins, &options.checkpoints);
        let report = verify_one(&home, log, &options, &sources);
        Checked { log: log.clone(), options, report, predecessor: Predecessor::Missing }
    };
    let mut all = Vec::new();
    let unlisted = sources.each(check, |_, checked| {
        all.push(checked);
        Ok(0)
    })?;
    (0..all.len()).for_each(|at| check_succession(&home, &mut all, at));

    let (mut gravest, mut unreadable) = (Verdict::Intact, false);
    let is_fleet = sources.are_found && all.len() > 1;
    for (index, Checked { log, options, report, predecessor }) in all.iter().enumerate() {
        match report {
            Ok(report) => {
                gravest = gravest.max(report.verdict());
                let mut fields = report_json(log, report);
                if report.follows.is_some() {
                    fields["follows"]["predecessor"] = json!(predecessor);
                }
                let is_brief = is_fleet
                    && report.verdict() == Verdict::Intact
                    && (report.follows.is_none() || *predecessor == Predecessor::Confirmed)
                    && !options.period.is_bounded();
                let text = if is_brief {
                    report_text::headline(log, report)
                } else {
                    report_text::of(log, report, options, &home, *predecessor)
                };
                let gap = if index > 0 && !is_fleet { "\n" } else { "" };
                output::print_either(arguments.json, &fields, &format!("{gap}{text}"))?;
            }
            Err(error) => {
                unreadable = true;
                output::warn(error);
                let fields = json!({"file": log.to_string_lossy(), "error": error.to_string()});
                output::print_either(arguments.json, &fields, "")?;
            }
        }
    }
    if is_fleet && !arguments.json {
        let intact = all.iter().filter(|one| {
            one.report.as_ref().is_ok_and(|report| report.verdict() == Verdict::Intact)
        });
        output::print(&format!(
            "\n{} of {} intact and trusted, with no drift that awaits approval.\n",
            intact.count(),
            count(all.len() as u64, "log")
        ))?;
    }
    Ok(graver(unlisted, if unreadable { TROUBLE } else { gravest.exit_code() }))
}

/// Holds the log that the one at `at` succeeds against the checkpoint which that one names.
fn check_succession(home: &Home, all: &mut [Checked], at: usize) {
    let Ok(Report { follows: Some(note), trusted, .. }) = &all[at].report else { return };
    let (note, is_trusted, mut found) = (note.clone(), *trusted, Predecessor::Missing);
    for earlier in all.iter_mut() {
        let Ok(report) = &earlier.report else { continue };
        if report.origin.as_deref() != Some(note.origin()) {
            continue;
        }
        // A stranger's log must not be able to make a good one look cut, and a part of one proves no cut.
        let is_credible = is_trusted || report.keys.iter().any(|key| note.is_signed_by(key));
        let can_tell = is_credible && (report.form == Form::Log || report.size >= note.size());
        if can_tell {
            let mut options = earlier.options.clone();
            options.checkpoints.push(note.clone());
            earlier.report = verify_with_progress(home, &earlier.log, &options);
        }
        let agrees = |report: &Report| report.problem.is_none();
        found = found.max(match can_tell && earlier.report.as_ref().is_ok_and(agrees) {
            true => Predecessor::Confirmed,
            false => Predecessor::Unconfirmed,
        });
    }
    all[at].predecessor = found;
}

/// The checkpoints that a log with this origin must agree with. One that fits no log goes to those
/// that have none of their own, since one of them may have been swapped; failing that, to all.
fn held_for(
    origin: &Option<String>,
    origins: &[Option<String>],
    checkpoints: &[Checkpoint],
) -> Vec<Checkpoint> {
    let fits = |checkpoint: &Checkpoint, origin: &Option<String>| {
        origin.as_deref() == Some(checkpoint.origin())
    };
    let has_own =
        |origin: &Option<String>| checkpoints.iter().any(|checkpoint| fits(checkpoint, origin));
    let takes_strays = !has_own(origin) || origins.iter().all(has_own);
    let is_stray = |checkpoint: &Checkpoint| !origins.iter().any(|other| fits(checkpoint, other));
    checkpoints
        .iter()
        .filter(|checkpoint| fits(checkpoint, origin) || (takes_strays && is_stray(checkpoint)))
        .cloned()
        .collect()
}

/// Several bars at once would garble each other.
pub(super) fn verify_one(
    home: &Home,
    log: &Source,
    options: &VerifyOptions,
    among: &Sources,
) -> Result<Report, Error> {
    if among.logs.len() > 1 || log.is_stored() {
        home.verify(log, options, |_| {})
    } else {
        verify_with_progress(home, log, options)
    }
}

pub(super) fn verify_with_progress(
    home: &Home,
    log: &Source,
    options: &VerifyOptions,
) -> Result<Report, Error> {
    // It draws only if stderr is a terminal.
    let bar = ProgressBar::new(log.metadata().map_or(0, |metadata| metadata.len()))
        .with_finish(ProgressFinish::AndClear);
    bar.set_style(
        ProgressStyle::with_template("verifying {wide_bar} {bytes}/{total_bytes}")
            .unwrap_or_else(|_| bar.style()),
    );
    let mut shown = 0;
    home.verify(log, options, |offset| {
        if offset.abs_diff(shown) >= PROGRESS_STEP_BYTES {
            bar.set_position(offset);
            shown = offset;
        }
    })
}
