use std::path::{Path, PathBuf};

use clap::{Args, Subcommand, builder::NonEmptyStringValueParser};
use mcp_receipt_core::{Form, Report};
use mcp_receipt_verify::words::sections;
use serde_json::json;

use super::{
    Attribution, home_and_log, open_existing, together::verify_with_progress, trust::warn_of_doubt,
};
use crate::{
    output::{self, Failure},
    render::taint::{self, Marks},
};

/// Show whether untrusted content has reached the host, or clear that
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt grant issue --tool fetch --taints fetch --out web.grant
  mcp-receipt grant issue --tool '*' --clean-only 'write_*' --out files.grant
  mcp-receipt taint show
  mcp-receipt taint clear --reason 'a new conversation'")]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// The log [default: log.cbor in the home folder]
    #[arg(long, value_name = "FILE", global = true)]
    log: Option<PathBuf>,
    /// Print a JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// List the tainted scopes, the calls that tainted them, and each server's marks
    #[command(after_help = "\
Examples:
  mcp-receipt taint show")]
    Show,
    /// Record that the untrusted content is out of the conversation
    #[command(after_help = "\
Examples:
  mcp-receipt taint clear --reason 'a new conversation'
  mcp-receipt taint clear --principal alice")]
    Clear {
        /// Clear only the calls for this principal [default: every scope]
        #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
        principal: Option<String>,
        #[command(flatten)]
        attribution: Attribution,
    },
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let log = arguments.log.as_deref();
    match &arguments.action {
        Action::Show => show(log, arguments.json),
        Action::Clear {
            principal,
            attribution,
        } => clear(log, principal.as_deref(), attribution, arguments.json).map(|()| 0),
    }
}

fn show(named: Option<&Path>, as_json: bool) -> Result<u8, Failure> {
    let (home, log) = home_and_log(named)?;
    let report = verify_with_progress(&home, &log.as_path().into())?;
    if !report.form.shows_drift() {
        return Err(Failure::Usage(
            "a selection or a proof can't show taint; name a log, or a bundle of a period"
                .to_owned(),
        ));
    }
    let fields = json!({"taint": report.taint, "marks": Marks::by_server(&report)});
    output::print_either(as_json, &fields, &text(&report, named))?;
    Ok(warn_of_doubt(&log, &report))
}

fn text(report: &Report, log: Option<&Path>) -> String {
    let [marks, mut tainted] = taint::sections(report, usize::MAX);
    if !report.taint.is_empty() && report.form == Form::Log {
        tainted.1.push(taint::advice(log));
    } else if tainted.1.is_empty() {
        return "Nothing is tainted, and no server's grant has marks.\n".to_owned();
    }
    sections(&[marks, tainted])
}

fn clear(
    log: Option<&Path>,
    principal: Option<&str>,
    attribution: &Attribution,
    as_json: bool,
) -> Result<(), Failure> {
    let (_, log) = open_existing(log)?;
    let cleared = log.clear_taint(principal, &attribution.by(), attribution.reason.as_deref())?;
    let left = log.taints()?;
    let mut lines = Vec::from_iter(
        cleared
            .iter()
            .map(|own| format!("Cleared the taint of {}.", taint::scope(own))),
    );
    if cleared.is_empty() {
        lines.push("There was nothing to clear.".to_owned());
    }
    if principal.is_some() && left.iter().any(|own| own.principal.is_none()) {
        lines.push("The whole log is still tainted; clear that without --principal.".to_owned());
    }
    let fields = json!({"cleared": cleared, "taint": left});
    output::print_either(as_json, &fields, &output::lines(&lines))
}
