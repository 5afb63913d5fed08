//! Starts a server, waits for its answer to a greeting, and ends it.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::PathBuf,
    process::{Child, Command, ExitStatus},
    thread,
    time::{Duration, Instant},
};

use crate::{
    configs::Launch,
    trial::{Client, ClientError},
};

/// A server gets this much longer than its host allows, to tell a slow one from one that hangs.
const OVERTIME: Duration = Duration::from_secs(20);
const MAX_WAIT: Duration = Duration::from_secs(120);
/// For it to end by itself once its input has.
const GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);
const STDERR_BYTES: u64 = 16 << 10;

pub(super) struct Started {
    /// How long it took, or what went wrong.
    pub(super) answer: Result<Duration, String>,
    /// Its last part.
    pub(super) stderr: String,
}

pub(super) fn find(program: &str, launch: &Launch) -> Result<PathBuf, which::Error> {
    let path = launch.environment.get(&OsString::from("PATH"));
    which::which_in(program, path, &launch.folder)
}

pub(super) fn greet(launch: &Launch) -> io::Result<Started> {
    let (from_server, servers_output) = io::pipe()?;
    let (servers_input, to_server) = io::pipe()?;
    // A file, since a process that it leaves behind would keep a pipe open.
    let stderr = tempfile::tempfile()?;
    let patience = launch.limit.saturating_add(OVERTIME).min(MAX_WAIT);
    let client = Client::new(from_server, to_server, patience)?;

    let start = Instant::now();
    let mut server = command(launch)?
        .stdin(servers_input)
        .stdout(servers_output)
        .stderr(stderr.try_clone()?)
        .spawn()?;
    let answer = client.knock().map(|()| start.elapsed());
    let status = end(&mut server)?;
    let explain = |error| match error {
        ClientError::Timeout(waited) => format!("it gave no answer within {waited:?}"),
        ClientError::ServerEnded => format!("it ended without an answer ({status})"),
        other => other.to_string(),
    };
    Ok(Started {
        answer: answer.map_err(explain),
        stderr: last_part(stderr)?,
    })
}

fn command(launch: &Launch) -> io::Result<Command> {
    let (program, arguments) = launch.words.split_first().ok_or(io::ErrorKind::NotFound)?;
    let mut command = Command::new(find(program, launch).map_err(io::Error::other)?);
    command
        .args(arguments)
        .env_clear()
        .envs(&launch.environment)
        .current_dir(&launch.folder);
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    #[cfg(windows)]
    mcp_receipt_platform::end_descendants_at_exit(true)?;
    Ok(command)
}

fn end(server: &mut Child) -> io::Result<ExitStatus> {
    let deadline = Instant::now() + GRACE;
    while Instant::now() < deadline {
        if let Some(status) = server.try_wait()? {
            return Ok(status);
        }
        thread::sleep(POLL);
    }
    // A launcher's child too. It fails only if all have just ended.
    #[cfg(unix)]
    let _ = rustix::process::kill_process_group(
        rustix::process::Pid::from_child(server),
        rustix::process::Signal::KILL,
    );
    server.kill()?;
    server.wait()
}

fn last_part(mut file: File) -> io::Result<String> {
    let length = file.metadata()?.len();
    file.seek(SeekFrom::Start(length.saturating_sub(STDERR_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(STDERR_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
