use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use clap::Args;
use mcp_receipt_core::{
    Hash, Report, Status, Value, Verdict,
    body::{Body, Definition},
};
use mcp_receipt_host::{Error, Home};

use super::{
    logs_or_default,
    verify::{Signers, verify_with_progress},
};
use crate::{
    output::{self, Failure, TROUBLE},
    render::{census::Census, timeline},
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
            Ok(report) => report,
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

/// The text of the definitions that changed. A second pass, so that no other is held in memory.
fn definitions(home: &Home, log: &Path, report: &Report) -> Result<HashMap<Hash, String>, Error> {
    let changes = report.drift.iter().flat_map(|finding| &finding.definitions);
    let wanted: HashSet<Hash> =
        changes.flat_map(|change| [change.from, change.to]).flatten().collect();
    let mut texts = HashMap::new();
    if wanted.is_empty() || !log.is_file() {
        return Ok(texts);
    }
    let read = home.read(log)?.poll(|entry| {
        let json = Some(entry)
            .filter(|entry| entry.kind() == Definition::KIND)
            .and_then(|entry| entry.body().get("json"));
        let digested = json
            .and_then(Value::text)
            .map(|json| (Definition::digest_of_json(json.as_bytes()), json));
        texts.extend(
            digested
                .filter(|(digest, _)| wanted.contains(digest))
                .map(|(digest, json)| (digest, json.to_owned())),
        );
    });
    match read {
        // The report says so already.
        Ok(()) | Err(Error::Damaged { .. }) => Ok(texts),
        Err(error) => Err(error),
    }
}
