use std::{path::PathBuf, time::Duration};

use clap::Args;
use mcp_receipt_host::{Home, Offer, SyncMode, UpdateOptions, Updated};
use mcp_receipt_text::server_command;
use mcp_receipt_verify::{time, words::clip};
use serde_json::{Value, json};

use crate::{
    held::{self, Held},
    output::{self, Failure, TROUBLE},
};

/// As `verify` has it for what nobody approved.
const WAITING: u8 = 3;

/// Fetch new releases of held servers for review, without running them
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt update
  mcp-receipt update files --cooldown 3d

It exits with 0 if nothing waits, with 3 if a release does, and with 2 if a server couldn't be checked.")]
pub(crate) struct Arguments {
    /// The servers [default: all that are held]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Take the newest tree that was wholly published this long ago
    #[arg(long, value_name = "SPAN", value_parser = time::parse_duration)]
    cooldown: Option<Duration>,
    /// Give up on a registry after this long [default: 2m]
    #[arg(long, value_name = "SPAN", value_parser = time::parse_duration)]
    timeout: Option<Duration>,
    /// Only the servers of this log [default: those of every log]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let home = Home::from_env()?;
    let servers = arguments.servers(&home)?;
    if servers.is_empty() && !arguments.json {
        output::print(
            "No server is held. After `mcp-receipt install --on-drift hold`, start each server once, or run `mcp-receipt doctor`.\n\
             `mcp-receipt status` names any that can't be held.\n",
        )?;
    }
    let mut described = Vec::new();
    let mut has_failed = false;
    let mut is_waiting = false;
    // One server's failure doesn't keep the others from their update.
    for (index, server) in servers.iter().enumerate() {
        let name = clip(&server.holding.name);
        let progress =
            |step: &str| output::warn(&format!("[{}/{}] {name}: {step}", index + 1, servers.len()));
        let mut fields = json!({"name": server.holding.name, "log": server.log.to_string_lossy()});
        match arguments.update(&home, server, progress) {
            Ok(updated) => {
                is_waiting |= updated.waiting.is_some();
                add_fields(&mut fields, &updated);
                if !arguments.json {
                    let mut lines = describe(server, &updated);
                    lines.extend(
                        server
                            .note_on_displaced(&home)
                            .map(|note| format!("{name}: {note}")),
                    );
                    output::print(&output::lines(&lines))?;
                }
            }
            Err(failure) => {
                has_failed = true;
                output::warn(&format!(
                    "{name} was not updated, and runs as before: {failure}"
                ));
                fields["error"] = failure.to_string().into();
            }
        }
        described.push(fields);
    }
    output::print_either(arguments.json, &json!({"servers": described}), "")?;
    Ok(match (has_failed, is_waiting) {
        (true, _) => TROUBLE,
        (false, true) => WAITING,
        (false, false) => 0,
    })
}

impl Arguments {
    fn servers(&self, home: &Home) -> Result<Vec<Held>, Failure> {
        let mut servers = held::all(home, self.log.as_deref())?;
        let is_held = |name: &String| servers.iter().any(|server| server.holding.name == *name);
        if let Some(name) = self.names.iter().find(|name| !is_held(name)) {
            return Err(Failure::Usage(format!(
                "no copy of `{name}` is held; `mcp-receipt status` lists the servers that are"
            )));
        }
        if self.names.is_empty() {
            servers.retain(|server| server.holding.holds);
        } else {
            servers.retain(|server| self.names.contains(&server.holding.name));
        }
        Ok(servers)
    }

    fn update(
        &self,
        home: &Home,
        server: &Held,
        progress: impl Fn(&str),
    ) -> Result<Updated, Failure> {
        if !server.log.exists() {
            return Err(Failure::Usage(format!(
                "its log, {}, is missing",
                server.log.display()
            )));
        }
        let mut options = UpdateOptions::default();
        options.cooldown = self.cooldown;
        options.timeout = self.timeout;
        let log = home.open(&server.log, SyncMode::Always)?;
        Ok(log.update(&server.holding.name, &options, progress)?)
    }
}

/// Programs rely on these fields.
fn add_fields(fields: &mut Value, updated: &Updated) {
    let waiting = updated.waiting.as_ref();
    fields["offer"] = json!(updated.offer);
    fields["running"] = json!(updated.running);
    fields["waiting"] =
        json!(waiting.map(|(label, digest)| json!({"label": label, "digest": digest})));
    fields["repaired"] = updated.repaired.into();
}

fn describe(server: &Held, updated: &Updated) -> Vec<String> {
    let name = clip(&server.holding.name);
    let running = clip(updated.running.as_deref().unwrap_or("no copy"));
    let mut lines = Vec::new();
    if updated.repaired {
        lines.push(format!(
            "{name}: the copy of {running} was altered or missing, and was fetched anew"
        ));
    }
    let news = match (&updated.waiting, updated.offer) {
        (Some((label, _)), _) => {
            let review = server_command("review", &server.holding.name, server.named_log());
            let is_same_version = updated.running.as_ref() == Some(label);
            let other = if is_same_version {
                " with other code"
            } else {
                ""
            };
            format!("{}{other} waits for `{review}`", clip(label))
        }
        (None, Offer::TooRecent) => "no release is as old as the cooldown asks".to_owned(),
        (None, Offer::Installed) => "that was approved already, and is now installed".to_owned(),
        (None, Offer::Rejected) => "the newest release is the one that was rejected".to_owned(),
        (None, Offer::RolledBack) => {
            "the newest release is the one that was rolled back from".to_owned()
        }
        (None, Offer::NotLocked) => {
            "the newest release is approved, but the lock names another".to_owned()
        }
        (None, _) => format!(
            "nothing is new for {}, which its last start asked for",
            server.asked()
        ),
    };
    lines.push(format!("{name}: runs {running}; {news}"));
    lines
}
