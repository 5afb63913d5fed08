//! A process between the proxy and the server, which ends the server's whole tree when the
//! server exits or the proxy dies. The proxy can't do that itself: it may be killed outright.
//! If detached processes are kept, it ends only the server and its process group.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{self, Command, ExitStatus},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, getppid, kill_process, kill_process_group, wait,
};
use signal_hook::iterator::Signals;

use super::{RELAYED, exit_as, launcher};
use crate::{detached::Detached, spawn};

/// Asks the guard to kill the server, since SIGKILL itself can't be relayed.
pub(super) const KILL_ORDER: Signal = Signal::ALARM;

const GUARD_TREE: &str = "--guard-for";
const GUARD_GROUP: &str = "--guard-group-for";
/// Between SIGTERM and SIGKILL, for processes that nobody is waiting for any more.
const ORPHAN_GRACE: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(2);

/// The command that runs `server` under a guard.
pub(super) fn around(server: &Command, detached: Detached) -> io::Result<Command> {
    let flag = match detached {
        Detached::Killed => GUARD_TREE,
        Detached::Kept => GUARD_GROUP,
    };
    launcher::command(&[flag, &process::id().to_string()], server)
}

pub(super) fn run_if_asked() {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let [flag, parent, program, rest @ ..] = arguments.as_slice() else {
        return;
    };
    let detached = match flag.to_str() {
        Some(GUARD_TREE) => Detached::Killed,
        Some(GUARD_GROUP) => Detached::Kept,
        _ => return,
    };
    let parent = parent
        .to_str()
        .and_then(|parent| Pid::from_raw(parent.parse().ok().filter(|id| *id > 0)?));
    match guard(parent, Command::new(program).args(rest), detached) {
        Ok(status) => exit_as(status),
        Err(error) => launcher::fail(program, &error),
    }
}

fn guard(parent: Option<Pid>, server: &mut Command, detached: Detached) -> io::Result<ExitStatus> {
    let mut signals = Signals::new(
        RELAYED
            .into_iter()
            .chain([KILL_ORDER, Signal::CHILD])
            .map(Signal::as_raw),
    )?;
    let (sender, received) = mpsc::channel();
    spawn(move || {
        for signal in signals.forever() {
            let _ = sender.send(signal);
        }
    })?;
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    adopt_orphans();
    let server = Pid::from_child(&server.process_group(0).spawn()?);
    // The proxy must see the pipes close when the server closes them.
    let _ = rustix::stdio::dup2_stdin(&nothing).and(rustix::stdio::dup2_stdout(&nothing));

    let pause = pause_between_looks_at_parent();
    let mut status = None;
    while status.is_none() && getppid() == parent {
        if let Ok(signal) = received.recv_timeout(pause)
            && let Some(signal) = Signal::from_named_raw(signal)
        {
            relay_signal(server, signal);
        }
        reap(|pid, exit| {
            if pid == server {
                status.get_or_insert(exit);
            }
        });
    }

    end_process_group(server);
    match detached {
        Detached::Killed => kill_descendants(),
        Detached::Kept => kill_if_child(server),
    }
    Ok(status.unwrap_or_default())
}

/// Linux can wake us when the parent ends, with a signal that is not relayed.
fn pause_between_looks_at_parent() -> Duration {
    #[cfg(target_os = "linux")]
    if rustix::process::set_parent_process_death_signal(Some(Signal::CHILD)).is_ok() {
        return Duration::from_secs(60);
    }
    Duration::from_millis(100)
}

fn relay_signal(server: Pid, signal: Signal) {
    let _ = match signal {
        Signal::CHILD => Ok(()),
        KILL_ORDER => {
            kill_process_group(server, Signal::KILL).and(kill_process(server, Signal::KILL))
        }
        Signal::USR1 | Signal::USR2 => kill_process(server, signal),
        // The whole group, as a terminal does: `sh -c` passes nothing on.
        _ => kill_process_group(server, signal),
    };
}

fn end_process_group(server: Pid) {
    let deadline = Instant::now() + ORPHAN_GRACE;
    if kill_process_group(server, Signal::TERM).is_ok() {
        while rustix::process::test_kill_process_group(server).is_ok() && Instant::now() < deadline
        {
            thread::sleep(PAUSE);
            reap(|_, _| {});
        }
        let _ = kill_process_group(server, Signal::KILL);
    }
}

/// The server itself is never spared, even if it has joined another group.
fn kill_if_child(server: Pid) {
    if children().any(|child| child == server) {
        let _ = kill_process(server, Signal::KILL);
    }
}

/// On Linux, processes that leave the server's group or lose their parent become our children.
pub(super) fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(getpid()));
}

/// Kills our children, and so on as theirs become ours. Gives up on one that can't be killed.
pub(super) fn kill_descendants() {
    let deadline = Instant::now() + 4 * ORPHAN_GRACE;
    while reap(|_, _| {}) && Instant::now() < deadline {
        for child in children() {
            let _ = kill_process(child, Signal::KILL);
        }
        thread::sleep(PAUSE);
    }
}

/// Collects the children that have exited. Returns whether any still run.
fn reap(mut exited: impl FnMut(Pid, ExitStatus)) -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => exited(pid, ExitStatus::from_raw(status.as_raw())),
            other => return other.is_ok(),
        }
    }
}

/// Empty where there is no `/proc`, and there no orphan is adopted either.
fn children() -> impl Iterator<Item = Pid> {
    let own = getpid().as_raw_nonzero().to_string();
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(move |entry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let stat = fs::read(entry.path().join("stat")).ok()?;
            // The parent is the second field after the name, which may itself hold anything.
            let parent = stat
                .rsplit(|&byte| byte == b')')
                .next()?
                .split(|&byte| byte == b' ')
                .nth(2)?;
            (parent == own.as_bytes()).then_some(pid)
        })
}
