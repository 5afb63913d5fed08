//! The records that name some packages, and which of them match a version.

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
};

use jiff::Timestamp;

use crate::{
    Advisory, Ecosystem, Undecided,
    record::{Key, key},
    scan::{Scanner, Unreadable},
};

/// Why there is nothing to match against. That must not pass for "no match".
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing there looks like a record.
    #[error("{} holds no OSV record; name a folder of .json records, or OSV's all.zip", .0.display())]
    Empty(PathBuf),
    /// No record could be read. This is the first file that failed.
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
}

/// One version of a package.
#[derive(Clone, Copy, Debug)]
pub struct Package<'a> {
    /// Where it comes from.
    pub ecosystem: Ecosystem,
    /// In any spelling.
    pub name: &'a str,
    /// Empty if it is not known.
    pub version: &'a str,
}

/// A record that affects a package's version, or may.
#[derive(Clone, Debug)]
pub struct Match<'a> {
    /// The record.
    pub advisory: &'a Advisory,
    /// The ecosystem in which it names the package.
    pub ecosystem: Ecosystem,
    /// The next version that it says has a fix.
    pub fixed: Option<&'a str>,
    /// Why it is not certain, if it isn't.
    pub undecided: Option<Undecided>,
}

/// The records in force that name some packages.
#[derive(Debug)]
pub struct Database {
    /// How many records were read, whichever packages they name.
    pub records: u64,
    /// The ecosystems that any of them is about.
    pub ecosystems: BTreeSet<Ecosystem>,
    /// By path.
    pub unreadable: Vec<Unreadable>,
    /// By ID.
    advisories: Vec<Advisory>,
    by_package: HashMap<Key, BTreeSet<usize>>,
}

impl Database {
    /// Reads a folder at any depth, a zip archive or one record, for these packages alone.
    pub fn load<'a>(
        path: &Path,
        packages: impl IntoIterator<Item = Package<'a>>,
    ) -> Result<Self, Error> {
        let wanted = packages.into_iter().map(Package::key).collect();
        let mut scan = Scanner { wanted }.scan(path);
        scan.unreadable
            .sort_by(|one, other| one.path.cmp(&other.path));
        if scan.records == 0 {
            let first = scan.unreadable.into_iter().next();
            return Err(first.map_or_else(|| Error::Empty(path.to_owned()), Error::from));
        }
        let advisories = in_force(scan.kept);
        Ok(Self {
            records: scan.records,
            ecosystems: scan.ecosystems,
            unreadable: scan.unreadable,
            by_package: index(&advisories),
            advisories,
        })
    }

    /// One for each ID, in their order. `package` must be among those that it was loaded for.
    pub fn matches(&self, package: Package<'_>) -> Vec<Match<'_>> {
        let key = package.key();
        let mut matches = Vec::new();
        for index in self.by_package.get(&key).into_iter().flatten() {
            let advisory = &self.advisories[*index];
            let answer = advisory.affects(&key, package.version);
            if answer != Ok(false) {
                matches.push(Match {
                    advisory,
                    ecosystem: package.ecosystem,
                    fixed: advisory.next_fix(&key, package.version),
                    undecided: answer.err(),
                });
            }
        }
        // Of the copies of a record, one that is certain stays.
        matches.sort_by_key(|found| (&found.advisory.id, found.undecided.is_some()));
        matches.dedup_by_key(|found| &found.advisory.id);
        matches
    }
}

impl Package<'_> {
    fn key(self) -> Key {
        key(self.ecosystem, self.name)
    }
}

/// Leaves out what is withdrawn, and each copy of a record that a later copy replaces.
fn in_force(mut advisories: Vec<Advisory>) -> Vec<Advisory> {
    let mut latest: HashMap<String, Option<Timestamp>> = HashMap::new();
    for advisory in &advisories {
        let time = latest.entry(advisory.id.clone()).or_default();
        *time = advisory.modified().max(*time);
    }
    let now = Timestamp::now();
    advisories.retain(|advisory| {
        let is_replaced = advisory
            .modified()
            .is_some_and(|time| Some(time) < latest[&advisory.id]);
        !is_replaced && !advisory.is_withdrawn(now)
    });
    advisories.sort_by(|one, other| one.id.cmp(&other.id));
    advisories
}

fn index(advisories: &[Advisory]) -> HashMap<Key, BTreeSet<usize>> {
    let mut by_package: HashMap<Key, BTreeSet<usize>> = HashMap::new();
    for (index, advisory) in advisories.iter().enumerate() {
        for package in advisory.packages() {
            by_package.entry(package).or_default().insert(index);
        }
    }
    by_package
}
