//! The options of a session.

use std::{collections::BTreeMap, path::PathBuf};

use mcp_receipt_host::{Approvers, Config, Error, Lock, SyncMode, format::Hash};
use serde::Deserialize;

use crate::{
    callback::{Callback, SignerKey},
    parse::wrong,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {
    command: Vec<String>,
    cwd: Option<PathBuf>,
    env: Option<BTreeMap<String, String>>,
    code: Vec<PathBuf>,
    exclude: Vec<String>,
    digest: Option<Hash>,
    url: Option<String>,
    signer: Option<SignerKey>,
    lock: Option<PathBuf>,
    approvers: Option<Vec<PathBuf>>,
    name: Option<String>,
    home: Option<PathBuf>,
    log: Option<PathBuf>,
    grant: Option<PathBuf>,
    token: Option<String>,
    #[serde(alias = "blockDrift")]
    block_drift: bool,
    #[serde(alias = "holdDrift")]
    hold_drift: bool,
    #[serde(alias = "keepPayloads")]
    keep_payloads: bool,
    unsynced: bool,
    principal: Option<String>,
    reencoded: bool,
}

impl Options {
    pub(crate) fn into_config(self, callback: &Callback) -> Result<Config, Error> {
        let needs_name = || wrong("a server that is no local command needs a name");
        let name = || self.name.as_ref().ok_or_else(needs_name);
        let mut config = match (self.command.is_empty(), self.digest, self.url) {
            (false, None, None) => Config::command(self.command),
            (true, Some(digest), None) => Config::asserted(name()?, digest),
            (true, None, Some(url)) => Config::endpoint(name()?, url),
            _ => {
                return Err(wrong(
                    "give either the server's command or its digest, or else its URL",
                ));
            }
        };
        if let Some(key) = self.signer {
            config = config.signer(key.signer(callback)?);
        }
        if let Some(file) = self.lock {
            config = config.lock(Lock::read(&file)?);
        }
        if let Some(files) = self.approvers {
            config = config.approvers(Approvers::read(&files)?);
        }
        if self.cwd.is_some() || self.env.is_some() {
            let folder = self.cwd.unwrap_or_else(|| ".".into());
            config = match self.env {
                Some(variables) => config.running_in(folder, variables),
                None => config.running_in(folder, std::env::vars_os()),
            };
        }
        config = match (self.grant, self.token) {
            (Some(_), Some(_)) => return Err(wrong("give either `grant` or `token`")),
            (Some(file), None) => config.grant(file),
            (None, Some(token)) => config.token(token),
            (None, None) => config,
        };
        config = self.code.into_iter().fold(config, Config::code);
        config = self.exclude.into_iter().fold(config, Config::exclude);
        config = self.name.into_iter().fold(config, Config::name);
        config = self.principal.into_iter().fold(config, Config::principal);
        config = self.home.into_iter().fold(config, Config::home);
        config = self.log.into_iter().fold(config, Config::log);
        if self.block_drift {
            config = config.block_drift();
        }
        if self.hold_drift {
            config = config.hold_drift();
        }
        if self.keep_payloads {
            config = config.keep_payloads();
        }
        if self.reencoded {
            config = config.reencoded();
        }
        Ok(config.sync(if self.unsynced {
            SyncMode::Never
        } else {
            SyncMode::Always
        }))
    }
}
