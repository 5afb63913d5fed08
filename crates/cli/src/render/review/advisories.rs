//! The advisories that a staged release brings, keeps and fixes.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use mcp_receipt_advisories::{Database, Ecosystem, Error, Match, Package};
use mcp_receipt_identity::Registry;
use mcp_receipt_releases::Copy;
use mcp_receipt_verify::words::{clip, count};
use serde::Serialize;

use super::layout::list;

/// Programs rely on these fields.
#[derive(Default, Serialize)]
pub(crate) struct Advisories {
    records: u64,
    brings: Vec<Affected>,
    keeps: Vec<Affected>,
    fixes: Vec<Affected>,
    /// Those that may affect the staged release.
    undecided: Vec<Affected>,
    /// Why an advisory may have been missed.
    doubts: Vec<String>,
}

/// An advisory, and the versions of one package in a release that it affects.
#[derive(Serialize)]
struct Affected {
    id: String,
    summary: String,
    package: String,
    versions: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

/// By the advisory's ID and the package's name.
type AffectedSet = BTreeMap<(String, String), Affected>;

/// What affects one release.
#[derive(Default)]
struct Exposure {
    certain: AffectedSet,
    undecided: AffectedSet,
}

impl Advisories {
    pub(crate) fn compare(
        path: &Path,
        running: Option<&Copy>,
        staged: &Copy,
    ) -> Result<Self, Error> {
        let before = running.map(packages).unwrap_or_default();
        let after = packages(staged);
        let database = Database::load(path, before.iter().chain(&after).copied())?;
        let mut before = Exposure::of(&before, &database);
        let after = Exposure::of(&after, &database);

        let mut advisories = Self {
            records: database.records,
            doubts: doubts(staged, &database),
            ..Self::default()
        };
        for (key, affected) in after.certain {
            match before.certain.remove(&key) {
                Some(_) => advisories.keeps.push(affected),
                None => advisories.brings.push(affected),
            }
        }
        for (key, affected) in after.undecided {
            before.certain.remove(&key);
            advisories.undecided.push(affected);
        }
        advisories.fixes.extend(before.certain.into_values());
        Ok(advisories)
    }

    /// Gravest first.
    pub(super) fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for affected in &self.brings {
            let line = format!("BRINGS {}: {}", affected.label(), affected.summary);
            lines.push(line.trim_end_matches([':', ' ']).to_owned());
        }
        lines.extend(self.doubts.iter().map(|why| format!("NOT CHECKED: {why}")));
        for affected in &self.undecided {
            let reason = affected.reason.as_deref().unwrap_or_default();
            lines.push(format!("UNDECIDED {}: {reason}", affected.label()));
        }
        lines.extend(list("keeps ", self.keeps.iter().map(Affected::label)));
        lines.extend(list("fixes ", self.fixes.iter().map(Affected::label)));
        if lines.is_empty() {
            let records = count(self.records, "record");
            lines.push(format!("none affects either release, among {records}"));
        }
        lines
    }
}

impl Exposure {
    fn of(packages: &[Package<'_>], database: &Database) -> Self {
        let mut exposure = Self::default();
        for package in packages {
            for found in database.matches(*package) {
                exposure.add(package, &found);
            }
        }
        exposure
    }

    fn add(&mut self, package: &Package<'_>, found: &Match<'_>) {
        let set = match found.undecided {
            Some(_) => &mut self.undecided,
            None => &mut self.certain,
        };
        let key = (found.advisory.id.clone(), package.name.to_owned());
        let affected = set.entry(key).or_insert_with(|| Affected {
            id: found.advisory.id.clone(),
            summary: found.advisory.summary.clone(),
            package: package.name.to_owned(),
            versions: BTreeSet::new(),
            reason: found.undecided.as_ref().map(ToString::to_string),
        });
        affected.versions.insert(package.version.to_owned());
    }
}

impl Affected {
    fn label(&self) -> String {
        let versions = Vec::from_iter(self.versions.iter().map(String::as_str)).join(" and ");
        let package = format!("{} {versions}", self.package);
        format!("{} in {}", clip(&self.id), clip(&package))
    }
}

fn ecosystem(copy: &Copy) -> Option<Ecosystem> {
    match copy.spec().registry {
        Registry::Npm => Some(Ecosystem::Npm),
        Registry::Python => Some(Ecosystem::PyPi),
        Registry::Image => None,
    }
}

fn packages(copy: &Copy) -> Vec<Package<'_>> {
    let Some(ecosystem) = ecosystem(copy) else {
        return Vec::new();
    };
    let packages = copy.packages().iter().map(|package| Package {
        ecosystem,
        name: &package.name,
        version: &package.version,
    });
    packages.collect()
}

fn doubts(staged: &Copy, database: &Database) -> Vec<String> {
    let mut doubts = Vec::new();
    match ecosystem(staged) {
        None => doubts.push("the packages inside an image are not known".to_owned()),
        Some(own) if !database.ecosystems.contains(&own) => {
            doubts.push(format!("no record is about {own}"));
        }
        Some(_) => {}
    }
    if staged.is_source() {
        doubts.push("its build may bring packages that its source doesn't declare".to_owned());
    }
    doubts.extend(database.unreadable.iter().map(ToString::to_string));
    doubts
}
