//! How a host would start a server: its command with variables filled in, its environment, folder and time limit.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use mcp_receipt_host::IdentityOptions;
use mcp_receipt_platform::variable_name;
use serde_json::Value;

use super::{
    hosts::{Folder, Setting},
    places::{Owner, Place},
    server::Server,
    variables::{Reference, Syntax},
};

pub(crate) struct Launch {
    pub(crate) words: Vec<String>,
    pub(crate) environment: BTreeMap<OsString, OsString>,
    pub(crate) folder: PathBuf,
    pub(crate) limit: Duration,
    /// What to change for a longer limit, if the host has such a setting.
    pub(crate) limit_setting: Option<String>,
    pub(crate) gaps: Gaps,
}

/// What could not be filled in.
#[derive(Default)]
pub(crate) struct Gaps {
    /// Variables that are not set here.
    pub(crate) unset: BTreeSet<String>,
    /// What only the host can know, such as the answer to a prompt.
    pub(crate) unknown: BTreeSet<String>,
    /// Files that can't be read.
    pub(crate) unreadable: Vec<String>,
}

/// Fills in references as one server's host would, with this process's environment as the host's own.
pub(super) struct Filler<'a> {
    place: &'a Place,
    project: PathBuf,
    gaps: Gaps,
}

impl Launch {
    pub(super) fn of(server: &Server, place: &Place) -> Self {
        let mut filler = Filler::new(server, place);
        let words = server
            .command_line()
            .iter()
            .map(|word| filler.fill_path(word))
            .collect();
        let folder = match server.entry["cwd"].as_str() {
            Some(folder) => PathBuf::from(filler.fill_path(folder)),
            None => PathBuf::new(),
        };
        let environment = filler.environment(server);
        let settings = place.host.start_limit.settings;
        let chosen = settings.iter().find_map(|(setting, per_second)| {
            Duration::try_from_secs_f64(setting.value(server)? / per_second).ok()
        });
        Self {
            words,
            environment,
            folder: filler.project.join(folder),
            limit: chosen.unwrap_or(Duration::from_secs(place.host.start_limit.seconds)),
            limit_setting: settings.first().map(|(setting, _)| setting.describe()),
            gaps: filler.gaps,
        }
    }

    /// For finding its code as `wrap` would.
    pub(crate) fn coverage(&self) -> IdentityOptions {
        let mut options = IdentityOptions::default();
        options.folder = Some(self.folder.clone());
        options.environment = Some(self.environment.clone());
        options
    }
}

impl<'a> Filler<'a> {
    pub(super) fn new(server: &Server, place: &'a Place) -> Self {
        let otherwise = match place.host.folder {
            Folder::Current => env::current_dir().unwrap_or_default(),
            Folder::Root => std::path::MAIN_SEPARATOR_STR.into(),
        };
        Self {
            place,
            project: server.project(place).unwrap_or(otherwise),
            gaps: Gaps::default(),
        }
    }

    pub(super) fn fill(&mut self, text: &str) -> String {
        if text.chars().count() > self.place.host.longest_expanded {
            return text.to_owned();
        }
        let syntax = self.place.host.variables;
        syntax.expand(text, |reference| self.value_of(reference))
    }

    /// The editors also know `~`.
    fn fill_path(&mut self, text: &str) -> String {
        match (self.place.host.variables, text.strip_prefix("~/")) {
            (Syntax::Prefixed, Some(rest)) => self.fill(&format!("${{userHome}}/{rest}")),
            _ => self.fill(text),
        }
    }

    fn value_of(&mut self, reference: Reference<'_>) -> Option<String> {
        match reference {
            Reference::Variable { name, default } => {
                let value = self
                    .hosts_own(name)
                    .or(env::var(name).ok())
                    .or(default.map(str::to_owned));
                if value.is_none() {
                    self.gaps.unset.insert(name.to_owned());
                }
                value
            }
            Reference::File(path) => {
                let path = self.fill_path(path);
                let text = fs::read_to_string(&path);
                self.note_failure(path.as_ref(), text)
                    .map(|text| text.trim().to_owned())
            }
            Reference::Hosts(name) => {
                let value = self.hosts_own(name);
                if value.is_none() {
                    self.gaps.unknown.insert(name.to_owned());
                }
                value
            }
        }
    }

    fn hosts_own(&self, name: &str) -> Option<String> {
        let path = match (name, &self.place.owner) {
            ("workspaceFolder" | "workspacePath" | "CLAUDE_PROJECT_DIR", _) => self.project.clone(),
            ("workspaceFolderBasename", _) => self.project.file_name()?.into(),
            ("userHome", _) => env::home_dir()?,
            ("pathSeparator" | "/", _) => std::path::MAIN_SEPARATOR_STR.into(),
            ("CLAUDE_PLUGIN_ROOT" | "extensionPath", Owner::Plugin(root)) => root.clone(),
            _ => return None,
        };
        Some(path.to_string_lossy().into_owned())
    }

    fn environment(&mut self, server: &Server) -> BTreeMap<OsString, OsString> {
        let host = self.place.host;
        let more = host
            .key_for_more_variables()
            .and_then(|key| server.entry[key].as_array());
        let is_passed =
            |name: &str| host.passes(name) || more.into_iter().flatten().any(|own| own == name);
        let own = env::vars_os().map(|(name, value)| (variable_name(name), value));
        let mut environment = BTreeMap::from_iter(own);
        environment.retain(|name, _| is_passed(&name.to_string_lossy()));

        if let Some(file) = server.entry["envFile"].as_str() {
            environment.extend(self.read_env_file(file));
        }
        for (name, value) in server.env().as_object().into_iter().flatten() {
            let name = variable_name(name);
            match value {
                Value::Null => environment.remove(&name),
                Value::String(text) => environment.insert(name, self.fill(text).into()),
                other => environment.insert(name, other.to_string().into()),
            };
        }
        environment
    }

    fn read_env_file(&mut self, file: &str) -> Vec<(OsString, OsString)> {
        let file = self.fill_path(file);
        let path = self.project.join(file);
        let text = mcp_receipt_text::saved::text(&path);
        let text = self.note_failure(&path, text).unwrap_or_default();
        // Hosts skip a line that they can't read.
        let pairs = dotenvy::from_read_iter(text.as_bytes()).flatten();
        pairs
            .map(|(name, value)| (variable_name(name), value.into()))
            .collect()
    }

    fn note_failure<T, E>(&mut self, path: &Path, read: Result<T, E>) -> Option<T> {
        if read.is_err() {
            self.gaps.unreadable.push(path.display().to_string());
        }
        read.ok()
    }
}

impl Setting {
    fn value(self, server: &Server) -> Option<f64> {
        match self {
            Self::Key(key) => server.entry[key].as_f64(),
            Self::Variable(name) => env::var(name).ok()?.trim().parse().ok(),
        }
    }

    fn describe(self) -> String {
        match self {
            Self::Key(key) => format!("the entry's `{key}`"),
            Self::Variable(name) => format!("{name} in the host's environment"),
        }
    }
}
