//! Says what configs hold, and changes nothing: for `status`, `doctor` and `login`.

use std::path::{self, Path, PathBuf};

use mcp_receipt_host::Home;

use super::{
    Config, Outcome, State, absolute,
    flags::Flags,
    hosts::Host,
    launch::{Filler, Launch},
    names::{Candidate, Names},
    places::{Owner, discover},
    server::Server,
    url::Template,
    wrapping::Invocation,
};
use crate::output::Failure;

/// One server, as `doctor` tries it.
pub(crate) struct Trial {
    pub(crate) key: String,
    pub(crate) label: String,
    pub(crate) host: &'static Host,
    /// Its name in the log, or the one that it would get.
    pub(crate) name: String,
    /// The flags of `wrap`, filled in. None if it is not wrapped.
    pub(crate) flags: Option<Flags>,
    /// What `wrap` would run. Empty for a remote server.
    pub(crate) command: Vec<String>,
    /// It came with a project, and its config is not as `install` left it.
    pub(crate) is_a_strangers: bool,
    /// The error says why there is nothing to try.
    pub(crate) launch: Result<Launch, &'static str>,
}

impl Trial {
    /// The home folder and the log that it records in, or would.
    pub(crate) fn log(&self, home: &Home) -> (Home, PathBuf) {
        let flags = self.flags.clone().unwrap_or_default();
        let home = flags.value("--home").map_or(home.clone(), Home::at);
        let log = match (flags.value("--log"), &self.launch) {
            (Some(log), Ok(launch)) => launch.folder.join(log),
            _ => home.default_log(),
        };
        (home, log)
    }
}

impl Config {
    /// Says of each server whether it is wrapped. `checked` is the log that was verified.
    pub(crate) fn survey(&mut self, checked: &Path) -> Result<(), Failure> {
        let outcome = |server: &Server| {
            if !server.is_wrapped() {
                return Outcome::of(
                    server,
                    State::Unwrapped,
                    server.obstacle().map(str::to_owned),
                );
            }
            let note = if server.has_lost_its_binary() {
                let binary = server.command_line().swap_remove(0);
                Some(format!(
                    "it CAN'T START, since {binary} is gone; run `mcp-receipt install` again"
                ))
            } else if shows_its_url(&server.flags()) {
                Some("its command line shows a URL that may hold a secret; run `mcp-receipt install` again".to_owned())
            } else {
                note_on_other_log(&server.flags(), checked)
            };
            Outcome::wrapped(
                server,
                server.flags().value("--name").map(str::to_owned),
                note,
            )
        };
        self.outcomes = self.servers()?.iter().map(outcome).collect();
        Ok(())
    }

    /// A remote server that is not wrapped is reached through `wrap` all the same, with `scratch` as its home.
    pub(crate) fn trials(&self, home: &Home, scratch: &Path) -> Result<Vec<Trial>, Failure> {
        let names = Names::load(home)?;
        let mut stand_in = Invocation {
            binary: absolute(&std::env::current_exe()?)?,
            flags: Flags::default(),
        };
        stand_in.flags.set("--home", &absolute(scratch)?);
        let servers = self.servers()?;
        Ok(servers
            .iter()
            .map(|server| self.trial(server, &servers, &names, &stand_in))
            .collect())
    }

    fn trial(
        &self,
        server: &Server,
        all: &[Server],
        names: &Names,
        stand_in: &Invocation,
    ) -> Trial {
        let words = Launch::of(server, &self.place).words;
        let flags = server.is_wrapped().then(|| server.flags_among(&words));
        let name = flags.as_ref().and_then(|flags| flags.value("--name"));
        let name =
            name.or_else(|| names.find(&Candidate::of(server, all, &self.place, &self.record)));
        Trial {
            key: server.key().to_owned(),
            label: server.label(),
            host: self.place.host,
            name: name.unwrap_or(server.key()).to_owned(),
            command: server.own_part(&words).to_vec(),
            is_a_strangers: matches!(self.place.owner, Owner::Project(_))
                && !self.record.has_written(&self.before),
            launch: self.launch_to_try(server, stand_in),
            flags,
        }
    }

    fn launch_to_try(
        &self,
        server: &Server,
        stand_in: &Invocation,
    ) -> Result<Launch, &'static str> {
        if server.is_disabled() {
            return Err("it is disabled");
        }
        let mut flags = server.flags();
        let edits = match server.obstacle() {
            Some(why) if !server.is_wrapped() => return Err(why),
            _ if server.url().is_some() => server.wrap(stand_in.clone(), self.place.host, server).0,
            // Only `wrap` can tell whether an endpoint has changed.
            _ if flags.has("--url") && !flags.block() => {
                flags.set("--on-drift", "block");
                let binary = server.command_line().swap_remove(0);
                server
                    .rewrap(&Invocation { binary, flags })
                    .ok_or("its command can't be read")?
            }
            _ => Vec::new(),
        };
        Ok(Launch::of(&server.after(&edits), &self.place))
    }
}

fn shows_its_url(flags: &Flags) -> bool {
    let has_secret_parts = |url: &str| !Template::of(url).variables.is_empty();
    !flags.has("--url-env") && flags.value("--url").is_some_and(has_secret_parts)
}

/// Warns of a server that records in another log than the one that was `checked`.
fn note_on_other_log(flags: &Flags, checked: &Path) -> Option<String> {
    let log = match flags.value("--log") {
        Some(log) => PathBuf::from(log),
        None => Home::at(flags.value("--home")?).default_log(),
    };
    if path::absolute(checked).ok()? == log {
        return None;
    }
    Some(format!(
        "its log, {}, was NOT CHECKED; see --log",
        log.display()
    ))
}

/// The URL of the remote server that some config wraps under `name`, filled in as its host would.
pub(crate) fn url_of(home: &Home, name: &str) -> Option<String> {
    let mut configs = discover()
        .into_iter()
        .filter_map(|path| Config::read(home, &path).ok());
    configs.find_map(|config| {
        let servers = config.servers().ok()?;
        let server = servers
            .iter()
            .find(|own| own.flags().value("--name") == Some(name))?;
        Some(Filler::new(server, &config.place).fill(&server.wrapped_url()?))
    })
}
