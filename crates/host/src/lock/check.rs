//! Holds what a home runs against a lock. Nothing is written.

use std::{collections::BTreeSet, path::Path};

use mcp_receipt_core::Hash;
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
    ) -> Result<Option<(Disagreement, BTreeSet<String>)>, Error> {
        let drift = &history.drift;
        let Some(server) = drift.servers().get(name).filter(|own| own.sessions > 0) else {
            return Ok(Some((Disagreement::NeverStarted, BTreeSet::new())));
        };
        // Both count: what it ran last, and what its next start would.
        let mut codes = vec![server.current];
        match intact_running_copy(self, log, name) {
            Err(Error::Release(mcp_receipt_releases::Error::Altered(_))) => {
                return Ok(Some((Disagreement::OtherCode, BTreeSet::new())));
            }
            other => codes.extend(other?),
        }
        let accepted = history.current(name, None);
        let (Some(accepted), true) = (accepted, codes.iter().all(|own| locked.covers(drift, *own)))
        else {
            return Ok(Some((Disagreement::OtherCode, BTreeSet::new())));
        };
        let unnamed = unnamed_items(&accepted, locked);
        if !unnamed.is_empty() {
            return Ok(Some((Disagreement::OtherDefinitions, unnamed)));
        }
        let unsigned = approvers.and_then(|own| unsigned(locked, server.current, own));
        Ok(unsigned.map(|items| (Disagreement::Unsigned, items)))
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

/// None if approvers have signed this code and all of the lock's items. No items stand for the code itself.
fn unsigned(locked: &LockedServer, code: Hash, approvers: &Approvers) -> Option<BTreeSet<String>> {
    let mut proved = locked.proved(&*approvers.0);
    proved.retain(|statement| statement.servers.contains(&code));
    let mut items = BTreeSet::new();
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
    if proved.is_empty() {
        return Some(BTreeSet::new());
    }
    (!items.is_empty()).then_some(items)
}
