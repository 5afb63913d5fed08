//! The names that servers are followed by. One server has one name in however many hosts, or code
//! that is blocked under one could be the baseline of another. Two servers never share one.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use mcp_receipt_core::Hash;
use mcp_receipt_host::Home;
use serde::{Deserialize, Serialize};

use super::{memory, subject::Subject};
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
    pub(super) project: Option<PathBuf>,
    /// Its command's words, or its URL.
    pub(super) target: Vec<String>,
    /// The keys and names of the other entries in its list, which are other servers.
    pub(super) neighbours: Vec<String>,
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
    pub(super) fn find(&self, key: &str, subject: Subject) -> Option<&str> {
        let mut given = self.given.iter();
        let same = given.find(|own| own.key == key && own.subject.code == subject.code)?;
        Some(&same.name)
    }

    /// The name that the same server has elsewhere, or else one that is free.
    pub(super) fn choose(&self, entry: &Candidate<'_>) -> String {
        let mut given = self.given.iter();
        let under_another_key = given
            .find(|own| own.subject == entry.subject && !entry.neighbours.contains(&own.name))
            .map(|own| own.name.as_str());
        match self.find(entry.key, entry.subject).or(under_another_key) {
            Some(name) => name.to_owned(),
            None => self.first_free(entry),
        }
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

impl Candidate<'_> {
    fn spelling(&self) -> Hash {
        Hash::of(format!("{:?} {:?}", self.project, self.target).as_bytes())
    }
}
