//! One server's copies, together with what the log says of them.

use std::{fs::File, path::Path};

use mcp_receipt_core::{
    Hash, Manifest,
    body::{Release, Step},
    drift::Drift,
};
use mcp_receipt_releases::{self as releases, Copy, Holding, Order, Place, Store};

use crate::{Error, Home, Log};

/// The owner of the servers of a log that is no file.
const OWN_STORE: &str = "a host's own store";

pub(crate) struct Keeper<'a> {
    pub(super) log: &'a Log,
    pub(super) store: Store,
    pub(super) place: Place,
    /// As it was when it was last read or changed.
    pub(super) holding: Holding,
}

impl<'a> Keeper<'a> {
    /// For a server that may have no holding yet. Nothing is written.
    pub(super) fn new(log: &'a Log, name: &str, order: &Order) -> Result<Self, Error> {
        let mut keeper = match Self::existing(log, name)? {
            Some(keeper) => keeper,
            None => Self::of(log, Holding::new(name, &owner(log), order)),
        };
        keeper.holding.order = order.clone();
        Ok(keeper)
    }

    /// None if nothing is kept of the server.
    pub(crate) fn existing(log: &'a Log, name: &str) -> Result<Option<Self>, Error> {
        let place = Store::within(log.home().folder()).place(&owner(log), name);
        Ok(place.read()?.map(|holding| Self::of(log, holding)))
    }

    pub(super) fn required(log: &'a Log, name: &str) -> Result<Self, Error> {
        if let Some(keeper) = Self::existing(log, name)? {
            return Ok(keeper);
        }
        Err(log.inspect(|page| {
            if !page.drift().servers().contains_key(name) {
                return Error::unknown_server(name, page.drift());
            }
            Error::Request(format!(
                "no copy of `{name}` is held; start it once under `--on-drift hold`, or see `mcp-receipt status`"
            ))
        })?)
    }

    pub(super) fn of(log: &'a Log, holding: Holding) -> Self {
        let store = Store::within(log.home().folder());
        Self {
            log,
            place: store.place(&holding.owner, &holding.name),
            store,
            holding,
        }
    }

    pub(super) fn name(&self) -> &str {
        &self.holding.name
    }

    pub(super) fn order(&self) -> &Order {
        &self.holding.order
    }

    /// Keeps others from fetching or installing for this server, and reads what they have done.
    pub(crate) fn begin_work(&mut self, waiting: impl FnOnce()) -> Result<File, Error> {
        let work = self.place.begin_work(waiting)?;
        if let Some(holding) = self.place.read()? {
            self.holding = holding;
        }
        // A killed process may have filled the disk. If this fails, so will what follows.
        let _ = self.store.prune(self.order());
        Ok(work)
    }

    pub(super) fn change(&mut self, edit: impl FnOnce(&mut Holding)) -> Result<(), Error> {
        self.holding = self.place.change(&self.holding, edit)?;
        Ok(())
    }

    pub(super) fn open(&self, id: &Option<String>) -> Result<Option<Copy>, Error> {
        Ok(self.store.open(id)?)
    }

    pub(super) fn ask<T>(&self, question: impl FnOnce(&Drift) -> T) -> Result<T, Error> {
        self.log.inspect(|page| question(page.drift()))
    }

    pub(super) fn is_known(&self) -> Result<bool, Error> {
        self.ask(|drift| drift.servers().contains_key(self.name()))
    }

    /// Whether the log has accepted this code. That it would be a first sight is not enough.
    pub(super) fn has_accepted(&self, digest: Hash) -> Result<bool, Error> {
        let is_known = self.is_known()?;
        self.ask(|drift| {
            drift.approves(&digest) || (is_known && drift.would_accept(self.name(), &digest))
        })
    }

    pub(super) fn is_rejected(&self, copy: &Copy) -> Result<bool, Error> {
        self.ask(|drift| drift.rejects(&copy.fetched()) || drift.rejects(&copy.digest()))
    }

    /// Whether the log has this release, or this version of it, as one that waits or was rejected.
    pub(super) fn is_withheld(&self, copy: &Copy) -> Result<bool, Error> {
        self.ask(|drift| {
            let is_it = |release: &&Release| {
                release.server == copy.fetched() || release.label.as_deref() == Some(copy.label())
            };
            !is_accepted_anywhere(drift, copy.fetched()) && withheld(drift).any(|own| is_it(&own))
        })
    }

