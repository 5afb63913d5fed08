mod beside;
mod bytecode;
mod calls;
mod compiler;
mod dns;
mod entry;
mod environment;
mod files;
mod filter;
mod kernel;
mod names;
mod network;
mod optional;
mod process;
mod procfs;
mod rights;
mod supervisor;
mod temporary;

use std::{io, os::fd::AsRawFd, path::Path, process::Command, thread};

use compiler::Compiler;
pub(crate) use entry::init;
use mcp_receipt_core::body::Enclosure;
use mcp_receipt_grant::Reach;
use rustix::{
    io::Errno,
    process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open},
};
use supervisor::Supervisor;
pub use temporary::TemporaryFolder;

use crate::{Enclosed, Plan, Witness};

/// From Linux 6.2. Before that, a file that can't be written can still be truncated.
const LEAST_LANDLOCK: u32 = 3;
const LANDLOCK_WITH_SIGNALS: u32 = 6;

/// What this kernel lacks.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Missing {
    #[error("seccomp's user notification, as of Linux 5.19, is missing or in use ({0})")]
    UserNotification(io::Error),
    #[error("pidfd_getfd is not allowed ({0})")]
    PidfdGetfd(Errno),
    #[error("that needs Landlock {LEAST_LANDLOCK}, as of Linux 6.2, and this kernel has {version}")]
    Landlock { version: u32 },
}

pub(crate) fn check(confines: bool) -> Result<Enclosure, Missing> {
    try_user_notification().map_err(Missing::UserNotification)?;
    try_pidfd_getfd().map_err(Missing::PidfdGetfd)?;
    let mut enclosure = Enclosure {
        by: "seccomp".to_owned(),
        observed: true,
        ..Enclosure::default()
    };
    if confines {
        let version = kernel::landlock_version();
        if version < LEAST_LANDLOCK {
            return Err(Missing::Landlock { version });
        }
        enclosure.by += &format!(", landlock {version}");
        enclosure.enforced = ["folders", "hosts", "programs", "variables"]
            .map(str::to_owned)
            .into();
        if version >= LANDLOCK_WITH_SIGNALS {
            enclosure.enforced.push("signals".to_owned());
        }
    }
    Ok(enclosure)
}

/// A filter can't be removed, so it is tried on a thread that then ends.
fn try_user_notification() -> io::Result<()> {
    let attempt =
        thread::Builder::new().spawn(|| kernel::install(&filter::allowing_all()).map(drop))?;
    attempt.join().unwrap_or(Err(io::ErrorKind::Other.into()))
}

fn try_pidfd_getfd() -> Result<(), Errno> {
    let own = pidfd_open(getpid(), PidfdFlags::empty())?;
    pidfd_getfd(&own, own.as_raw_fd(), PidfdGetfdFlags::empty()).map(drop)
}

pub(crate) fn enclose(server: &Command, plan: &Plan, witness: Witness) -> io::Result<Enclosed> {
    let mut rights = rights::Rights::of(server, plan)?;
    // A server that is granted the shared folder may leave files there for others, so it keeps it.
    // One for which none can be made is refused the shared one, and the user hears of that.
    let temporary = temporary::shared_folder(server)
        .filter(|shared| plan.reach.is_some() && !rights.allows(shared, rights::WRITE))
        .and_then(|shared| TemporaryFolder::within(&shared).ok());
    if let Some(folder) = &temporary {
        rights.add_temporary(folder.path());
    }
    let cache = bytecode::Cache::of(server, plan, &rights, start_compiler);
    let supervisor = Supervisor::new(server, plan, rights, cache, witness);
    let mut command = supervised(server, plan, supervisor)?;
    if let Some(folder) = &temporary {
        command.env("TMPDIR", folder.path());
    }
    Ok(Enclosed { command, temporary })
}

/// It is confined too, and has no folder at all.
fn start_compiler(interpreter: &Path) -> io::Result<Compiler> {
    let python = Compiler::command(interpreter);
    let plan = Plan {
        reach: Some(Reach::default()),
        ..Plan::default()
    };
    let rights = rights::Rights::of(&python, &plan)?;
    let supervisor = Supervisor::new(&python, &plan, rights, None, Box::new(|_| true));
    Compiler::spawn(supervised(&python, &plan, supervisor)?)
}

/// The command that runs `server` under `supervisor`, which waits for it on a thread.
fn supervised(server: &Command, plan: &Plan, supervisor: Supervisor) -> io::Result<Command> {
    let socket = entry::HandoverSocket::bind()?;
    let mut command = socket.command(server)?;
    environment::set(&mut command, server, plan);
    let rules = plan.reach.is_some().then(|| supervisor.rights.for_kernel());
    // If it fails, the other side says why and starts nothing.
    let watch = move || {
        socket
            .admit(rules)
            .map(|(listener, _pinned)| supervisor.run(listener))
    };
    thread::Builder::new()
        .name("receipt-sandbox".into())
        .spawn(watch)?;
    Ok(command)
}
