//! Submits a running session's log to the home's witnesses, on a thread that no call waits for.

use std::{
    path::{Path, PathBuf},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use mcp_receipt_host::Home;

use crate::{net, output::warn};

/// The server's start comes first.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_secs(60);
/// A round that fails may have read the whole log, so a long one gets a longer pause.
const REST_FACTOR: u32 = 20;
/// Hosts don't wait long for a server to exit. What is missed goes out with the next session.
const LAST_WAIT: Duration = Duration::from_millis(1500);

/// Dropping it submits once more.
pub(super) struct Submitter {
    running: Option<Sender<()>>,
    done: Receiver<()>,
}

impl Submitter {
    pub(super) fn start(home: Home, log: PathBuf) -> Self {
        let (running, ended) = mpsc::channel();
        let (working, done) = mpsc::channel();
        let work = move || {
            // Dropping it tells `done` that the last round is over.
            let _working: Sender<()> = working;
            submit_in_rounds(&home, &log, &ended);
        };
        if let Err(error) = thread::Builder::new()
            .name("receipt-witness".into())
            .spawn(work)
        {
            warn(&format!("can't submit to witnesses: {error}"));
        }
        Self {
            running: Some(running),
            done,
        }
    }
}

impl Drop for Submitter {
    fn drop(&mut self) {
        self.running = None;
        if self.done.recv_timeout(LAST_WAIT) == Err(RecvTimeoutError::Timeout) {
            warn(
                &"not every witness has cosigned yet; run `mcp-receipt witness submit`, or leave it to the next session",
            );
        }
    }
}

fn submit_in_rounds(home: &Home, log: &Path, ended: &Receiver<()>) {
    let mut pause = FIRST_PAUSE;
    // The log's length at the last round, if nothing went wrong in it.
    let mut cosigned_length = None;
    let mut last_errors = Vec::new();
    loop {
        let is_last = ended.recv_timeout(pause) != Err(RecvTimeoutError::Timeout);
        let start = Instant::now();
        let length = log.metadata().ok().map(|log| log.len());
        if length != cosigned_length {
            let errors = submit(home, log);
            for error in &errors {
                if !last_errors.contains(error) {
                    warn(error);
                }
            }
            cosigned_length = if errors.is_empty() { length } else { None };
            last_errors = errors;
        }
        if is_last {
            return;
        }
        pause = PAUSE.max(start.elapsed() * REST_FACTOR);
    }
}

/// Returns what went wrong.
fn submit(home: &Home, log: &Path) -> Vec<String> {
    match home.submit(log, &net::post) {
        Ok(all) => all
            .into_iter()
            .filter_map(|(_, outcome)| Some(outcome.err()?.to_string()))
            .collect(),
        Err(error) => vec![format!("can't submit to witnesses: {error}")],
    }
}
