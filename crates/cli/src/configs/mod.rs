//! Hosts' config files: finding them, and putting their servers behind `wrap` and back.

mod document;
mod hosts;
mod json;
mod memory;
mod server;
mod toml;

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use document::Document;
pub(crate) use hosts::discover;
use mcp_receipt_host::Home;
use memory::{Names, Record};
use serde::Serialize;
use server::Server;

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
    /// `wrapped`, `unwrapped` or `skipped`.
    pub(crate) state: &'static str,
    /// Its name in the log, if it is wrapped now.
    pub(crate) name: Option<String>,
    pub(crate) note: Option<String>,
}

/// What goes before each server's own command.
pub(crate) struct Wrapper {
    pub(crate) binary: String,
    pub(crate) flags: Vec<String>,
    names: Names,
}

impl Wrapper {
    pub(crate) fn new(home: &Home, flags: Vec<String>) -> Result<Self, Failure> {
        Ok(Self {
            binary: absolute(&std::env::current_exe()?)?,
            flags,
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
        Document::parse(path, &before).map_err(unusable)?;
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
        let elsewhere = |server: &Server| {
            let in_home = server
                .flag("--home")
                .map(|home| Home::at(home).default_log());
            let log = server.flag("--log").map(PathBuf::from).or(in_home)?;
            (std::path::absolute(checked).ok()? != log)
                .then(|| format!("its log, {}, was NOT CHECKED; see --log", log.display()))
        };
        let outcome = |server: Server| match server.wrapped_as() {
            Some(name) => Outcome {
                name,
                ..server.outcome("wrapped", elsewhere(&server))
            },
            None => server.outcome("unwrapped", server.obstacle(&self.path).map(str::to_owned)),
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
        for server in Server::all(&document.value())
            .into_iter()
            .filter(|server| is_wanted(server.key()))
        {
            let obstacle = match server.wrapped_as() {
                None => server.obstacle(&self.path),
                Some(_) if server.has_flags(&wrapper.flags) => Some("it is wrapped already"),
                Some(_) => {
                    self.falls_short = true;
                    Some(match server.is_guest() {
                        true => "`serve` records it, WITHOUT THESE FLAGS; add them by hand",
                        false => "it is wrapped already, WITHOUT THESE FLAGS; uninstall it first",
                    })
                }
            };
            if let Some(why) = obstacle {
                self.outcomes
                    .push(server.outcome("skipped", Some(why.to_owned())));
                continue;
            }
            let known = self
                .record
                .names
                .iter()
                .find(|(place, _)| *place == server.place);
            let name = known.map(|(_, name)| name.clone()).unwrap_or_else(|| {
                let name =
                    wrapper
                        .names
                        .assign(server.key(), server.project(&self.path), server.target());
                self.record.names.push((server.place.clone(), name.clone()));
                name
            });
            let (edits, undo) = server.wrap(wrapper, &name);
            edits
                .iter()
                .for_each(|edit| document.apply(&server.place, edit));
            let note = server.may_need_login().then(|| {
                format!(
                    "if it needs a login, run `mcp-receipt login {}`",
                    mcp_receipt_text::shell_word(&name)
                )
            });
            self.record
                .servers
                .retain(|(place, _)| *place != server.place);
            self.record.servers.push((server.place.clone(), undo));
            self.outcomes.push(Outcome {
                name: Some(name),
                ..server.outcome("wrapped", note)
            });
            self.after = document.text();
        }
        self.document().map(drop)
    }

    pub(crate) fn uninstall(&mut self, is_wanted: impl Fn(&str) -> bool) -> Result<(), Failure> {
        let mut document = self.document()?;
        let mut ours = Vec::new();
        for server in Server::all(&document.value()) {
            let at = self
                .record
                .servers
                .iter()
                .position(|(place, _)| *place == server.place);
            match at.filter(|_| !server.is_guest()) {
                _ if server.wrapped_as().is_none() || !is_wanted(server.key()) => {}
                Some(at) if server.has_outgrown(&self.record.servers[at].1) => {
                    self.falls_short = true;
                    let why =
                        "it has got variables or headers since; remove those, or edit it by hand";
                    self.outcomes
                        .push(server.outcome("skipped", Some(why.to_owned())));
                }
                Some(at) => {
                    ours.push(self.record.servers.swap_remove(at));
                    self.outcomes.push(server.outcome("unwrapped", None));
                }
                None => self.outcomes.push(server.outcome(
                    "skipped",
                    Some("`install` didn't wrap it here; edit it by hand".to_owned()),
                )),
            }
        }
        // Untouched since, it goes back byte for byte.
        let keeps_none = Server::all(&document.value()).iter().all(|server| {
            server.wrapped_as().is_none()
                || self
                    .record
                    .servers
                    .iter()
                    .all(|(place, _)| *place != server.place)
        });
        while let Some(earlier) = self.record.text_before(&self.after).filter(|_| keeps_none) {
            self.after = earlier;
            document = self.document()?;
        }
        for server in Server::all(&document.value())
            .iter()
            .filter(|server| server.wrapped_as().is_some())
        {
            if let Some((_, undo)) = ours.iter().find(|(place, _)| *place == server.place) {
                server
                    .unwrap(undo)
                    .iter()
                    .for_each(|edit| document.apply(&server.place, edit));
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
    let (old, mut staged) = (
        path.metadata()?,
        tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?,
    );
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
    let text = std::path::absolute(path)?.into_os_string().into_string();
    text.map_err(|_| {
        Failure::Usage(format!(
            "{} can't go into a config, since it is not Unicode",
            path.display()
        ))
    })
}
