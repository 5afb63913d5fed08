use std::path::PathBuf;

use clap::Args;
use mcp_receipt_core::Hash;
use mcp_receipt_host::SyncMode;
use serde_json::json;

use super::{Attribution, home_and_log};
use crate::{
    output::{self, Failure},
    render::finding,
};

/// Accept the code and the changes that the log has seen of a server
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt approve files --reason 'upgraded on purpose'
  mcp-receipt approve files --log team.cbor --through 412")]
pub(crate) struct Arguments {
    /// The server's name
    name: String,
    /// The log [default: log.cbor in the home folder]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Accept only what was seen up to this entry [default: the last]
    #[arg(long, value_name = "SEQ")]
    through: Option<u64>,
    #[command(flatten)]
    attribution: Attribution,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (home, log) = home_and_log(arguments.log.as_deref())?;
    if !log.exists() {
        return Err(Failure::Usage(format!(
            "there is no log at {}; name one with --log",
            log.display()
        )));
    }
    let approved = home.open(&log, SyncMode::Always)?.approve(
        &arguments.name,
        arguments.through,
        &arguments.attribution.by(),
        arguments.attribution.reason.as_deref(),
    )?;

    let describe = |drift| format!("Approved {}: {}", finding::change(drift), finding::gist(drift));
    let mut lines: Vec<String> = approved.findings.iter().map(describe).collect();
    let baseline =
        |digest: &Hash| format!("Approved {}: its first code, {}", arguments.name, digest.short());
    lines.extend(approved.baselines.iter().map(baseline));
    if lines.is_empty() {
        let reach =
            arguments.through.map(|seq| format!(" that ends by entry {seq}")).unwrap_or_default();
        lines.push(format!("Nothing of {}{reach} awaits approval.", arguments.name));
    }
    output::print_either(
        arguments.json,
        &json!({"approved": approved.findings, "baselines": approved.baselines}),
        &output::lines(&lines),
    )
}
