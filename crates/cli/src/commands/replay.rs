use std::path::PathBuf;

use clap::Args;
use mcp_receipt_core::Verdict;
use mcp_receipt_host::{Check, Payload, Replay, Replayed, Row};
use mcp_receipt_text::{report_json, visible};
use mcp_receipt_verify::{
    doubts, report_text,
    style::{BAD, GOOD},
    words::count,
};
use serde::Serialize;
use serde_json::json;

use super::{filter::Filter, trust::Trust};
use crate::{
    guest::{self, Rerun},
    output::{self, Failure, Stream},
    render::{entry, payload},
};

/// A transcript has this much of a message; `show --payload` has the rest.
const MAX_MESSAGE_BYTES: usize = 2000;
const INDENT: usize = 8;

/// Read a log or bundle as a transcript, check its messages, and decide each call again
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
    messages: std::collections::BTreeMap<&'static str, u64>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let (home, sources, options) = arguments
        .trust
        .prepare(&arguments.log, &arguments.filter.when)?;
    let [log] = &sources.logs[..] else {
        return Err(Failure::Usage(
            "that holds several logs; name one".to_owned(),
        ));
    };
    let evidence = home.examine(log, &options)?;
    arguments.filter.warn_of_misspelling(evidence.report());
    let (mut replay, mut summary, mut stdout) =
        (Replay::default(), Summary::default(), Stream::keeping_on());
    let reruns = arguments
        .module
        .as_deref()
        .map(|module| guest::rerun(&evidence, module))
        .transpose()?;
    let has = |status: &str| {
        reruns
            .iter()
            .flatten()
            .filter(|rerun| rerun.status == status)
            .count() as u64
    };
    let is_another_module = reruns.as_ref().is_some_and(Vec::is_empty);
    summary.contradicted = has("contradicted");
    let mut separator = "";
    stdout.put(if arguments.json {
        r#"{"entries":["#
    } else {
        ""
    });
    evidence.walk(|exhibit| {
        let (row, replayed) = (&exhibit.row, replay.next(exhibit)?);
        summary.add(&replayed);
        if !(arguments.filter.admits(row) || matches!(replayed.check, Some(Check::Contradicted(_))))
        {
            return Ok(());
        } else if arguments.json {
            stdout.put(std::mem::replace(&mut separator, ","));
            stdout.put(output::json(&fields(row, &replayed))?.trim_end());
        } else if !matches!(row.kind, "definition" | "checkpoint") {
            stdout.put(transcript(row, &replayed));
        }
        Ok::<(), Failure>(())
    })?;

    let report = evidence.report();
    if arguments.json {
        let rest = output::json(
            &json!({"summary": summary, "reruns": reruns, "report": report_json(log, report)}),
        )?;
        stdout.put(format!("],{}", &rest[1..]));
    }
    drop(stdout);
    if !arguments.json {
        let problem = report.problem.iter().map(ToString::to_string).collect();
        let sections = mcp_receipt_verify::words::sections(&[
            ("Problem", problem),
            ("Doubts", doubts::entries(report)),
            ("Gaps", doubts::gaps(report)),
            ("Messages", vec![summary.messages()]),
            ("Grants", vec![summary.decisions()]),
            (
                "Module",
                reruns
                    .iter()
                    .flatten()
                    .map(rerun)
                    .chain(is_another_module.then(|| "NO SESSION here ran this module".to_owned()))
                    .collect(),
            ),
        ]);
        output::print(&format!(
            "\n{}{sections}{}",
            report_text::headline(log, report),
            summary.verdict(report.problem.is_none() && !is_another_module)
        ))?;
    }
    Ok(
        if summary.contradicted > 0 || is_another_module || report.problem.is_some() {
            Verdict::Damaged.exit_code()
        } else if reruns.is_some() && has("reproduced") == 0 {
            output::TROUBLE
        } else {
            report.verdict().exit_code()
        },
    )
}

fn rerun(
    Rerun {
        session,
        status,
        responses,
        unconfirmed,
        restarts,
        arguments,
        why,
    }: &Rerun,
) -> String {
    let claims = [
        (*unconfirmed > 0)
            .then(|| format!("; {} can't be confirmed", count(*unconfirmed, "result"))),
        (*restarts > 0).then(|| format!("; {}", count(*restarts, "restart"))),
        (!arguments.is_empty()).then(|| {
            format!(
                "; with the arguments {}",
                mcp_receipt_verify::words::clip(&arguments.join(" "))
            )
        }),
    ];
    match why {
        Some(why) => format!(
            "the session at entry {session} is {}: {}",
            status.replace('-', " ").to_uppercase(),
            mcp_receipt_verify::words::clip(why)
        ),
        None => format!(
            "the session at entry {session} is reproduced: {} the same{}",
            count(*responses, "response"),
            String::from_iter(claims.into_iter().flatten())
        ),
    }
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
    let messages = replayed
        .payloads
        .iter()
        .filter_map(|(field, found)| match found {
            Payload::NeverKept => None,
            Payload::Disclosed(own) => {
                let (start, rest) = own
                    .message
                    .split_at(own.message.len().min(MAX_MESSAGE_BYTES));
                let more = (!rest.is_empty())
                    .then(|| format!("... ({} more)", count(rest.len() as u64, "byte")));
                Some(format!(
                    "{field}: {}{}",
                    String::from_utf8_lossy(start),
                    more.unwrap_or_default()
                ))
            }
            other => Some(format!("{field}: ({})", payload::state(other))),
        });
    let check = check(replayed).map(|check| match check {
        ("contradicted", Some(why)) => format!("CONTRADICTED: {why}"),
        (word, Some(why)) => format!("grant: {word}; {why}"),
        (word, None) => format!("grant: {word}"),
    });
    let details: String = messages
        .chain(check)
        .map(|line| format!("{:INDENT$}{}\n", "", visible(&line)))
        .collect();
    format!("{}\n{details}", entry::line(row))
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
