use std::path::PathBuf;

use clap::Args;
use mcp_receipt_core::drift::Finding;
use mcp_receipt_host::{ApproveOptions, Approved, SyncMode};
use mcp_receipt_verify::finding;
use serde_json::json;

use super::{Attribution, home_and_log};
use crate::output::{self, Failure};

/// Accept the code and the changes that the log has seen of a server
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt approve files --reason 'upgraded on purpose'
  mcp-receipt approve files --log team.cbor --through 412
  mcp-receipt approve search --varies tool:search:/inputSchema/properties/fields/default")]
pub(crate) struct Arguments {
    /// The server's name
    name: String,
    /// The log [default: log.cbor in the home folder]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Accept only what was seen up to this entry [default: the last]
    #[arg(long, value_name = "SEQ")]
    through: Option<u64>,
    /// From now on accept any value at this JSON pointer in an item's definition; may be repeated
    #[arg(long, value_name = "ITEM:POINTER", value_parser = parse_varies)]
    varies: Vec<(String, String)>,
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
    let mut options = ApproveOptions::default();
    options.through = arguments.through;
    options.reason.clone_from(&arguments.attribution.reason);
    options.varies.clone_from(&arguments.varies);
    let log = home.open(&log, SyncMode::Always)?;
    let approved = log.approve_with(&arguments.name, &arguments.attribution.by(), &options)?;

    let mut lines = describe(&arguments.name, &approved);
    if lines.is_empty() {
        let reach = arguments
            .through
            .map(|seq| format!(" that ends by entry {seq}"))
            .unwrap_or_default();
        lines.push(format!(
            "Nothing of {}{reach} awaits approval.",
            arguments.name
        ));
    }
    let fields = json!({
        "approved": approved.findings,
        "in_part": approved.in_part,
        "baselines": approved.baselines,
        "passed_over": approved.passed_over,
        "variances": approved.variances,
    });
    output::print_either(arguments.json, &fields, &output::lines(&lines))
}

/// A line for each thing that the approval takes in.
fn describe(name: &str, approved: &Approved) -> Vec<String> {
    let mut lines = Vec::new();
    for drift in &approved.findings {
        lines.push(format!(
            "Approved {}: {}",
            finding::change(drift),
            finding::gist(drift)
        ));
        lines.extend(definitions(drift));
        if drift.from.is_some() && approved.passed_over.contains(&drift.to) {
            lines.push(format!(
                "  That is code {}, which was passed over for a later one. It may now run too.",
                drift.to.short()
            ));
        }
    }
    for drift in &approved.in_part {
        lines.push(format!(
            "Approved in part {}; the rest ends at entry {}",
            finding::change(drift),
            drift.through
        ));
    }
    for digest in &approved.baselines {
        lines.push(format!(
            "Approved {name}: its first code, {}",
            digest.short()
        ));
    }
    for variance in &approved.variances {
        let places = finding::pointers(&variance.pointers);
        lines.push(format!(
            "Approved {name}: {} may have any value at {places}",
            variance.item
        ));
    }
    lines
}

/// `--varies` approves all that is pending too, so the user must see what that was.
fn definitions(drift: &Finding) -> Vec<String> {
    const MOST: usize = 20;
    if drift.definitions.len() < 2 {
        return Vec::new();
    }
    let named = drift.definitions.iter().take(MOST);
    named
        .map(|change| format!("  {}", finding::definition(change)))
        .collect()
}

/// An item's name may hold `:/` too, as a URI does, so the last one counts.
fn parse_varies(text: &str) -> Result<(String, String), &'static str> {
    let colon = text.rfind(":/").or(text.strip_suffix(':').map(str::len));
    let colon = colon
        .ok_or("write ITEM:POINTER, such as tool:search:/inputSchema/properties/fields/default")?;
    Ok((text[..colon].to_owned(), text[colon + 1..].to_owned()))
}
