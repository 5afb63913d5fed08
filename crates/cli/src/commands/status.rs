use std::path::{Path, PathBuf};

use clap::Args;
use mcp_receipt_core::Report;
use mcp_receipt_host::{Error, Home};
use mcp_receipt_text::{approve_command, report_json};
use mcp_receipt_verify::{
    doubts, finding, report_text, time,
    words::{count, sections},
};
use serde_json::{Value, json};

use super::{home_and_log, together::verify_with_progress};
use crate::{
    configs::{self, Config, State},
    output::{self, Failure, TROUBLE},
    render::{
        config, holding,
        taint::{self, Marks},
    },
};

/// Show the log's health, what awaits your decision, and what is not wrapped
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt status
  mcp-receipt status --config .vscode/mcp.json --json

It exits as `verify` does; with 0 while there is no log, and with 2 if no call can be recorded in it.")]
pub(crate) struct Arguments {
    /// The log [default: log.cbor in the home folder]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Look at this config, instead of all that are found; may be repeated
    #[arg(long = "config", value_name = "FILE")]
    configs: Vec<PathBuf>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

/// The part of the answer that is about the log.
struct Health {
    text: String,
    fields: Value,
    held: Vec<Value>,
    code: u8,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let (home, log) = home_and_log(arguments.log.as_deref())?;
    let health = health(&home, &log, arguments.log.as_deref());
    let paths = if arguments.configs.is_empty() {
        configs::discover()
    } else {
        arguments.configs.clone()
    };
    let (text, described) = survey(&home, &log, &paths);
    let fields = json!({"log": health.fields, "held": health.held, "configs": described});
    output::print_either(arguments.json, &fields, &(health.text + &text))?;
    Ok(health.code)
}

/// The text and the JSON for the configs at `paths`.
fn survey(home: &Home, log: &Path, paths: &[PathBuf]) -> (String, Vec<Value>) {
    let mut text = "\n".to_owned();
    let mut described = Vec::new();
    let mut wrappable = 0;
    if paths.is_empty() {
        text += "No host's config was found.\n";
    }
    for path in paths {
        match Config::read(home, path).and_then(|mut config| config.survey(log).map(|()| config)) {
            Ok(config) => {
                wrappable += config
                    .outcomes
                    .iter()
                    .filter(|server| server.state == State::Unwrapped && server.note.is_none())
                    .count();
                text += &config::outcomes(&config);
                described.push(json!({"file": path.to_string_lossy(), "servers": config.outcomes}));
            }
            Err(failure) => {
                text += &output::lines(&[failure.to_string()]);
                described
                    .push(json!({"file": path.to_string_lossy(), "error": failure.to_string()}));
            }
        }
    }
    if wrappable > 0 {
        let servers = count(wrappable as u64, "more server");
        text += &format!("`mcp-receipt install` can wrap {servers}.\n");
    }
    (text, described)
}

/// `named` is the log if the user named it.
fn health(home: &Home, log: &Path, named: Option<&Path>) -> Health {
    let verified = match verify_with_progress(home, &log.into()) {
        Err(Error::File { .. }) if !log.exists() && named.is_none() => {
            home.check_key().map(|()| None)
        }
        verified => verified.map(Some),
    };
    match verified {
        Ok(Some(report)) => health_from_report(home, log, named, &report),
        Ok(None) => Health {
            text: "Nothing has been recorded yet.\n".to_owned()
                + &sections(&[("Key", agent(home))]),
            fields: Value::Null,
            held: Vec::new(),
            code: 0,
        },
        Err(error) => Health {
            text: output::lines(&[error.to_string()]),
            fields: json!({"error": error.to_string()}),
            held: Vec::new(),
            code: TROUBLE,
        },
    }
}

fn health_from_report(home: &Home, log: &Path, named: Option<&Path>, report: &Report) -> Health {
    let mut code = report.verdict().exit_code();
    let mut fields = report_json(log, report);
    let mut problem = Vec::new();
    if let Some(damage) = &report.problem {
        problem = vec![
            damage.to_string(),
            "see `mcp-receipt verify` and `mcp-receipt recover`".to_owned(),
        ];
    } else if let Err(error) = home.check_writable(log, report) {
        problem = vec![
            "EVERY CALL IS REFUSED, since nothing can be recorded:".to_owned(),
            error.to_string(),
        ];
        fields["unwritable"] = error.to_string().into();
        code = TROUBLE;
    }
    let (held_lines, held) = holding::of(home, log, &report.servers)
        .unwrap_or_else(|failure| (vec![failure.to_string()], Vec::new()));
    fields["marks"] = json!(Marks::by_server(report));
    let [marks, mut tainted] = taint::summary(report);
    if !report.taint.is_empty() {
        tainted.1.push(taint::advice(named));
    }
    let sections = sections(&[
        ("Problem", problem),
        ("Doubts", doubts::entries(report)),
        ("Notes", Vec::from_iter(doubts::warnings(report))),
        ("Calls", vec![calls(report)]),
        ("Archives", archives(home, log)),
        ("Key", agent(home)),
        marks,
        tainted,
        ("Held", held_lines),
        ("Drift", pending(report, named)),
    ]);
    let text = report_text::headline(log, report) + &sections;
    Health {
        text,
        fields,
        held,
        code,
    }
}

fn archives(home: &Home, log: &Path) -> Vec<String> {
    let number = home.archives(log).len();
    let line = format!("{number}, which only `mcp-receipt verify` checks");
    Vec::from_iter((number > 0).then_some(line))
}

/// Nothing for a key in a file. What is wrong with a key is among the problems.
fn agent(home: &Home) -> Vec<String> {
    let socket = home.agent_socket().ok().flatten();
    Vec::from_iter(socket.map(|socket| format!("in the ssh-agent at {}", socket.display())))
}

fn calls(report: &Report) -> String {
    let latest = report
        .times
        .map(|(_, last)| format!("; the last entry is from {}", time::format(last)));
    format!(
        "{}, {} refused{}",
        count(report.count("call"), "call"),
        report.count("refusal"),
        latest.unwrap_or_default()
    )
}

fn pending(report: &Report, log: Option<&Path>) -> Vec<String> {
    let mut lines = Vec::new();
    for drift in report.drift.iter().filter(|drift| !drift.approved) {
        lines.push(format!(
            "{}: {}",
            finding::change(drift),
            finding::gist(drift)
        ));
        lines.push(match drift.declined {
            Some(_) => "  it was turned down, and has served calls all the same".to_owned(),
            None => format!(
                "  {}",
                approve_command(&drift.server, log, Some(drift.through))
            ),
        });
    }
    let last = if lines.is_empty() {
        "none awaits approval"
    } else {
        "review it first with `mcp-receipt drift`"
    };
    lines.push(last.to_owned());
    lines
}
