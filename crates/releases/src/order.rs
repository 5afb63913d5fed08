//! What a launcher was asked for, kept so that it can be asked for again without the host.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use mcp_receipt_identity::{Options, PackageCommand, Registry, Spec};
use mcp_receipt_platform::variable_name;
use serde::{Deserialize, Serialize};

use crate::{frozen::Frozen, pattern};

/// What stands in for a secret among a server's arguments.
const WITHHELD: &str = "withheld";

/// All that is needed to fetch a server's newest release, and to try it without its secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// What is fetched.
    pub spec: Spec,
    /// The server's arguments, without those that look like secrets.
    pub arguments: Vec<String>,
    /// The names of its variables that look like secrets.
    pub secrets: Vec<String>,
    pub(crate) manager: PathBuf,
    pub(crate) folder: PathBuf,
    /// The variables that steer a package manager. A timer has none of the host's.
    variables: BTreeMap<String, String>,
    /// What is left out of the digest.
    pub(crate) exclude: Vec<String>,
}

/// Which release to look for, and for how long.
#[derive(Clone, Copy, Debug)]
pub struct Aim<'a> {
    /// Which release.
    pub target: Target<'a>,
    /// The interpreter to stay with, as long as it is there and will do.
    pub python: Option<&'a Path>,
    /// How long the package manager gets to resolve. Downloads get longer.
    pub limit: Duration,
}

impl<'a> Aim<'a> {
    /// The [`limit`](Self::limit) where nobody is in a hurry.
    pub const USUAL_LIMIT: Duration = Duration::from_secs(120);

    /// With any interpreter, and within the usual limit.
    pub fn at(target: Target<'a>) -> Self {
        Self {
            target,
            python: None,
            limit: Self::USUAL_LIMIT,
        }
    }
}

/// Which release to look for. Times are in microseconds since 1970.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    /// The one that the launcher would take.
    Usual,
    /// The newest, by a registry that answers now.
    Newest,
    /// The same among those that were wholly published by this time.
    PublishedBy(u64),
    /// The one that a lock names.
    Frozen(&'a Frozen),
    /// One that was installed before.
    Earlier {
        /// Each package's name and version.
        versions: &'a [(String, String)],
        /// When it was installed.
        time: u64,
        /// What is left of it, with npm's lockfile.
        remains: Option<&'a Path>,
    },
}

impl Order {
    /// The order in `command`, whose digest leaves out `exclude`.
    pub fn of(command: &PackageCommand, exclude: &[String]) -> Self {
        let mut variables = BTreeMap::new();
        let mut secrets = Vec::new();
        for (name, value) in &command.environment {
            let name = name.to_string_lossy().into_owned();
            if steers_a_manager(&name) {
                variables.insert(name, value.to_string_lossy().into_owned());
            } else if names_a_secret(&name) {
                secrets.push(name);
            }
        }
        Self {
            spec: command.spec.clone(),
            arguments: without_secrets(&command.arguments),
            secrets,
            manager: command.manager.clone(),
            folder: command.folder.clone(),
            variables,
            exclude: exclude.to_vec(),
        }
    }

    /// Whether its launcher could run code of a release just by installing it. Pulling an image runs none.
    pub fn runs_code_to_install(&self) -> bool {
        self.spec.registry != Registry::Image
    }

    /// Whether its variable of this name is true, as uv reads one.
    pub(crate) fn is_set(&self, name: &str) -> bool {
        let value = self.variables.get(name);
        value.is_some_and(|value| pattern!("^(?i:1|y|yes|t|true|on)$").is_match(value.as_bytes()))
    }

    /// How to identify a copy by itself, apart from whatever else a session loads.
    pub fn options(&self) -> Options {
        let path = self.variables.get("PATH").map(OsString::from);
        let own = env::vars_os().map(|(name, value)| (variable_name(name), value));
        let mut environment = BTreeMap::from_iter(own.filter(|(name, _)| {
            !pattern!("^(?:NODE_|PYTHON|LD_(?:PRELOAD|AUDIT)|DYLD_)")
                .is_match(name.as_encoded_bytes())
        }));
        environment.extend(path.map(|path| ("PATH".into(), path)));
        let mut options = Options::default();
        options.exclude.clone_from(&self.exclude);
        options.folder = Some(self.folder_or_any());
        options.environment = Some(environment);
        options
    }

