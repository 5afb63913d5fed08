use std::path::PathBuf;

use clap::Args;
use mcp_receipt_core::{Statement, body::Release, drift::Finding};
use mcp_receipt_host::{ApproveOptions, Approved, Home, Log};
use mcp_receipt_text::server_command;
use mcp_receipt_verify::{
    exceptions, finding, releases,
    words::{count, word},
};
use serde_json::json;

use super::{Attribution, ServerInLog};
use crate::{
    held,
    output::{self, Failure},
};

/// Accept the release that waits, and a server's other changes
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt approve files --reason 'upgraded on purpose'
  mcp-receipt approve files --release 2026.8.31
  mcp-receipt approve files --sign-with ~/.ssh/id_ed25519
  mcp-receipt approve files --log team.cbor --through 412
  mcp-receipt approve search --varies tool:search:/inputSchema/properties/fields/default")]
pub(crate) struct Arguments {
    #[command(flatten)]
    server: ServerInLog,
    /// The release, by its version or the start of its digest, even if it was rejected [default: the one that waits]
    #[arg(long, value_name = "WHICH")]
    release: Option<String>,
    /// Accept only what was seen up to this entry [default: the last]
    #[arg(long, value_name = "SEQ")]
    through: Option<u64>,
    /// From now on accept any value at this JSON pointer in an item's definition; may be repeated
    #[arg(long, value_name = "ITEM:POINTER", value_parser = parse_varies)]
    varies: Vec<(String, String)>,
    /// Also sign the server's code and definitions with this SSH key, or with the agent's key for this .pub file
    #[arg(long, value_name = "SSHKEY")]
    sign_with: Option<PathBuf>,
    #[command(flatten)]
    attribution: Attribution,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let (home, log) = arguments.server.open()?;
    let name = &arguments.server.name;
    let mut options = ApproveOptions::default();
    options.through = arguments.through;
    options.reason.clone_from(&arguments.attribution.reason);
    options.varies.clone_from(&arguments.varies);
    options.release.clone_from(&arguments.release);
    options.sign_with.clone_from(&arguments.sign_with);
    let approved = log.approve_with(name, &arguments.attribution.by(), &options)?;

    let mut lines = describe(name, &approved);
    lines.extend(approved.signed.iter().flat_map(signature));
    if lines.is_empty() {
        let reach = arguments
            .through
            .map(|seq| format!(" that ends by entry {seq}"))
            .unwrap_or_default();
        lines.push(format!("Nothing of {name}{reach} awaits approval."));
    }
    for variance in &approved.left_unsigned {
        lines.push(format!(
            "NOT SIGNED: that {} may have any value at {}. To sign that too, repeat it with --varies.",
            variance.item,
            finding::pointers(&variance.pointers)
        ));
    }
    lines.extend(what_runs(&home, &log, name, &approved)?);
    let fields = json!(approved);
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
    }
    for digest in &approved.passed_over {
        lines.push(format!(
            "Left out code {}, which was passed over for a later one. It stays unapproved.",
            digest.short()
        ));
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
    if !approved.items.is_empty() {
        let definitions = count(approved.items.len() as u64, "definition");
        lines.push(format!(
            "Approved {name}: the {definitions} that it first listed"
        ));
    }
    if !approved.less_protection.is_empty() {
        let less = exceptions::less(&approved.less_protection);
        lines.push(format!(
            "Approved {name} with LESS PROTECTION than it had: {less}"
        ));
    }
    if !approved.more_protection.is_empty() {
        let more = Vec::from_iter(approved.more_protection.iter().map(word)).join(", ");
        lines.push(format!(
            "Approved {name} with more protection than it had: {more}"
        ));
    }
    for variance in &approved.variances {
        let places = finding::pointers(&variance.pointers);
        lines.push(format!(
            "Approved {name}: {} may have any value at {places}",
            variance.item
        ));
    }
    if let Some(release) = &approved.release {
        let tools = match release.items.len() as u64 {
            _ if release.unlisted => {
                ". No review listed its tools, so its first listing is accepted".to_owned()
            }
            0 => String::new(),
            items => format!(
                ", with the {} that its review listed",
                count(items, "definition")
            ),
        };
        lines.push(format!(
            "Approved {name}: {}{tools}.",
            releases::code(release)
        ));
    }
    lines
}

fn signature(signed: &Release) -> Vec<String> {
    let text = signed.statement.as_deref().unwrap_or_default();
    let statement: Statement = text.parse().unwrap_or_default();
    let definitions = statement.items.len();
    let mut lines = vec![format!(
        "Signed {}: {}, with {}.",
        signed.name,
        releases::code(signed),
        count(definitions as u64, "definition")
    )];
    if definitions == 0 {
        lines.push("Once a review or a session has listed its tools, sign again.".to_owned());
    }
    lines
}

/// What the approval means for a server of which copies are kept.
fn what_runs(
    home: &Home,
    log: &Log,
    name: &str,
    approved: &Approved,
) -> Result<Option<String>, Failure> {
    let Some(held) = held::named(home, log.path(), name)? else {
        return Ok(None);
    };
    let running = held::store(home).open(&held.holding.running)?;
    let command = |verb| server_command(verb, name, log.unless_default());
    Ok(match &approved.release {
        Some(release) if running.is_some_and(|copy| copy.fetched() == release.server) => {
            Some("It runs from the server's next start.".to_owned())
        }
        Some(_) => Some(format!(
            "No copy of it is kept, so it does NOT RUN yet. Ask for its version in the config, start the server, and run `{}`.",
            command("update")
        )),
        None if held.holding.staged.is_some() && !approved.findings.is_empty() => Some(format!(
            "That leaves out the staged release; see `{}`.",
            command("review")
        )),
        None => None,
    })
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
