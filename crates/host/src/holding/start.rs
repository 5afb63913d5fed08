//! Finds the code for a session to run, without running any that is not accepted.

use std::{ffi::OsString, time::Duration};

use mcp_receipt_core::Hash;
use mcp_receipt_identity::{Identity, PackageCommand, Registry, identify, package_command};
use mcp_receipt_ledger::now;
use mcp_receipt_releases::{self as releases, Aim, Copy, Order, Target};

use super::{
    keeper::{Keeper, withheld},
    locked::{Brought, check_fits},
    update::Offer,
};
use crate::{Error, IdentityOptions, Lock, Log, SessionOptions};

/// Under blocking, a registry that takes longer than this at a start counts as having nothing new.
const CHECK_LIMIT: Duration = Duration::from_secs(20);

/// One start of a server whose command fetches from a registry.
struct Start<'a> {
    keeper: Keeper<'a>,
    command: &'a PackageCommand,
    coverage: &'a IdentityOptions,
    holds: bool,
    is_locked: bool,
    /// Nobody has named the server yet, so it goes by its package for now.
    is_nameless: bool,
}

impl Log {
    /// Identifies the code that a session with these `options` is to run for `command`.
    ///
    /// Unless they block or hold, that is what [`identify`] does. If they do, nothing of a release
    /// that is not accepted runs, not even its install scripts: a package from npm or PyPI is then
    /// fetched without its launcher, and under holding the accepted copy takes the command's place.
    pub fn identify(
        &self,
        command: &[OsString],
        coverage: &IdentityOptions,
        options: &SessionOptions,
    ) -> Result<Identity, Error> {
        // Pulling an image runs nothing of it.
        let is_guarded = |package: &PackageCommand| {
            options.holds() || (options.block && package.spec.registry != Registry::Image)
        };
        let mut kept = None;
        if let Some(package) = package_command(command, coverage).filter(is_guarded) {
            let start = Start::new(self, &package, coverage, options)?;
            kept = match &options.lock {
                Some(lock) => start.identify_locked(lock)?,
                None => start.identify()?,
            };
        } else if let (Some(lock), Some(name)) = (&options.lock, &options.name) {
            // Before a launcher installs anything for it.
            lock.server(name)?;
        }
        match kept {
            Some(identity) => Ok(identity),
            None => Ok(identify(command, coverage)?),
        }
    }
}

impl<'a> Start<'a> {
    fn new(
        log: &'a Log,
        command: &'a PackageCommand,
        coverage: &'a IdentityOptions,
        options: &SessionOptions,
    ) -> Result<Self, Error> {
        let derived = log.inspect(|page| {
            let name = page.drift().derived_name(&page.tag(&command.digest));
            name.map(str::to_owned)
        })?;
        let name = options.name.clone().or(derived);
        let order = Order::of(command, &coverage.exclude);
        Ok(Self {
            is_nameless: name.is_none(),
            keeper: Keeper::new(log, &name.unwrap_or(command.spec.name()), &order)?,
            command,
            coverage,
            holds: options.holds(),
            is_locked: options.lock.is_some(),
        })
    }

    /// None if the launcher is to do its own work.
    fn identify(mut self) -> Result<Option<Identity>, Error> {
        let has_copy = self.running_copy()?.is_some();
        if !has_copy && self.is_left_to_launcher()? {
            return Ok(None);
        }
        if has_copy && self.holds {
            self.note_order()?;
            return self.running_identity().map(Some);
        }
        let order = self.keeper.order().clone();
        let _work = self.keeper.begin_work(|| {})?;
        self.keeper.holding.order = order;
        let identity = self.fetch_and_identify();
        self.keeper.tidy();
        identity
    }

    /// None if the launcher is to do its own work.
    fn identify_locked(mut self, lock: &Lock) -> Result<Option<Identity>, Error> {
        let locked = lock.server(self.keeper.name())?;
        let order = self.keeper.order().clone();
        check_fits(&order, self.keeper.name(), locked)?;
        if locked.tree.is_none() && releases::is_installed_elsewhere(&order) {
            return Ok(None);
        }
        if self.keeper.runs_locked(locked)? {
            self.note_order()?;
            // If it is altered, the locked tree is fetched anew.
            if let Ok(identity) = self.running_identity()
                && self
                    .keeper
                    .ask(|drift| locked.covers(drift, identity.manifest().digest()))?
            {
                return Ok(Some(identity));
            }
        }
        let _work = self.keeper.begin_work(|| {})?;
        self.keeper.holding.order = order;
        self.note_order()?;
        let identity = match self.keeper.bring_locked(locked) {
            Ok(Brought::Running) => self.running_identity().map(Some),
            Ok(Brought::Barred(copy)) => self.identity_to_block(&copy).map(Some),
            Err(Error::Release(releases::Error::Unstageable(_))) if locked.tree.is_none() => {
                Ok(None)
            }
            Err(error) => Err(error),
        };
        self.keeper.tidy();
        identity
    }

    fn is_left_to_launcher(&self) -> Result<bool, Error> {
        let order = self.keeper.order();
        if releases::is_installed_elsewhere(order) {
            return Ok(true);
        }
        if self.holds {
            return Ok(false);
        }
        if self.keeper.is_known()? {
            return Ok(releases::npx_has(order));
        }
        // What npx has may be such a release, changed by its own install scripts.
        self.keeper.ask(|drift| withheld(drift).next().is_none())
    }

