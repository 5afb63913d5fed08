//! Whether a version lies in a range, by "Evaluation" in the OSV schema.

use std::cmp::Ordering;

use serde::Deserialize;

use crate::{
    Ecosystem,
    version::{Scheme, Version},
};

/// Why a record that names a package doesn't say whether a version of it is affected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Undecided {
    /// The package states no version.
    #[error("its version is not known")]
    NoVersion,
    /// The package's version, or one in the record.
    #[error("the version `{0}` can't be ordered")]
    Unordered(String),
    /// The record has only commits, or nothing.
    #[error("the record gives no versions")]
    NoVersions,
    /// A range is of an unknown type, has an unknown event, or is never introduced.
    #[error("the record has a range that can't be evaluated")]
    Malformed,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Range {
    #[serde(rename = "type")]
    kind: RangeKind,
    events: Vec<Event>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum RangeKind {
    SemVer,
    Ecosystem,
    Git,
    #[serde(other)]
    Unknown,
}

/// The schema allows one of these in each.
#[derive(Debug, Deserialize)]
struct Event {
    introduced: Option<String>,
    fixed: Option<String>,
    last_affected: Option<String>,
    limit: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Change {
    Introduced,
    Fixed,
    LastAffected,
}

/// A range whose versions are parsed.
struct Timeline {
    /// Sorted by version.
    changes: Vec<(Version, Change)>,
    /// Empty if there is none, or if one is infinite.
    limits: Vec<Version>,
}

impl Range {
    /// Commits say nothing about a version without the repository.
    pub(crate) fn is_of_versions(&self) -> bool {
        self.kind != RangeKind::Git
    }

    pub(crate) fn includes(&self, ecosystem: Ecosystem, version: &str) -> Result<bool, Undecided> {
        if !self.is_well_formed() {
            return Err(Undecided::Malformed);
        }
        if self.events.iter().all(Event::is_from_the_start) {
            return Ok(true);
        }
        // Few versions on PyPI are SemVer, whatever type a record gives its range.
        if self.kind == RangeKind::SemVer
            && let Ok(is_included) = self.includes_by(Scheme::SemVer, version)
        {
            return Ok(is_included);
        }
        self.includes_by(ecosystem.scheme(), version)
    }

    /// The versions that it says have a fix.
    pub(crate) fn fixes(&self) -> impl Iterator<Item = &str> {
        self.events
            .iter()
            .filter_map(|event| event.fixed.as_deref())
    }

    fn is_well_formed(&self) -> bool {
        let is_known = |event: &Event| event.limit.is_some() || event.changes().next().is_some();
        self.kind != RangeKind::Unknown
            && self.events.iter().all(is_known)
            && self.events.iter().any(|event| event.introduced.is_some())
    }

    fn includes_by(&self, scheme: Scheme, version: &str) -> Result<bool, Undecided> {
        let version = parse(scheme, version)?;
        let timeline = self.timeline(scheme)?;
        Ok(timeline.includes(&version) || timeline.includes(&version.public()))
    }

    fn timeline(&self, scheme: Scheme) -> Result<Timeline, Undecided> {
        let mut changes = Vec::new();
        for (text, change) in self.events.iter().flat_map(Event::changes) {
            let version = match (text, change) {
                ("0", Change::Introduced) => Version::Least,
                _ => parse(scheme, text)?,
            };
            changes.push((version, change));
        }
        changes.sort_by(|one, other| one.0.cmp(&other.0));

        let limits = self.events.iter().flat_map(|event| &event.limit);
        let limits = if limits.clone().any(|limit| limit.contains('*')) {
            Vec::new()
        } else {
            Result::from_iter(limits.map(|limit| parse(scheme, limit)))?
        };
        Ok(Timeline { changes, limits })
    }
}

impl Event {
    fn changes(&self) -> impl Iterator<Item = (&str, Change)> {
        [
            (&self.introduced, Change::Introduced),
            (&self.fixed, Change::Fixed),
            (&self.last_affected, Change::LastAffected),
        ]
        .into_iter()
        .filter_map(|(version, change)| Some((version.as_deref()?, change)))
    }

    /// A range with no other event, as malware has, takes in even what can't be ordered.
    fn is_from_the_start(&self) -> bool {
        self.limit.is_none() && self.changes().eq([("0", Change::Introduced)])
    }
}

impl Timeline {
    fn includes(&self, version: &Version) -> bool {
        let is_before_limits =
            self.limits.is_empty() || self.limits.iter().any(|limit| version < limit);
        is_before_limits && self.is_affected_at(version)
    }

    /// Changes at one version are taken together, since the schema gives them no order. An end and
    /// a start there are two spans that touch, or else a span of that version at most.
    fn is_affected_at(&self, version: &Version) -> bool {
        let mut is_affected = false;
        let ties = self.changes.chunk_by(|one, other| one.0 == other.0);
        for tie in ties.take_while(|tie| tie[0].0 <= *version) {
            let count = |wanted| tie.iter().filter(|(_, change)| *change == wanted).count();
            let starts = count(Change::Introduced);
            let mut ends = count(Change::Fixed);
            if tie[0].0 < *version {
                ends += count(Change::LastAffected);
            }
            is_affected = match starts.cmp(&ends) {
                Ordering::Greater => true,
                Ordering::Equal => is_affected,
                Ordering::Less => false,
            };
        }
        is_affected
    }
}

pub(crate) fn parse(scheme: Scheme, version: &str) -> Result<Version, Undecided> {
    scheme
        .parse(version)
        .ok_or_else(|| Undecided::Unordered(version.to_owned()))
}
