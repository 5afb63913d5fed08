use std::{io::Write, path::PathBuf};

use clap::Args;
use mcp_receipt_verify::report_text;
use serde_json::json;

use super::{
    filter::When,
    together,
    trust::{Trust, asked, warn_of_doubt},
};
use crate::{
    output::{self, Failure},
    render::{
        html::{self, Activity, Fleet},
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
    /// The log or bundle; a folder or s3://BUCKET/PREFIX for a summary of all logs beneath it [default: log.cbor in the home folder]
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

pub(crate) fn run(
    Arguments {
        log,
        out,
        trust,
        when,
        json,
    }: &Arguments,
) -> Result<u8, Failure> {
    let (home, sources, options) = trust.prepare(log, when)?;
    let save = |page: &str| {
        output::save(out, ("report", html::START.as_bytes()), |file| {
            Ok(file.write_all(page.as_bytes())?)
        })
    };
    let wrote = output::lines(&[format!("Wrote {}", out.display())]);
    let [log] = &sources.logs[..] else {
        let mut fleet = Fleet::default();
        let code = together::each(&home, &sources, &options, |log, report| {
            fleet.add(log, report.as_ref().map_err(ToString::to_string));
            Ok(warn_of_doubt(log, &report?))
        })?;
        save(&fleet.page(&log.clone().unwrap_or_default()))?;
        return output::print_either(
            *json,
            &json!({"file": out.to_string_lossy(), "logs": sources.logs.len()}),
            &wrote,
        )
        .map(|()| code);
    };
    let evidence = home.examine(log, &options)?;
    let report = evidence.report();
    let (mut activity, mut texts) = (Activity::new(report), Texts::wanted_by(report));
    evidence.walk(|exhibit| {
        activity.add(&exhibit.row);
        texts.add(&exhibit.entry);
        Ok::<(), Failure>(())
    })?;
    let facts = report_text::facts(report, asked(&home, &options, report));
    save(&html::page(log, report, &facts, &activity, &texts)?)?;
    let fields = json!({"file": out.to_string_lossy(), "report": mcp_receipt_text::report_json(log, report)});
    let text = report_text::headline(log, report) + &wrote;
    output::print_either(*json, &fields, &text)?;
    Ok(warn_of_doubt(log, report))
}
