use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use clap::Args;
use mcp_receipt_host::{Home, Lock};
use serde_json::{Value, json};

use super::recording::Recording;
use crate::{
    configs::{self, Config, Flags, Request, Wrapper},
    output::{self, Failure, TROUBLE},
    render::config,
};

/// Put every server in your hosts' configs behind `wrap`
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt install --dry-run --diff
  mcp-receipt install --keep-payloads --on-drift hold
  mcp-receipt install --config .mcp.json --lock mcp.lock
  mcp-receipt install --config .vscode/mcp.json --server db --grant db.grant

It knows Claude Desktop, Claude Code, Cursor, VS Code, Copilot CLI, Windsurf, Codex, Gemini CLI and Zed: your
own configs, and those of the project in this folder. Run it again to change flags or to mend entries.
Restart each host afterwards.")]
pub(crate) struct Install {
    #[command(flatten)]
    targets: Targets,
    /// Drop the flags that wrapped entries have, which otherwise stay unless you give others
    #[arg(long)]
    reset: bool,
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
    /// Show the plan, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Show the lines that change in each file
    #[arg(long)]
    diff: bool,
    /// Ask nothing
    #[arg(long, short)]
    yes: bool,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn install(arguments: &Install) -> Result<u8, Failure> {
    let Install {
        targets,
        reset,
        recording,
    } = arguments;
    let home = Home::from_env()?;
    let request = Request {
        grant: recording.enforceable_grant()?,
        flags: Flags::parse(&recording.words()?),
        resets: *reset,
        lock: recording.lock.as_deref().map(Lock::read).transpose()?,
    };
    let mut wrapper = Wrapper::new(&home, request, &targets.configs)?;
    let plan = targets.plan(&home, |config| {
        config.install(&mut wrapper, |key| targets.wants(key))
    })?;
    targets.carry_out(&home, plan, Change::Install(&wrapper))
}

pub(crate) fn uninstall(Uninstall { targets }: &Uninstall) -> Result<u8, Failure> {
    let home = Home::from_env()?;
    let plan = targets.plan(&home, |config| config.uninstall(&targets.servers))?;
    targets.carry_out(&home, plan, Change::Uninstall)
}

#[derive(Clone, Copy)]
enum Change<'a> {
    Install(&'a Wrapper),
    Uninstall,
}

/// Each config as it would be after the change, or why it can't be changed.
type Plan = Vec<(PathBuf, Result<Config, Failure>)>;

impl Targets {
    fn wants(&self, key: &str) -> bool {
        self.servers.is_empty() || self.servers.iter().any(|wanted| wanted == key)
    }

    /// One config that is broken doesn't keep the others from their change.
    fn plan(
        &self,
        home: &Home,
        mut change: impl FnMut(&mut Config) -> Result<(), Failure>,
    ) -> Result<Plan, Failure> {
        let mut plan = Plan::new();
        for path in configs::named_or_all(&self.configs)? {
            let config = Config::read(home, &path).and_then(|mut config| {
                change(&mut config)?;
                Ok(config)
            });
            plan.push((path, config));
        }
        let has_no_server = plan
            .iter()
            .all(|(_, config)| matches!(config, Ok(config) if config.outcomes.is_empty()));
        if has_no_server && let Some(key) = self.servers.first() {
            return Err(Failure::Usage(format!(
                "there is no such server as `{key}` to change; see `mcp-receipt status`"
            )));
        }
        Ok(plan)
    }

    fn carry_out(&self, home: &Home, plan: Plan, change: Change<'_>) -> Result<u8, Failure> {
        self.show(&plan)?;
        let writes = self.agrees_to(&plan)?;
        let has_new_program = match change {
            Change::Install(wrapper) => self.prepare(home, &plan, wrapper, writes)?,
            Change::Uninstall => false,
        };
        let falls_short = sound_configs(&plan).any(|config| config.falls_short);
        let mut code = if falls_short { TROUBLE } else { 0 };
        let mut described = Vec::new();
        for (path, config) in plan {
            let written = config.and_then(|mut config| {
                let mut backup = None;
                if writes && is_changed(&config) {
                    backup = Some(config.write(home, matches!(change, Change::Install(_)))?);
                }
                Ok((config, backup))
            });
            match written {
                Ok((config, backup)) => {
                    described.push(self.report(&path, &config, backup.as_deref())?)
                }
                Err(failure) => {
                    code = TROUBLE;
                    output::warn(&failure);
                    described.push(
                        json!({"file": path.to_string_lossy(), "error": failure.to_string()}),
                    );
                }
            }
        }
        self.conclude(&described, has_new_program)?;
        Ok(code)
    }

    /// Writes what the configs will rely on. Returns whether that was a new copy of this program.
    fn prepare(
        &self,
        home: &Home,
        plan: &Plan,
        wrapper: &Wrapper,
        writes: bool,
    ) -> Result<bool, Failure> {
        if writes {
            wrapper.remember_names(home)?;
        }
        // With no config to change, this is how the copy is upgraded or put back.
        let is_up_to_date = !self.dry_run && !sound_configs(plan).any(is_changed);
        let is_named = sound_configs(plan).any(|config| config.is_wrapped_by(wrapper));
        if !(writes || is_up_to_date) || !is_named {
            return Ok(false);
        }
        let Some(copy) = wrapper.keep_program()? else {
            return Ok(false);
        };
        let line = format!(
            "Copied this program to {}, since its package may not last. After an upgrade, run `install` again.",
            copy.display()
        );
        self.say(&output::lines(&[line]))?;
        Ok(true)
    }

    fn show(&self, plan: &Plan) -> Result<(), Failure> {
        self.say("The plan:\n")?;
        for config in sound_configs(plan) {
            self.say(&config::outcomes(config))?;
            if self.diff {
                self.say(&config::difference(config))?;
            }
        }
        Ok(())
    }

    /// Whether to write. It asks the user, unless the flags decide.
    fn agrees_to(&self, plan: &Plan) -> Result<bool, Failure> {
        if self.dry_run || !sound_configs(plan).any(is_changed) {
            return Ok(false);
        }
        Ok(self.yes || !self.configs.is_empty() || confirm()?)
    }

    /// Says if the config was written, and returns its part of the JSON output.
    fn report(
        &self,
        path: &Path,
        config: &Config,
        backup: Option<&Path>,
    ) -> Result<Value, Failure> {
        if let Some(backup) = backup {
            let line = format!(
                "Wrote {}; its old text is in {}",
                path.display(),
                backup.display()
            );
            self.say(&output::lines(&[line]))?;
        }
        Ok(json!({
            "file": path.to_string_lossy(),
            "servers": config.outcomes,
            "backup": backup.map(Path::to_string_lossy),
        }))
    }

    fn conclude(&self, described: &[Value], has_new_program: bool) -> Result<(), Failure> {
        let last = if has_new_program || described.iter().any(|config| config["backup"].is_string())
        {
            "Restart each host for this to take effect. `mcp-receipt doctor` tries each server.\n"
        } else {
            "Nothing was written.\n"
        };
        output::print_either(self.json, &json!({"configs": described}), last)
    }

    fn say(&self, text: &str) -> Result<(), Failure> {
        if self.json {
            Ok(())
        } else {
            output::print(text)
        }
    }
}

fn sound_configs(plan: &Plan) -> impl Iterator<Item = &Config> {
    plan.iter().filter_map(|(_, config)| config.as_ref().ok())
}

fn is_changed(config: &Config) -> bool {
    config.after != config.before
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
