pub(crate) mod approve;
pub(crate) mod archive;
pub(crate) mod audit;
pub(crate) mod bundle;
pub(crate) mod checkpoint;
pub(crate) mod digest;
pub(crate) mod doctor;
pub(crate) mod drift;
pub(crate) mod erase;
pub(crate) mod export;
mod filter;
pub(crate) mod grant;
pub(crate) mod install;
pub(crate) mod inventory;
pub(crate) mod key;
mod listing;
pub(crate) mod lock;
pub(crate) mod login;
pub(crate) mod prove;
pub(crate) mod push;
mod recording;
pub(crate) mod recover;
pub(crate) mod reject;
pub(crate) mod replay;
pub(crate) mod report;
pub(crate) mod review;
pub(crate) mod rollback;
mod series;
pub(crate) mod serve;
pub(crate) mod show;
mod sources;
pub(crate) mod status;
mod stories;
pub(crate) mod taint;
mod together;
mod trust;
pub(crate) mod update;
pub(crate) mod verify;
pub(crate) mod witness;
pub(crate) mod wrap;

use std::{
    env,
    path::{Path, PathBuf},
};

use mcp_receipt_host::{Error, Home, Log, SyncMode};

use crate::output::Failure;

/// The home, and the log that was named or else the home's own.
fn home_and_log(log: Option<&Path>) -> Result<(Home, PathBuf), Error> {
    let home = Home::from_env()?;
    let log = log.map_or_else(|| home.default_log(), Path::to_owned);
    Ok((home, log))
}

/// The same, with that log open for writing. It must exist.
fn open_existing(log: Option<&Path>) -> Result<(Home, Log), Failure> {
    let (home, path) = home_and_log(log)?;
    if !path.exists() {
        return Err(Failure::Usage(format!(
            "there is no log at {}; name one with --log",
            path.display()
        )));
    }
    let log = home.open(&path, SyncMode::Always)?;
    Ok((home, log))
}

/// The server that a decision is about.
#[derive(clap::Args)]
struct ServerInLog {
    /// The server's name
    name: String,
    /// The log [default: log.cbor in the home folder]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
}

impl ServerInLog {
    /// The home, and the log, which must exist.
    fn open(&self) -> Result<(Home, Log), Failure> {
        open_existing(self.log.as_deref())
    }
}

/// Who acts, and why.
#[derive(clap::Args)]
struct Attribution {
    /// Why, for the record
    #[arg(long)]
    reason: Option<String>,
    /// Who does this, for the record [default: your user name]
    #[arg(long, value_name = "WHO")]
    by: Option<String>,
}

impl Attribution {
    fn by(&self) -> String {
        let user = || {
            ["USER", "LOGNAME", "USERNAME"]
                .into_iter()
                .find_map(|name| env::var(name).ok())
        };
        self.by
            .clone()
            .or_else(user)
            .unwrap_or_else(|| "unknown".to_owned())
    }
}
