use std::{io::Write, path::PathBuf};

use clap::Args;
use mcp_receipt_core::Proof;
use mcp_receipt_verify::words::count;
use serde_json::json;

use super::home_and_log;
use crate::output::{self, Failure};

/// Write a small proof that one entry is in a log, in the C2SP tlog-proof format
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt prove --entry 412 --out call.tlog-proof
  mcp-receipt verify call.tlog-proof --signer laptop.vkey")]
pub(crate) struct Arguments {
    /// The log [default: log.cbor in the home folder]
    log: Option<PathBuf>,
    /// The entry's number, as `show` lists it
    #[arg(long, value_name = "SEQ")]
    entry: u64,
    /// The file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(
    Arguments {
        log,
        entry,
        out,
        json,
    }: &Arguments,
) -> Result<(), Failure> {
    let (home, log) = home_and_log(log.as_deref())?;
    let proof = home.prove(&log, *entry)?;
    output::save(out, ("proof", Proof::HEADER.as_bytes()), |file| {
        Ok(write!(file, "{proof}")?)
    })?;
    let size = proof.checkpoint.size();
    let line = format!(
        "{}: entry {entry}, under the checkpoint of {}",
        out.display(),
        count(size, "entry")
    );
    let fields = json!({"file": out.to_string_lossy(), "entry": entry, "size": size});
    output::print_either(*json, &fields, &output::lines(&[line]))
}