    fn fetch_and_identify(&mut self) -> Result<Option<Identity>, Error> {
        // Another start may have fetched it while this one waited.
        let had_copy = self.running_copy()?.is_some();
        if !had_copy && !self.keeper.is_known()? {
            return self.first_sight();
        }
        self.note_order()?;
        let has_copy = had_copy || self.recover()?;
        let limit = if has_copy {
            CHECK_LIMIT
        } else {
            Aim::USUAL_LIMIT
        };
        let checked = if had_copy && self.holds {
            Ok(Offer::Nothing)
        } else {
            self.keeper.check(Target::Usual, limit, &|_| {})
        };
        match checked {
            Ok(Offer::Staged | Offer::Rejected) if !(has_copy && self.holds) => {
                self.staged_identity()
            }
            Err(error) if !has_copy => Err(error),
            _ => self.running_identity(),
        }
        .map(Some)
    }

    fn recover(&mut self) -> Result<bool, Error> {
        let as_started = |copy: &Copy| {
            let identity = copy.identify_for(self.command, self.coverage).ok()?;
            Some(identity.manifest().digest())
        };
        self.keeper.recover(Aim::USUAL_LIMIT, &as_started)
    }

    /// Installs as the launcher would, unless that release waits or was rejected under another name.
    fn first_sight(&mut self) -> Result<Option<Identity>, Error> {
        let copy = match self
            .keeper
            .resolve(Target::Usual, Aim::USUAL_LIMIT)?
            .fetch()
        {
            Err(releases::Error::Unstageable(_)) => return Ok(None),
            fetched => fetched?,
        };
        // A package such as tsx only runs the server, which goes by a name of its own.
        if std::mem::take(&mut self.is_nameless)
            && let Ok(identity) = copy.identify_for(self.command, self.coverage)
            && identity.name() != self.keeper.name()
        {
            self.keeper = Keeper::new(self.keeper.log, &identity.name(), self.keeper.order())?;
            return self.fetch_and_identify();
        }
        self.note_order()?;
        let asked = self.command.spec.clone();
        self.keeper
            .change(|holding| holding.checked = Some((asked, now())))?;
        if self.keeper.is_withheld(&copy)? {
            self.keeper.stage(&copy)?;
            return self.staged_identity().map(Some);
        }
        self.keeper.promote(copy)?;
        self.running_identity().map(Some)
    }

    /// `update` works from this, since it has no config to read.
    fn note_order(&mut self) -> Result<(), Error> {
        let order = self.keeper.order().clone();
        self.keeper.change(|holding| {
            holding.order = order;
            holding.holds = self.holds;
            holding.is_locked = self.is_locked;
        })
    }

    /// Only an engine's command can start an image, and it can start nothing else.
    fn running_copy(&self) -> Result<Option<Copy>, Error> {
        let is_image = |registry| registry == Registry::Image;
        let fits =
            |copy: &Copy| is_image(copy.spec().registry) == is_image(self.command.spec.registry);
        Ok(self.keeper.open(&self.keeper.holding.running)?.filter(fits))
    }

    fn running_identity(&mut self) -> Result<Identity, Error> {
        let copy = self
            .keeper
            .place
            .open_running()?
            .ok_or_else(|| self.gone())?;
        let identity = copy.identify_for(self.command, self.coverage)?;
        if identity.manifest().digest() != copy.digest() {
            self.carry_approval(&copy, &identity)?;
        }
        Ok(identity)
    }

    fn staged_identity(&self) -> Result<Identity, Error> {
        let copy = self
            .keeper
            .open(&self.keeper.holding.staged)?
            .ok_or_else(|| self.gone())?;
        self.identity_to_block(&copy)
    }

    /// The session is blocked by this identity, and so never starts it.
    fn identity_to_block(&self, copy: &Copy) -> Result<Identity, Error> {
        let mut identity = copy.check(self.keeper.order())?;
        identity.stand_for(self.command);
        Ok(identity)
    }

    /// A session may load files of the user's own as well, and so have another digest than its copy.
    /// If those are as they were last accepted, the approval of a new copy goes for the whole.
    fn carry_approval(&mut self, copy: &Copy, identity: &Identity) -> Result<(), Error> {
        let surroundings = Some(surroundings(identity));
        let digest = identity.manifest().digest();
        let name = self.keeper.name();
        if self.keeper.ask(|drift| drift.would_accept(name, &digest))? {
            // A later rejection of the copy finds this digest by the copy's manifest.
            if self.keeper.ask(|drift| !drift.defines(&copy.digest()))?
                && let Ok(own) = copy.check(self.keeper.order())
            {
                self.keeper.log.define_code(own.manifest())?;
            }
            return self
                .keeper
                .change(|holding| holding.surroundings = surroundings);
        }
        if self.keeper.holding.surroundings == surroundings
            && self
                .keeper
                .ask(|drift| drift.approves(&copy.digest()) && !drift.rejects(&digest))?
            && copy.check(self.keeper.order()).is_ok()
        {
            self.keeper
                .record_derived(copy, copy.digest(), identity.manifest().clone())?;
        }
        Ok(())
    }

    fn gone(&self) -> Error {
        Error::Request(format!(
            "the copy of `{}` is gone; `mcp-receipt update` fetches it anew",
            self.keeper.name()
        ))
    }
}

/// The digest of all that decides a session's digest, other than its copy.
fn surroundings(identity: &Identity) -> Hash {
    let is_outside =
        |path: &std::path::Path| identity.tree().is_none_or(|tree| !path.starts_with(tree));
    let mut bytes = Vec::from(identity.circumstances().arguments.0);
    for covered in identity
        .coverage()
        .iter()
        .filter(|covered| is_outside(&covered.path))
    {
        bytes.extend(Hash::of(covered.part.item().as_bytes()).0);
        bytes.extend(covered.part.digest.0);
    }
    bytes.extend(identity.options().exclude.join("\0").as_bytes());
    Hash::of(&bytes)
}
