//! One OSV record, as far as matching needs it.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer};

use crate::{
    Ecosystem,
    range::{self, Range, Undecided},
};

/// Only the packages that a record names. Most records need no closer look.
#[derive(Deserialize)]
pub(crate) struct Outline<'a> {
    /// It tells a record from other JSON.
    #[serde(borrow, rename = "id")]
    _id: Cow<'a, str>,
    #[serde(borrow)]
    affected: Option<Vec<AffectedOutline<'a>>>,
}

#[derive(Deserialize)]
struct AffectedOutline<'a> {
    #[serde(borrow)]
    package: Option<PackageOutline<'a>>,
}

#[derive(Deserialize)]
struct PackageOutline<'a> {
    #[serde(borrow)]
    ecosystem: Cow<'a, str>,
    #[serde(borrow)]
    name: Cow<'a, str>,
}

/// An OSV record. Its text is untrusted.
#[derive(Debug, Deserialize)]
pub struct Advisory {
    /// Such as `GHSA-6xpm-ggf7-wc3p`.
    pub id: String,
    /// Its IDs in other databases.
    #[serde(default, deserialize_with = "or_default")]
    pub aliases: Vec<String>,
    /// One line; it may be empty.
    #[serde(default, deserialize_with = "or_default")]
    pub summary: String,
    modified: Option<String>,
    withdrawn: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    affected: Vec<Affected>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Affected {
    package: Option<PackageName>,
    #[serde(default, deserialize_with = "or_default")]
    versions: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    ranges: Vec<Range>,
}

#[derive(Debug, Deserialize)]
struct PackageName {
    ecosystem: String,
    name: String,
}

/// A package's ecosystem and its normalized name.
pub(crate) type Key = (Ecosystem, String);

pub(crate) fn key(ecosystem: Ecosystem, name: &str) -> Key {
    (ecosystem, ecosystem.normalize(name).into_owned())
}

impl Outline<'_> {
    pub(crate) fn packages(&self) -> impl Iterator<Item = Key> {
        let affected = self.affected.iter().flatten();
        affected
            .flat_map(|affected| &affected.package)
            .filter_map(|package| Some(key(Ecosystem::named(&package.ecosystem)?, &package.name)))
    }
}

impl Advisory {
    pub(crate) fn modified(&self) -> Option<Timestamp> {
        self.modified.as_ref()?.parse().ok()
    }

    /// A time that can't be read withdraws nothing.
    pub(crate) fn is_withdrawn(&self, now: Timestamp) -> bool {
        let time = self
            .withdrawn
            .as_ref()
            .map(|time| time.parse::<Timestamp>());
        matches!(time, Some(Ok(time)) if time <= now)
    }

    pub(crate) fn packages(&self) -> impl Iterator<Item = Key> {
        self.affected.iter().filter_map(Affected::key)
    }

    pub(crate) fn affects(&self, package: &Key, version: &str) -> Result<bool, Undecided> {
        if version.is_empty() {
            return Err(Undecided::NoVersion);
        }
        let entries = self.entries_of(package);
        any(entries.map(|affected| affected.includes(package.0, version)))
    }

    /// The earliest version after `version` that it says has a fix.
    pub(crate) fn next_fix(&self, package: &Key, version: &str) -> Option<&str> {
        let scheme = package.0.scheme();
        let version = scheme.parse(version)?;
        let ranges = self.entries_of(package).flat_map(Affected::version_ranges);
        let fixes = ranges
            .flat_map(Range::fixes)
            .filter_map(|text| Some((scheme.parse(text)?, text)));
        let (_, text) = fixes.filter(|(fix, _)| *fix > version).min()?;
        Some(text)
    }

    fn entries_of(&self, package: &Key) -> impl Iterator<Item = &Affected> {
        self.affected
            .iter()
            .filter(move |affected| affected.key().as_ref() == Some(package))
    }
}

impl Affected {
    fn key(&self) -> Option<Key> {
        let package = self.package.as_ref()?;
        Some(key(Ecosystem::named(&package.ecosystem)?, &package.name))
    }

    fn version_ranges(&self) -> impl Iterator<Item = &Range> {
        self.ranges.iter().filter(|range| range.is_of_versions())
    }

    fn includes(&self, ecosystem: Ecosystem, version: &str) -> Result<bool, Undecided> {
        if self.versions.is_empty() && self.version_ranges().next().is_none() {
            return Err(Undecided::NoVersions);
        }
        let ranges = self.version_ranges();
        let in_ranges = ranges.map(|range| range.includes(ecosystem, version));
        any(in_ranges.chain([self.lists(ecosystem, version)]))
    }

    /// A version that can't be parsed may be another spelling of a listed one.
    fn lists(&self, ecosystem: Ecosystem, version: &str) -> Result<bool, Undecided> {
        let mut listed = self.versions.iter();
        if listed.any(|listed| ecosystem.is_release(version, listed)) {
            return Ok(true);
        }
        range::parse(ecosystem.scheme(), version).map(|_| false)
    }
}

/// One yes decides. Without one, a doubt outweighs every no.
fn any(answers: impl Iterator<Item = Result<bool, Undecided>>) -> Result<bool, Undecided> {
    let mut so_far = Ok(false);
    for answer in answers {
        if answer == Ok(true) {
            return answer;
        }
        so_far = so_far.and(answer);
    }
    so_far
}

/// The schema allows `null` for most lists.
fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Default + Deserialize<'de>,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
