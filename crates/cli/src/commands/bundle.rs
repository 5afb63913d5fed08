use std::path::PathBuf;

use clap::Args;
use mcp_receipt_core::{Report, bundle::MAGIC};
use mcp_receipt_host::{Choice, Error, Row};
use mcp_receipt_text::report_json;
use mcp_receipt_verify::{report_text, time, words::count};

use super::{filter::Filter, home_and_log};
use crate::output::{self, Failure};

/// Write one file with part of a log and its proofs, for someone to verify offline
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt bundle --since 2026-03-03 --until 2026-03-09 --out march.bundle
  mcp-receipt bundle --entry 412 --disclose --out call.bundle

With only --since and --until it is a range, which shows that nothing was left out. With any other
filter it is a selection, which shows only that those calls are in the log.")]
pub(crate) struct Arguments {
    /// The log [default: log.cbor in the home folder]
    log: Option<PathBuf>,
    #[command(flatten)]
    filter: Filter,
    /// Include the kept messages of the entries that the filters pick
    #[arg(long)]
    disclose: bool,
    /// The file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(
    Arguments {
        log,
        filter,
        disclose,
        out,
        json,
    }: &Arguments,
) -> Result<(), Failure> {
    filter.when.check()?;
    let (home, log) = home_and_log(log.as_deref())?;
    let wanted = |row: &Row<'_>| filter.admits(row);
    let choice = if filter.is_selective() {
        Choice::Calls(&wanted)
    } else {
        Choice::Period(filter.when.period())
    };
    let disclosed = output::save(out, ("bundle", MAGIC), |file| {
        Ok(home.bundle(&log, choice, *disclose, file)?)
    })?;
    if *disclose && disclosed == 0 {
        output::warn(&"no message of those entries is kept here; see `wrap --keep-payloads`");
    }

    let report = home.verify(out, &Default::default(), |_| {})?;
    if let Some(problem) = report.problem {
        return Err(Error::Damaged {
            log: out.clone(),
            problem,
        }
        .into());
    }
    if !filter.is_selective() {
        warn_of_shortfall(&report, filter.when.period().until);
    }
    let line = format!(
        "{}: {}, with {} and {} disclosed",
        out.display(),
        report_text::extent(&report),
        count(report.count("call"), "call"),
        count(disclosed, "message")
    );
    let mut fields = report_json(out, &report);
    fields["disclosed"] = disclosed.into();
    output::print_either(*json, &fields, &output::lines(&[line]))
}

/// Warns of a range that holds less than its period suggests.
fn warn_of_shortfall(report: &Report, until: Option<u64>) {
    if let Some((_, last)) = report.times
        && until > Some(last)
    {
        output::warn(&format!(
            "it reaches only to {}, the last entry under a checkpoint",
            time::format(last)
        ));
    }
    if report.count("call") == 0 {
        output::warn(
            &"the log has no call in that period; `mcp-receipt verify` says which times it spans",
        );
    }
}
