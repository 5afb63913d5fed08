use std::path::PathBuf;

use clap::Args;
use mcp_receipt_host::{Error, PendingErasure, Row};
use mcp_receipt_verify::{time, words::count};
use serde_json::json;

use super::{Attribution, filter::Filter, home_and_log, sources::graver};
use crate::output::{self, Failure};

/// Destroy kept messages, and record that; the log still verifies
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt erase --entry 412 --reason 'held a password'
  mcp-receipt erase --server mail --dry-run
  mcp-receipt erase --older-than 90d

A call and its result go together. Filters of different kinds must all match.")]
pub(crate) struct Arguments {
    /// The log [default: log.cbor in the home folder]
    log: Option<PathBuf>,
    #[command(flatten)]
    filter: Filter,
    /// Only messages from before this age or date
    #[arg(long, value_name = "AGE", value_parser = time::parse_start)]
    older_than: Option<u64>,
    /// Every kept message of the log
    #[arg(long, conflicts_with_all = ["entries", "servers", "tools", "outcomes", "since", "until", "older_than"])]
    all: bool,
    /// Only say how many there are
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    attribution: Attribution,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let Arguments {
        filter,
        older_than,
        dry_run,
        ..
    } = arguments;
    let is_specific =
        filter.is_selective() || filter.when.period().is_bounded() || older_than.is_some();
    if !arguments.all && !is_specific {
        return Err(Failure::Usage(
            "say what to erase, with --entry, --server, --older-than or --all".to_owned(),
        ));
    }
    filter.when.check()?;
    let (home, log) = home_and_log(arguments.log.as_deref())?;
    let wanted =
        |row: &Row<'_>| filter.admits(row) && older_than.is_none_or(|limit| row.time < limit);
    let erasure = home.erase(&log, &wanted)?;
    for name in &filter.servers {
        erasure.check_server(name)?;
    }
    let mut number = arguments.carry_out(erasure)?;
    let mut code = 0;
    // Each log numbers its own entries.
    if filter.entries.is_empty() {
        for archive in home.archives(&log) {
            match home
                .erase(&archive, &wanted)
                .and_then(|own| arguments.carry_out(own))
            {
                Ok(more) => number += more,
                Err(error) => code = graver(code, Failure::from(error).report()),
            }
        }
    }
    let text = match (number, dry_run) {
        (0, _) => "No kept message matches.\n".to_owned(),
        (_, true) => format!("That would erase {}.\n", count(number, "message")),
        (_, false) => format!("Erased {}, and recorded that.\n", count(number, "message")),
    };
    output::print_either(
        arguments.json,
        &json!({"messages": number, "dry_run": dry_run}),
        &text,
    )?;
    Ok(code)
}

impl Arguments {
    /// Returns how many messages that is.
    fn carry_out(&self, erasure: PendingErasure) -> Result<u64, Error> {
        for caveat in erasure.caveats() {
            output::warn(&caveat);
        }
        let number = erasure.count();
        if !self.dry_run {
            erasure.carry_out(&self.attribution.by(), self.attribution.reason.as_deref())?;
        }
        Ok(number)
    }
}
