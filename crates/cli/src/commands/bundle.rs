use std::path::PathBuf;

use clap::Args;
use indicatif::HumanBytes;
use mcp_receipt_core::{Report, bundle::MAGIC};
use mcp_receipt_host::{Choice, Error, Home, Row};
use mcp_receipt_text::report_json;
use mcp_receipt_verify::{report_text, time, words::count};
use serde_json::Value;

use super::{
    filter::Filter,
    home_and_log,
    series::{self, Part},
};
use crate::{
    database,
    output::{self, Failure},
};

/// Write part of a log into one file that verifies offline
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt bundle --since 2026-03-03 --until 2026-03-09 --out march.bundle
  mcp-receipt bundle --entry 412 --disclose --out call.bundle

With only --since and --until it is a range, which shows that nothing was left out. With any other
filter it is a selection, which shows only that those calls are in the log. A period that
reaches into archives gets one more file for each, beside the one that you name.")]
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

/// What is said of one bundle.
struct Made {
    report: Report,
    line: String,
    fields: Value,
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let Arguments { filter, out, .. } = arguments;
    filter.when.check()?;
    let (home, log) = home_and_log(arguments.log.as_deref())?;
    let (earlier, last) = if filter.is_selective() {
        (
            Vec::new(),
            Part {
                log: log.clone(),
                out: out.clone(),
            },
        )
    } else {
        series::parts(&home, &log, filter.when.period(), out)
    };
    let mut all = Vec::new();
    for part in earlier.iter().chain([&last]) {
        all.push(arguments.make(&home, part)?);
    }
    if !filter.is_selective() {
        warn_of_shortfall(&all, filter.when.period().until);
    } else if !home.archives(&log).is_empty() {
        output::warn(
            &"calls in the log's archives were not looked for; name an archive to bundle those",
        );
    }
    if last.log != log {
        output::warn(
            &"the period ends in an archive, so this shows no approval or rejection that came after \
              that; to show those too, leave out --until",
        );
    }
    let mut lines = Vec::from_iter(all.iter().map(|made| made.line.clone()));
    let mut archives = Vec::from_iter(all.into_iter().map(|made| made.fields));
    let mut fields = archives.pop().unwrap_or_default();
    if !archives.is_empty() {
        lines.push(
            "The period lies in several logs. Hand over all these files, and verify them together."
                .to_owned(),
        );
        fields["archives"] = archives.into();
    }
    output::print_either(arguments.json, &fields, &output::lines(&lines))
}

impl Arguments {
    fn make(&self, home: &Home, Part { log, out }: &Part) -> Result<Made, Failure> {
        let wanted = |row: &Row<'_>| self.filter.admits(row);
        let choice = if self.filter.is_selective() {
            Choice::Calls(&wanted)
        } else {
            Choice::Period(self.filter.when.period())
        };
        let log = database::source(log)?;
        let bundled = output::save(out, ("bundle", MAGIC), |file| {
            Ok(home.write_bundle(&log, choice, self.disclose, file)?)
        })?;
        if self.disclose && bundled.disclosed == 0 {
            output::warn(&"no message of those entries is kept here; see `wrap --keep-payloads`");
        }
        if bundled.repeated_bytes > 0 {
            output::warn(&format!(
                "it can't be small: {} of it repeat earlier sessions. The first release wrote the log \
                 at the start of that period, and its checkpoints can't show that those say nothing new",
                HumanBytes(bundled.repeated_bytes)
            ));
        }

        let report = home.verify(out, &Default::default(), |_| {})?;
        if let Some(problem) = report.problem {
            let log = out.clone();
            return Err(Error::Damaged { log, problem }.into());
        }
        let line = format!(
            "{}: {}, with {} and {} disclosed",
            out.display(),
            report_text::extent(&report),
            count(report.count("call"), "call"),
            count(bundled.disclosed, "message")
        );
        let mut fields = report_json(out, &report);
        fields["disclosed"] = bundled.disclosed.into();
        Ok(Made {
            report,
            line,
            fields,
        })
    }
}

/// Warns of ranges that hold less than their period suggests.
fn warn_of_shortfall(ranges: &[Made], until: Option<u64>) {
    if let Some((_, last)) = ranges.last().and_then(|made| made.report.times)
        && until > Some(last)
    {
        output::warn(&format!(
            "it reaches only to {}, the last entry under a checkpoint",
            time::format(last)
        ));
    }
    if ranges.iter().all(|made| made.report.count("call") == 0) {
        output::warn(
            &"the log has no call in that period; `mcp-receipt verify` says which times it spans",
        );
    }
}
