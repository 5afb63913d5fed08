//! Runs a package manager, for a limited time and away from our own standard streams.

use std::{
    fs::File,
    io::{Read, Seek},
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use crate::error::{At, Error};

/// For what a package manager can answer by itself, or with one request.
pub(crate) const QUESTION_LIMIT: Duration = Duration::from_secs(60);

const POLL: Duration = Duration::from_millis(5);
const MAX_OUTPUT_BYTES: u64 = 16 << 20;
const QUOTED_LINES: usize = 8;
const QUOTED_CHARS: usize = 300;

/// What a command printed.
pub(crate) struct Printed {
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// Returns the command's output, if it succeeded within `limit`.
pub fn run(command: &mut Command, limit: Duration) -> Result<String, Error> {
    Ok(capture(command, limit)?.stdout)
}

/// The same, with its warnings.
pub(crate) fn capture(command: &mut Command, limit: Duration) -> Result<Printed, Error> {
    let program = name_of(command);
    // In files, since a script may leave a process behind that keeps a pipe open.
    let temporary = std::env::temp_dir();
    let stdout = tempfile::tempfile().at(&temporary)?;
    let stderr = tempfile::tempfile().at(&temporary)?;
    command
        .stdin(Stdio::null())
        .stdout(stdout.try_clone().at(&temporary)?)
        .stderr(stderr.try_clone().at(&temporary)?);
    let not_started = |error| Error::Start(program.clone(), error);
    let mut child = command.spawn().map_err(not_started)?;

    let start = Instant::now();
    let status = loop {
        if let Some(status) = child.try_wait().map_err(not_started)? {
            break status;
        }
        if start.elapsed() > limit {
            // It fails only if the process has just ended.
            let _ = child.kill().and_then(|()| child.wait());
            return Err(Error::Slow { program, limit });
        }
        thread::sleep(POLL);
    };
    let printed = Printed {
        stdout: text(stdout).at(&temporary)?,
        stderr: text(stderr).at(&temporary)?,
    };
    if !status.success() {
        let said = gist(&printed.stderr).unwrap_or(status.to_string());
        return Err(Error::Failed { program, said });
    }
    Ok(printed)
}

/// On Windows, we start npm through `node`.
fn name_of(command: &Command) -> String {
    let script = command.get_args().next().map(Path::new);
    if script.is_some_and(|script| script.ends_with("npm-cli.js")) {
        return "npm".to_owned();
    }
    let name = Path::new(command.get_program()).file_stem();
    name.unwrap_or_default().to_string_lossy().into_owned()
}

fn text(mut file: File) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The first lines that are about the failure.
fn gist(stderr: &str) -> Option<String> {
    const CHATTER: [&str; 6] = [
        "npm warn",
        "npm notice",
        "warning:",
        "Using ",
        "at ",
        "A complete log",
    ];
    let lines = stderr
        .lines()
        .map(|line| line.trim_start_matches("npm error").trim())
        .filter(|line| !line.is_empty() && !CHATTER.iter().any(|start| line.starts_with(start)))
        .map(|line| String::from_iter(line.chars().take(QUOTED_CHARS)));
    let lines = Vec::from_iter(lines.take(QUOTED_LINES));
    (!lines.is_empty()).then(|| lines.join(" / "))
}
