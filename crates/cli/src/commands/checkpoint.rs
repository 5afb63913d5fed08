use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use clap::Args;
use mcp_receipt_text::saved;
use mcp_receipt_verify::words::count;
use serde_json::json;

use super::home_and_log;
use crate::output::{self, Failure};

/// Print a log's latest checkpoint, which exposes a later cut or rewrite
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt checkpoint > march.note
  mcp-receipt checkpoint q1.bundle > q1.note
  mcp-receipt verify --checkpoint march.note")]
pub(crate) struct Arguments {
    /// The log, or a bundle or proof of it [default: log.cbor in the home folder]
    log: Option<PathBuf>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (home, log) = home_and_log(arguments.log.as_deref())?;
    let (note, later) = if home.is_excerpt(&log) {
        (saved::checkpoint(&log)?, 0)
    } else {
        home.checkpoint(&log)?
    };
    if later > 0 {
        output::warn(&format!(
            "it leaves out the last {}; a writer adds the next checkpoint",
            count(later, "entry")
        ));
    }
    let fields = json!({"origin": note.origin(), "size": note.size(), "root": note.root().to_base64(), "note": note});
    // A key's name may hold what a terminal would act on, but a file must get the very bytes.
    let mut text = note.to_string();
    if io::stdout().is_terminal() {
        text = output::lines(&text.lines().collect::<Vec<_>>());
    }
    output::print_either(arguments.json, &fields, &text)
}
