use std::{
    env,
    io::{self, IsTerminal},
    path::PathBuf,
};

use clap::Args;
use mcp_receipt_host::Home;
use serde_json::{Value, json};

use super::wrap::Recording;
use crate::{
    configs::{self, Config, Wrapper},
    output::{self, Failure, TROUBLE},
    render::config,
};

/// Put every server in your hosts' configs behind `wrap`
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt install --dry-run
  mcp-receipt install --keep-payloads --on-drift block
  mcp-receipt install --config .vscode/mcp.json --server db --grant db.grant

It knows Claude Desktop, Claude Code, Cursor, VS Code, Windsurf, Codex, Gemini CLI and Zed: your own
configs, and those of the project in this folder. Restart each host afterwards.")]
pub(crate) struct Install {
    #[command(flatten)]
    targets: Targets,
    #[command(flatten, next_help_heading = "Passed on to `wrap`")]
    recording: Recording,
}

/// Take back what `install` did
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt uninstall
  mcp-receipt uninstall --config .vscode/mcp.json --server db

A file that was not touched since is restored byte for byte, and any other keeps its edits.")]
pub(crate) struct Uninstall {
    #[command(flatten)]
    targets: Targets,
}

#[derive(Args)]
struct Targets {
    /// Only this config, and ask nothing; may be repeated
    #[arg(long = "config", value_name = "FILE")]
    configs: Vec<PathBuf>,
    /// Only the server with this name in its config; may be repeated
    #[arg(long = "server", value_name = "NAME")]
    servers: Vec<String>,
    /// Show the change, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Ask nothing
    #[arg(long, short)]
    yes: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn install(Install { targets, recording }: &Install) -> Result<u8, Failure> {
    let (home, mut flags) = (Home::from_env()?, recording.words()?);
    // Hosts don't pass their own environment on.
    if let Some(folder) = env::var_os("MCP_RECEIPT_HOME").filter(|folder| !folder.is_empty()) {
        flags.extend(["--home".to_owned(), configs::absolute(folder.as_ref())?]);
    }
    let mut wrapper = Wrapper::new(&home, flags)?;
    let plan = targets.plan(&home, configs::discover(), |config| {
        config.install(&mut wrapper, |key| targets.wants(key))
    })?;
    targets.carry_out(&home, plan, Some(&wrapper))
}

pub(crate) fn uninstall(Uninstall { targets }: &Uninstall) -> Result<u8, Failure> {
    let home = Home::from_env()?;
    let plan = targets.plan(&home, configs::discover(), |config| {
        config.uninstall(|key| targets.wants(key))
    })?;
    targets.carry_out(&home, plan, None)
}

type Plan = Vec<(PathBuf, Result<Config, Failure>)>;

impl Targets {
    fn wants(&self, key: &str) -> bool {
        self.servers.is_empty() || self.servers.iter().any(|wanted| wanted == key)
    }

    /// One config that is broken doesn't keep the others from their change.
    fn plan(
        &self,
        home: &Home,
        found: Vec<PathBuf>,
        mut change: impl FnMut(&mut Config) -> Result<(), Failure>,
    ) -> Result<Plan, Failure> {
        let paths = if self.configs.is_empty() {
            found
        } else {
            self.configs.clone()
        };
        let mut read = |path: &PathBuf| {
            Config::read(home, path).and_then(|mut config| change(&mut config).map(|()| config))
        };
        let plan: Plan = paths
            .iter()
            .map(|path| (path.clone(), read(path)))
            .collect();
        let has_none = plan.iter().all(|(_, config)| {
            config
                .as_ref()
                .is_ok_and(|config| config.outcomes.is_empty())
        });
        match (plan.is_empty(), self.servers.first()) {
            (true, _) => Err(Failure::Usage(
                "found no host's config; name one with --config".to_owned(),
            )),
            (_, Some(key)) if has_none => Err(Failure::Usage(format!(
                "there is no such server as `{key}` to change; see `mcp-receipt status`"
            ))),
            _ => Ok(plan),
        }
    }

    fn carry_out(&self, home: &Home, plan: Plan, wrapper: Option<&Wrapper>) -> Result<u8, Failure> {
        let sound = || plan.iter().filter_map(|(_, config)| config.as_ref().ok());
        let say = |text: &str| {
            if self.json {
                Ok(())
            } else {
                output::print(text)
            }
        };
        say("The plan:\n")?;
        sound().try_for_each(|config| {
            say(&(config::outcomes(config) + &config::difference(config)))
        })?;
        let has_changes = sound().any(|config| config.after != config.before);
        let writes =
            has_changes && !self.dry_run && (self.yes || !self.configs.is_empty() || confirm()?);
        wrapper
            .filter(|_| writes)
            .map(|wrapper| wrapper.remember_names(home))
            .transpose()?;

        let mut code = if sound().any(|config| config.falls_short) {
            TROUBLE
        } else {
            0
        };
        let mut described = Vec::<Value>::new();
        for (path, config) in plan {
            let written = config.and_then(|mut config| {
                let is_due = writes && config.after != config.before;
                Ok((
                    is_due
                        .then(|| config.write(home, wrapper.is_some()))
                        .transpose()?,
                    config,
                ))
            });
            described.push(match written {
                Ok((backup, config)) => {
                    let line = backup.as_ref().map(|backup| format!("Wrote {}; its old text is in {}", path.display(), backup.display()));
                    say(&output::lines(line.as_slice()))?;
                    json!({"file": path.to_string_lossy(), "servers": config.outcomes, "backup": backup.as_deref().map(|backup| backup.to_string_lossy())})
                }
                Err(failure) => {
                    code = TROUBLE;
                    output::warn(&failure);
                    json!({"file": path.to_string_lossy(), "error": failure.to_string()})
                }
            });
        }
        let last = if described.iter().any(|config| config["backup"].is_string()) {
            "Restart each host for this to take effect.\n"
        } else {
            "Nothing was written.\n"
        };
        output::print_either(self.json, &json!({"configs": described}), last).map(|()| code)
    }
}

fn confirm() -> Result<bool, Failure> {
    if !io::stdin().is_terminal() {
        return Err(Failure::Usage(
            "nothing was written, since there is nobody to ask; add --yes".to_owned(),
        ));
    }
    eprint!("Write these changes? [y/N] ");
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
