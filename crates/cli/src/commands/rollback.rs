use clap::Args;
use mcp_receipt_text::command_about;
use mcp_receipt_verify::releases;
use serde_json::json;

use super::{Attribution, ServerInLog};
use crate::output::{self, Failure};

/// Return a held server to the copy that it ran before; no registry is needed
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt rollback files --reason 'search is broken'

The release that it leaves stays approved, but `update` won't return to it.")]
pub(crate) struct Arguments {
    #[command(flatten)]
    server: ServerInLog,
    #[command(flatten)]
    attribution: Attribution,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (_, log) = arguments.server.open()?;
    let name = &arguments.server.name;
    let attribution = &arguments.attribution;
    let release = log.rollback(name, &attribution.by(), attribution.reason.as_deref())?;

    let mut lines = vec![format!(
        "Rolled {name} back to {}. It runs from the server's next start.",
        releases::code(&release)
    )];
    if let Some(left) = release.from {
        let flags = format!(" --release {}", left.short());
        let approve = command_about("approve", name, log.unless_default(), &flags);
        lines.push(format!("To undo that: {approve}"));
    }
    output::print_either(
        arguments.json,
        &json!({"release": release}),
        &output::lines(&lines),
    )
}
