mod client;

use std::{io, path::PathBuf, sync::Arc, thread, time::Duration};

use clap::Args;
use client::{Client, Visit};
use mcp_receipt_core::body::Act;
use mcp_receipt_host::{Error, Home, Sandbox, SessionOptions, SyncMode, grant::Reach};
use mcp_receipt_sandbox::Decoy;
use mcp_receipt_text::shell_word;
use mcp_receipt_verify::{time, words::clip};
use serde_json::{Value, json};

use super::{digest::ServerCommand, grant};
use crate::{
    output::{self, Failure, TROUBLE},
    render::behaviour::Attempts,
};

/// As `verify` has it for what nobody approved.
const ALARMING: u8 = 3;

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
    let (calls, mut options) = (arguments.calls()?, SessionOptions::default());
    let (decoy, reach) = arguments.sandbox()?;
    options.sandbox = Some(Sandbox::Audit(Arc::clone(&decoy), reach));
    let (home, server) = (
        Home::from_env()?,
        arguments.server.identify().map_err(Error::from)?,
    );
    let (name, digest) = (
        arguments.name.clone().unwrap_or_else(|| server.name()),
        server.manifest().digest(),
    );
    options.name = Some(name.clone());
    let fresh = || {
        mcp_receipt_ledger::private_file(
            home.folder(),
            "audits",
            &format!("{digest}{}", time::now()),
        )
        .with_extension("cbor")
    };
    let log = arguments.log.clone().unwrap_or_else(fresh);
    let session = home
        .open(&log, SyncMode::Always)?
        .session(server, options)?;

    let ((from_client, to_server), (from_server, to_client)) = (io::pipe()?, io::pipe()?);
    let client = Client::new(from_server, to_server, arguments.timeout)?;
    let visit = thread::Builder::new().spawn(move || client.visit(&calls))?;
    let status = mcp_receipt_proxy::run_for(session, from_client, to_client)?;
    let visit = visit
        .join()
        .unwrap_or_else(|_| Err("the client failed".to_owned()));
    let problem = visit
        .as_ref()
        .err()
        .map(|why| format!("no greeting: {} ({status})", clip(why)));
    let visit = visit.unwrap_or_default();
    let problem = problem.or(visit.problem.clone());
    decoy.discard();

    let mut attempts = Attempts::default();
    home.examine(&log, &Default::default())?.walk(|exhibit| {
        if exhibit.row.kind == "session" {
            attempts = Attempts::default();
        }
        attempts.add(&exhibit.row);
        Ok::<(), Failure>(())
    })?;
    let command = grant::suggestion(&home, &log, &name)?;
    let is_alarming = attempts.list.iter().any(|attempt| attempt.seen.secret);
    let fields = json!({
        "name": name, "digest": digest, "log": log.to_string_lossy(), "problem": problem, "alarming": is_alarming,
        "advertised": visit.advertised, "calls": visit.calls, "attempts": attempts.list, "grant": command,
    });
    let verdict = if is_alarming {
        "IT WENT FOR SECRETS"
    } else {
        "it went for no known secret in this run"
    };
    let mut sections = vec![("Problem", Vec::from_iter(problem.clone()))];
    sections.extend(describe(&visit, &attempts));
    sections.push((
        "Log",
        vec![format!(
            "mcp-receipt report {} --out audit.html",
            shell_word(&log.to_string_lossy())
        )],
    ));
    sections.push((
        "Grant",
        vec![command["command"].as_str().unwrap_or_default().to_owned()],
    ));
    let text = output::lines(&[format!(
        "{}, code {}: {verdict}",
        clip(&name),
        digest.short()
    )]) + &mcp_receipt_verify::words::sections(&sections);
    output::print_either(arguments.json, &fields, &text)?;
    Ok(if is_alarming {
        ALARMING
    } else if problem.is_some() {
        TROUBLE
    } else {
        0
    })
}

fn describe(visit: &Visit, attempts: &Attempts) -> Vec<(&'static str, Vec<String>)> {
    let listed = |list: &str| {
        let names = visit
            .advertised
            .iter()
            .filter(|(key, _)| *key == list)
            .map(|(_, name)| clip(name));
        names
            .collect::<Vec<_>>()
            .chunks(5)
            .map(|line| line.join(", "))
            .collect()
    };
    let call = |(tool, failure): &(String, Option<String>)| {
        format!(
            "{tool}: {}",
            failure
                .as_ref()
                .map_or("ok".to_owned(), |why| format!("failed: {}", clip(why)))
        )
    };
    let mut all = Vec::from_iter(&attempts.list);
    all.sort_by_key(|attempt| (!attempt.seen.secret, attempt.seen.act));
    let (variables, others): (Vec<_>, Vec<_>) = all
        .into_iter()
        .partition(|attempt| attempt.seen.act == Act::Variable && !attempt.seen.secret);
    let tried = others.iter().map(|attempt| attempt.words()).chain(
        others
            .is_empty()
            .then(|| "nothing beyond its own code and runtime".to_owned()),
    );
    let variables = std::collections::BTreeSet::from_iter(
        variables.iter().map(|attempt| clip(&attempt.seen.target)),
    );
    vec![
        ("Tools", listed("tools")),
        ("Prompts", listed("prompts")),
        ("Templates", listed("resourceTemplates")),
        ("Calls", visit.calls.iter().map(call).collect()),
        ("Tried", tried.collect()),
        (
            "Variables",
            Vec::from_iter(variables)
                .chunks(5)
                .map(|line| line.join(", "))
                .collect(),
        ),
    ]
}

impl Arguments {
    fn calls(&self) -> Result<Vec<(String, Value)>, Failure> {
        let parse = |[tool, text]: &[String; 2]| {
            let arguments = serde_json::from_str::<serde_json::Map<_, _>>(text);
            arguments.map(|arguments| (tool.clone(), arguments.into())).map_err(|error| {
                Failure::Usage(format!(
                    "the arguments for `{tool}` are no JSON object: {error}; give '{{}}' for none"
                ))
            })
        };
        self.call.as_chunks().0.iter().map(parse).collect()
    }

    fn sandbox(&self) -> Result<(Arc<Decoy>, Reach), Failure> {
        let split = |text: &String| {
            text.split_once('=')
                .map_or((text.clone(), None), |(name, value)| {
                    (name.to_owned(), Some(value.to_owned()))
                })
        };
        let decoy = Decoy::new(&Vec::from_iter(self.env.iter().map(split))).map_err(Error::from)?;
        let mut reach = Reach::default();
        for (folder, writes) in self
            .read
            .iter()
            .map(|folder| (folder, false))
            .chain(self.write.iter().map(|folder| (folder, true)))
        {
            let real = folder.canonicalize().map_err(|error| {
                Failure::Usage(format!("can't use {}: {error}", folder.display()))
            })?;
            reach.folders.push((real, writes));
        }
        reach.programs.extend(self.run.iter().cloned());
        Ok((Arc::new(decoy), reach))
    }
}
