//! Asks the registry for a server's release, and stages it unless it is accepted already.

use std::time::Duration;

use mcp_receipt_core::{Hash, PartKind, drift::Drift};
use mcp_receipt_identity::Registry;
use mcp_receipt_ledger::now;
use mcp_receipt_releases::{self as releases, Aim, Copy, Resolved, Target};

use super::keeper::Keeper;
use crate::{Error, Log};

/// How [`Log::update`] looks for a release.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct UpdateOptions {
    /// Take the newest tree that was wholly published this long ago. It has no bearing on an image.
    pub cooldown: Option<Duration>,
    /// How long the package manager gets to resolve; by default two minutes. A download gets five times that.
    pub timeout: Option<Duration>,
}

/// What [`Log::update`] found. A release goes by its main package and version, which is untrusted text.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Updated {
    /// What the registry had.
    pub offer: Offer,
    /// The release that is started from now on.
    pub running: Option<String>,
    /// The release that waits for a decision, with its server digest.
    pub waiting: Option<(String, Hash)>,
    /// Whether the running copy had been altered, and was fetched anew.
    pub repaired: bool,
}

/// What a registry had for a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Offer {
    /// Nothing but what runs.
    Nothing,
    /// Nothing that is as old as the cooldown asks.
    TooRecent,
    /// A release that now waits.
    Staged,
    /// One that was accepted already, and now runs.
    Installed,
    /// One that was rejected.
    Rejected,
    /// The one that was rolled back from.
    RolledBack,
    /// One that was accepted, and that the server's lock doesn't name.
    NotLocked,
}

impl Log {
    /// Resolves a held server's version range again, and stages a release that is not accepted yet.
    /// Nothing of that release runs. `progress` is told of each step.
    ///
    /// ```no_run
    /// use mcp_receipt_host::{Home, SyncMode};
    ///
    /// let home = Home::from_env()?;
    /// let log = home.open(&home.default_log(), SyncMode::Always)?;
    /// if let Some((release, _)) = log.update("files", &Default::default(), |_| {})?.waiting {
    ///     log.approve("files", None, "me", Some(&format!("I have read {release}")))?;
    /// }
    /// # Ok::<(), mcp_receipt_host::Error>(())
    /// ```
    pub fn update(
        &self,
        name: &str,
        options: &UpdateOptions,
        progress: impl Fn(&str),
    ) -> Result<Updated, Error> {
        let mut keeper = Keeper::required(self, name)?;
        let _work = keeper.begin_work(|| progress("waiting for another update of it"))?;
        let updated = keeper.update(options, &progress);
        keeper.tidy();
        updated
    }
}

