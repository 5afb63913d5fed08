use std::path::PathBuf;

use clap::Args;
use mcp_receipt_host::Pushed;
use mcp_receipt_verify::words::count;
use serde_json::json;

use super::{home_and_log, sources};
use crate::{
    database,
    output::{self, Failure},
};

/// Copy what is new of a log to S3 or a folder, overwriting nothing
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

pub(crate) fn run(Arguments { log, place, json }: &Arguments) -> Result<u8, Failure> {
    let (home, log) = home_and_log(log.as_deref())?;
    let log = database::source(&log)?;
    let place = sources::archive(place)?;
    let mut pushed = Vec::new();
    let mut code = 0;
    for archive in home.archives(&log) {
        // What is wrong with an archive must not keep new entries out of the store.
        match home.push(&archive, &place) {
            Ok(done) => pushed.push(done),
            Err(error) => code = sources::graver(code, Failure::from(error).report()),
        }
    }
    pushed.push(home.push_from(&log, &place)?);
    let lines = Vec::from_iter(pushed.iter().map(describe));
    let mut fields = json!(pushed.pop());
    if !pushed.is_empty() {
        fields["archives"] = json!(pushed);
    }
    output::print_either(*json, &fields, &output::lines(&lines))?;
    Ok(code)
}

fn describe(pushed: &Pushed) -> String {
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
    line + "."
}
