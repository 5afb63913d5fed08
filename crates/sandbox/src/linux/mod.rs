mod calls;
mod dns;
mod entry;
mod environment;
mod files;
mod filter;
mod kernel;
mod names;
mod network;
mod process;
mod rights;
mod supervisor;

use std::{io, process::Command, thread};

pub(crate) use entry::init;
use mcp_receipt_core::body::Enclosure;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};

use crate::{Plan, Witness};

/// From Linux 6.2. Before that, a file that can't be written can still be truncated.
const LEAST_LANDLOCK: u32 = 3;
const LANDLOCK_WITH_SIGNALS: u32 = 6;

pub(crate) fn check(confines: bool) -> Result<Enclosure, String> {
    let attempt =
        thread::Builder::new().spawn(|| kernel::install(&filter::allowing_all()).map(drop));
    attempt
        .and_then(|thread| thread.join().unwrap_or(Err(io::ErrorKind::Other.into())))
        .map_err(|error| {
            format!("seccomp's user notification, as of Linux 5.19, is missing or in use ({error})")
        })?;
    let own = pidfd_open(getpid(), PidfdFlags::empty());
    own.and_then(|own| {
        pidfd_getfd(
            &own,
            std::os::fd::AsRawFd::as_raw_fd(&own),
            PidfdGetfdFlags::empty(),
        )
    })
    .map_err(|error| format!("pidfd_getfd is not allowed ({error})"))?;
    let mut enclosure = Enclosure {
        by: "seccomp".to_owned(),
        observed: true,
        ..Enclosure::default()
    };
    if confines {
        let version = kernel::landlock_version();
        if version < LEAST_LANDLOCK {
            return Err(format!(
                "that needs Landlock {LEAST_LANDLOCK}, as of Linux 6.2, and this kernel has {version}"
            ));
        }
        enclosure.by += &format!(", landlock {version}");
        enclosure.enforced = ["folders", "hosts", "programs", "variables"]
            .map(str::to_owned)
            .into();
        enclosure
            .enforced
            .extend((version >= LANDLOCK_WITH_SIGNALS).then(|| "signals".to_owned()));
    }
    Ok(enclosure)
}

pub(crate) fn enclose(server: &Command, plan: &Plan, witness: Witness) -> io::Result<Command> {
    let (rights, door) = (rights::Rights::of(server, plan)?, entry::Door::open()?);
    let mut command = door.command(server)?;
    environment::set(&mut command, server, plan);
    let rules = plan.reach.is_some().then(|| rights.for_kernel());
    let supervisor = supervisor::Supervisor::new(server, plan, rights, witness);
    // If it fails, the other side says why and starts nothing.
    let watch = move || door.admit(rules).map(|listener| supervisor.run(listener));
    thread::Builder::new()
        .name("receipt-sandbox".into())
        .spawn(watch)?;
    Ok(command)
}
