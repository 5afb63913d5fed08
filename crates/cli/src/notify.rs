//! Runs the `--notify` command, off the path of calls.

use std::{
    io::{self, Seek, Write},
    path::Path,
    process::{Command, Stdio},
    sync::{Mutex, PoisonError, mpsc},
    thread,
    time::{Duration, Instant},
};

use mcp_receipt_core::drift::Finding;
use serde_json::json;

use crate::output::{self, warn};

/// More findings than this wait only when a server floods us; the log still has them all.
const QUEUED: usize = 64;
const RUN_LIMIT: Duration = Duration::from_secs(30);
/// How long the end of a session waits for the queue. A command that is running goes on.
const EXIT_LIMIT: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(10);

pub(crate) struct Notifier(Mutex<Option<(mpsc::SyncSender<String>, thread::JoinHandle<()>)>>);

impl Notifier {
    pub(crate) fn new(command: Option<String>) -> Self {
        let start = |command: String| {
            let (queue, queued) = mpsc::sync_channel::<String>(QUEUED);
            let work = move || {
                queued
                    .iter()
                    .filter_map(|line| run(&command, &line).err())
                    .for_each(complain)
            };
            Some((
                queue,
                thread::Builder::new().spawn(work).map_err(complain).ok()?,
            ))
        };
        Self(Mutex::new(command.and_then(start)))
    }

    pub(crate) fn send(&self, finding: &Finding, summary: &str, log: &Path, blocked: bool) {
        let worker = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Some((queue, _)) = worker.as_ref() else {
            return;
        };
        let mut fields = json!(finding);
        (fields["summary"], fields["log"], fields["blocked"]) =
            (summary.into(), log.to_string_lossy().into(), blocked.into());
        let queued =
            output::json(&fields).and_then(|line| queue.try_send(line).map_err(io::Error::other));
        queued.unwrap_or_else(complain);
    }

    pub(crate) fn finish(&self) {
        let Some((queue, worker)) = self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
        else {
            return;
        };
        drop(queue);
        let deadline = Instant::now() + EXIT_LIMIT;
        while !worker.is_finished() && Instant::now() < deadline {
            thread::sleep(PAUSE);
        }
    }
}

/// The finding goes to stdin alone, so nothing that a server said can reach the shell.
fn run(command: &str, line: &str) -> io::Result<()> {
    // A file, since a pipe would block on a command that doesn't read.
    let mut input = tempfile::tempfile()?;
    input
        .write_all(line.as_bytes())
        .and_then(|()| input.rewind())?;
    let (shell, flag) = if cfg!(windows) {
        ("cmd", "/C")
    } else {
        ("/bin/sh", "-c")
    };
    // Our stdout is the host's.
    let mut child = Command::new(shell)
        .args([flag, command])
        .stdin(input)
        .stdout(Stdio::from(io::stderr()))
        .spawn()?;
    let deadline = Instant::now() + RUN_LIMIT;
    while child.try_wait()?.is_none() && Instant::now() < deadline {
        thread::sleep(PAUSE);
    }
    child.kill()?;
    let status = child.wait()?;
    if status.success() {
        Ok(())
    } else {
        Err(io::Error::other(format!("it ended with {status}")))
    }
}

fn complain(error: io::Error) {
    warn(&format!("the --notify command failed: {error}"));
}
