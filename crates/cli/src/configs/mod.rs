//! Hosts' config files: finding them, and putting their servers behind `wrap` and back.

mod document;
mod edit;
mod hosts;
mod json;
mod memory;
mod portable;
mod server;
mod toml;

use std::{
    env, fmt, fs,
    io::{self, Write},
    path::{self, Path, PathBuf},
};

use document::Document;
pub(crate) use hosts::discover;
use mcp_receipt_host::{Home, Lock};
use mcp_receipt_text::shell_word;
use memory::{Names, Record};
use portable::Invocation;
use serde::Serialize;
use server::{Server, Undo};
use tempfile::NamedTempFile;

use crate::output::Failure;

/// `~/.claude.json` holds histories too, and reaches some megabytes.
const MAX_CONFIG_BYTES: u64 = 64 << 20;

/// One config file, and what is to become of it.
pub(crate) struct Config {
    pub(crate) path: PathBuf,
    pub(crate) before: String,
    pub(crate) after: String,
    pub(crate) outcomes: Vec<Outcome>,
    /// Some server stays otherwise than was asked, and only an edit or an uninstall can mend that.
    pub(crate) falls_short: bool,
    record: Record,
}

/// Programs rely on these fields.
#[derive(Serialize)]
pub(crate) struct Outcome {
    pub(crate) server: String,
    pub(crate) state: State,
    /// Its name in the log, if it is wrapped now.
    pub(crate) name: Option<String>,
    pub(crate) note: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Wrapped,
    Unwrapped,
    Skipped,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Wrapped => "wrapped",
            Self::Unwrapped => "unwrapped",
            Self::Skipped => "skipped",
        })
    }
}

impl Outcome {
    fn of(server: &Server, state: State, note: Option<String>) -> Self {
        Self {
            server: server.label(),
            state,
            name: None,
            note,
        }
    }

    fn skipped(server: &Server, why: &str) -> Self {
        Self::of(server, State::Skipped, Some(why.to_owned()))
    }

    fn wrapped(server: &Server, name: Option<String>, note: Option<String>) -> Self {
        Self {
            name,
            ..Self::of(server, State::Wrapped, note)
        }
    }
}

/// What goes before each server's own command.
pub(crate) struct Wrapper {
    pub(crate) binary: String,
    pub(crate) flags: Vec<String>,
    /// The team's lock that the flags name.
    lock: Option<Lock>,
    names: Names,
}

impl Wrapper {
    pub(crate) fn new(
        home: &Home,
        flags: Vec<String>,
        lock: Option<Lock>,
    ) -> Result<Self, Failure> {
        Ok(Self {
            binary: absolute(&env::current_exe()?)?,
            flags,
            lock,
            names: memory::load(&Names::file(home))?,
        })
    }

    pub(crate) fn remember_names(&self, home: &Home) -> Result<(), Failure> {
        memory::save(&Names::file(home), &self.names)
    }
}

impl Config {
    pub(crate) fn read(home: &Home, path: &Path) -> Result<Self, Failure> {
        let unusable = |why: String| {
            Failure::Usage(format!(
                "can't use {}: {why}; it is left alone",
                path.display()
            ))
        };
        // Through links, so that one into a folder of dotfiles stays a link.
        let real = fs::canonicalize(path).map_err(|error| unusable(error.to_string()))?;
        if real
            .metadata()
            .is_ok_and(|file| !file.is_file() || file.len() > MAX_CONFIG_BYTES)
        {
            return Err(unusable(
                "it is no regular file of at most 64 MiB".to_owned(),
            ));
        }
        let before = fs::read_to_string(&real)
            .map_err(|error| unusable(format!("{error} (hosts read only UTF-8)")))?;
        Document::parse(path, &before).map_err(|error| unusable(error.to_string()))?;
        let record = memory::load(&Record::file(home, &real))?;
        Ok(Self {
            path: path.to_owned(),
            after: before.clone(),
            before,
            outcomes: Vec::new(),
            falls_short: false,
            record,
        })
    }

    /// Says of each server whether it is wrapped.
    pub(crate) fn survey(&mut self, checked: &Path) -> Result<(), Failure> {
        let outcome = |server: Server| match server.wrapped_as() {
            Some(name) => Outcome::wrapped(&server, name, note_on_other_log(&server, checked)),
            None => {
                let obstacle = server.obstacle(&self.path).map(str::to_owned);
                Outcome::of(&server, State::Unwrapped, obstacle)
            }
        };
        self.outcomes = Server::all(&self.document()?.value())
            .into_iter()
            .map(outcome)
            .collect();
        Ok(())
    }

