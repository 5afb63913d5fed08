//! Processes on Windows, where a job object ends the server's tree with this process.

use std::{
    io,
    process::{self, Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio},
    sync::{Arc, mpsc::Sender},
    thread,
    time::Duration,
};

use parking_lot::Mutex;

use crate::{Error, detached::Detached, event::Event, spawn};

const EXIT_CHECK: Duration = Duration::from_millis(50);

/// Call it first in `main`.
pub fn init() -> Result<(), Error> {
    Ok(())
}

/// Ends this process with the server's exit code.
pub fn exit_as(status: ExitStatus) -> ! {
    process::exit(status.code().unwrap_or(1))
}

pub(crate) fn report_interrupts(_: Sender<Event>) -> io::Result<()> {
    Ok(())
}

/// Known here only once stdin has been read to its end.
pub(crate) fn host_hung_up() -> bool {
    false
}

pub(crate) fn wait_for_stdin() {
    thread::sleep(EXIT_CHECK);
}

pub(crate) use wait_for_stdin as wait_for_stdout;

pub(crate) struct Server(Arc<Mutex<Child>>);

impl Server {
    pub(crate) fn start(
        mut command: Command,
        detached: Detached,
        errors: Stdio,
        events: Sender<Event>,
    ) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        mcp_receipt_platform::end_descendants_at_exit(detached == Detached::Kept)?;
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(errors)
            .spawn()?;
        let (input, output) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .ok_or(io::ErrorKind::BrokenPipe)?;
        let child = Arc::new(Mutex::new(child));
        let watched = Arc::clone(&child);
        spawn(move || {
            loop {
                thread::sleep(EXIT_CHECK);
                if let Some(status) = watched.lock().try_wait().transpose() {
                    let _ = events.send(Event::Exited(status));
                    return;
                }
            }
        })?;
        Ok((Self(child), input, output))
    }

    /// Windows has no gentler way than closing stdin, which has been tried.
    pub(crate) fn terminate(&self) {
        self.kill();
    }

    pub(crate) fn kill(&self) {
        // It fails only if the server has just exited.
        let _ = self.0.lock().kill();
    }
}
