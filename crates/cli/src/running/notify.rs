//! Runs the `--notify` command, off the path of calls.

use std::{
    io::{self, Seek, Write},
    path::Path,
    process::Stdio,
    sync::{Mutex, MutexGuard, PoisonError, mpsc},
    thread,
    time::{Duration, Instant},
};

use mcp_receipt_core::drift::Finding;
use serde_json::{Value, json};

use crate::output::{self, warn};

/// More findings than this wait only when a server floods us; the log still has them all.
const QUEUED: usize = 64;
const RUN_LIMIT: Duration = Duration::from_secs(30);
/// How long the end of a session waits for the queue. A command that is running goes on.
const EXIT_LIMIT: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(10);

pub(crate) struct Notifier {
    /// None if there is no command, and once the session is over.
    worker: Mutex<Option<Worker>>,
}

struct Worker {
    queue: mpsc::SyncSender<String>,
    thread: thread::JoinHandle<()>,
}

impl Notifier {
    pub(super) fn new(command: Option<String>) -> Self {
        Self {
            worker: Mutex::new(command.and_then(Worker::start)),
        }
    }

    pub(super) fn send(&self, finding: &Finding, summary: &str, log: &Path, blocked: bool) {
        let worker = self.lock();
        let Some(worker) = worker.as_ref() else {
            return;
        };
        let mut fields = json!(finding);
        fields["summary"] = summary.into();
        fields["log"] = log.to_string_lossy().into();
        fields["blocked"] = blocked.into();
        if let Err(error) = worker.enqueue(&fields) {
            complain(error);
        }
    }

    pub(super) fn finish(&self) {
        let Some(worker) = self.lock().take() else {
            return;
        };
        drop(worker.queue);
        let deadline = Instant::now() + EXIT_LIMIT;
        while !worker.thread.is_finished() && Instant::now() < deadline {
            thread::sleep(PAUSE);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Worker>> {
        self.worker.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Worker {
    fn start(command: String) -> Option<Self> {
        let (queue, queued) = mpsc::sync_channel(QUEUED);
        match thread::Builder::new().spawn(move || run_for_each(&command, &queued)) {
            Ok(thread) => Some(Self { queue, thread }),
            Err(error) => {
                complain(error);
                None
            }
        }
    }

    fn enqueue(&self, fields: &Value) -> io::Result<()> {
        let line = output::json(fields)?;
        self.queue.try_send(line).map_err(io::Error::other)
    }
}

fn run_for_each(command: &str, queued: &mpsc::Receiver<String>) {
    for line in queued {
        if let Err(error) = run(command, &line) {
            complain(error);
        }
    }
}

/// The finding goes to stdin alone, so nothing that a server said can reach the shell.
fn run(command: &str, line: &str) -> io::Result<()> {
    // A file, since a pipe would block on a command that doesn't read.
    let mut input = tempfile::tempfile()?;
    input.write_all(line.as_bytes())?;
    input.rewind()?;
    // Our stdout is the host's.
    let mut child = mcp_receipt_platform::shell(command)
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
