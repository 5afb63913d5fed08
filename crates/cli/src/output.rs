//! Standard output and error: colour on a terminal only, and a closed pipe is no error.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Write},
    path::Path,
    process,
};

use mcp_receipt_core::Verdict;
use mcp_receipt_host::{Error, grant};
use mcp_receipt_platform::{private_temporary, put_in_place};
use mcp_receipt_text::{saved, visible, visible_json};
use serde::Serialize;

/// Bad usage, or a file that can't be used.
pub(crate) const TROUBLE: u8 = 2;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Host(#[from] Error),
    #[error(transparent)]
    Proxy(#[from] mcp_receipt_proxy::Error),
    #[error(transparent)]
    Advisories(#[from] mcp_receipt_advisories::Error),
    #[error("can't write the output: {0}")]
    Output(#[from] io::Error),
    #[error("{0}")]
    Usage(String),
}

impl From<grant::Error> for Failure {
    fn from(error: grant::Error) -> Self {
        Self::Host(error.into())
    }
}

impl From<mcp_receipt_releases::Error> for Failure {
    fn from(error: mcp_receipt_releases::Error) -> Self {
        Self::Host(error.into())
    }
}

impl From<saved::Error> for Failure {
    fn from(error: saved::Error) -> Self {
        Self::Host(error.into())
    }
}

impl Failure {
    /// Tells the user, and returns the exit code.
    pub(crate) fn report(&self) -> u8 {
        warn(self);
        match self {
            Self::Host(Error::Damaged { .. } | Error::Diverged { .. }) => {
                Verdict::Damaged.exit_code()
            }
            _ => TROUBLE,
        }
    }
}

/// `text` must have its untrusted parts made visible already.
pub(crate) fn print(text: &str) -> Result<(), Failure> {
    let mut stdout = anstream::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Buffered standard output for a long listing. Its bytes go out as they are.
pub(crate) struct Stream {
    sink: BufWriter<io::StdoutLock<'static>>,
    keeps_on: bool,
}

impl Stream {
    /// There is no point in reading on when nobody listens, so a closed pipe ends the process.
    pub(crate) fn new() -> Self {
        Self {
            sink: BufWriter::new(io::stdout().lock()),
            keeps_on: false,
        }
    }

    /// For a command whose exit code is a verdict, which a closed pipe must not hide.
    pub(crate) fn keeping_on() -> Self {
        let mut stream = Self::new();
        stream.keeps_on = true;
        stream
    }

    pub(crate) fn put(&mut self, bytes: impl AsRef<[u8]>) {
        let written = self.sink.write_all(bytes.as_ref());
        self.stop_on(written);
    }

    pub(crate) fn send(&mut self) {
        let flushed = self.sink.flush();
        self.stop_on(flushed);
    }

    fn stop_on(&self, written: io::Result<()>) {
        match written {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                process::exit(Failure::Output(error).report().into())
            }
            Err(_) if !self.keeps_on => process::exit(0),
            _ => {}
        }
    }
}

impl Write for &mut Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.put(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.send();
    }
}

/// Writes a file whole or not at all, for its owner alone. It replaces only one of its own sort,
/// which is given as a name and the bytes that it starts with.
pub(crate) fn save<T>(
    path: &Path,
    (sort, start): (&str, &[u8]),
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let unwritten =
        |error: io::Error| Failure::Usage(format!("can't write {}: {error}", path.display()));
    if path.exists() && !is_replaceable(path, start) {
        return Err(Failure::Usage(format!(
            "{} exists and is no {sort}; name another file",
            path.display()
        )));
    }
    let folder = path
        .parent()
        .filter(|folder| !folder.as_os_str().is_empty());
    let staged = private_temporary(folder.unwrap_or(Path::new("."))).map_err(unwritten)?;
    let mut file = BufWriter::new(staged.as_file());
    let outcome = write(&mut file)?;
    file.into_inner()
        .map_err(io::IntoInnerError::into_error)
        .and_then(File::sync_all)
        .map_err(unwritten)?;
    put_in_place(staged.into_temp_path(), path).map_err(unwritten)?;
    Ok(outcome)
}

/// Whether it is a regular file that is empty or begins with `start`.
fn is_replaceable(path: &Path, start: &[u8]) -> bool {
    if !path.is_file() {
        return false;
    }
    let mut found = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(start.len() as u64).read_to_end(&mut found));
    read.is_ok() && (found.is_empty() || found == start)
}

/// Lines of untrusted text, ready to print.
pub(crate) fn lines(lines: &[impl AsRef<str>]) -> String {
    lines
        .iter()
        .map(|line| format!("{}\n", visible(line.as_ref())))
        .collect()
}

/// One line of JSON.
pub(crate) fn json(value: &impl Serialize) -> io::Result<String> {
    Ok(format!(
        "{}\n",
        visible_json(&serde_json::to_string(value)?)
    ))
}

/// Prints `value` as JSON if that was asked for, and else `text`.
pub(crate) fn print_either(
    as_json: bool,
    value: &impl Serialize,
    text: &str,
) -> Result<(), Failure> {
    if as_json {
        print(&json(value)?)
    } else {
        print(text)
    }
}

pub(crate) fn warn(message: &impl ToString) {
    // There is nowhere left to report a failure of stderr.
    let _ = io::stderr()
        .write_all(format!("mcp-receipt: {}\n", visible(&message.to_string())).as_bytes());
}
