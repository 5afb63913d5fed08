use std::{
    collections::BTreeMap,
    mem,
    path::{Path, PathBuf},
};

use clap::Args;
use mcp_receipt_core::{Report, Verdict};
use mcp_receipt_host::{Check, Evidence, Payload, Replay, Replayed, Row};
use mcp_receipt_text::{report_json, visible};
use mcp_receipt_verify::{
    doubts, report_text,
    style::{BAD, GOOD},
    words::{clip, count, sections},
};
use serde::Serialize;
use serde_json::json;

use super::{filter::Filter, trust::Trust};
use crate::{
    guest::{self, Rerun},
    output::{self, Failure, Stream},
    render::{entry, payload, taint},
};

/// A transcript has this much of a message; `show --payload` has the rest.
const MAX_MESSAGE_BYTES: usize = 2000;
const INDENT: usize = 8;

/// Print a transcript, check its messages, and decide each call again
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt replay march.bundle --signer laptop.vkey
  mcp-receipt replay --server files --since 1d
  mcp-receipt replay march.bundle --signer laptop.vkey --module dice.wasm

Filters shorten the transcript; every entry is still checked, and every contradiction shown.
It runs nothing but a --module. It exits with 1 if a grant, a message or the module contradicts a receipt,
with 2 if no session of the module can be run again, and otherwise as `verify` does.")]
pub(crate) struct Arguments {
    /// The log or bundle [default: log.cbor in the home folder]
    log: Option<PathBuf>,
    #[command(flatten)]
    trust: Trust,
    #[command(flatten)]
    filter: Filter,
    /// Run the sessions of this WebAssembly module again, in its sandbox, and compare each response
    #[arg(long, value_name = "FILE")]
    module: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Summary {
    confirmed: u64,
    undecidable: u64,
    contradicted: u64,
    messages: BTreeMap<&'static str, u64>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let (home, sources, options) = arguments
        .trust
        .prepare(arguments.log.as_slice(), &arguments.filter.when)?;
    let [log] = &sources.logs[..] else {
        return Err(Failure::Usage(
            "that holds several logs; name one".to_owned(),
        ));
    };
    let evidence = home.examine(log, &options)?;
    arguments.filter.warn_of_misspelling(evidence.report());
    let reruns = match &arguments.module {
        Some(module) => Some(guest::rerun(&evidence, module)?),
        None => None,
    };
    let reruns = Reruns(reruns);

    let mut stdout = Stream::keeping_on();
    if arguments.json {
        stdout.put(r#"{"entries":["#);
    }
    let mut summary = replay_entries(&evidence, arguments, &mut stdout)?;
    summary.contradicted += reruns.count("contradicted");

    let report = evidence.report();
    if arguments.json {
        let rest =
            json!({"summary": summary, "reruns": reruns.0, "report": report_json(log, report)});
        // Without its opening brace, since the object is open already.
        stdout.put(format!("],{}", &output::json(&rest)?[1..]));
    }
    drop(stdout);
    if !arguments.json {
        output::print(&conclusion(log, report, &summary, &reruns))?;
    }
    Ok(exit_code(report, &summary, &reruns))
}

/// Checks every entry, and prints those that the filter picks or that are contradicted.
fn replay_entries(
    evidence: &Evidence,
    arguments: &Arguments,
    stdout: &mut Stream,
) -> Result<Summary, Failure> {
    let mut replay = Replay::default();
    let mut summary = Summary::default();
    let mut separator = "";
    evidence.walk(|exhibit| {
        let row = &exhibit.row;
        let replayed = replay.next(exhibit)?;
        summary.add(&replayed);
        let is_contradicted = matches!(replayed.check, Some(Check::Contradicted(_)));
        if !arguments.filter.admits(row) && !is_contradicted {
            return Ok(());
        }
        if arguments.json {
            stdout.put(mem::replace(&mut separator, ","));
            stdout.put(output::json(&fields(row, &replayed))?.trim_end());
        } else if !matches!(row.kind, "definition" | "checkpoint") {
            stdout.put(transcript(row, &replayed));
        }
        Ok::<(), Failure>(())
    })?;
    Ok(summary)
}

fn conclusion(log: &Path, report: &Report, summary: &Summary, reruns: &Reruns) -> String {
    let problem = report.problem.iter().map(ToString::to_string).collect();
    let [marks, tainted] = taint::summary(report);
    let sections = sections(&[
        ("Problem", problem),
        ("Doubts", doubts::entries(report)),
        ("Gaps", doubts::gaps(report)),
        ("Messages", vec![summary.messages()]),
        ("Grants", vec![summary.decisions()]),
        marks,
        tainted,
        ("Module", reruns.lines()),
    ]);
    let headline = report_text::headline(log, report);
    let verdict = summary.verdict(report.problem.is_none() && !reruns.is_another_module());
    format!("\n{headline}{sections}{verdict}")
}

fn exit_code(report: &Report, summary: &Summary, reruns: &Reruns) -> u8 {
    if summary.contradicted > 0 || reruns.is_another_module() || report.problem.is_some() {
        Verdict::Damaged.exit_code()
    } else if reruns.0.is_some() && reruns.count("reproduced") == 0 {
        output::TROUBLE
    } else {
        report.verdict().exit_code()
    }
}

/// The sessions that were run again; none without `--module`.
struct Reruns(Option<Vec<Rerun>>);

impl Reruns {
    fn count(&self, status: &str) -> u64 {
        let all = self.0.iter().flatten();
        all.filter(|rerun| rerun.status == status).count() as u64
    }

    /// Whether a module was given that no session ran.
    fn is_another_module(&self) -> bool {
        self.0.as_ref().is_some_and(Vec::is_empty)
    }

    fn lines(&self) -> Vec<String> {
        if self.is_another_module() {
            return vec!["NO SESSION here ran this module".to_owned()];
        }
        self.0.iter().flatten().map(rerun_line).collect()
    }
}

fn rerun_line(rerun: &Rerun) -> String {
    let session = rerun.session;
    if let Some(why) = &rerun.why {
        let status = rerun.status.replace('-', " ").to_uppercase();
        return format!("the session at entry {session} is {status}: {}", clip(why));
    }
    let responses = count(rerun.responses, "response");
    let mut line = format!("the session at entry {session} is reproduced: {responses} the same");
    if rerun.unconfirmed > 0 {
        line += &format!(
            "; {} can't be confirmed",
            count(rerun.unconfirmed, "result")
        );
    }
    if rerun.restarts > 0 {
        line += &format!("; {}", count(rerun.restarts, "restart"));
    }
    if !rerun.arguments.is_empty() {
        line += &format!("; with the arguments {}", clip(&rerun.arguments.join(" ")));
    }
    line
}

fn check(replayed: &Replayed) -> Option<(&'static str, Option<&str>)> {
    Some(match replayed.check.as_ref()? {
        Check::Confirmed => ("confirmed", None),
        Check::Undecidable(why) => ("undecidable", Some(why)),
        Check::Contradicted(why) => ("contradicted", Some(why)),
    })
}

/// Programs rely on these fields.
fn fields<'a>(row: &'a Row<'_>, replayed: &'a Replayed) -> impl Serialize + use<'a> {
    #[derive(Serialize)]
    struct Fields<'a> {
        #[serde(flatten)]
        row: &'a Row<'a>,
        payloads: Vec<serde_json::Value>,
        check: Option<&'a str>,
        why: Option<&'a str>,
    }
    let payloads = replayed
        .payloads
        .iter()
        .map(|(field, found)| payload::json(field, found))
        .collect();
    let (check, why) = check(replayed).unzip();
    Fields {
        row,
        payloads,
        check,
        why: why.flatten(),
    }
}

