pub(crate) mod approve;
pub(crate) mod audit;
pub(crate) mod bundle;
pub(crate) mod checkpoint;
pub(crate) mod digest;
pub(crate) mod drift;
pub(crate) mod erase;
pub(crate) mod export;
mod filter;
pub(crate) mod grant;
pub(crate) mod install;
pub(crate) mod key;
mod listing;
pub(crate) mod login;
pub(crate) mod prove;
pub(crate) mod push;
pub(crate) mod recover;
pub(crate) mod replay;
pub(crate) mod report;
pub(crate) mod serve;
pub(crate) mod show;
mod sources;
pub(crate) mod status;
mod together;
mod trust;
pub(crate) mod verify;
pub(crate) mod witness;
pub(crate) mod wrap;

use std::{
    env,
    path::{Path, PathBuf},
};

use mcp_receipt_host::{Error, Home};

/// The home, and the log that was named or else the home's own.
fn home_and_log(log: Option<&Path>) -> Result<(Home, PathBuf), Error> {
    let home = Home::from_env()?;
    let log = log.map_or_else(|| home.default_log(), Path::to_owned);
    Ok((home, log))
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
