use std::{io::Write, path::PathBuf};

use clap::Args;
use serde_json::json;

use super::{
    filter::When,
    trust::{Trust, warn_of_doubt},
};
use crate::{
    output::{self, Failure},
    render::{
        html::{self, Activity},
        report_text::{self, Predecessor},
        timeline::Texts,
    },
};

/// Write one HTML page on a log or bundle: the verdict, timelines, diffs, refusals and calls
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt report --out report.html
  mcp-receipt report march.bundle --signer laptop.vkey --since 2026-03-03 --until 2026-03-09 --out march.html

The page is always written. It exits with 1 if the file is damaged, and with 5 if no trusted key signed it.")]
pub(crate) struct Arguments {
    /// The log or bundle [default: log.cbor in the home folder]
    log: Option<PathBuf>,
    /// The file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    trust: Trust,
    #[command(flatten)]
    when: When,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(Arguments { log, out, trust, when, json }: &Arguments) -> Result<u8, Failure> {
    let (log, evidence) = trust.examine(log.as_deref(), when)?;
    let report = evidence.report();
    let (mut activity, mut texts) = (Activity::new(report), Texts::wanted_by(report));
    evidence.walk(|exhibit| {
        activity.add(&exhibit.row);
        texts.add(&exhibit.entry);
        Ok::<(), Failure>(())
    })?;
    let home = mcp_receipt_host::Home::from_env()?;
    let facts = report_text::facts(report, &trust.options()?, &home, Predecessor::Missing);
    let page = html::page(&log, report, &facts, &activity, &texts)?;
    output::save(out, ("report", html::START.as_bytes()), |file| {
        Ok(file.write_all(page.as_bytes())?)
    })?;
    let fields = json!({"file": out.to_string_lossy(), "report": mcp_receipt_host::report_json(&log, report)});
    let text =
        report_text::headline(&log, report) + &output::lines(&[format!("Wrote {}", out.display())]);
    output::print_either(*json, &fields, &text)?;
    Ok(warn_of_doubt(&log, report))
}