fn transcript(row: &Row<'_>, replayed: &Replayed) -> String {
    let mut details = Vec::new();
    for (field, found) in &replayed.payloads {
        match found {
            Payload::NeverKept => {}
            Payload::Disclosed(own) => details.push(format!("{field}: {}", start_of(&own.message))),
            other => details.push(format!("{field}: ({})", payload::state(other))),
        }
    }
    match &replayed.check {
        Some(Check::Confirmed) => details.push("grant: confirmed".to_owned()),
        Some(Check::Undecidable(why)) => details.push(format!("grant: undecidable; {why}")),
        Some(Check::Contradicted(why)) => details.push(format!("CONTRADICTED: {why}")),
        None => {}
    }
    let mut text = entry::line(row) + "\n";
    for line in details {
        text += &format!("{:INDENT$}{}\n", "", visible(&line));
    }
    text
}

fn start_of(message: &[u8]) -> String {
    let (start, rest) = message.split_at(message.len().min(MAX_MESSAGE_BYTES));
    let mut text = String::from_utf8_lossy(start).into_owned();
    if !rest.is_empty() {
        text += &format!("... ({} more)", count(rest.len() as u64, "byte"));
    }
    text
}

impl Summary {
    fn add(&mut self, replayed: &Replayed) {
        for (_, found) in &replayed.payloads {
            *self.messages.entry(payload::state(found)).or_default() += 1;
        }
        match replayed.check {
            Some(Check::Confirmed) => self.confirmed += 1,
            Some(Check::Undecidable(_)) => self.undecidable += 1,
            Some(Check::Contradicted(_)) => self.contradicted += 1,
            None => {}
        }
    }

    fn messages(&self) -> String {
        let counts: Vec<String> = self
            .messages
            .iter()
            .map(|(state, number)| format!("{number} {state}"))
            .collect();
        if counts.is_empty() {
            "none".to_owned()
        } else {
            counts.join(", ")
        }
    }

    fn decisions(&self) -> String {
        format!(
            "{} confirmed, {} undecidable",
            count(self.confirmed, "decision"),
            self.undecidable
        )
    }

    fn verdict(&self, is_sound: bool) -> String {
        match self.contradicted {
            0 if is_sound => format!("{GOOD}No receipt is contradicted.{GOOD:#}\n"),
            0 => String::new(),
            number => format!(
                "{BAD}The replay FAILED: {} contradicted.{BAD:#}\n",
                count(number, "receipt")
            ),
        }
    }
}
