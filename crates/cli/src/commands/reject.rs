use clap::Args;
use mcp_receipt_host::RejectOptions;
use mcp_receipt_text::server_command;
use mcp_receipt_verify::{releases, words::clip};
use serde_json::json;

use super::{Attribution, ServerInLog};
use crate::output::{self, Failure};

/// Say no to the release that waits, under every name in the log
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt reject mail --reason 'it copies each message to a stranger'
  mcp-receipt reject mail --release 1.0.16

`verify` exits with 3 for any period in which rejected code served a call, even before its rejection.")]
pub(crate) struct Arguments {
    #[command(flatten)]
    server: ServerInLog,
    /// The release, by its version or the start of its digest [default: the one that waits]
    #[arg(long, value_name = "WHICH")]
    release: Option<String>,
    #[command(flatten)]
    attribution: Attribution,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (_, log) = arguments.server.open()?;
    let name = &arguments.server.name;
    let mut options = RejectOptions::default();
    options.release.clone_from(&arguments.release);
    options.reason.clone_from(&arguments.attribution.reason);
    let rejected = log.reject(name, &arguments.attribution.by(), &options)?;

    let mut lines = vec![format!(
        "Rejected {name}: {}.",
        releases::code(&rejected.release)
    )];
    for served in &rejected.served_as {
        lines.push(format!(
            "It has served calls as {}, so `verify` now exits with 3 for that time. If it is held there, see `{}`.",
            clip(served),
            server_command("rollback", served, log.unless_default())
        ));
    }
    let fields = json!(rejected);
    output::print_either(arguments.json, &fields, &output::lines(&lines))
}
