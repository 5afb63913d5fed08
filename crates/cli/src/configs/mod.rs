//! Hosts' config files: finding them, and putting their servers behind `wrap` and back.

mod binary;
mod document;
mod edit;
mod flags;
mod hosts;
mod install;
mod json;
mod launch;
mod memory;
mod names;
mod places;
mod portable;
mod server;
mod subject;
mod survey;
mod toml;
mod uninstall;
mod url;
mod variables;
mod wrapping;

use std::{
    fmt, fs,
    io::{self, Write},
    path::{self, Path, PathBuf},
};

use document::Document;
pub(crate) use flags::Flags;
pub(crate) use hosts::{Host, NETWORK_VARIABLES};
pub(crate) use install::{Request, Wrapper};
pub(crate) use launch::Launch;
use mcp_receipt_host::Home;
use mcp_receipt_platform::{RealPath, copy_access, put_in_place};
use memory::Record;
use places::Place;
pub(crate) use places::discover;
pub(crate) use portable::HOME_VARIABLES;
use serde::Serialize;
use server::Server;
pub(crate) use survey::{Trial, url_of};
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
    /// Some server stays otherwise than was asked, and only the user can mend that.
    pub(crate) falls_short: bool,
    place: Place,
    /// Git shares it. Only `install` finds that out.
    is_shared: bool,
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

impl Config {
    pub(crate) fn read(home: &Home, path: &Path) -> Result<Self, Failure> {
        let unusable = |why: String| {
            Failure::Usage(format!(
                "can't use {}: {why}; it is left alone",
                path.display()
            ))
        };
        // Through links, so that one into a folder of dotfiles stays a link.
        let real = path
            .real_path()
            .map_err(|error| unusable(error.to_string()))?;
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
            place: Place::of(path),
            is_shared: false,
            record,
        })
    }

    /// Replaces the file all at once, and returns where its old text is kept.
    pub(crate) fn write(&mut self, home: &Home, is_install: bool) -> Result<PathBuf, Failure> {
        let unwritten = |error: io::Error| {
            Failure::Usage(format!(
                "can't write {}: {error}; it is left alone",
                self.path.display()
            ))
        };
        let real = self.path.real_path().map_err(unwritten)?;
        let backup = memory::back_up(home, &real, &self.before)?;
        if is_install {
            self.record.note_step(&backup, &self.after);
            memory::save(&Record::file(home, &real), &self.record)?;
        }
        replace(&real, &self.before, &self.after).map_err(unwritten)?;
        memory::save(&Record::file(home, &real), &self.record).map(|()| backup)
    }

    fn servers(&self) -> Result<Vec<Server>, Failure> {
        Ok(Server::all(&self.document()?.value(), &self.path))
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

/// The configs that were `named`, or else all that are found.
pub(crate) fn named_or_all(named: &[PathBuf]) -> Result<Vec<PathBuf>, Failure> {
    let paths = if named.is_empty() {
        discover()
    } else {
        named.to_vec()
    };
    if paths.is_empty() {
        return Err(Failure::Usage(
            "found no host's config; name one with --config".to_owned(),
        ));
    }
    Ok(paths)
}

fn replace(path: &Path, before: &str, after: &str) -> io::Result<()> {
    let mut staged = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    if path.metadata()?.permissions().readonly() {
        return Err(io::Error::other("it is read-only"));
    }
    copy_access(path, &staged)?;
    staged.write_all(after.as_bytes())?;
    staged.as_file().sync_all()?;
    if fs::read_to_string(path)? != before {
        return Err(io::Error::other(
            "its host changed it meanwhile, so try again",
        ));
    }
    put_in_place(staged.into_temp_path(), path)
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
