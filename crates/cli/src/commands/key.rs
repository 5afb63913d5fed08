use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use mcp_receipt_host::Home;
use mcp_receipt_text::saved;
use serde_json::{Value, json};

use crate::output::{self, Failure};

/// Show or replace the signing key, or trust another
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt key show > laptop.vkey
  mcp-receipt key trust laptop.vkey
  mcp-receipt key rotate
  mcp-receipt key rotate --agent ~/.ssh/receipts.pub")]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Print a JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Action {
    /// Print the public key, for those who verify your logs
    #[command(after_help = "\
Examples:
  mcp-receipt key show > owner.vkey")]
    Show,
    /// Hand every log of this home to a new key, and delete the old one from the home folder
    #[command(after_help = "\
Examples:
  mcp-receipt key rotate
  mcp-receipt key rotate --agent ~/.ssh/receipts.pub")]
    Rotate {
        /// Use this Ed25519 key in ssh-agent, and leave no private signing key in the home folder
        #[arg(long, value_name = "SSHKEY.pub")]
        agent: Option<PathBuf>,
    },
    /// Trust logs that this key signed
    #[command(after_help = "\
Examples:
  mcp-receipt key trust laptop.vkey")]
    Trust {
        /// The key, or a file of keys
        #[arg(value_name = "VKEY|FILE")]
        key: String,
    },
}

pub(crate) fn run(arguments: &Arguments) -> Result<(), Failure> {
    let home = Home::from_env()?;
    let (fields, lines) = match &arguments.action {
        Action::Show => {
            let key = home.key()?;
            (
                json!({"key": key, "agent": agent_socket(&home)?}),
                vec![key.to_string()],
            )
        }
        Action::Rotate { agent } => rotate(&home, agent.as_deref())?,
        Action::Trust { key } => trust(&home, key)?,
    };
    output::print_either(arguments.json, &fields, &output::lines(&lines))
}

/// Returns the JSON and the lines to print.
fn rotate(home: &Home, agent_key: Option<&Path>) -> Result<(Value, Vec<String>), Failure> {
    let was_in_agent = home.agent_socket()?.is_some();
    let before = was_in_agent.then(|| home.key()).transpose()?;
    let rotated = match agent_key {
        Some(key) => home.rotate_key_to_agent(key)?,
        None => home.rotate_key()?,
    };
    let logs: Vec<_> = rotated
        .logs
        .iter()
        .map(|log| log.to_string_lossy())
        .collect();
    if before.as_ref() != Some(&rotated.key) {
        for log in &logs {
            output::warn(&format!("handed {log} to the new key"));
        }
    }
    let mut skipped = Vec::new();
    for (log, error) in &rotated.skipped {
        output::warn(&format!("left {} with the old key: {error}", log.display()));
        skipped.push(json!({"log": log.to_string_lossy(), "reason": error.to_string()}));
    }
    let agent = agent_socket(home)?;
    if let Some(socket) = &agent {
        output::warn(&format!(
            "the ssh-agent at {socket} signs from now on; no call runs without it"
        ));
    }
    let fields = json!({"key": rotated.key, "agent": agent, "logs": logs, "skipped": skipped});
    Ok((fields, vec![rotated.key.to_string()]))
}

fn agent_socket(home: &Home) -> Result<Option<String>, Failure> {
    Ok(home
        .agent_socket()?
        .map(|socket| socket.display().to_string()))
}

/// Returns the JSON and the lines to print.
fn trust(home: &Home, key_or_file: &str) -> Result<(Value, Vec<String>), Failure> {
    let keys = saved::keys_or_files(&[key_or_file])?;
    let mut lines = Vec::new();
    for key in &keys {
        lines.extend([
            format!("Trusted {key}"),
            format!("To take that back, delete {}", home.trust(key)?.display()),
        ]);
    }
    Ok((json!({"trusted": keys}), lines))
}
