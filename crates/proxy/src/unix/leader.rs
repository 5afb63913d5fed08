//! Tells the proxy which process group is the server's, so that it can end that group and no
//! other if the guard is killed.
//!
//! A copy of this program writes its id to stdout, and then becomes the server. The guard can't
//! write it, since it learns the id only when the server may be writing already.

use std::{
    env,
    ffi::OsString,
    io::{self, Read, Write},
    os::unix::process::CommandExt,
    process::Command,
};

use rustix::process::{Pid, getpid};

use super::launcher;

const ARGUMENT: &str = "--lead-group";

/// The command that runs `server`, with its id ahead of its output.
pub(super) fn around(server: &Command) -> io::Result<Command> {
    launcher::command(&[ARGUMENT], server)
}

/// Takes the id off the server's `output`. None if the guard started nothing.
pub(super) fn read_id(output: &mut impl Read) -> Option<Pid> {
    let mut id = [0; size_of::<i32>()];
    output.read_exact(&mut id).ok()?;
    Pid::from_raw(i32::from_ne_bytes(id))
}

pub(super) fn run_if_asked() {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let [flag, program, rest @ ..] = arguments.as_slice() else {
        return;
    };
    if flag != ARGUMENT {
        return;
    }
    let error = match write_id() {
        Ok(()) => Command::new(program).args(rest).exec(),
        Err(error) => error,
    };
    launcher::fail(program, &error)
}

fn write_id() -> io::Result<()> {
    let mut stdout = io::stdout();
    stdout.write_all(&getpid().as_raw_nonzero().get().to_ne_bytes())?;
    stdout.flush()
}