    pub(crate) fn install(
        &mut self,
        wrapper: &mut Wrapper,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<(), Failure> {
        let mut document = self.document()?;
        let mut invocation = Invocation {
            binary: wrapper.binary.clone(),
            flags: wrapper.flags.clone(),
        };
        if wrapper.lock.is_some() {
            invocation = invocation.for_committing(&self.path)?;
        }
        for server in Server::all(&document.value()) {
            if !is_wanted(server.key()) {
                continue;
            }
            if let Some(why) = self.reason_to_skip(&server, &invocation.flags) {
                self.outcomes.push(Outcome::skipped(&server, why));
                continue;
            }
            let name = match &wrapper.lock {
                Some(lock) => self.name_in_lock(&server, lock),
                None => Some(self.name_for(&server, &mut wrapper.names)),
            };
            match name {
                Some(name) => self.wrap(&server, &invocation, name, &mut document),
                None => {
                    self.falls_short = true;
                    let why = "the lock lacks it; start it once without --lock, and lock it";
                    self.outcomes.push(Outcome::skipped(&server, why));
                }
            }
        }
        self.document().map(drop)
    }

    /// It also notes whether skipping the server falls short of what was asked.
    fn reason_to_skip(&mut self, server: &Server, flags: &[String]) -> Option<&'static str> {
        if !server.is_wrapped() {
            return server.obstacle(&self.path);
        }
        if server.has_flags(flags) {
            return Some("it is wrapped already");
        }
        self.falls_short = true;
        Some(if server.is_guest() {
            "`serve` records it, WITHOUT THESE FLAGS; add them by hand"
        } else {
            "it is wrapped already, WITHOUT THESE FLAGS; uninstall it first"
        })
    }

    fn wrap(
        &mut self,
        server: &Server,
        invocation: &Invocation,
        name: String,
        document: &mut Document,
    ) {
        let (edits, undo) = server.wrap(&invocation.binary, &invocation.flags, &name);
        for edit in &edits {
            document.apply(&server.place, edit);
        }
        self.after = document.text();
        self.record
            .servers
            .retain(|(place, _)| *place != server.place);
        self.record.servers.push((server.place.clone(), undo));

        let note = server.may_need_login().then(|| {
            format!(
                "if it needs a login, run `mcp-receipt login {}`",
                shell_word(&name)
            )
        });
        self.outcomes
            .push(Outcome::wrapped(server, Some(name), note));
    }

    /// The name that the server was given before, or else its key, if the lock has that.
    fn name_in_lock(&self, server: &Server, lock: &Lock) -> Option<String> {
        let given = self
            .record
            .names
            .iter()
            .filter(|(place, _)| *place == server.place);
        let mut names = given.map(|(_, name)| name.as_str()).chain([server.key()]);
        let name = names.find(|name| lock.names().any(|own| own == *name));
        name.map(str::to_owned)
    }

    /// The name that the server was given before, or else a new one.
    fn name_for(&mut self, server: &Server, names: &mut Names) -> String {
        let given = &mut self.record.names;
        if let Some((_, name)) = given.iter().find(|(place, _)| *place == server.place) {
            return name.clone();
        }
        let name = names.assign(server.key(), server.project(&self.path), server.target());
        given.push((server.place.clone(), name.clone()));
        name
    }

    pub(crate) fn uninstall(&mut self, is_wanted: impl Fn(&str) -> bool) -> Result<(), Failure> {
        let servers = Server::all(&self.document()?.value());
        let wrapped: Vec<Server> = servers.into_iter().filter(Server::is_wrapped).collect();
        let mut undos = Vec::new();
        for server in &wrapped {
            if is_wanted(server.key())
                && let Some(undo) = self.take_undo(server)
            {
                undos.push(undo);
            }
        }
        let keeps_some = wrapped
            .iter()
            .any(|server| self.record.position(&server.place).is_some());
        // Untouched since, it goes back byte for byte. The last step is forgotten in any case.
        while let Some(earlier) = self.record.text_before(&self.after) {
            if keeps_some {
                break;
            }
            self.after = earlier;
            self.document()?;
        }
        self.apply_undos(&undos)
    }

