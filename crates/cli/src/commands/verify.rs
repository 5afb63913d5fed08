use std::path::PathBuf;

use clap::Args;
use mcp_receipt_core::{Checkpoint, Hash, Verdict};
use mcp_receipt_host::{Home, Source, report_json};
use serde_json::json;

use super::{
    filter::When,
    sources::{Sources, graver},
    together::{self, Checked},
    trust::Trust,
};
use crate::{
    output::{self, Failure, TROUBLE},
    render::{
        count,
        report_text::{self, Predecessor},
    },
};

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

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    arguments.when.check()?;
    let (home, mut options) = (Home::from_env()?, arguments.trust.options()?);
    (options.period, options.expected) = (arguments.when.period(), arguments.expected.clone());
    let sources = Sources::of(&home, &arguments.logs)?;
    let must_share = sources.logs.len() > 1 && !options.checkpoints.is_empty();
    let origin = |log: &Source| must_share.then(|| home.origin(log))?;
    let origins: Vec<Option<String>> = sources.logs.iter().map(origin).collect();
    let is_fleet = sources.are_found && sources.logs.len() > 1;
    let absent = Vec::from_iter(
        options.checkpoints.extract_if(.., |note| is_fleet && is_stray(note, &origins)),
    );

    let all = together::check(&home, &sources, |log| {
        let mut options = options.clone();
        options.checkpoints = held_for(&origin(log), &origins, &options.checkpoints);
        options
    })?;
    let (mut gravest, mut unreadable) = (Verdict::Intact, false);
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
    for origin in absent.iter().map(Checkpoint::origin) {
        gravest = Verdict::Damaged;
        let why = format!("{origin}: MISSING, though a checkpoint of it is held");
        let fields = json!({"file": null, "origin": origin, "error": why});
        output::print_either(arguments.json, &fields, &output::lines(&[why]))?;
    }
    if is_fleet && !arguments.json {
        let intact = all.iter().filter(|one| {
            one.report.as_ref().is_ok_and(|report| report.verdict() == Verdict::Intact)
        });
        output::print(&format!(
            "\n{} of {} intact and trusted, with no drift that awaits approval.\n",
            intact.count(),
            count((all.len() + absent.len()) as u64, "log")
        ))?;
    }
    Ok(graver(sources.code, if unreadable { TROUBLE } else { gravest.exit_code() }))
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
    checkpoints
        .iter()
        .filter(|checkpoint| {
            fits(checkpoint, origin) || (takes_strays && is_stray(checkpoint, origins))
        })
        .cloned()
        .collect()
}

fn is_stray(checkpoint: &Checkpoint, origins: &[Option<String>]) -> bool {
    origins.iter().flatten().all(|origin| origin != checkpoint.origin())
}
