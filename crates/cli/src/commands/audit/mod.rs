mod outcome;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use clap::Args;
use mcp_receipt_core::Hash;
use mcp_receipt_host::{Error, Home, Sandbox, SessionOptions, SyncMode, grant::Reach};
use mcp_receipt_ledger::private_file;
use mcp_receipt_platform::RealPath;
use mcp_receipt_sandbox::Decoy;
use mcp_receipt_verify::time;
use outcome::Outcome;
use serde_json::{Map, Value};

use super::{digest::ServerCommand, grant};
use crate::{
    output::{self, Failure},
    trial::{self, Manner, attempts_of_last_session},
};

/// Try a server in a sandbox with decoy secrets, and report what it goes for
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt audit -- npx -y some-server
  mcp-receipt audit --env API_KEY --call search '{\"query\": \"x\"}' -- uvx some-server

It has no network, and no folder but those given here. A package for npx or uvx is installed in the
sandbox too; any other launcher runs its install scripts BEFORE the sandbox.
It exits with 3 if the server went for a secret or gave one away, and with 2 if it didn't answer.")]
pub(crate) struct Arguments {
    /// Call this tool with these arguments; may be repeated
    #[arg(long, num_args = 2, value_names = ["TOOL", "JSON"])]
    call: Vec<String>,
    /// Give it this variable, with a canary unless a value follows; may be repeated
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Let it read this real folder; may be repeated
    #[arg(long, value_name = "DIR")]
    read: Vec<PathBuf>,
    /// Let it read and change this real folder; may be repeated
    #[arg(long, value_name = "DIR")]
    write: Vec<PathBuf>,
    /// Let it start this program; may be repeated
    #[arg(long, value_name = "PROGRAM")]
    run: Vec<String>,
    /// The name for the log and the grant [default: its package's, project's or file's name]
    #[arg(long)]
    name: Option<String>,
    /// The log to append to [default: a new one in the home folder]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// How long to wait for each response
    #[arg(long, value_name = "SPAN", value_parser = time::parse_duration, default_value = "60s")]
    timeout: Duration,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerCommand,
}

pub(crate) fn run(arguments: &Arguments) -> Result<u8, Failure> {
    let calls = arguments.calls()?;
    let decoy = Arc::new(arguments.decoy()?);
    let reach = arguments.reach()?;
    let mut options = SessionOptions::default();
    options.sandbox = Some(Sandbox::Audit(Arc::clone(&decoy), reach));
    let home = Home::from_env()?;
    let installed =
        trial::install::confined(&arguments.server.local_server(), &decoy, arguments.timeout)?;
    let server = installed.identity;
    let name = arguments.name.clone().unwrap_or_else(|| server.name());
    let digest = server.manifest().digest();
    options.name = Some(name.clone());
    let log = arguments
        .log
        .clone()
        .unwrap_or_else(|| new_log(&home, digest));
    let session = home
        .open(&log, SyncMode::Always)?
        .session(server, options)?;

    let visit = trial::visit(session, Manner::Plain, calls, arguments.timeout)?;
    decoy.discard();
    eprint!("{}", output::lines(&Vec::from_iter(visit.errors.lines())));

    let attempts = attempts_of_last_session(&home, &log)?;
    let grant = grant::suggestion(&home, &log, &name)?;
    let outcome = Outcome {
        name,
        digest,
        log,
        install: installed.steps,
        visit,
        attempts,
        grant,
    };
    output::print_either(arguments.json, &outcome.json(), &outcome.text())?;
    Ok(outcome.exit_code())
}

fn new_log(home: &Home, digest: Hash) -> PathBuf {
    let key = format!("{digest}{}", time::now());
    private_file(home.folder(), "audits", &key).with_extension("cbor")
}

impl Arguments {
    fn calls(&self) -> Result<Vec<(String, Value)>, Failure> {
        let (pairs, _) = self.call.as_chunks();
        pairs.iter().map(parse_call).collect()
    }

    fn decoy(&self) -> Result<Decoy, Error> {
        let mut variables = Vec::new();
        for text in &self.env {
            variables.push(match text.split_once('=') {
                Some((name, value)) => (name.to_owned(), Some(value.to_owned())),
                None => (text.clone(), None),
            });
        }
        Ok(Decoy::new(&variables)?)
    }

    fn reach(&self) -> Result<Reach, Failure> {
        let mut reach = Reach::default();
        for folder in &self.read {
            reach.folders.push((real_path(folder)?, false));
        }
        for folder in &self.write {
            reach.folders.push((real_path(folder)?, true));
        }
        reach.programs.extend(self.run.iter().cloned());
        Ok(reach)
    }
}

fn parse_call([tool, text]: &[String; 2]) -> Result<(String, Value), Failure> {
    match serde_json::from_str::<Map<_, _>>(text) {
        Ok(arguments) => Ok((tool.clone(), arguments.into())),
        Err(error) => Err(Failure::Usage(format!(
            "the arguments for `{tool}` are no JSON object: {error}; give '{{}}' for none"
        ))),
    }
}

fn real_path(folder: &Path) -> Result<PathBuf, Failure> {
    folder
        .real_path()
        .map_err(|error| Failure::Usage(format!("can't use {}: {error}", folder.display())))
}
