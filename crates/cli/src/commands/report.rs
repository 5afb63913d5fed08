use std::{io::Write, path::PathBuf};

use clap::Args;
use mcp_receipt_host::{Home, Source, VerifyOptions};
use mcp_receipt_text::report_json;
use mcp_receipt_verify::report_text;
use serde_json::json;

use super::{
    filter::When,
    sources::Sources,
    together,
    trust::{Trust, asked, warn_of_doubt},
};
use crate::{
    output::{self, Failure},
    render::{
        html::{self, Activity, Fleet},
        taint,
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

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let (home, sources, options) = arguments.trust.prepare(&arguments.log, &arguments.when)?;
    match &sources.logs[..] {
        [log] => arguments.report_on_log(&home, log, &options),
        _ => arguments.report_on_fleet(&home, &sources, &options),
    }
}

impl Arguments {
    fn report_on_log(
        &self,
        home: &Home,
        log: &Source,
        options: &VerifyOptions,
    ) -> Result<u8, Failure> {
        let evidence = home.examine(log, options)?;
        let report = evidence.report();
        let mut activity = Activity::new(report);
        let mut texts = Texts::wanted_by(report);
        evidence.walk(|exhibit| {
            activity.add(&exhibit.row);
            texts.add(&exhibit.entry);
            Ok::<(), Failure>(())
        })?;
        let mut facts = report_text::facts(report, asked(home, options, report));
        facts.extend(taint::summary(report));
        self.save(&html::page(log, report, &facts, &activity, &texts)?)?;
        let fields =
            json!({"file": self.out.to_string_lossy(), "report": report_json(log, report)});
        let text = report_text::headline(log, report) + &self.wrote();
        output::print_either(self.json, &fields, &text)?;
        Ok(warn_of_doubt(log, report))
    }

    fn report_on_fleet(
        &self,
        home: &Home,
        sources: &Sources,
        options: &VerifyOptions,
    ) -> Result<u8, Failure> {
        let mut fleet = Fleet::default();
        let code = together::each(home, sources, options, |log, report| {
            match &report {
                Ok(report) => fleet.add(log, report),
                Err(error) => fleet.add_unreadable(log, error),
            }
            Ok(warn_of_doubt(log, &report?))
        })?;
        self.save(&fleet.page(&self.log.clone().unwrap_or_default()))?;
        let fields = json!({"file": self.out.to_string_lossy(), "logs": sources.logs.len()});
        output::print_either(self.json, &fields, &self.wrote())?;
        Ok(code)
    }

    fn save(&self, page: &str) -> Result<(), Failure> {
        output::save(&self.out, ("report", html::START.as_bytes()), |file| {
            Ok(file.write_all(page.as_bytes())?)
        })
    }

    fn wrote(&self) -> String {
        output::lines(&[format!("Wrote {}", self.out.display())])
    }
}
