use std::path::{Path, PathBuf};

use clap::Args;
use mcp_receipt_host::Home;
use mcp_receipt_verify::words::{clip, count};
use serde_json::{Value, json};

use crate::{
    configs::{self, Config, Trial},
    doctor::{self, Diagnosis, Logs},
    output::{self, Failure},
};

const FOUND_PROBLEMS: u8 = 1;
const MAX_LINE_CHARS: usize = 600;

/// Start each configured server as its host would, and say what is wrong
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt doctor
  mcp-receipt doctor --config ~/.codex/config.toml --server db

It only greets each server, and starts no code that `--on-drift block` would stop.
It exits with 1 if it finds a problem.")]
pub(crate) struct Arguments {
    /// Look at this config, instead of all that are found; may be repeated
    #[arg(long = "config", value_name = "FILE")]
    configs: Vec<PathBuf>,
    /// Only the server with this name in its config; may be repeated
    #[arg(long = "server", value_name = "NAME")]
    servers: Vec<String>,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Default)]
struct Totals {
    servers: u64,
    problems: u64,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let home = Home::from_env()?;
    let scratch = tempfile::tempdir()?;
    let trials_of = |path: &Path| Config::read(&home, path)?.trials(&home, scratch.path());
    let all = configs::discover()
        .into_iter()
        .chain(arguments.configs.clone());
    let all = Vec::from_iter(all.flat_map(|path| trials_of(&path).unwrap_or_default()));
    let logs = Logs::of(&all, &home);
    let mut totals = Totals::default();
    let mut described = Vec::new();
    for path in configs::named_or_all(&arguments.configs)? {
        let file = path.to_string_lossy();
        match trials_of(&path)
            .and_then(|trials| arguments.examine(&path, trials, &logs, &mut totals))
        {
            Ok(servers) => described.push(json!({"file": file, "servers": servers})),
            Err(failure @ Failure::Output(_)) => return Err(failure),
            Err(failure) => {
                totals.problems += 1;
                arguments.say(&[failure.to_string()])?;
                described.push(json!({"file": file, "error": failure.to_string()}));
            }
        }
    }
    if let (0, 0, Some(key)) = (totals.servers, totals.problems, arguments.servers.first()) {
        return Err(Failure::Usage(format!(
            "there is no such server as `{key}`; see `mcp-receipt status`"
        )));
    }
    let summary = format!(
        "{} among {}.\n",
        count(totals.problems, "problem"),
        count(totals.servers, "server")
    );
    output::print_either(arguments.json, &json!({"configs": described}), &summary)?;
    Ok(if totals.problems == 0 {
        0
    } else {
        FOUND_PROBLEMS
    })
}

impl Arguments {
    /// One server at a time, so that none slows another's start.
    fn examine(
        &self,
        path: &Path,
        mut trials: Vec<Trial>,
        logs: &Logs,
        totals: &mut Totals,
    ) -> Result<Value, Failure> {
        trials.retain(|trial| self.servers.is_empty() || self.servers.contains(&trial.key));
        if !trials.is_empty() {
            self.say(&[path.display().to_string()])?;
        }
        let mut diagnoses = Vec::new();
        for trial in &trials {
            let diagnosis = doctor::diagnose(trial, logs, !self.configs.is_empty());
            self.say(&lines(&diagnosis))?;
            totals.servers += 1;
            totals.problems += diagnosis.problems.len() as u64;
            diagnoses.push(diagnosis);
        }
        Ok(json!(diagnoses))
    }

    fn say(&self, lines: &[String]) -> Result<(), Failure> {
        if self.json {
            Ok(())
        } else {
            output::print(&output::lines(lines))
        }
    }
}

fn lines(diagnosis: &Diagnosis) -> Vec<String> {
    let mut heading = format!("  {}:", clip(&diagnosis.server));
    heading += if diagnosis.wrapped {
        " wrapped"
    } else {
        " not wrapped"
    };
    if let Some(seconds) = diagnosis.seconds {
        heading += &format!("; answered in {seconds:.1} s");
    }
    let problems = diagnosis
        .problems
        .iter()
        .map(|text| format!("    PROBLEM: {text:.MAX_LINE_CHARS$}"));
    let notes = diagnosis
        .notes
        .iter()
        .map(|text| format!("    {text:.MAX_LINE_CHARS$}"));
    [heading].into_iter().chain(problems).chain(notes).collect()
}