    /// Takes how to unwrap a server out of the record, or notes why that server is skipped.
    fn take_undo(&mut self, server: &Server) -> Option<(Vec<String>, Undo)> {
        let at = match self.record.position(&server.place) {
            Some(at) if !server.is_guest() => at,
            _ => {
                let why = "`install` didn't wrap it here; edit it by hand";
                self.outcomes.push(Outcome::skipped(server, why));
                return None;
            }
        };
        if server.has_outgrown(&self.record.servers[at].1) {
            self.falls_short = true;
            let why = "it has got variables or headers since; remove those, or edit it by hand";
            self.outcomes.push(Outcome::skipped(server, why));
            return None;
        }
        self.outcomes
            .push(Outcome::of(server, State::Unwrapped, None));
        Some(self.record.servers.swap_remove(at))
    }

    /// Unwraps those of these servers that are still wrapped.
    fn apply_undos(&mut self, undos: &[(Vec<String>, Undo)]) -> Result<(), Failure> {
        let mut document = self.document()?;
        for server in Server::all(&document.value()) {
            if server.is_wrapped()
                && let Some((_, undo)) = undos.iter().find(|(place, _)| *place == server.place)
            {
                for edit in server.unwrap(undo) {
                    document.apply(&server.place, &edit);
                }
                self.after = document.text();
            }
        }
        self.document().map(drop)
    }

    /// Replaces the file all at once, and returns where its old text is kept.
    pub(crate) fn write(&mut self, home: &Home, is_install: bool) -> Result<PathBuf, Failure> {
        let unwritten = |error: io::Error| {
            Failure::Usage(format!(
                "can't write {}: {error}; it is left alone",
                self.path.display()
            ))
        };
        let real = fs::canonicalize(&self.path).map_err(unwritten)?;
        let backup = memory::back_up(home, &real, &self.before)?;
        if is_install {
            self.record.note_step(&backup, &self.after);
            memory::save(&Record::file(home, &real), &self.record)?;
        }
        replace(&real, &self.before, &self.after).map_err(unwritten)?;
        memory::save(&Record::file(home, &real), &self.record).map(|()| backup)
    }

    fn document(&self) -> Result<Document, Failure> {
        let garbled = |why| {
            Failure::Usage(format!(
                "can't edit {} safely: {why}; it is left alone",
                self.path.display()
            ))
        };
        Document::parse(&self.path, &self.after).map_err(garbled)
    }
}

/// Warns of a server that records in another log than the one that was `checked`.
fn note_on_other_log(server: &Server, checked: &Path) -> Option<String> {
    let log = match server.flag("--log") {
        Some(log) => PathBuf::from(log),
        None => Home::at(server.flag("--home")?).default_log(),
    };
    if path::absolute(checked).ok()? == log {
        return None;
    }
    Some(format!(
        "its log, {}, was NOT CHECKED; see --log",
        log.display()
    ))
}

/// The URL of the remote server that some config wraps under `name`.
pub(crate) fn url_of(home: &Home, name: &str) -> Option<String> {
    let documents = discover()
        .into_iter()
        .filter_map(|path| Config::read(home, &path).ok()?.document().ok());
    let mut servers = documents.flat_map(|document| Server::all(&document.value()));
    servers
        .find(|server| server.wrapped_as().flatten().as_deref() == Some(name))?
        .flag("--url")
}

fn replace(path: &Path, before: &str, after: &str) -> io::Result<()> {
    let old = path.metadata()?;
    let mut staged = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    if old.permissions().readonly() {
        return Err(io::Error::other("it is read-only"));
    }
    staged.write_all(after.as_bytes())?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        // It matters under `sudo`, and only there can it work.
        let _ = fchown(staged.as_file(), Some(old.uid()), Some(old.gid()));
    }
    staged.as_file().set_permissions(old.permissions())?;
    staged.as_file().sync_all()?;
    if fs::read_to_string(path)? != before {
        return Err(io::Error::other(
            "its host changed it meanwhile, so try again",
        ));
    }
    staged
        .persist(path)
        .map(drop)
        .map_err(|failed| failed.error)
}

/// Hosts start servers in any folder.
pub(crate) fn absolute(path: &Path) -> Result<String, Failure> {
    let text = path::absolute(path)?.into_os_string().into_string();
    text.map_err(|_| {
        Failure::Usage(format!(
            "{} can't go into a config, since it is not Unicode",
            path.display()
        ))
    })
}
