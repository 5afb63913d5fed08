//! The advisories that match an inventory.

use std::collections::BTreeSet;

use mcp_receipt_advisories::{Database, Match};
use mcp_receipt_verify::words::clip;

use super::{Component, Doubt, DoubtKind, Inventory, Listing, Use};

pub(crate) struct Exposure<'a> {
    pub(crate) database: &'a Database,
    pub(crate) matches: Vec<Finding<'a>>,
    /// Those that name a package which ran, and can't be ruled out.
    pub(crate) undecided: Vec<Finding<'a>>,
    /// Those that match code which was kept from starting.
    pub(crate) blocked: Vec<Finding<'a>>,
}

/// One advisory, and one component that it names.
pub(crate) struct Finding<'a> {
    pub(crate) found: Match<'a>,
    pub(crate) component: &'a Component,
    pub(crate) uses: &'a [Use],
}

impl<'a> Exposure<'a> {
    pub(crate) fn of(inventory: &'a Inventory, database: &'a Database) -> Self {
        let is_certain = |finding: &Finding<'_>| finding.found.undecided.is_none();
        let (matches, undecided) = findings(&inventory.ran, database).partition(is_certain);
        Self {
            database,
            matches,
            undecided,
            blocked: findings(&inventory.blocked, database)
                .filter(is_certain)
                .collect(),
        }
    }

    pub(crate) fn doubts(&self, inventory: &Inventory) -> Vec<Doubt> {
        let unreadable = self.database.unreadable.iter().map(|file| {
            Doubt::new(DoubtKind::UnreadableAdvisory, &file.problem)
                .in_file(&file.path.to_string_lossy())
        });
        let undecided = self.undecided.iter().filter_map(Finding::doubt);
        let packages = inventory.ran.keys().flat_map(Component::candidates);
        let in_use = BTreeSet::from_iter(packages.map(|package| package.ecosystem));
        let unmentioned = in_use.difference(&self.database.ecosystems).map(|lacking| {
            let reason = format!("NO RECORD is about {lacking}, whose packages ran");
            Doubt::new(DoubtKind::Note, reason)
        });
        unreadable.chain(undecided).chain(unmentioned).collect()
    }
}

impl Finding<'_> {
    fn doubt(&self) -> Option<Doubt> {
        let reason = format!(
            "{} may affect {}: {}",
            clip(&self.found.advisory.id),
            clip(&self.component.name),
            clip(&self.found.undecided.as_ref()?.to_string())
        );
        Some(Doubt::new(DoubtKind::UndecidedAdvisory, reason))
    }
}

fn findings<'a>(listing: &'a Listing, database: &'a Database) -> impl Iterator<Item = Finding<'a>> {
    listing.iter().flat_map(move |(component, uses)| {
        let matches = component
            .candidates()
            .flat_map(|package| database.matches(package));
        matches.map(move |found| Finding {
            found,
            component,
            uses,
        })
    })
}
