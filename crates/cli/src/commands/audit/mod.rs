mod client;
mod outcome;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use clap::Args;
use client::{Client, ClientError, Visit};
use mcp_receipt_core::Hash;
use mcp_receipt_host::{Error, Home, Sandbox, Session, SessionOptions, SyncMode, grant::Reach};
use mcp_receipt_ledger::private_file;
use mcp_receipt_proxy::run_for;
use mcp_receipt_sandbox::Decoy;
use mcp_receipt_verify::{time, words::clip};
use outcome::Outcome;
use serde_json::{Map, Value};

use super::{digest::ServerCommand, grant};
use crate::{
    output::{self, Failure},
    render::behaviour::Attempts,
};

/// Vet a server before trusting it: run it confined with decoy secrets, and report what it tries
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt audit -- npx -y some-server
  mcp-receipt audit --env API_KEY --call search '{\"query\": \"x\"}' -- uvx some-server

It has no network, and no folder but those given here. A launcher's install scripts run BEFORE the sandbox.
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
    let server = arguments.server.local_server().identify()?;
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

    let visit = visit_server(session, calls, arguments.timeout)?;
    decoy.discard();

    let attempts = attempts_of_last_session(&home, &log)?;
    let grant = grant::suggestion(&home, &log, &name)?;
    let outcome = Outcome {
        name,
        digest,
        log,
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

/// Runs the server with our own client as its host.
fn visit_server(
    session: Session,
    calls: Vec<(String, Value)>,
    timeout: Duration,
) -> Result<Visit, Failure> {
    let (from_client, to_server) = io::pipe()?;
    let (from_server, to_client) = io::pipe()?;
    let client = Client::new(from_server, to_server, timeout)?;
    let visiting = thread::Builder::new().spawn(move || client.visit(&calls))?;
    let status = run_for(session, from_client, to_client)?;
    match visiting.join().unwrap_or(Err(ClientError::Panicked)) {
        Ok(visit) => Ok(visit),
        Err(error) => {
            let problem = format!("no greeting: {} ({status})", clip(&error.to_string()));
            Ok(Visit {
                problem: Some(problem),
                ..Visit::default()
            })
        }
    }
}

fn attempts_of_last_session(home: &Home, log: &Path) -> Result<Attempts, Failure> {
    let mut attempts = Attempts::default();
    home.examine(log, &Default::default())?.walk(|exhibit| {
        if exhibit.row.kind == "session" {
            attempts = Attempts::default();
        }
        attempts.add(&exhibit.row);
        Ok::<(), Failure>(())
    })?;
    Ok(attempts)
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
        .canonicalize()
        .map_err(|error| Failure::Usage(format!("can't use {}: {error}", folder.display())))
}
