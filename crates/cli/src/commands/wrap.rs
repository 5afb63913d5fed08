use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    path::PathBuf,
};

use clap::{Args, ValueEnum};
use mcp_receipt_host::{Error, Identity, IdentityError, Session, SyncMode, identify};

use super::home_and_log;
use crate::{output::warn, render::finding};

/// As `env` and `timeout` have them, apart from the codes that servers use.
const OWN_FAILURE: u8 = 125;
const NOT_FOUND: u8 = 127;

/// Run a stdio MCP server, and record a receipt for every call
#[derive(Args)]
#[command(after_help = "\
Examples:
  mcp-receipt wrap --name time -- uvx mcp-server-time
  mcp-receipt wrap --name db --log ./db.cbor -- node server.js --read-only

It exits as the server does; with 125 if it fails itself, and 127 if there is no such program.")]
pub(crate) struct Arguments {
    /// The name by which the server is followed [default: its package's or file's name]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: Option<String>,
    /// The log to append to [default: log.cbor in the home folder]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Whether a call waits until its receipt is on the disk
    #[arg(long, value_name = "WHEN", default_value = "always")]
    sync: Sync,
    /// The server's command and arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Sync {
    /// Receipts survive a power cut
    Always,
    /// Faster; receipts survive a killed process, but perhaps not a power cut
    Never,
}

pub(crate) fn run(arguments: Arguments) -> u8 {
    let server = match identify(&arguments.command) {
        Ok(server) => server,
        Err(error) => {
            warn(&error);
            return if matches!(error, IdentityError::NotFound(_)) {
                NOT_FOUND
            } else {
                OWN_FAILURE
            };
        }
    };
    let session = match begin(&arguments, &server) {
        Ok(session) => session,
        Err(error) => {
            warn(&format!(
                "the server was not started, because its calls can't be recorded: {error}"
            ));
            if !io::stdin().is_terminal() {
                mcp_receipt_proxy::refuse_all(&error.to_string());
            }
            return OWN_FAILURE;
        }
    };
    if let Some(drift) = session.drift() {
        let approve = finding::approve_command(&drift.server, arguments.log.as_deref());
        warn(&format!("{}; to accept it, run `{approve}`", finding::change(drift)));
    }
    match mcp_receipt_proxy::run(server.command, session) {
        Ok(status) => mcp_receipt_proxy::exit_as(status),
        Err(error) => {
            warn(&error);
            OWN_FAILURE
        }
    }
}

fn begin(arguments: &Arguments, server: &Identity) -> Result<Session, Error> {
    let (home, log) = home_and_log(arguments.log.as_deref())?;
    let mode = match arguments.sync {
        Sync::Always => SyncMode::Always,
        Sync::Never => SyncMode::Never,
    };
    home.open(&log, mode)?.session(arguments.name.as_ref().unwrap_or(&server.name), server)
}
