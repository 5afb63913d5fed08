use std::path::PathBuf;

use clap::Args;
use mcp_receipt_verify::words::count;
use serde_json::json;

use super::home_and_log;
use crate::output::{self, Failure};

/// Close a log and start its successor, while servers keep running
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt archive
  mcp-receipt archive team.cbor

The closed log stays beside its successor, as log.archive-0001.cbor or the like. Commands read
it along with the log until you move it away.")]
pub(crate) struct Arguments {
    /// The log [default: log.cbor in the home folder]
    log: Option<PathBuf>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (home, log) = home_and_log(arguments.log.as_deref())?;
    let has_witnesses = !home.witnesses()?.is_empty();
    let archived = home.archive(&log)?;
    let entries = archived.checkpoint.size() + 1;
    let mut lines = vec![
        format!(
            "Archived {} as {}.",
            count(entries, "entry"),
            archived.path.display()
        ),
        format!(
            "{} goes on with all standings, as the log {}.",
            log.display(),
            archived.successor
        ),
    ];
    if has_witnesses {
        lines.push(
            "A witness must know that origin. Run `mcp-receipt witness submit` on both files."
                .to_owned(),
        );
    }
    let fields = json!({
        "file": log.to_string_lossy(),
        "origin": archived.successor,
        "archive": archived.path.to_string_lossy(),
        "entries": entries,
        "note": archived.checkpoint,
    });
    output::print_either(arguments.json, &fields, &output::lines(&lines))
}
