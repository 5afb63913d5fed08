use std::path::{Path, PathBuf};

use clap::Args;
use mcp_receipt_core::{Report, Status, Verdict};
use mcp_receipt_host::{Error, Home};

use super::{logs_or_default, trust::Signers, verify::verify_with_progress};
use crate::{
    output::{self, Failure, TROUBLE},
    render::{
        census::Census,
        timeline::{self, Texts},
    },
};

/// Show what changed under each server's name; over several logs, take a census
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt drift
  mcp-receipt drift --server files
  mcp-receipt drift laptops/*.cbor --signer fleet.vkeys

It exits with 2 if a log can't be read, with 1 if one is damaged, and otherwise with 0.
To fail on unapproved drift or an untrusted key, use `verify`.")]
pub(crate) struct Arguments {
    /// The logs [default: log.cbor in the home folder]
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// Only the server with this name; may be repeated
    #[arg(long = "server", value_name = "NAME")]
    servers: Vec<String>,
    #[command(flatten)]
    signers: Signers,
    /// Over several logs, print each log's timelines as well as the census
    #[arg(long)]
    full: bool,
    /// Print one JSON object, with both
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let home = Home::from_env()?;
    let logs = logs_or_default(&home, &arguments.logs);
    let options = arguments.signers.options()?;
    let is_wanted = |name: &str| {
        arguments.servers.is_empty() || arguments.servers.iter().any(|wanted| wanted == name)
    };

    let (mut census, mut described, mut code) = (Census::default(), Vec::new(), 0);
    for log in &logs {
        let mut report = match verify_with_progress(&home, log, &options) {
            Ok(report) if report.form.shows_drift() => report,
            Ok(_) => {
                output::warn(&format!(
                    "{} has only chosen entries, which can't show drift; ask for a range",
                    log.display()
                ));
                code = TROUBLE;
                continue;
            }
            Err(error) => {
                output::warn(&error);
                code = TROUBLE;
                continue;
            }
        };
        if report.status == Status::Damaged {
            code = code.max(Verdict::Damaged.exit_code());
        }
        report.drift.retain(|finding| is_wanted(&finding.server));
        census.add(log, &report, is_wanted);
        if arguments.json || arguments.full || logs.len() == 1 {
            let texts = definitions(&home, log, &report)?;
            let view = timeline::View {
                log,
                is_default: *log == home.default_log(),
                report: &report,
                texts: &texts,
            };
            if arguments.json {
                described.push(view.json(is_wanted))
            } else {
                output::print(&view.text(is_wanted))?
            }
        }
    }
    if arguments.json {
        output::print(&output::json(
            &serde_json::json!({"logs": described, "census": census.json()}),
        )?)?;
    } else if logs.len() > 1 {
        output::print(&census.text())?;
    }
    Ok(code)
}

/// A second pass, so that no other definition is held in memory.
fn definitions(home: &Home, log: &Path, report: &Report) -> Result<Texts, Error> {
    let mut texts = Texts::wanted_by(report);
    if report.drift.iter().any(|finding| !finding.definitions.is_empty()) && log.is_file() {
        home.examine(log, &Default::default())?.walk(|exhibit| {
            texts.add(&exhibit.entry);
            Ok::<(), Error>(())
        })?;
    }
    Ok(texts)
}
