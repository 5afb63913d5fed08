pub(crate) mod approve;
pub(crate) mod checkpoint;
pub(crate) mod digest;
pub(crate) mod drift;
pub(crate) mod key;
pub(crate) mod recover;
pub(crate) mod show;
pub(crate) mod verify;
pub(crate) mod wrap;

use std::path::{Path, PathBuf};

use mcp_receipt_host::{Error, Home};

/// The home, and the log that was named or else the home's own.
fn home_and_log(log: Option<&Path>) -> Result<(Home, PathBuf), Error> {
    let home = Home::from_env()?;
    let log = log.map_or_else(|| home.default_log(), Path::to_owned);
    Ok((home, log))
}

/// The logs that were named, or else the home's own.
fn logs_or_default(home: &Home, logs: &[PathBuf]) -> Vec<PathBuf> {
    if logs.is_empty() { vec![home.default_log()] } else { logs.to_vec() }
}
