//! Keeps `doctor` from starting code that blocking would stop, under whichever name and in whichever log.

use std::{ffi::OsString, path::PathBuf};

use mcp_receipt_core::drift::Drift;
use mcp_receipt_host::Home;
use mcp_receipt_text::review_command;

use crate::{
    configs::{Flags, Launch, Trial},
    output::Failure,
    running::{local::LocalServer, unapproved},
};

/// Every log that some server records in, each with its home folder.
pub(crate) struct Logs {
    home: Home,
    all: Vec<(Home, PathBuf)>,
}

impl Logs {
    pub(crate) fn of(trials: &[Trial], home: &Home) -> Self {
        let mut all = vec![(home.clone(), home.default_log())];
        all.extend(trials.iter().map(|trial| trial.log(home)));
        all.sort_by(|(_, one), (_, other)| one.cmp(other));
        all.dedup_by(|(_, one), (_, other)| one == other);
        Self {
            home: home.clone(),
            all,
        }
    }

    /// Why it must not be started, if it mustn't.
    pub(super) fn objection(&self, trial: &Trial, launch: &Launch) -> Option<String> {
        // Only `wrap` can tell whether an endpoint has changed.
        if trial.command.is_empty() {
            return None;
        }
        self.ask(trial, launch)
            .unwrap_or_else(|failure| Some(failure.to_string()))
    }

    /// Its own log decides if that knows it. Otherwise any may object.
    fn ask(&self, trial: &Trial, launch: &Launch) -> Result<Option<String>, Failure> {
        let flags = trial.flags.clone().unwrap_or_default();
        let own = trial.log(&self.home);
        let is_known = trial.flags.is_some() && seen_in(&own)?.servers().contains_key(&trial.name);
        if is_known && flags.block() {
            return Ok(None);
        }
        // A server that was wrapped without a name has the one that its code gives it.
        let is_named = trial.flags.is_none() || flags.value("--name").is_some();
        let name = is_named.then_some(trial.name.as_str());
        let server = local_server(trial, launch, &flags);
        let asked = if is_known { &[own][..] } else { &self.all };
        for place @ (home, log) in asked {
            if let Some(name) = unapproved::would_block(&server, name, home, &seen_in(place)?)? {
                let named = (*log != self.home.default_log()).then_some(log.as_path());
                return Ok(Some(format!(
                    "its code is not the accepted one of `{name}`, so it was not started, though its host may start it; \
                     `install --on-drift block` stops a change, and `{}` shows it",
                    review_command(named)
                )));
            }
        }
        Ok(None)
    }
}

fn seen_in((home, log): &(Home, PathBuf)) -> Result<Drift, Failure> {
    if !log.is_file() {
        return Ok(Drift::default());
    }
    unapproved::seen_by(home, Some(log))
}

fn local_server(trial: &Trial, launch: &Launch, flags: &Flags) -> LocalServer {
    let mut coverage = launch.coverage();
    let code = flags.values(&["--code"]).into_iter();
    coverage.code = code.map(|path| launch.folder.join(path)).collect();
    let exclude = flags.values(&["--exclude"]).into_iter();
    coverage.exclude = exclude.map(str::to_owned).collect();
    LocalServer {
        command: trial.command.iter().map(OsString::from).collect(),
        coverage,
    }
}
