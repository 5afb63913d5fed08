//! Enters in the log what a lock approves, so that the log can be judged without the lock.

use std::collections::BTreeSet;

use mcp_receipt_core::{
    Hash, Statement,
    body::{Baseline, Release, Step, Variance, split_items},
    drift::Drift,
};

use super::file::{LockedServer, SignedApproval, Varying, was_approved_by};
use crate::{Error, Log};

const BY: &str = "the lock";

impl Log {
    /// Writes what the log lacks of it. `fetched` is what its tree came out as here, if that is new.
    pub(crate) fn adopt(
        &self,
        name: &str,
        locked: &LockedServer,
        fetched: Option<Hash>,
    ) -> Result<(), Error> {
        // First, since under approvers they decide what else is entered.
        self.write(|page| {
            for mut release in locked.new_signatures(page.drift(), name) {
                release.lock = Some(locked.digest());
                page.push(&release)?;
            }
            Ok(())
        })?;
        self.write(|page| {
            let drift = page.drift();
            let codes = locked.acceptable(drift, fetched);
            let baselines = locked.baselines(drift, name, &codes, fetched);
            let releases = locked.new_approvals(drift, name, &codes);
            let variances = if releases.is_empty() {
                Vec::new()
            } else {
                locked.variances(name)
            };
            for baseline in &baselines {
                page.push(baseline)?;
            }
            for variance in &variances {
                page.push(variance)?;
            }
            for release in &releases {
                page.push(release)?;
            }
            Ok(())
        })
    }
}

impl LockedServer {
    /// A rejection on this machine outweighs the lock. Under approvers only what they signed is entered,
    /// since commands that have no approvers go by these entries too.
    fn acceptable(&self, drift: &Drift, fetched: Option<Hash>) -> BTreeSet<Hash> {
        let mut codes = self.digests.clone();
        codes.extend(fetched);
        codes.retain(|code| {
            !drift.rejects(code) && (!drift.has_approvers() || drift.approves(code))
        });
        codes
    }

    /// The team has had first sight of the server, so a log that is new to it gets none of its own.
    fn baselines(
        &self,
        drift: &Drift,
        name: &str,
        codes: &BTreeSet<Hash>,
        fetched: Option<Hash>,
    ) -> Vec<Baseline> {
        if drift.servers().contains_key(name) {
            return Vec::new();
        }
        let code = fetched
            .filter(|own| codes.contains(own))
            .or(codes.first().copied());
        let Some(code) = code else {
            return vec![Baseline::of_no_code(name)];
        };
        let lists = if self.is_unlisted() {
            Vec::new()
        } else {
            Baseline::every_list()
        };
        let baseline = |items| Baseline {
            name: name.to_owned(),
            server: code,
            lists: lists.clone(),
            items,
            ..Baseline::default()
        };
        split_items(self.items())
            .into_iter()
            .map(baseline)
            .collect()
    }

    fn variances(&self, name: &str) -> Vec<Variance> {
        let variance = |(item, varying): (&String, &Varying)| {
            let mut variance = Variance::default();
            variance.name = name.to_owned();
            variance.item.clone_from(item);
            variance.pointers.clone_from(&varying.pointers);
            variance.templates.clone_from(&varying.templates);
            variance.by = Some(BY.to_owned());
            variance
        };
        self.varies.iter().map(variance).collect()
    }

    fn new_approvals(&self, drift: &Drift, name: &str, codes: &BTreeSet<Hash>) -> Vec<Release> {
        let own = self.digest();
        let mut digests = codes.clone();
        digests.retain(|code| !was_approved_by(drift, own, *code));
        let approval = |code| {
            let mut release = Release::new(name, code, Step::Approved);
            release.label.clone_from(&self.release);
            release.by = Some(BY.to_owned());
            release.lock = Some(own);
            release.unlisted = self.is_unlisted();
            release.items = split_items(self.items()).swap_remove(0);
            release
        };
        digests.into_iter().map(approval).collect()
    }

    fn new_signatures(&self, drift: &Drift, name: &str) -> Vec<Release> {
        let is_new = |approval: &&SignedApproval| {
            !drift.releases().iter().any(|event| {
                event.release.name == name
                    && event.release.signature.as_ref() == Some(&approval.signature)
                    && event.release.statement.as_ref() == Some(&approval.statement)
            })
        };
        let entry = |approval: &SignedApproval| {
            let statement: Statement = approval.statement.parse().ok()?;
            let mut release = Release::new(name, *statement.servers.first()?, Step::Signed);
            release.label.clone_from(&self.release);
            release.reason = statement.reason;
            release.statement = Some(approval.statement.clone());
            release.signature = Some(approval.signature.clone());
            Some(release)
        };
        self.approvals
            .iter()
            .filter(is_new)
            .filter_map(entry)
            .collect()
    }

    /// Nobody had listed its tools when it was locked.
    pub(super) fn is_unlisted(&self) -> bool {
        self.definitions.is_empty() && self.varies.is_empty()
    }
}
