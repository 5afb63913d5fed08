use std::path::PathBuf;

use clap::Args;
use mcp_receipt_host::Recovered;
use mcp_receipt_verify::words::count;
use serde_json::json;

use super::home_and_log;
use crate::output::{self, Failure};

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
    const RESTART: &str = "Restart the servers that were writing to it.";
    let (home, log) = home_and_log(arguments.log.as_deref())?;
    let name = log.display();
    let (fields, lines) = match home.recover(&log)? {
        Recovered::Healthy => (
            json!({"action": "none"}),
            vec![format!("{name} is sound; there was nothing to recover.")],
        ),
        Recovered::Mended { moved, rewritten } => {
            let mut lines = vec![format!("{name} was mended, and goes on.")];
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
            (
                json!({"action": "mended", "moved_bytes": moved, "rewritten": rewritten}),
                lines,
            )
        }
        Recovered::Succeeded {
            reason,
            set_aside,
            baselines,
        } => {
            let set_aside = set_aside.map(|path| path.to_string_lossy().into_owned());
            let mut lines = vec![format!("{name}: {reason}.")];
            lines.extend(
                set_aside
                    .iter()
                    .map(|path| format!("It was set aside as {path}; keep it as evidence.")),
            );
            lines.push(match baselines {
0 => "A successor took its place. It has no baselines: whatever runs next counts as first sight.".to_owned(),
_ => format!("A successor took its place, with the baselines of {}.", count(baselines as u64, "server")), });
            lines.push(RESTART.to_owned());
            (
                json!({"action": "succeeded", "reason": reason, "set_aside": set_aside, "baselines": baselines}),
                lines,
            )
        }
    };

    output::print_either(arguments.json, &fields, &output::lines(&lines))
}
