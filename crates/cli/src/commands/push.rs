use std::path::PathBuf;

use clap::Args;
use mcp_receipt_verify::words::count;

use super::{home_and_log, sources};
use crate::output::{self, Failure};

/// Upload what is new of a log to S3 or a folder, as segments that are never overwritten
#[derive(Args)]
#[command(
    allow_missing_positional = true,
    after_help = "\
Examples:
  mcp-receipt push s3://evidence/laptops/ana
  mcp-receipt push gateway.cbor /mnt/archive

The AWS_* variables say where the store is, and who you are. Kept messages stay at home.
It exits with 1 if the log is damaged or the store holds another history."
)]
pub(crate) struct Arguments {
    /// The log [default: log.cbor in the home folder]
    log: Option<PathBuf>,
    /// Where to
    #[arg(value_name = "s3://BUCKET/PREFIX|DIR")]
    place: PathBuf,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(Arguments { log, place, json }: &Arguments) -> Result<(), Failure> {
    let (home, log) = home_and_log(log.as_deref())?;
    let pushed = home.push(&log, &sources::archive(place)?)?;
    let mut line = format!(
        "Pushed {}. {} has {}",
        count(pushed.segments, "segment"),
        pushed.location.display(),
        count(pushed.entries, "entry")
    );
    if pushed.waiting > 0 {
        line += &format!(
            "; {} await a checkpoint",
            count(pushed.waiting, "later entry")
        );
    }
    line.push('.');
    output::print_either(*json, &pushed, &output::lines(&[line]))
}
