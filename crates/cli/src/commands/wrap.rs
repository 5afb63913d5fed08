use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    process::ExitStatus,
    sync::Arc,
};

use clap::{Args, ValueEnum};
use mcp_receipt_core::drift::Finding;
use mcp_receipt_host::{
    Action, Error, GrantSource, IdentityError, Session, SessionOptions, Side, SyncMode,
};

use super::{digest::ServerCommand, home_and_log};
use crate::{
    notify::Notifier,
    output::{Failure, warn},
    render::finding,
    submitter::Submitter,
};

/// As `env` and `timeout` have them, apart from the codes that servers use.
const OWN_FAILURE: u8 = 125;
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Run a stdio MCP server, and record a receipt for every call
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt wrap -- uvx mcp-server-time
  mcp-receipt wrap --name db --log ./db.cbor --on-drift block -- node server.js --read-only
  mcp-receipt wrap --name docs --grant docs.grant -- npx -y some-server
  mcp-receipt wrap --notify 'cat >> ~/drift.jsonl' -- npx -y some-server@latest

It exits as the server does; with 125 if it fails itself or blocks the server, 126 if the program
can't be started, and 127 if there is no such program.")]
pub(crate) struct Arguments {
    /// The name by which the server is followed [default: its package's, project's or file's name]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// The log to append to [default: log.cbor in the home folder]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Hide and refuse what this grant doesn't allow
    #[arg(long, value_name = "FILE")]
    grant: Option<PathBuf>,
    /// What to do about a change that nobody approved
    #[arg(long, value_name = "ACTION", default_value = "record")]
    on_drift: OnDrift,
    /// Run this shell command for each such change, with the finding as JSON on its stdin
    #[arg(long, value_name = "COMMAND")]
    notify: Option<String>,
    /// Keep each message in the home folder, to show, disclose or erase later
    #[arg(long)]
    keep_payloads: bool,
    /// Whether a call waits until its receipt is on the disk
    #[arg(long, value_name = "WHEN", default_value = "always")]
    sync: SyncChoice,
    #[command(flatten)]
    server: ServerCommand,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OnDrift {
    /// Warn, and go on
    Record,
    /// Start no changed code, and hide and refuse changed tools
    Block,
}

#[derive(Clone, Copy, ValueEnum)]
enum SyncChoice {
    /// Receipts survive a power cut
    Always,
    /// Faster; receipts survive a killed process, but perhaps not a power cut
    Never,
}

pub(crate) fn run(arguments: &Arguments) -> u8 {
    let notifier = Arc::new(Notifier::new(arguments.notify.clone()));
    let ended = match begin(arguments, Arc::clone(&notifier)) {
        Ok((session, _submitter)) => serve(session),
        Err(error) => {
            warn(&format!("the server was not started: {error}"));
            match error {
                // The host sees what it would see without us: a command that doesn't start.
                Error::Identity(IdentityError::NotFound(_)) => return NOT_FOUND,
                Error::Identity(IdentityError::NotExecutable(_)) => return NOT_EXECUTABLE,
                _ => answer_without_server(|message| {
                    mcp_receipt_host::refuse_all(message, &error.to_string())
                }),
            }
            Ok(None)
        }
    };
    notifier.finish();
    match ended {
        Ok(Some(status)) => mcp_receipt_proxy::exit_as(status),
        Ok(None) => {}
        Err(failure) => warn(&failure),
    }
    OWN_FAILURE
}

fn begin(arguments: &Arguments, notifier: Arc<Notifier>) -> Result<(Session, Submitter), Error> {
    let grant = arguments.grant.clone().map(GrantSource::File);
    let server = arguments.server.identify()?;
    let (home, path) = home_and_log(arguments.log.as_deref())?;
    let mode = match arguments.sync {
        SyncChoice::Always => SyncMode::Always,
        SyncChoice::Never => SyncMode::Never,
    };
    let log = home.open(&path, mode)?;
    let (advisor, block) = (log.clone(), arguments.on_drift == OnDrift::Block);
    if let Some(reason) = server.partial().first().filter(|_| block) {
        let extent = if server.coverage().is_empty() { "none" } else { "only part" };
        warn(&format!(
            "{extent} of the server's code is covered, so changes to the rest can't be blocked: {reason}; see --code"
        ));
    }
    let mut options = SessionOptions::default();
    (options.name, options.block, options.grant) = (arguments.name.clone(), block, grant);
    options.keep_payloads = arguments.keep_payloads;
    options.on_drift = Some(Arc::new(move |drift: &Finding| {
        let (review, approve) =
            (advisor.review_command(), advisor.approve_command(&drift.server, Some(drift.through)));
        let summary = format!(
            "{}: {}{}",
            finding::change(drift),
            finding::gist(drift),
            if block { "; blocked" } else { "" }
        );
        warn(&format!("{summary}. Review it with `{review}`, and accept it with `{approve}`"));
        notifier.send(drift, &summary, advisor.path().unwrap_or(Path::new("")), block);
    }));
    Ok((log.session(server, options)?, Submitter::start(home, path)))
}

/// Returns how the server ended, if it ran.
fn serve(session: Session) -> Result<Option<ExitStatus>, Failure> {
    let Some(obstacle) = session.obstacle() else {
        return Ok(Some(mcp_receipt_proxy::run(session)?));
    };
    warn(&format!("the server was not started: {obstacle}"));
    answer_without_server(|message| session.record(Side::Host, message));
    session.close("the server was blocked")?;
    Ok(None)
}

/// Someone at a terminal has read the reason already.
fn answer_without_server(decide: impl Fn(&[u8]) -> Action) {
    if !io::stdin().is_terminal() {
        mcp_receipt_proxy::answer_without_server(decide);
    }
}
