//! Processes and signals on Unix.

mod guard;
mod launcher;
mod leader;
mod output;

use std::{
    io::{self, PipeWriter},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{self, Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc::Sender,
    },
};

use output::Output;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, Resource, Rlimit, Signal, kill_process, kill_process_group, setrlimit},
};
use signal_hook::iterator::Signals;

use crate::{Error, detached::Detached, event::Event, spawn};

/// The signals that the server gets in our place.
const RELAYED: [Signal; 6] = [
    Signal::TERM,
    Signal::INT,
    Signal::QUIT,
    Signal::HUP,
    Signal::USR1,
    Signal::USR2,
];

/// Call it first in `main`. In a copy of this program that guards or becomes a server, it never returns.
pub fn init() -> Result<(), Error> {
    guard::run_if_asked();
    leader::run_if_asked();
    mcp_receipt_host::init_sandbox();
    // A file size limit must give an error, which refuses a call, and not kill us.
    // A handler, unlike ignoring, doesn't pass to the server.
    signal_hook::flag::register(Signal::XFSZ.as_raw(), Arc::default())?;
    Ok(())
}

/// Ends this process as the server ended: with its code, or by its signal.
pub fn exit_as(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // Our core dump would hold the signing key.
        let _ = setrlimit(
            Resource::Core,
            Rlimit {
                current: Some(0),
                maximum: Some(0),
            },
        );
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}

/// For a server that is no process, and so can't be sent them.
pub(crate) fn report_interrupts(events: Sender<Event>) -> io::Result<()> {
    let mut signals = Signals::new([Signal::TERM, Signal::INT].map(Signal::as_raw))?;
    spawn(move || {
        for _ in signals.forever() {
            let _ = events.send(Event::Interrupted);
        }
    })
}

/// Whether the host has closed our stdin, even if we have not read to its end.
pub(crate) fn host_hung_up() -> bool {
    let stdin = io::stdin();
    let mut watched = [PollFd::new(&stdin, PollFlags::IN)];
    poll(&mut watched, Some(&Timespec::default())).is_ok()
        && watched[0].revents().contains(PollFlags::HUP)
}

/// An error shows in the read that follows.
pub(crate) fn wait_for_stdin() {
    let _ = poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], None);
}

pub(crate) fn wait_for_stdout() {
    let _ = poll(&mut [PollFd::new(&io::stdout(), PollFlags::OUT)], None);
}

/// A server, by way of its guard.
#[derive(Clone)]
pub(crate) struct Server {
    guard: Pid,
    /// From then on, the number may be another process's.
    reaped: Arc<AtomicBool>,
}

/// What is left for us to end if the guard is killed.
enum Remains {
    /// All that we have adopted.
    Descendants,
    Group {
        /// None if no server was started.
        leader: Option<Pid>,
        /// Dropping it ends the server's [`Output`].
        _running: PipeWriter,
    },
}

impl Server {
    pub(crate) fn start(
        command: Command,
        detached: Detached,
        errors: Stdio,
        events: Sender<Event>,
    ) -> io::Result<(Self, ChildStdin, Output)> {
        let signals = Signals::new(RELAYED.map(Signal::as_raw))?;
        let command = match detached {
            Detached::Killed => {
                guard::adopt_orphans();
                command
            }
            Detached::Kept => leader::around(&command)?,
        };
        // In a group of its own, the guard outlives a host that kills ours.
        let mut child = guard::around(&command, detached)?
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(errors)
            .process_group(0)
            .spawn()?;
        let (input, output) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .ok_or(io::ErrorKind::BrokenPipe)?;
        let (remains, output) = Remains::of(output, detached)?;
        let server = Self {
            guard: Pid::from_child(&child),
            reaped: Arc::default(),
        };

        server.relay_signals(signals, events.clone())?;
        server.report_exit(child, remains, events)?;
        Ok((server, input, output))
    }

    fn relay_signals(&self, mut signals: Signals, events: Sender<Event>) -> io::Result<()> {
        let server = self.clone();
        spawn(move || {
            for signal in signals.forever().filter_map(Signal::from_named_raw) {
                server.signal(signal);
                if [Signal::TERM, Signal::INT, Signal::QUIT].contains(&signal) {
                    let _ = events.send(Event::Interrupted);
                }
            }
        })
    }

    fn report_exit(
        &self,
        mut child: Child,
        remains: Remains,
        events: Sender<Event>,
    ) -> io::Result<()> {
        let reaped = Arc::clone(&self.reaped);
        spawn(move || {
            let status = child.wait();
            reaped.store(true, Ordering::Release);
            // It may have been the guard itself that was killed.
            if status
                .as_ref()
                .is_ok_and(|status| status.signal() == Some(Signal::KILL.as_raw()))
            {
                remains.kill();
            }
            let _ = events.send(Event::Exited(status));
        })
    }

    pub(crate) fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    pub(crate) fn kill(&self) {
        self.signal(guard::KILL_ORDER);
    }

    fn signal(&self, signal: Signal) {
        if !self.reaped.load(Ordering::Acquire) {
            // It fails only if the guard has just exited.
            let _ = kill_process(self.guard, signal);
        }
    }
}

impl Remains {
    /// Also returns what is to be read of the guard's `pipe`.
    fn of(mut pipe: ChildStdout, detached: Detached) -> io::Result<(Self, Output)> {
        if detached == Detached::Killed {
            return Ok((Self::Descendants, Output::until_closed(pipe)));
        }
        let (exit, running) = io::pipe()?;
        let leader = leader::read_id(&mut pipe);
        let remains = Self::Group {
            leader,
            _running: running,
        };
        Ok((remains, Output::until_exit(pipe, exit)))
    }

    fn kill(&self) {
        match self {
            Self::Descendants => guard::kill_descendants(),
            Self::Group { leader, .. } => {
                if let Some(leader) = *leader {
                    // It fails if the guard has ended the group already.
                    let _ = kill_process_group(leader, Signal::KILL);
                }
            }
        }
    }
}
