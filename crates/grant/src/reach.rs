//! What a grant lets a sandboxed server itself touch.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use crate::{Kind, Policy, Term, place};

/// What is left after every narrowing. The default is nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Reach {
    /// Each folder, and whether it may be changed.
    pub folders: Vec<(PathBuf, bool)>,
    /// For each block that speaks of hosts, its patterns. A host must fit one of each.
    pub hosts: Vec<Vec<String>>,
    /// The programs that it may start.
    pub programs: BTreeSet<String>,
    /// The variables that it gets.
    pub variables: BTreeSet<String>,
}

impl Policy {
    /// `resolve` follows the links in a folder's path, or a narrowing could name one that leads out.
    /// A folder that it gives nothing for is left out.
    pub fn reach(&self, resolve: impl Fn(&Path) -> Option<PathBuf>) -> Reach {
        let names = |kind| {
            let each = self.speaking_of(kind).map(|terms| {
                terms
                    .iter()
                    .map(|(name, _)| (*name).to_owned())
                    .collect::<BTreeSet<_>>()
            });
            each.reduce(|wide, narrow| &wide & &narrow)
                .unwrap_or_default()
        };
        let folders = self.speaking_of(Kind::Folders).map(|terms| {
            let resolved = terms.iter().filter_map(|(folder, term)| {
                Some((resolve(Path::new(folder))?, matches!(term, Term::Write(_))))
            });
            resolved.collect::<Vec<_>>()
        });
        let hosts: Vec<Vec<String>> = self
            .speaking_of(Kind::Hosts)
            .map(|terms| terms.iter().map(|(host, _)| (*host).to_owned()).collect())
            .collect();
        Reach {
            folders: folders
                .reduce(|wide, narrow| overlap(&wide, &narrow))
                .unwrap_or_default(),
            hosts: if hosts.iter().any(Vec::is_empty) {
                Vec::new()
            } else {
                hosts
            },
            programs: names(Kind::Programs),
            variables: names(Kind::Variables),
        }
    }

    /// What the first block grants of `kind`, and then each that narrows it.
    fn speaking_of(&self, kind: Kind) -> impl Iterator<Item = Vec<(&str, &Term)>> {
        self.blocks()
            .enumerate()
            .filter_map(move |(at, (_, terms))| {
                let granted = terms.iter().filter_map(|term| {
                    term.grants()
                        .filter(|(own, _)| *own == kind)
                        .map(|(_, name)| (name, term))
                });
                match terms.contains(&Term::Without(kind)) {
                    true => Some(Vec::new()),
                    false => Some(granted.collect::<Vec<_>>())
                        .filter(|granted| at == 0 || !granted.is_empty()),
                }
            })
    }
}

impl Reach {
    /// Whether it may contact `host`, a name or an address in lower case, at `port` or else at some port.
    pub fn has_host(&self, host: &str, port: Option<u16>) -> bool {
        let fits_all = |patterns: &Vec<String>| {
            patterns
                .iter()
                .any(|pattern| place::fits(host, port, pattern))
        };
        !self.hosts.is_empty() && self.hosts.iter().all(fits_all)
    }

    /// The hosts that some block spells out in full. Ask [`has_host`](Self::has_host) about each.
    pub fn named_hosts(&self) -> impl Iterator<Item = &str> {
        self.hosts
            .iter()
            .flatten()
            .filter_map(|pattern| Some(place::split_port(pattern)?.0))
    }
}

fn overlap(wide: &[(PathBuf, bool)], narrow: &[(PathBuf, bool)]) -> Vec<(PathBuf, bool)> {
    let pairs = wide.iter().flat_map(|one| {
        narrow
            .iter()
            .map(move |other| (one.min(other), one.max(other)))
    });
    let nested = pairs.filter(|(outer, inner)| inner.0.starts_with(&outer.0));
    BTreeSet::from_iter(nested.map(|(outer, inner)| (inner.0.clone(), outer.1 && inner.1)))
        .into_iter()
        .collect()
}
