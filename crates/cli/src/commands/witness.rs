use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use mcp_receipt_host::{Home, Witness};
use mcp_receipt_text::saved;
use mcp_receipt_verify::{time, words::count};
use serde_json::json;

use super::home_and_log;
use crate::{
    net,
    output::{self, Failure},
};

/// Of `submit`, when a witness didn't cosign.
const NOT_COSIGNED: u8 = 1;
const ADVICE_AFTER_ADDING: &str = "Its operator must know each log's origin and key; `mcp-receipt witness submit` says if they don't.";

/// Have outside witnesses cosign a log, so that nobody can rewrite it unseen
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt witness add https://witness.example.com witness.vkey
  mcp-receipt witness submit
  mcp-receipt verify --witness witness.vkey

Once a witness is added, `wrap` submits by itself: about once a minute, and when a session ends.")]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Print a JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Submit this home's logs to a C2SP tlog-witness from now on
    #[command(after_help = "\
Examples:
  mcp-receipt witness add https://witness.example.com witness.vkey")]
    Add {
        /// Its submission prefix
        url: String,
        /// Its key, or a file with that key
        #[arg(value_name = "VKEY|FILE")]
        key: String,
    },
    /// Print the witnesses
    #[command(after_help = "\
Examples:
  mcp-receipt witness list")]
    List,
    /// Stop submitting to one
    #[command(after_help = "\
Examples:
  mcp-receipt witness remove witness.example.com")]
    Remove {
        /// Its name: the part of its key before the first `+`
        name: String,
    },
    /// Submit a log's latest checkpoint now; exits 1 if a witness doesn't cosign
    #[command(after_help = "\
Examples:
  mcp-receipt witness submit")]
    Submit {
        /// The log [default: log.cbor in the home folder]
        log: Option<PathBuf>,
    },
}

pub(crate) fn run(Arguments { action, json }: &Arguments) -> Result<u8, Failure> {
    let home = Home::from_env()?;
    match action {
        Action::Submit { log } => return submit(log.as_deref(), *json),
        Action::List => list(&home, None, *json)?,
        Action::Remove { name } => {
            home.remove_witness(name)?;
            list(&home, None, *json)?;
        }
        Action::Add { url, key } => {
            add(&home, url, key)?;
            list(&home, Some(ADVICE_AFTER_ADDING), *json)?;
        }
    }
    Ok(0)
}

fn add(home: &Home, url: &str, key: &str) -> Result<(), Failure> {
    net::check_url(url)?;
    let Ok([key]) = <[_; 1]>::try_from(saved::keys_or_files(&[key])?) else {
        return Err(Failure::Usage(format!(
            "{key} holds several keys; give this witness's own"
        )));
    };
    home.add_witness(&Witness {
        url: url.to_owned(),
        key,
    })?;
    Ok(())
}

fn list(home: &Home, advice: Option<&str>, as_json: bool) -> Result<(), Failure> {
    let witnesses = home.witnesses()?;
    let mut lines = Vec::new();
    let mut fields = Vec::new();
    for Witness { url, key } in &witnesses {
        lines.push(format!("{}  {url}", key.name()));
        fields.push(json!({"url": url, "key": key}));
    }
    if let Some(advice) = advice {
        lines.push(advice.to_owned());
    } else if witnesses.is_empty() {
        lines.push("There are no witnesses.".to_owned());
    }
    output::print_either(
        as_json,
        &json!({"witnesses": fields}),
        &output::lines(&lines),
    )
}

fn submit(log: Option<&Path>, as_json: bool) -> Result<u8, Failure> {
    let (home, log) = home_and_log(log)?;
    let submissions = home.submit(&log, &net::post)?;
    if submissions.is_empty() {
        return Err(Failure::Usage(
            "there are no witnesses; add one with `mcp-receipt witness add`".to_owned(),
        ));
    }
    let mut lines = Vec::new();
    let mut fields = Vec::new();
    let mut code = 0;
    for (Witness { key, .. }, outcome) in submissions {
        match outcome {
            Ok(note) => {
                let size = note.size();
                let time = key.cosigned(&note).unwrap_or_default();
                lines.push(format!(
                    "{} cosigned {} at {}",
                    key.name(),
                    count(size, "entry"),
                    time::format(time)
                ));
                fields.push(json!({"key": key, "size": size, "time": time, "note": note}));
            }
            Err(error) => {
                code = NOT_COSIGNED;
                output::warn(&error);
                fields.push(json!({"key": key, "error": error.to_string()}));
            }
        }
    }
    output::print_either(
        as_json,
        &json!({"witnesses": fields}),
        &output::lines(&lines),
    )?;
    Ok(code)
}
