//! The names that servers are followed by. One server has one name in however many hosts, or code
//! that is blocked under one could be the baseline of another. Two servers never share one.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use mcp_receipt_core::Hash;
use mcp_receipt_host::Home;
use serde::{Deserialize, Serialize};

use super::{
    memory::{self, Record},
    places::Place,
    server::Server,
    subject::Subject,
};
use crate::output::Failure;

pub(super) struct Names {
    /// The first is the one to use, where several are for one server.
    given: Vec<Given>,
    /// What the first release gave, each with the [`Candidate::spelling`] of its entry.
    earlier: BTreeMap<String, Hash>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Given {
    name: String,
    key: String,
    subject: Subject,
}

/// An entry that needs a name.
pub(super) struct Candidate<'a> {
    pub(super) key: &'a str,
    pub(super) subject: Subject,
    project: Option<PathBuf>,
    /// Its command's words, or its URL.
    target: Vec<String>,
    /// The names of the other entries in its list, which are other servers.
    neighbours: Vec<String>,
}

impl Names {
    pub(super) fn load(home: &Home) -> Result<Self, Failure> {
        Ok(Self {
            given: memory::load(&memory::file(home, "names"))?,
            earlier: memory::load(&memory::file(home, ""))?,
        })
    }

    pub(super) fn save(&self, home: &Home) -> Result<(), Failure> {
        memory::save(&memory::file(home, "names"), &self.given)
    }

    pub(super) fn learn(&mut self, name: &str, key: &str, subject: Subject) {
        let given = Given {
            name: name.to_owned(),
            key: key.to_owned(),
            subject,
        };
        if !self.given.contains(&given) {
            self.given.push(given);
        }
    }

    /// The name of the server with this key and this code, if it has one.
    pub(super) fn find(&self, entry: &Candidate<'_>) -> Option<&str> {
        self.name_of(entry, |own| {
            own.key == entry.key && own.subject.code == entry.subject.code
        })
    }

    /// The name that the same server has elsewhere, or else one that is free.
    pub(super) fn choose(&self, entry: &Candidate<'_>) -> String {
        let under_another_key = || self.name_of(entry, |own| own.subject == entry.subject);
        match self.find(entry).or_else(under_another_key) {
            Some(name) => name.to_owned(),
            None => self.first_free(entry),
        }
    }

    fn name_of(&self, entry: &Candidate<'_>, is_same: impl Fn(&Given) -> bool) -> Option<&str> {
        let mut given = self.given.iter();
        let same = given.find(|own| is_same(own) && !entry.neighbours.contains(&own.name))?;
        Some(&same.name)
    }

    fn first_free(&self, entry: &Candidate<'_>) -> String {
        let key = entry.key;
        let folder = entry.project.as_deref().and_then(Path::file_name);
        let in_folder = folder.map(|name| format!("{key}@{}", name.display()));
        let numbered =
            (2..).map(|number| format!("{}-{number}", in_folder.as_deref().unwrap_or(key)));
        let mut names = [key.to_owned()]
            .into_iter()
            .chain(in_folder.clone())
            .chain(numbered);
        let is_free = |name: &String| {
            self.given.iter().all(|own| own.name != *name)
                && self
                    .earlier
                    .get(name)
                    .is_none_or(|own| *own == entry.spelling())
        };
        names.find(is_free).unwrap_or_default()
    }
}

impl<'a> Candidate<'a> {
    /// `all` are the servers of its config.
    pub(super) fn of(server: &'a Server, all: &[Server], place: &Place, record: &Record) -> Self {
        let mut neighbours = Vec::new();
        for other in all.iter().filter(|other| other.is_beside(server)) {
            // One that was given another name leaves its key free.
            let name = record.name(&other.place).unwrap_or(other.key());
            neighbours.push(name.to_owned());
        }
        Self {
            key: server.key(),
            subject: Subject::of(server, place),
            project: server.project(place),
            target: server
                .url()
                .map_or_else(|| server.command_line(), |(_, url)| vec![url.to_owned()]),
            neighbours,
        }
    }

    fn spelling(&self) -> Hash {
        Hash::of(format!("{:?} {:?}", self.project, self.target).as_bytes())
    }
}
