//! Standard output and error: colour on a terminal only, and a closed pipe is no error.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use mcp_receipt_core::Verdict;
use mcp_receipt_host::text::{visible, visible_json};
use serde::Serialize;

pub(crate) const GOOD: Style = AnsiColor::Green.on_default().bold();
pub(crate) const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(crate) const ADDED: Style = AnsiColor::Green.on_default();
pub(crate) const REMOVED: Style = AnsiColor::Red.on_default();
pub(crate) const LABEL: Style = Style::new().bold();

/// Bad usage, or a file that can't be used.
pub(crate) const TROUBLE: u8 = 2;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Host(#[from] mcp_receipt_host::Error),
    #[error(transparent)]
    Proxy(#[from] mcp_receipt_proxy::Error),
    #[error("can't write the output: {0}")]
    Output(#[from] io::Error),
    #[error("{0}")]
    Usage(String),
}

impl From<mcp_receipt_host::grant::Error> for Failure {
    fn from(error: mcp_receipt_host::grant::Error) -> Self {
        Self::Host(error.into())
    }
}

impl Failure {
    /// Tells the user, and returns the exit code.
    pub(crate) fn report(&self) -> u8 {
        warn(self);
        match self {
            Self::Host(mcp_receipt_host::Error::Damaged { .. }) => Verdict::Damaged.exit_code(),
            _ => TROUBLE,
        }
    }
}

/// `text` must have its untrusted parts made visible already.
pub(crate) fn print(text: &str) -> Result<(), Failure> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Lines of untrusted text, ready to print.
pub(crate) fn lines(lines: &[impl AsRef<str>]) -> String {
    lines.iter().map(|line| format!("{}\n", visible(line.as_ref()))).collect()
}

/// One line of JSON.
pub(crate) fn json(value: &impl Serialize) -> io::Result<String> {
    Ok(format!("{}\n", visible_json(&serde_json::to_string(value)?)))
}

/// Prints `value` as JSON if that was asked for, and else `text`.
pub(crate) fn print_either(
    as_json: bool,
    value: &impl Serialize,
    text: &str,
) -> Result<(), Failure> {
    if as_json { print(&json(value)?) } else { print(text) }
}

pub(crate) fn warn(message: &impl ToString) {
    // There is nowhere left to report a failure of stderr.
    let _ = io::stderr()
        .write_all(format!("mcp-receipt: {}\n", visible(&message.to_string())).as_bytes());
}
