use std::path::PathBuf;

use clap::Args;
use mcp_receipt_host::{Error, report_json, text::approve_command};
use serde_json::{Value, json};

use super::{home_and_log, together::verify_with_progress};
use crate::{
    configs::{self, Config},
    output::{self, Failure, TROUBLE},
    render::{self, config, count, finding, report_text},
    time,
};

/// Show the log's health, the drift that awaits approval, and which configured servers are not wrapped
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt status
  mcp-receipt status --config .vscode/mcp.json --json

It exits as `verify` does, and with 0 while there is no log.")]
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

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let (home, log) = home_and_log(arguments.log.as_deref())?;
    let (mut text, fields, code) =
        match verify_with_progress(&home, &log.clone().into(), &Default::default()) {
            Err(Error::File { .. }) if !log.exists() && arguments.log.is_none() => {
                ("Nothing has been recorded yet.\n".to_owned(), Value::Null, 0)
            }
            Err(error) => {
                (output::lines(&[error.to_string()]), json!({"error": error.to_string()}), TROUBLE)
            }
            Ok(report) => {
                let problem = report.problem.iter().flat_map(|problem| {
                    [
                        problem.to_string(),
                        "see `mcp-receipt verify` and `mcp-receipt recover`".to_owned(),
                    ]
                });
                let latest = report
                    .times
                    .map(|(_, last)| format!("; the last entry is from {}", time::format(last)));
                let calls = format!(
                    "{}, {} refused{}",
                    count(report.count("call"), "call"),
                    report.count("refusal"),
                    latest.unwrap_or_default()
                );
                let mut pending = Vec::new();
                for drift in report.drift.iter().filter(|drift| !drift.approved) {
                    let approve = approve_command(
                        &drift.server,
                        arguments.log.as_deref(),
                        Some(drift.through),
                    );
                    pending.extend([
                        format!("{}: {}", finding::change(drift), finding::gist(drift)),
                        format!("  {approve}"),
                    ]);
                }
                pending.push(
                    if pending.is_empty() {
                        "none awaits approval"
                    } else {
                        "review it first with `mcp-receipt drift`"
                    }
                    .to_owned(),
                );
                let sections = render::sections(&[
                    ("Problem", problem.collect()),
                    ("Calls", vec![calls]),
                    ("Drift", pending),
                ]);
                (
                    report_text::headline(&log, &report) + &sections,
                    report_json(&log, &report),
                    report.verdict().exit_code(),
                )
            }
        };

    let paths =
        if arguments.configs.is_empty() { configs::discover() } else { arguments.configs.clone() };
    let (mut described, mut bare) = (Vec::new(), 0);
    text += if paths.is_empty() { "\nNo host's config was found.\n" } else { "\n" };
    for path in paths {
        match Config::read(&home, &path).and_then(|mut config| config.survey(&log).map(|()| config))
        {
            Ok(config) => {
                bare += config
                    .outcomes
                    .iter()
                    .filter(|server| server.state == "unwrapped" && server.note.is_none())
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
    text.extend((bare > 0).then(|| {
        format!("`mcp-receipt install` can wrap {}.\n", count(bare as u64, "more server"))
    }));
    output::print_either(arguments.json, &json!({"log": fields, "configs": described}), &text)
        .map(|()| code)
}
