//! Holds the tree that a team's lock names, whatever was held before.

use mcp_receipt_core::{Hash, drift::Drift};
use mcp_receipt_identity::Registry;
use mcp_receipt_releases::{self as releases, Aim, Copy, Frozen, Order, Resolved, Target};

use super::{codes::codes_around, keeper::Keeper};
use crate::{Error, lock::LockedServer};

/// Which copy a start under a lock is to name.
pub(super) enum Brought {
    Running,
    /// It must not run, so its session is blocked.
    Barred(Box<Copy>),
}

impl Keeper<'_> {
    /// Whether the running copy was brought for this very lock.
    pub(super) fn runs_locked(&self, locked: &LockedServer) -> Result<bool, Error> {
        let Some(running) = self.open(&self.holding.running)? else {
            return Ok(false);
        };
        let is_covered = self.ask(|drift| locked.covers(drift, running.fetched()))?;
        Ok(is_covered && locked.is_tree_of(&running) && self.holding.lock == Some(locked.digest()))
    }

    /// Makes the locked tree the running copy. The caller has begun work.
    pub(super) fn bring_locked(&mut self, locked: &LockedServer) -> Result<Brought, Error> {
        let copy = self.locked_copy(locked)?;
        let is_frozen = locked.tree.is_some();
        let is_named = locked.digests.contains(&copy.fetched());
        let fetched = (is_frozen || is_named).then(|| copy.fetched());
        self.log.adopt(self.name(), locked, fetched)?;
        if fetched.is_none() || !self.ask(|drift| drift.approves(&copy.fetched()))? {
            // So that it can be reviewed.
            if self.copies()?.iter().all(|own| own.id() != copy.id()) {
                self.stage(&copy)?;
            }
            return Ok(Brought::Barred(Box::new(copy)));
        }

        let is_new_lock = self.holding.lock != Some(locked.digest());
        match self.open(&self.holding.running)? {
            Some(running) if running.id() == copy.id() => {}
            Some(running) if running.fetched() == copy.fetched() => {
                let fresh = self.install(copy)?;
                self.change(|holding| holding.replace_running(Some(&fresh)))?;
            }
            _ => {
                self.promote(copy)?;
                self.change(|holding| {
                    holding.checked = None;
                    // The team has decided since.
                    if is_new_lock {
                        holding.chosen = None;
                    }
                })?;
            }
        }
        self.change(|holding| holding.lock = Some(locked.digest()))?;
        Ok(Brought::Running)
    }

    /// The copy that the user last decided on, unless a launcher has run other accepted code since.
    pub(crate) fn chosen_copy(&self, drift: &Drift) -> Result<Option<Copy>, Error> {
        let holding = &self.holding;
        let chosen = if holding.is_ahead() {
            &holding.previous
        } else {
            &holding.running
        };
        let last = drift
            .servers()
            .get(self.name())
            .map(|server| server.current);
        let has_it = |copy: &Copy, digest: Hash| {
            [copy.fetched(), copy.digest()].contains(&digest)
                || codes_around(drift, copy).contains(&digest)
        };
        if let Some(last) = last
            && drift.would_accept(self.name(), &last)
            && !self.copies()?.iter().any(|copy| has_it(copy, last))
            && !self.holding.holds
        {
            return Ok(None);
        }
        self.open(chosen)
    }

    /// The tree of `copy` as a lock names it, and what that can't promise.
    pub(crate) fn freeze(&self, copy: &Copy) -> Result<(Frozen, Option<String>), Error> {
        let frozen = releases::freeze(&self.store, self.order(), copy, Aim::USUAL_LIMIT);
        self.tidy();
        Ok(frozen?)
    }

    /// The lock has the chosen copy now. If that doesn't run yet, it stays chosen until it does.
    pub(crate) fn note_written(&mut self, locked: &LockedServer) -> Result<(), Error> {
        self.change(|holding| {
            holding.lock = Some(locked.digest());
            if !holding.is_ahead() {
                holding.chosen = None;
            }
        })
    }

    /// The label of an accepted release that is kept, and that was fetched after `copy`.
    pub(crate) fn later_than(&self, copy: &Copy) -> Result<Option<String>, Error> {
        let previous = self.open(&self.holding.previous)?;
        let later = previous.filter(|own| own.time() > copy.time() && own.label() != copy.label());
        Ok(later.map(|own| own.label().to_owned()))
    }

    fn locked_copy(&self, locked: &LockedServer) -> Result<Copy, Error> {
        let mut kept = self.copies()?;
        for (index, copy) in kept.iter().enumerate() {
            let is_locked = locked.is_tree_of(copy)
                && self.ask(|drift| locked.covers(drift, copy.fetched()))?;
            if is_locked && self.is_whole(copy) {
                return Ok(kept.swap_remove(index));
            }
        }
        let fetched = self.resolve_locked(locked)?.fetch().map_err(explain)?;
        check_label(&fetched, locked)?;
        let Some(same) = kept
            .into_iter()
            .find(|own| own.fetched() == fetched.fetched() && self.is_whole(own))
        else {
            return Ok(fetched);
        };
        if let Some(tree) = &locked.tree {
            same.note_origin(tree)?;
        }
        Ok(same)
    }

    fn resolve_locked(&self, locked: &LockedServer) -> Result<Resolved, Error> {
        let Some(tree) = &locked.tree else {
            return self.resolve(Target::Usual, Aim::USUAL_LIMIT);
        };
        let aim = Aim::at(Target::Frozen(tree));
        releases::resolve(&self.store, self.order(), &aim).map_err(explain)
    }
}

/// A lock decides the version, but it must be of the packages that the command names.
pub(super) fn check_fits(order: &Order, name: &str, locked: &LockedServer) -> Result<(), Error> {
    let Some(tree) = &locked.tree else {
        return Ok(());
    };
    let spec = &order.spec;
    let names = |packages: &[String]| Vec::from_iter(packages.iter().map(|own| spec.name_of(own)));
    if tree.registry() == spec.registry && names(&tree.packages) == names(&spec.packages) {
        return Ok(());
    }
    Err(Error::Request(format!(
        "the lock has {} for `{name}`, but this command starts {}; mend the config, or start it once without --lock and lock it anew",
        tree.packages.join(" "),
        spec.packages.join(" ")
    )))
}

/// Whoever read the lock's diff went by its label. An image's has its ID, which differs between platforms.
fn check_label(copy: &Copy, locked: &LockedServer) -> Result<(), Error> {
    match (&locked.release, copy.spec().registry) {
        (Some(label), Registry::Npm | Registry::Python) if label != copy.label() => {
            Err(Error::Request(format!(
                "the lock says {label}, but its tree is {}; write it anew with `mcp-receipt lock --out`",
                copy.label()
            )))
        }
        _ => Ok(()),
    }
}

fn explain(error: releases::Error) -> Error {
    match &error {
        releases::Error::Failed { said, .. }
            if said.contains("EINTEGRITY") || said.contains("Hash mismatch") =>
        {
            Error::Release(releases::Error::OtherBytes(said.clone()))
        }
        _ => error.into(),
    }
}
