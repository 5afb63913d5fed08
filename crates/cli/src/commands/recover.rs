use std::path::{Path, PathBuf};

use clap::Args;
use mcp_receipt_host::Recovered;
use mcp_receipt_verify::words::count;
use serde_json::json;

use super::home_and_log;
use crate::output::{self, Failure};

const RESTART: &str = "Restart the servers that were writing to it.";

/// Make a log that writers refuse usable again, destroying nothing
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt recover
  mcp-receipt recover team.cbor

A damaged, missing, swapped or cut log is set aside, and a successor takes its place.
Run `mcp-receipt verify` first, to see what happened.")]
pub(crate) struct Arguments {
    /// The log [default: log.cbor in the home folder]
    log: Option<PathBuf>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (home, log) = home_and_log(arguments.log.as_deref())?;
    let fields;
    let lines;
    match home.recover(&log)? {
        Recovered::Healthy => {
            fields = json!({"action": "none"});
            lines = vec![format!(
                "{} is sound; there was nothing to recover.",
                log.display()
            )];
        }
        Recovered::Mended { moved, rewritten } => {
            fields = json!({"action": "mended", "moved_bytes": moved, "rewritten": rewritten});
            lines = mended(&log, moved, rewritten);
        }
        Recovered::Succeeded {
            reason,
            set_aside,
            baselines,
        } => {
            let set_aside = set_aside.map(|path| path.to_string_lossy().into_owned());
            fields = json!({"action": "succeeded", "reason": reason, "set_aside": set_aside, "baselines": baselines});
            lines = succeeded(&log, &reason, set_aside.as_deref(), baselines as u64);
        }
    }
    output::print_either(arguments.json, &fields, &output::lines(&lines))
}

fn mended(log: &Path, moved: u64, rewritten: bool) -> Vec<String> {
    let mut lines = vec![format!("{} was mended, and goes on.", log.display())];
    if moved > 0 {
        lines.push(format!(
            "An unfinished end of {} was moved to a file beside it.",
            count(moved, "byte")
        ));
    }
    if rewritten {
        lines.push(format!(
            "A sync had failed, so it was written anew. {RESTART}"
        ));
    }
    lines
}

fn succeeded(log: &Path, reason: &str, set_aside: Option<&str>, baselines: u64) -> Vec<String> {
    let mut lines = vec![format!("{}: {reason}.", log.display())];
    if let Some(path) = set_aside {
        lines.push(format!("It was set aside as {path}; keep it as evidence."));
    }
    let successor = if baselines == 0 {
        "A successor took its place. It has no baselines: whatever runs next counts as first sight."
            .to_owned()
    } else {
        let servers = count(baselines, "server");
        format!("A successor took its place, with the baselines of {servers}.")
    };
    lines.push(successor);
    lines.push(RESTART.to_owned());
    lines
}
