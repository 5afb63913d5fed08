//! What a grant lets a sandboxed server itself touch.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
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
        Reach {
            folders: self.folders_left(resolve),
            hosts: self.hosts_left(),
            programs: self.names_left(Kind::Programs),
            variables: self.names_left(Kind::Variables),
        }
    }

    fn folders_left(&self, resolve: impl Fn(&Path) -> Option<PathBuf>) -> Vec<(PathBuf, bool)> {
        let resolved = |(folder, term): (&str, &Term)| {
            Some((resolve(Path::new(folder))?, matches!(term, Term::Write(_))))
        };
        self.speaking_of(Kind::Folders)
            .map(|terms| terms.into_iter().filter_map(resolved).collect::<Vec<_>>())
            .reduce(|wide, narrow| overlap(&wide, &narrow))
            .unwrap_or_default()
    }

    fn hosts_left(&self) -> Vec<Vec<String>> {
        let hosts: Vec<Vec<String>> = self
            .speaking_of(Kind::Hosts)
            .map(|terms| names_in(&terms).collect())
            .collect();
        if hosts.iter().any(Vec::is_empty) {
            Vec::new()
        } else {
            hosts
        }
    }

    fn names_left(&self, kind: Kind) -> BTreeSet<String> {
        self.speaking_of(kind)
            .map(|terms| names_in(&terms).collect::<BTreeSet<_>>())
            .reduce(|wide, narrow| &wide & &narrow)
            .unwrap_or_default()
    }

    /// What the first block grants of `kind`, and then each that narrows it.
    fn speaking_of(&self, kind: Kind) -> impl Iterator<Item = Vec<(&str, &Term)>> {
        self.blocks()
            .enumerate()
            .filter_map(move |(at, (_, terms))| {
                if terms.contains(&Term::Without(kind)) {
                    return Some(Vec::new());
                }
                let granted = granting(terms, kind);
                (at == 0 || !granted.is_empty()).then_some(granted)
            })
    }
}

impl Reach {
    /// Whether it may contact `host`, a name or an address in lower case, at `port` or else at some port.
    ///
    /// The pattern `*` depends on the address, so it counts here only without a port, as for a lookup.
    /// Ask [`has_address`](Self::has_address) before a connection.
    pub fn has_host(&self, host: &str, port: Option<u16>) -> bool {
        self.each_block_has(|pattern| {
            place::fits(host, port, pattern)
                || (port.is_none() && place::is_any_host(pattern, None))
        })
    }

    /// Whether it may connect to `address`, which `host` is or leads to. `*` allows only public addresses.
    pub fn has_address(&self, host: &str, address: SocketAddr) -> bool {
        let port = Some(address.port());
        self.each_block_has(|pattern| {
            place::fits(host, port, pattern)
                || (place::is_any_host(pattern, port) && place::is_public(address.ip()))
        })
    }

    fn each_block_has(&self, allows: impl Fn(&str) -> bool) -> bool {
        let has_one = |patterns: &Vec<String>| patterns.iter().any(|pattern| allows(pattern));
        !self.hosts.is_empty() && self.hosts.iter().all(has_one)
    }

    /// The hosts that some block spells out in full. Ask [`has_host`](Self::has_host) about each.
    pub fn named_hosts(&self) -> impl Iterator<Item = &str> {
        self.hosts
            .iter()
            .flatten()
            .filter_map(|pattern| Some(place::split_port(pattern)?.0))
    }
}

/// The terms that grant something of `kind`, each with the name of what it grants.
fn granting(terms: &[Term], kind: Kind) -> Vec<(&str, &Term)> {
    terms
        .iter()
        .filter_map(|term| match term.grants() {
            Some((own, name)) if own == kind => Some((name, term)),
            _ => None,
        })
        .collect()
}

fn names_in(granted: &[(&str, &Term)]) -> impl Iterator<Item = String> {
    granted.iter().map(|(name, _)| (*name).to_owned())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_host_leaves_out_local_addresses_under_whatever_name() {
        let allows = |blocks: &[&str], host: &str, address: &str| {
            let patterns = |block: &&str| block.split(' ').map(str::to_owned).collect();
            let reach = Reach {
                hosts: blocks.iter().map(patterns).collect(),
                ..Reach::default()
            };
            reach.has_address(host, address.parse().unwrap())
        };
        assert!(allows(&["*"], "a.test", "1.2.3.4:80"));
        assert!(!allows(&["*:443"], "a.test", "1.2.3.4:80"));
        assert!(!allows(&["*"], "a.test", "10.0.0.1:80"));
        assert!(allows(&["* a.test"], "a.test", "10.0.0.1:80"));
        assert!(allows(&["*", "a.test"], "a.test", "1.2.3.4:80"));
        assert!(!allows(&["*", "a.test"], "b.test", "1.2.3.4:80"));
        assert!(!allows(&["*", "a.test"], "a.test", "10.0.0.1:80"));
        assert!(!allows(&["a.test", "*"], "b.test", "1.2.3.4:80"));
    }
}
