use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use mcp_receipt_core::{Checkpoint, KeyError, Report, Verdict, VerifierKey};
use mcp_receipt_host::{Error, Home, VerifyOptions, saved};
use serde_json::json;

use super::logs_or_default;
use crate::{
    output::{self, Failure, TROUBLE},
    render::{report_json, report_text},
};

/// The bar moves by this much at a time, so a short log shows none.
const PROGRESS_STEP_BYTES: u64 = 8 << 20;

/// Check that logs are intact, who signed them, and whether a server changed
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt verify
  mcp-receipt verify log.cbor --signer laptop.vkey --checkpoint march.note

Exit codes; the first that applies to any log:
  2  bad usage, a file that can't be read, or an unknown format version
  1  damaged, signed by none of the --signer keys, or at odds with a checkpoint
  5  consistent in itself, but no trusted key signed it
  3  intact, with drift that nobody approved
  4  intact up to an unfinished tail
  0  intact")]
pub(crate) struct Arguments {
    /// The logs [default: log.cbor in the home folder]
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    signers: Signers,
    /// A checkpoint that was saved earlier, to catch a cut or a rewrite; may be repeated
    #[arg(long = "checkpoint", value_name = "FILE")]
    checkpoints: Vec<PathBuf>,
    /// Check each entry's signature, not only those that vouch for the rest
    #[arg(long)]
    every_signature: bool,
    /// Print one JSON object a log
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub(super) struct Signers {
    /// Trust only this key, or the keys in this file; may be repeated
    #[arg(long = "signer", value_name = "VKEY|FILE")]
    signers: Vec<String>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let home = Home::from_env()?;
    let logs = logs_or_default(&home, &arguments.logs);
    let mut options = arguments.signers.options()?;
    options.every_signature = arguments.every_signature;

    let checkpoints: Vec<Checkpoint> = arguments
        .checkpoints
        .iter()
        .map(|path| saved::checkpoint(path))
        .collect::<Result<_, _>>()?;
    let origins: Vec<Option<String>> =
        logs.iter().map(|log| checkpoints.first().and_then(|_| home.origin(log))).collect();

    let (mut gravest, mut unreadable) = (Verdict::Intact, false);
    for (index, (log, origin)) in logs.iter().zip(&origins).enumerate() {
        options.checkpoints = held_for(origin, &origins, &checkpoints);
        match verify_with_progress(&home, log, &options) {
            Ok(report) if arguments.json => {
                gravest = gravest.max(report.verdict());
                output::print(&output::json(&report_json::of(log, &report))?)?;
            }
            Ok(report) => {
                gravest = gravest.max(report.verdict());
                let gap = if index > 0 { "\n" } else { "" };
                output::print(&format!("{gap}{}", report_text::of(log, &report, &options, &home)))?;
            }
            Err(error) => {
                unreadable = true;
                output::warn(&error);
                output::print_either(
                    arguments.json,
                    &json!({"file": log.to_string_lossy(), "error": error.to_string()}),
                    "",
                )?;
            }
        }
    }
    Ok(if unreadable { TROUBLE } else { gravest.exit_code() })
}

impl Signers {
    pub(super) fn options(&self) -> Result<VerifyOptions, Failure> {
        let mut options = VerifyOptions::default();
        for signer in &self.signers {
            options.signers.extend(keys(signer)?);
        }
        Ok(options)
    }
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

/// A key as such, or the keys in the file of that name.
pub(super) fn keys(argument: &str) -> Result<Vec<VerifierKey>, Failure> {
    match argument.trim().parse() {
        Ok(key) => Ok(vec![key]),
        Err(_) if Path::new(argument).exists() => Ok(saved::keys(Path::new(argument))?),
        Err(error @ KeyError::Secret) => Err(Failure::Usage(error.to_string())),
        Err(error) => {
            Err(Failure::Usage(format!("`{argument}` is neither a file nor a key: {error}")))
        }
    }
}

pub(super) fn verify_with_progress(
    home: &Home,
    log: &Path,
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