impl Keeper<'_> {
    fn update(
        &mut self,
        options: &UpdateOptions,
        progress: &dyn Fn(&str),
    ) -> Result<Updated, Error> {
        let limit = options.timeout.unwrap_or(Aim::USUAL_LIMIT);
        let repaired = self.repair(limit, progress)?;
        let target = match options.cooldown {
            Some(age) => Target::PublishedBy(now().saturating_sub(age.as_micros() as u64)),
            None => Target::Newest,
        };
        let offer = self.check(target, limit, progress)?;
        let mut waiting = None;
        if let Some(staged) = self.open(&self.holding.staged)?
            && !self.is_rejected(&staged)?
        {
            waiting = Some((staged.label().to_owned(), staged.fetched()));
        }
        let running = self.open(&self.holding.running)?;
        Ok(Updated {
            offer,
            running: running.map(|copy| copy.label().to_owned()),
            waiting,
            repaired,
        })
    }

    /// Acts on the release that the registry has for `target`. The caller has begun work.
    pub(super) fn check(
        &mut self,
        target: Target<'_>,
        limit: Duration,
        progress: &dyn Fn(&str),
    ) -> Result<Offer, Error> {
        let asked = self.order().spec.clone();
        progress(&format!("resolving {}", asked.packages.join(" ")));
        let offer = match self.resolve(target, limit) {
            Ok(resolved) => self.weigh(resolved, target, progress)?,
            Err(error) if self.is_too_recent(&error, target, limit) => Offer::TooRecent,
            Err(error) => return Err(error),
        };
        self.change(|holding| holding.checked = Some((asked, now())))?;
        Ok(offer)
    }

    pub(super) fn resolve(&self, target: Target<'_>, limit: Duration) -> Result<Resolved, Error> {
        let running = self.open(&self.holding.running)?;
        let asks_the_same =
            |copy: &&Copy| copy.spec().runtime_flags == self.order().spec.runtime_flags;
        let python = running
            .as_ref()
            .filter(asks_the_same)
            .and_then(Copy::python);
        let aim = Aim {
            target,
            python,
            limit,
        };
        Ok(releases::resolve(&self.store, self.order(), &aim)?)
    }

    /// The package managers fail if every release in range is younger than they were asked for.
    fn is_too_recent(&self, error: &Error, target: Target<'_>, limit: Duration) -> bool {
        matches!(target, Target::PublishedBy(_))
            && matches!(error, Error::Release(releases::Error::Failed { .. }))
            && self.resolve(Target::Newest, limit).is_ok()
    }

    fn weigh(
        &mut self,
        resolved: Resolved,
        target: Target<'_>,
        progress: &dyn Fn(&str),
    ) -> Result<Offer, Error> {
        let running = self.open(&self.holding.running)?;
        let has_cooldown = matches!(target, Target::PublishedBy(_));
        let is_asked_for_alike = |copy: &Copy| *copy.spec() == self.order().spec;
        if let Some(running) = &running
            && has_cooldown
            && is_asked_for_alike(running)
            && !resolved.is_newer_than(running)
        {
            return Ok(Offer::Nothing);
        }
        let copy = match self.kept_copy(&resolved, target)? {
            Some(kept) => kept,
            None => {
                progress("downloading");
                resolved.fetch()?
            }
        };

        let was_accepted =
            [&self.holding.previous, &self.holding.abandoned].contains(&&Some(copy.id()));
        let is_running = running.is_some_and(|running| running.fetched() == copy.fetched());
        if is_running && self.is_rejected(&copy)? && !matches!(target, Target::Usual) {
            return Ok(Offer::Rejected);
        }
        let offer = if is_running {
            Offer::Nothing
        } else if self.holding.abandoned == Some(copy.id()) && is_asked_for_alike(&copy) {
            Offer::RolledBack
        } else if self.is_rejected(&copy)? {
            Offer::Rejected
        } else if self.holding.is_locked {
            if was_accepted {
                Offer::NotLocked
            } else {
                Offer::Staged
            }
        } else if was_accepted || self.has_accepted(copy.fetched())? {
            Offer::Installed
        } else {
            Offer::Staged
        };
        match offer {
            Offer::Staged | Offer::Rejected => self.stage(&copy)?,
            Offer::Installed => {
                progress(&format!("installing {}, which is approved", copy.label()));
                self.promote(copy)?;
                self.change(|holding| holding.chosen = None)?;
            }
            // What waited has been withdrawn, or the config asks for it no more.
            _ if !has_cooldown => self.change(|holding| holding.staged = None)?,
            _ => {}
        }
        Ok(offer)
    }

    /// The copy that the store has of this release already, if that is whole.
    fn kept_copy(&self, resolved: &Resolved, target: Target<'_>) -> Result<Option<Copy>, Error> {
        let follows_npx =
            matches!(target, Target::Usual) && self.order().spec.registry == Registry::Npm;
        let holding = &self.holding;
        for id in [
            &holding.running,
            &holding.abandoned,
            &holding.previous,
            &holding.staged,
        ] {
            let Some(copy) = self.open(id)? else {
                continue;
            };
            if !(resolved.is_same_as(&copy) || follows_npx && resolved.has_same_top_as(&copy)) {
                continue;
            }
            if *id == holding.running || self.is_whole(&copy) {
                return Ok(Some(copy));
            }
        }
        Ok(None)
    }

    /// Until a copy has run, even the files that no digest covers are as they came.
    pub(super) fn is_whole(&self, copy: &Copy) -> bool {
        if self.holding.staged == Some(copy.id()) {
            copy.check_every_file(self.order()).is_ok()
        } else {
            copy.check(self.order()).is_ok()
        }
    }

    /// Fetches the running release anew if its copy is altered or gone. Returns whether it did.
    fn repair(&mut self, limit: Duration, progress: &dyn Fn(&str)) -> Result<bool, Error> {
        let Some(altered) = self.open(&self.holding.running)? else {
            return self.recover(limit, &|_| None);
        };
        if self.is_sound(&altered)? {
            return Ok(false);
        }
        progress(&format!(
            "the copy of {} was altered; fetching it anew",
            altered.label()
        ));
        let versions = Vec::from_iter(
            altered
                .packages()
                .iter()
                .map(|package| (package.name.clone(), package.version.clone())),
        );
        let mut order = self.order().clone();
        order.spec = altered.spec().clone();
        let aim = Aim {
            target: Target::Earlier {
                versions: &versions,
                time: altered.time(),
                remains: Some(&altered.tree()),
            },
            python: altered.python(),
            limit,
        };
        let resolved = releases::resolve(&self.store, &order, &aim)?;
        let mut fresh = None;
        if resolved.is_same_as(&altered) && !self.is_rejected(&altered)? {
            fresh = Some(self.install(resolved.fetch()?)?);
        }
        self.change(|holding| holding.replace_running(fresh.as_ref()))?;
        Ok(fresh.is_some())
    }

    /// A user may have approved an alteration, or have excluded it.
    pub(super) fn is_sound(&self, copy: &Copy) -> Result<bool, Error> {
        match copy.digest_now(self.order()) {
            Ok(digest) if digest == copy.digest() => Ok(true),
            Ok(digest) => Ok(self.has_accepted(digest)? || copy.check(self.order()).is_ok()),
            Err(_) => Ok(false),
        }
    }

    /// Gets a copy of the release that the log last accepted, for a server that has none. Returns
    /// whether it did. `as_started` gives a copy's digest together with all that a session loads.
    pub(super) fn recover(
        &mut self,
        limit: Duration,
        as_started: &dyn Fn(&Copy) -> Option<Hash>,
    ) -> Result<bool, Error> {
        let is_accepted = |digest| self.has_accepted(digest).unwrap_or(false);
        if let Some(adopted) = releases::adopt_from_npx(&self.store, self.order(), is_accepted)? {
            self.change(|holding| holding.advance_to(&adopted))?;
            return Ok(true);
        }
        let package = self.order().spec.name();
        let Some((versions, time)) =
            self.ask(|drift| last_accepted(drift, self.name(), &package))?
        else {
            return Ok(false);
        };
        let target = Target::Earlier {
            versions: &versions,
            time,
            remains: None,
        };
        // The registry may no longer have it. The newest release then waits, with nothing to run meanwhile.
        let Ok(copy) = self
            .resolve(target, limit)
            .and_then(|resolved| Ok(resolved.fetch()?))
        else {
            return Ok(false);
        };
        if !is_accepted(copy.fetched()) && !as_started(&copy).is_some_and(is_accepted) {
            return Ok(false);
        }
        self.promote(copy)?;
        Ok(true)
    }
}

/// The packages of the accepted code with `package` that `name` last ran, and when it first ran that.
fn last_accepted(drift: &Drift, name: &str, package: &str) -> Option<(Vec<(String, String)>, u64)> {
    let server = drift.servers().get(name)?;
    let accepted = server.codes.iter().filter(|(_, code)| server.accepts(code));
    let (digest, code) =
        accepted.max_by_key(|(digest, code)| (**digest == server.current, code.seq))?;
    let mut versions = Vec::new();
    for part in &drift.manifest(digest)?.parts {
        match part.kind {
            PartKind::Package => versions.push((part.name.clone(), part.version.clone())),
            PartKind::Image => versions.push((part.name.clone(), part.digest.to_string())),
            _ => {}
        }
    }
    let has_package = versions.iter().any(|(name, _)| name == package);
    has_package.then_some((versions, code.time))
}