    /// An entry about `copy`.
    pub(super) fn entry(&self, copy: &Copy, step: Step) -> Release {
        let mut release = Release::new(self.name(), copy.fetched(), step);
        release.label = Some(copy.label().to_owned());
        release
    }

    /// Keeps `copy` for a decision.
    pub(super) fn stage(&mut self, copy: &Copy) -> Result<(), Error> {
        if self.holding.staged == Some(copy.id()) {
            return Ok(());
        }
        if !self.is_rejected(copy)? {
            let manifest = copy.check(self.order())?.manifest().clone();
            self.log
                .record_release(&self.entry(copy, Step::Staged), Some(manifest))?;
        }
        self.change(|holding| holding.staged = Some(copy.id()))
    }

    /// Installs `copy`, which must be accepted, and has it started from now on.
    pub(super) fn promote(&mut self, copy: Copy) -> Result<(), Error> {
        let installed = self.install(copy)?;
        if self.holding.running.is_none() {
            releases::bring_data_from_launcher(&self.place, self.order(), &installed)?;
        }
        self.change(|holding| holding.advance_to(&installed))
    }

    /// Runs the scripts and builds of `copy`, and records what they made of it.
    pub(super) fn install(&self, copy: Copy) -> Result<Copy, Error> {
        if copy.is_installed() {
            return Ok(copy);
        }
        let installed = releases::install(&self.store, self.order(), copy)?;
        if installed.digest() != installed.fetched() {
            let manifest = installed.check(self.order())?.manifest().clone();
            self.record_derived(&installed, installed.fetched(), manifest)?;
        }
        Ok(installed)
    }

    pub(super) fn record_derived(
        &self,
        copy: &Copy,
        from: Hash,
        manifest: Manifest,
    ) -> Result<(), Error> {
        let mut derived = self.entry(copy, Step::Derived);
        derived.server = manifest.digest();
        derived.from = Some(from);
        self.log.record_release(&derived, Some(manifest))
    }

    /// Carries the server's data into the running copy, and removes the copies that are of no more use.
    pub(super) fn tidy(&self) {
        // The next start carries the data again, and reports a failure. A copy that stays only takes room.
        let _ = self.place.open_running();
        let _ = self.store.prune(self.order());
    }
}

/// The releases that were staged or rejected, and that no name accepts. None may be a new name's first sight.
pub(crate) fn withheld(drift: &Drift) -> impl Iterator<Item = &Release> {
    let releases = drift.releases().iter().map(|event| &event.release);
    releases.filter(|release| {
        matches!(release.step, Step::Staged | Step::Rejected)
            && !is_accepted_anywhere(drift, release.server)
    })
}

fn is_accepted_anywhere(drift: &Drift, digest: Hash) -> bool {
    let mut names = drift.servers().keys();
    drift.approves(&digest) || names.any(|name| drift.would_accept(name, &digest))
}

/// The copy that the server `name` of `log` would start, if it is held. It fails if that is altered.
pub(crate) fn intact_running_copy(
    home: &Home,
    log: &Path,
    name: &str,
) -> Result<Option<Copy>, Error> {
    let store = Store::within(home.folder());
    let owner = owner_at(home, home.locate(log)?.path());
    let Some(holding) = store.place(&owner, name).read()?.filter(|own| own.holds) else {
        return Ok(None);
    };
    let copy = store.open(&holding.running)?;
    if let Some(copy) = &copy {
        copy.check(&holding.order)?;
    }
    Ok(copy)
}

/// Remembers, for `status`, whether the server `name` was to be held and is only blocked.
pub(crate) fn note_unheld(log: &Log, name: &str, is_unheld: bool) {
    // That is no reason to keep a server from starting.
    let _ = Store::within(log.home().folder()).note_unheld(&owner(log), name, is_unheld);
}

fn owner(log: &Log) -> String {
    log.path()
        .map_or(OWN_STORE.to_owned(), |path| owner_at(log.home(), path))
}

/// The log's absolute path. It is empty for the default log, so that a home can be moved.
fn owner_at(home: &Home, log: &Path) -> String {
    if home.is_default_log(log) {
        return String::new();
    }
    log.to_string_lossy().into_owned()
}
