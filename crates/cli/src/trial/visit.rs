//! One session of a server, with our own client as its host.

use std::{
    io::{self, Read, Seek},
    path::Path,
    thread,
    time::Duration,
};

use mcp_receipt_host::{Home, Session};
use mcp_receipt_proxy::run_for;
use mcp_receipt_verify::words::clip;
use serde_json::Value;

use super::client::{Client, ClientError, Manner, Visit};
use crate::{output::Failure, render::behaviour::Attempts};

const MAX_ERROR_BYTES: u64 = 64 << 10;

/// Greets the server, reads its lists, and makes these calls.
pub(crate) fn visit(
    session: Session,
    manner: Manner,
    calls: Vec<(String, Value)>,
    timeout: Duration,
) -> Result<Visit, Failure> {
    let (from_client, to_server) = io::pipe()?;
    let (from_server, to_client) = io::pipe()?;
    let client = Client::new(from_server, to_server, timeout)?;
    let visiting = thread::Builder::new().spawn(move || client.visit(manner, &calls))?;
    // On the terminal, it could write over what is said of it.
    let mut errors = tempfile::tempfile()?;
    let status = run_for(session, from_client, to_client, errors.try_clone()?.into())?;
    let visited = visiting.join().unwrap_or(Err(ClientError::Panicked));
    let mut visit = visited.unwrap_or_else(|error| Visit {
        problem: Some(format!(
            "no greeting: {} ({status})",
            clip(&error.to_string())
        )),
        ..Visit::default()
    });
    let mut bytes = Vec::new();
    errors.rewind()?;
    errors.take(MAX_ERROR_BYTES).read_to_end(&mut bytes)?;
    visit.errors = String::from_utf8_lossy(&bytes).into_owned();
    Ok(visit)
}

pub(crate) fn attempts_of_last_session(home: &Home, log: &Path) -> Result<Attempts, Failure> {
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
