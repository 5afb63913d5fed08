//! A bundle is of one log, so a period that reaches into archives takes several.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use mcp_receipt_core::Period;
use mcp_receipt_host::Home;

/// One log, and the file to write on it.
pub(super) struct Part {
    pub(super) log: PathBuf,
    pub(super) out: PathBuf,
}

/// Oldest first. The last gets `out`, and each earlier one a file beside that.
pub(super) fn parts(home: &Home, log: &Path, period: Period, out: &Path) -> (Vec<Part>, Part) {
    let mut logs = home.logs_of_period(log, period);
    let last = logs.pop().unwrap_or_else(|| log.to_owned());
    let part = |log: PathBuf| Part {
        out: beside(out, &log),
        log,
    };
    let last = Part {
        log: last,
        out: out.to_owned(),
    };
    (logs.into_iter().map(part).collect(), last)
}

/// Such as `march.log.archive-0001.bundle` for `march.bundle`.
fn beside(out: &Path, archive: &Path) -> PathBuf {
    let archive = archive.file_name().unwrap_or_default().to_string_lossy();
    let mut extension = OsString::from(archive.strip_suffix(".cbor").unwrap_or(&archive));
    if let Some(own) = out.extension() {
        extension.push(".");
        extension.push(own);
    }
    out.with_extension(extension)
}
