use std::path::PathBuf;

use clap::Args;
use mcp_receipt_core::{Report, Status, Verdict, drift::Finding};
use mcp_receipt_host::{Error, Home, Source};
use serde_json::json;

use super::{sources::Sources, together, trust::Signers};
use crate::{
    output::{self, Failure},
    render::{Texts, census::Census, timeline},
};

/// Show what changed under each server's name, in one log or many
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt drift
  mcp-receipt drift --server files
  mcp-receipt drift s3://evidence/laptops --signer fleet.vkeys
  mcp-receipt drift s3://evidence/laptops --signer fleet.vkeys --digest b99bd7b3e92d

It exits with 2 if a log can't be read, with 1 if one is damaged, and otherwise with 0.
To fail on unapproved drift or an untrusted key, use `verify`.")]
pub(crate) struct Arguments {
    /// The logs; a folder or s3://BUCKET/PREFIX for all beneath it [default: log.cbor in the home folder]
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// Only the server with this name; may be repeated
    #[arg(long = "server", value_name = "NAME")]
    servers: Vec<String>,
    /// Print only which logs ran the digest that starts so
    #[arg(long, value_name = "HEX", value_parser = digest_start, conflicts_with = "full")]
    digest: Option<String>,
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
    let sources = Sources::of(&home, &arguments.logs)?;
    let options = arguments.signers.options()?;
    let is_wanted = |name: &str| {
        arguments.servers.is_empty() || arguments.servers.iter().any(|wanted| wanted == name)
    };

    let mut census = Census::of_digest(arguments.digest.clone());
    let mut described = Vec::new();
    let is_census = !sources.is_one_history() || arguments.digest.is_some();
    let has_timelines =
        (arguments.json && arguments.digest.is_none()) || arguments.full || !is_census;
    let code = together::each(&home, &sources, &options, |log, report| {
        let mut report = report?;
        if !report.form.shows_drift() {
            return Err(Failure::Usage(format!(
                "{} has only chosen entries, which can't show drift; ask for a range",
                log.display()
            )));
        }
        report.drift.retain(|finding| is_wanted(&finding.server));
        census.add(log, &report, is_wanted);
        if has_timelines {
            let texts = definitions(&home, log, &report)?;
            let view = timeline::View {
                log,
                is_default: **log == home.default_log(),
                report: &report,
                texts: &texts,
            };
            if arguments.json {
                described.push(view.json(is_wanted))
            } else {
                output::print(&view.text(is_wanted))?
            }
        }
        Ok(if report.status == Status::Damaged {
            Verdict::Damaged.exit_code()
        } else {
            0
        })
    })?;
    if arguments.json {
        let fields = json!({"logs": described, "census": census.json()});
        output::print(&output::json(&fields)?)?;
    } else if is_census {
        output::print(&census.text())?;
    }
    Ok(code)
}

fn digest_start(text: &str) -> Result<String, &'static str> {
    let fits = (4..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    if !fits {
        return Err("give the first 4 to 64 hex digits of a digest");
    }
    Ok(text.to_ascii_lowercase())
}

/// A second pass, so that no other definition is held in memory.
fn definitions(home: &Home, log: &Source, report: &Report) -> Result<Texts, Error> {
    let mut texts = Texts::wanted_by(report);
    let has_texts = |finding: &Finding| !finding.definitions.is_empty();
    if report.drift.iter().any(has_texts) && (log.is_stored() || log.is_file()) {
        home.reread(log, report, |entry| texts.add(entry))?;
    }
    Ok(texts)
}
