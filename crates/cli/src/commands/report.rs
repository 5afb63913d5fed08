use std::{fs::File, io::Write, path::PathBuf};

use clap::Args;
use mcp_receipt_core::{Form, Report, Status};
use mcp_receipt_host::{Home, Source, VerifyOptions};
use mcp_receipt_text::report_json;
use mcp_receipt_verify::report_text;
use serde_json::json;

use super::{
    filter::When,
    sources::{Sources, graver},
    together,
    trust::{Trust, asked, warn_of_doubt},
};
use crate::{
    output::{self, Failure},
    render::{
        fleet::Fleet,
        html::{self, Chapter, Fingerprint, Question},
    },
};

/// Write an auditor's working paper in HTML
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt report --out report.html
  mcp-receipt report march.bundle --signer laptop.vkey --since 2026-03-03 --until 2026-03-09 --out march.html
  mcp-receipt report q1.bundle q2.bundle --signer laptop.vkey --strict --out half.html

The page is always written. It exits with 1 if the file is damaged, and with 5 if no trusted key signed it.")]
pub(crate) struct Arguments {
    /// The log, or bundles of it, oldest first; a folder or s3://BUCKET/PREFIX for a summary of all logs beneath it [default: log.cbor in the home folder]
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// The file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    trust: Trust,
    #[command(flatten)]
    when: When,
    /// Give the verdict of `verify --strict`
    #[arg(long)]
    strict: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let (home, sources, mut options) = arguments.trust.prepare(&arguments.logs, &arguments.when)?;
    options.strict = arguments.strict;
    let sources = sources.with_archives(&home);
    if sources.is_one_history() || !sources.are_found {
        arguments.report_on_history(&home, &sources, &options)
    } else {
        arguments.report_on_fleet(&home, &sources, &options)
    }
}

fn chapter<'a>(
    home: &Home,
    log: &'a Source,
    report: &'a Report,
    options: &VerifyOptions,
) -> Result<Chapter<'a>, Failure> {
    let mut chapter = Chapter::new(log, report, asked(home, options, report));
    // A log may grow meanwhile, so its hash is of the bytes that were verified.
    let is_whole_log = report.form == Form::Log && report.status == Status::Intact;
    let mut verified = Fingerprint::default();
    home.reread(log, report, |entry| {
        chapter.add(entry);
        verified.add(entry.bytes());
    })?;
    chapter.fingerprint = if is_whole_log {
        Some(verified)
    } else {
        File::open(&**log).and_then(Fingerprint::of).ok()
    };
    Ok(chapter)
}

impl Arguments {
    /// On the files that were named, and any archives before them.
    fn report_on_history(
        &self,
        home: &Home,
        sources: &Sources,
        options: &VerifyOptions,
    ) -> Result<u8, Failure> {
        let reports = together::check(home, sources, options).reports;
        let reports = reports.into_iter().collect::<Result<Vec<_>, _>>()?;
        let mut chapters = Vec::new();
        for (log, report) in sources.logs.iter().zip(&reports) {
            chapters.push(chapter(home, log, report, options)?);
        }
        let question = Question {
            period: options.period,
            is_strict: options.strict,
            signers: options.signers.clone(),
            expected: Vec::new(),
            every_signature: options.every_signature,
            flags: self.trust.other_flags(),
        };
        self.save(&html::page(&question, &chapters)?)?;

        let mut text = String::new();
        let mut archives = Vec::new();
        for Chapter { log, report, .. } in &chapters {
            text += &report_text::headline(log, report);
            archives.push(report_json(log, report));
        }
        let mut fields = json!({"file": self.out.to_string_lossy(), "report": archives.pop()});
        if !archives.is_empty() {
            fields["archives"] = archives.into();
        }
        output::print_either(self.json, &fields, &(text + &self.wrote()))?;
        let codes = chapters
            .iter()
            .map(|own| warn_of_doubt(own.log, own.report));
        Ok(codes.fold(0, graver))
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
        self.save(&fleet.page(&self.logs.first().cloned().unwrap_or_default()))?;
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
