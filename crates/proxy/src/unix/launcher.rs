//! Copies of this program that start the server for the proxy.

use std::{
    env,
    ffi::OsStr,
    io,
    process::{self, Command},
};

use crate::say;

/// The command that runs this program with `arguments` and then the words of `server`, in the
/// server's environment and folder.
pub(super) fn command(arguments: &[&str], server: &Command) -> io::Result<Command> {
    let mut launcher = Command::new(env::current_exe()?);
    launcher
        .args(arguments)
        .arg(server.get_program())
        .args(server.get_args());
    for (name, value) in server.get_envs() {
        match value {
            Some(value) => launcher.env(name, value),
            None => launcher.env_remove(name),
        };
    }
    if let Some(folder) = server.get_current_dir() {
        launcher.current_dir(folder);
    }
    Ok(launcher)
}

/// Says why `program` didn't start, and exits as shells do.
pub(super) fn fail(program: &OsStr, error: &io::Error) -> ! {
    say(&format!(
        "mcp-receipt: can't start {}: {error}",
        program.display()
    ));
    process::exit(match error.kind() {
        io::ErrorKind::NotFound => 127,
        _ => 126,
    })
}
