//! Holds what a home runs against a lock. Nothing is written.

use std::{collections::BTreeSet, path::Path};

use mcp_receipt_core::{Hash, Manifest, drift::Server};
use serde::Serialize;

use super::file::{Lock, LockedServer};
use crate::{
    Approvers, Error, Home,
    accepted::{Accepted, History},
    holding::intact_running_copy,
};

/// One way in which a home differs from a lock.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LockDifference {
    /// The server's name.
    pub name: String,
    /// How it differs.
    pub kind: Disagreement,
    /// The items that this is about, which are untrusted text.
    pub items: Vec<String>,
}

/// How a server differs from a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Disagreement {
    /// The lock lacks it.
    NotLocked,
    /// The log has no session of it.
    NeverStarted,
    /// Its code is not the lock's, or is altered or rejected here.
    OtherCode,
    /// It showed definitions that the lock doesn't name.
    OtherDefinitions,
    /// No approver has signed its code, or these items.
    Unsigned,
}

/// How a server differs, and in which items.
type Found = (Disagreement, BTreeSet<String>);

impl Home {
    /// How these servers of `log`, or all of the log's and the lock's, differ from `lock`.
    pub fn check_lock(
        &self,
        log: &Path,
        lock: &Lock,
        names: &[String],
        approvers: Option<&Approvers>,
    ) -> Result<Vec<LockDifference>, Error> {
        let is_new_home = log == self.default_log() && !log.exists();
        let history = if is_new_home {
            History::default()
        } else {
            History::read(self, log)?
        };
        let mut wanted = BTreeSet::from_iter(names);
        if wanted.is_empty() {
            wanted.extend(history.drift.servers().keys().chain(lock.servers.keys()));
        }
        let mut differences = Vec::new();
        for name in wanted {
            let found = match lock.servers.get(name) {
                Some(locked) => self.compare(log, &history, name, locked, approvers)?,
                None => Some((Disagreement::NotLocked, BTreeSet::new())),
            };
            differences.extend(found.map(|(kind, items)| LockDifference {
                name: name.clone(),
                kind,
                items: Vec::from_iter(items),
            }));
        }
        Ok(differences)
    }

    fn compare(
        &self,
        log: &Path,
        history: &History,
        name: &str,
        locked: &LockedServer,
        approvers: Option<&Approvers>,
    ) -> Result<Option<Found>, Error> {
        let drift = &history.drift;
        let has_run =
            |own: &&Server| own.sessions > 0 || own.current != Manifest::default().digest();
        let Some(server) = drift.servers().get(name).filter(has_run) else {
            return Ok(Some((Disagreement::NeverStarted, BTreeSet::new())));
        };
        // Both count: what it ran last, and what its next start would.
        let has_tree = match intact_running_copy(self, log, name) {
            Ok(Some(copy)) => locked.is_tree_of(&copy) && locked.covers(drift, copy.digest()),
            Ok(None) => locked.tree.is_none(),
            Err(Error::Release(mcp_receipt_releases::Error::Altered(_))) => false,
            Err(error) => return Err(error),
        };
        let is_locked = has_tree && locked.covers(drift, server.current);
        let (Some(accepted), true) = (history.current(name, None), is_locked) else {
            return Ok(Some((Disagreement::OtherCode, BTreeSet::new())));
        };
        let unnamed = unnamed_items(&accepted, locked);
        if !unnamed.is_empty() {
            return Ok(Some((Disagreement::OtherDefinitions, unnamed)));
        }
        Ok(approvers.and_then(|own| unsigned(locked, server.current, own)))
    }
}

fn unnamed_items(accepted: &Accepted, locked: &LockedServer) -> BTreeSet<String> {
    let named = locked.items();
    let mut items = accepted.unaccepted.clone();
    let unnamed = accepted.items.iter().filter(|own| !named.contains(own));
    items.extend(unnamed.map(|(item, _)| item.clone()));
    let variances = accepted.variances.iter();
    let unnamed = variances.filter(|variance| {
        let varying = locked.varies.get(&variance.item);
        varying.is_none_or(|own| own.pointers != variance.pointers)
    });
    items.extend(unnamed.map(|variance| variance.item.clone()));
    items
}

/// None if approvers have signed this code and all of the lock's items.
fn unsigned(locked: &LockedServer, code: Hash, approvers: &Approvers) -> Option<Found> {
    let mut proved = locked.proved(&*approvers.0);
    proved.retain(|statement| statement.servers.contains(&code));
    let mut items = BTreeSet::new();
    if proved.is_empty() {
        return Some((Disagreement::Unsigned, items));
    }
    for definition in locked.items() {
        if !proved
            .iter()
            .any(|statement| statement.items.contains(&definition))
        {
            items.insert(definition.0);
        }
    }
    for (item, varying) in &locked.varies {
        let mut variances = proved.iter().flat_map(|statement| &statement.variances);
        if !variances.any(|own| {
            own.item == *item
                && own.pointers == varying.pointers
                && own.templates == varying.templates
        }) {
            items.insert(item.clone());
        }
    }
    (!items.is_empty()).then_some((Disagreement::Unsigned, items))
}