    /// Its package manager, to run in `folder`.
    pub(crate) fn manager_in(&self, folder: &Path) -> Command {
        // An upgrade may have moved it.
        let program = match self.manager.file_name() {
            Some(name) if !self.manager.exists() => name,
            _ => self.manager.as_os_str(),
        };
        let mut command = mcp_receipt_identity::command_for(program.as_ref());
        for (name, _) in env::vars_os() {
            let mut remembered = self.variables.keys();
            if remembered.any(|own| name.eq_ignore_ascii_case(own)) {
                command.env_remove(name);
            }
        }
        command.envs(&self.variables).current_dir(folder);
        command
    }

    pub(crate) fn folder_or_any(&self) -> PathBuf {
        if self.folder.is_dir() {
            self.folder.clone()
        } else {
            env::temp_dir()
        }
    }
}

impl Aim<'_> {
    pub(crate) fn download_limit(&self) -> Duration {
        const LEAST: Duration = Duration::from_secs(60);
        LEAST.max(self.limit * 5)
    }
}

/// As npm and uv both take a time.
pub(crate) fn timestamp(micros: u64) -> String {
    let time = jiff::Timestamp::from_microsecond(micros.cast_signed());
    time.unwrap_or_default().to_string()
}

fn steers_a_manager(name: &str) -> bool {
    // An outer `npm run` or `npx` sets these for its own command.
    let is_outer =
        pattern!(r"(?i)^npm_config_(?:call|package|yes|local_prefix|user_agent|npm_version)$");
    let steers = pattern!(
        r"(?i)^(?:npm_config_.*|UV_.*|PATH|(?:https?|all|no)_proxy|SSL_CERT_(?:FILE|DIR)|NODE_EXTRA_CA_CERTS|(?:DOCKER|CONTAINERS?)_.*)$"
    );
    steers.is_match(name.as_bytes()) && !is_outer.is_match(name.as_bytes())
}

fn names_a_secret(name: &str) -> bool {
    pattern!(r"(?i)key|token|secret|passw|credential|bearer|authoriz|header|dsn")
        .is_match(name.as_bytes())
}

fn without_secrets(arguments: &[OsString]) -> Vec<String> {
    let mut kept = Vec::new();
    let mut secret_follows = false;
    for argument in arguments {
        let argument = argument.to_string_lossy();
        kept.push(if secret_follows && !argument.starts_with('-') {
            WITHHELD.to_owned()
        } else {
            without_secret(&argument)
        });
        secret_follows =
            argument.starts_with('-') && !argument.contains('=') && names_a_secret(&argument);
    }
    kept
}

fn without_secret(argument: &str) -> String {
    if let Some((name, _)) = argument.split_once(['=', ':'])
        && names_a_secret(name)
    {
        return format!("{}{WITHHELD}", &argument[..=name.len()]);
    }
    let login = pattern!(r"//[^/@\s]+@").replace_all(argument.as_bytes(), b"//withheld@");
    let query = pattern!(r"(://[^?\s]*)\?\S+").replace_all(&login, b"$1");
    // A long run of letters and digits is seldom anything else. A path's own may be a folder's name.
    let is_path = Path::new(argument).exists();
    let tokens =
        pattern!(r"[A-Za-z0-9_]{20,}").replace_all(&query, |run: &regex::bytes::Captures<'_>| {
            if !is_path && run[0].iter().any(u8::is_ascii_digit) {
                WITHHELD.as_bytes().to_vec()
            } else {
                run[0].to_vec()
            }
        });
    String::from_utf8_lossy(&tokens).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_looks_like_a_secret_is_not_kept() {
        let given = "--api-key abc --read-only --token=abc postgres://u:p@db/x?password=p \
            ghp_0123456789abcdefghij /srv/notes --tools=all";
        let given = Vec::from_iter(given.split_whitespace().map(OsString::from));
        assert_eq!(
            without_secrets(&given).join(" "),
            "--api-key withheld --read-only --token=withheld postgres://withheld@db/x \
             withheld /srv/notes --tools=all"
        );
    }
}
