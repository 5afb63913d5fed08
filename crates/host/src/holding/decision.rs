//! Approves, rejects and rolls back a release.

use std::collections::BTreeSet;

use mcp_receipt_core::{
    Hash, Manifest,
    body::{Definition, Release, Step, split_items},
};
use mcp_receipt_releases::{Aim, Copy, Listing, Target};

use super::{
    codes::{codes_around, has_copy, known_codes, served_as},
    keeper::Keeper,
};
use crate::{Error, Log};

/// The shortest start of a digest that names a release.
const LEAST_DIGITS: usize = 6;

/// Which release [`Log::reject`] rejects, and why.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RejectOptions {
    /// Its version, or the start of its server digest; by default the one that awaits a decision.
    pub release: Option<String>,
    /// Why, for the record.
    pub reason: Option<String>,
}

/// What [`Log::reject`] did. It serializes as `mcp-receipt reject --json` prints it.
#[derive(Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Rejected {
    /// The entry that it wrote.
    pub release: Release,
    /// The names under which that code has served calls. Those calls now stand against the log.
    pub served_as: Vec<String>,
}

/// The code that a decision is about.
pub(crate) enum Subject {
    Copy(Box<Copy>),
    /// The log knows it, and no copy is kept.
    Digest(Hash),
}

impl Log {
    /// Says that the release of `name` which awaits a decision must not run, under any name.
    /// If no release is staged, that is the latest code that nobody approved.
    pub fn reject(&self, name: &str, by: &str, options: &RejectOptions) -> Result<Rejected, Error> {
        let mut keeper = Keeper::existing(self, name)?;
        let _work = keeper
            .as_mut()
            .map(|keeper| keeper.begin_work(|| {}))
            .transpose()?;
        let subject = match &options.release {
            Some(release) => Subject::named(self, keeper.as_ref(), name, release)?,
            None => Subject::to_reject(self, keeper.as_mut(), name)?,
        };
        let mut release = subject.entry(self, name, Step::Rejected)?;
        release.by = Some(by.to_owned());
        release.reason.clone_from(&options.reason);
        let mut digests = BTreeSet::from([release.server]);
        if let (Subject::Copy(copy), Some(keeper)) = (&subject, &keeper) {
            digests.extend(keeper.ask(|drift| codes_around(drift, copy))?);
        }
        for digest in &digests {
            let mut entry = release.clone();
            entry.server = *digest;
            self.record_release(&entry, None)?;
        }
        if let Some(keeper) = &mut keeper {
            keeper.change(|holding| {
                _ = holding.reviewed.take_if(|digest| *digest == release.server)
            })?;
        }
        let served_as = self.inspect(|page| served_as(page.drift(), &digests))?;
        Ok(Rejected { release, served_as })
    }

    /// Returns a held server to the copy that it ran before. That needs no registry and no cache.
    /// Returns the entry that says so.
    pub fn rollback(&self, name: &str, by: &str, reason: Option<&str>) -> Result<Release, Error> {
        let mut keeper = Keeper::required(self, name)?;
        let _work = keeper.begin_work(|| {})?;
        let previous = keeper.copy_to_return_to()?;
        let running = keeper.open(&keeper.holding.running)?;
        let mut release = keeper.entry(&previous, Step::RolledBack);
        release.from = running.map(|copy| copy.fetched());
        release.by = Some(by.to_owned());
        release.reason = reason.map(str::to_owned);
        self.record_release(&release, None)?;
        keeper.change(|holding| holding.roll_back())?;
        keeper.tidy();
        Ok(release)
    }
}

impl Subject {
    pub(crate) fn digest(&self) -> Hash {
        match self {
            Self::Copy(copy) => copy.fetched(),
            Self::Digest(digest) => *digest,
        }
    }

    /// The release of `name` with this version, or whose digest starts so.
    pub(crate) fn named(
        log: &Log,
        keeper: Option<&Keeper<'_>>,
        name: &str,
        wanted: &str,
    ) -> Result<Self, Error> {
        let fits = |digest: Hash, label: &str| {
            let by_digest = wanted.len() >= LEAST_DIGITS && digest.to_string().starts_with(wanted);
            by_digest
                || label
                    .rsplit_once(' ')
                    .is_some_and(|(_, version)| version == wanted)
        };
        let mut copies = keeper.map(Keeper::copies).transpose()?.unwrap_or_default();
        copies.retain(|copy| fits(copy.fetched(), copy.label()) || fits(copy.digest(), ""));
        let mut digests = BTreeSet::from_iter(copies.iter().map(Copy::fetched));
        if digests.is_empty() {
            let known = log
                .inspect(|page| known_codes(page.drift(), name))?
                .into_iter();
            digests.extend(
                known
                    .filter(|(digest, label)| fits(*digest, label))
                    .map(|(digest, _)| digest),
            );
        }
        match (Vec::from_iter(digests).as_slice(), copies.pop()) {
            ([_], Some(copy)) => Ok(Self::Copy(Box::new(copy))),
            ([digest], None) => Ok(Self::Digest(*digest)),
            ([], _) => Err(Error::Request(format!(
                "`{name}` has no release `{wanted}`; `mcp-receipt drift` lists them"
            ))),
            (several, _) => Err(Error::Request(format!(
                "`{wanted}` fits several releases of `{name}`; name one by its digest: {}",
                Vec::from_iter(several.iter().map(Hash::short)).join(", ")
            ))),
        }
    }

    fn to_reject(log: &Log, keeper: Option<&mut Keeper<'_>>, name: &str) -> Result<Self, Error> {
        if let Some(keeper) = keeper
            && let Some(copy) = keeper.waiting_copy()?
        {
            keeper.check_was_reviewed(&copy)?;
            return Ok(Self::Copy(Box::new(copy)));
        }
        let latest = log.inspect(|page| {
            let drift = page.drift();
            if !drift.servers().contains_key(name) {
                return Err(Error::unknown_server(name, drift));
            }
            let mut pending = drift.findings();
            pending.retain(|finding| {
                finding.server == name && finding.awaits_decision() && finding.is_about_code()
            });
            Ok(pending
                .iter()
                .max_by_key(|finding| finding.through)
                .map(|finding| finding.to))
        })??;
        latest.map(Self::Digest).ok_or_else(|| {
            Error::Request(format!(
                "no release of `{name}` awaits a decision; to leave the one that runs, use `mcp-receipt rollback`, \
                 and to reject one that was accepted, name it with --release"
            ))
        })
    }

    pub(crate) fn entry(&self, log: &Log, name: &str, step: Step) -> Result<Release, Error> {
        let mut release = Release::new(name, self.digest(), step);
        release.label = match self {
            Self::Copy(copy) => Some(copy.label().to_owned()),
            Self::Digest(digest) => {
                log.inspect(|page| page.drift().manifest(digest).and_then(Manifest::label))?
            }
        };
        Ok(release)
    }
}

impl Keeper<'_> {
    /// The staged release, unless it was rejected. If the config asks for another, that is staged first.
    pub(crate) fn waiting_copy(&mut self) -> Result<Option<Copy>, Error> {
        if self.holding.asks_for_another() {
            self.check(Target::Newest, Aim::USUAL_LIMIT, &|_| {})?;
        }
        match self.open(&self.holding.staged)? {
            Some(copy) if !self.is_rejected(&copy)? => Ok(Some(copy)),
            _ => Ok(None),
        }
    }

    /// The staged release, if it awaits a decision and a session met it by the entry `through`.
    pub(crate) fn blocked_copy(&self, through: Option<u64>) -> Result<Option<Copy>, Error> {
        let Some(copy) = self.open(&self.holding.staged)? else {
            return Ok(None);
        };
        let met = self.ask(|drift| {
            Some(
                drift
                    .servers()
                    .get(self.name())?
                    .codes
                    .get(&copy.fetched())?
                    .seq,
            )
        })?;
        let is_meant =
            met.is_some_and(|seq| seq <= through.unwrap_or(seq)) && !self.is_rejected(&copy)?;
        Ok(is_meant.then_some(copy))
    }

    pub(crate) fn has_reviewed(&self) -> bool {
        self.holding.reviewed.is_some()
    }

    /// Of a held server's blocked digests, only that of its copy as it is now can be meant.
    pub(crate) fn code_to_approve(&self) -> Result<Option<Hash>, Error> {
        let Some(running) = self.open(&self.holding.running)? else {
            return Ok(None);
        };
        if !self.holding.holds {
            return Ok(None);
        }
        let latest = self.ask(|drift| {
            let digest = drift.servers().get(self.name())?.current;
            Some((digest, drift.manifest(&digest)?.clone()))
        })?;
        let now = running.identify(self.order())?;
        Ok(Some(match latest {
            Some((digest, manifest)) if has_copy(&manifest, now.manifest()) => digest,
            _ => running.digest(),
        }))
    }

    /// A timer may stage a later release between a review and its decision.
    pub(crate) fn check_was_reviewed(&self, copy: &Copy) -> Result<(), Error> {
        match self.holding.reviewed {
            Some(reviewed) if reviewed != copy.fetched() => Err(Error::Request(format!(
                "nothing was decided: code {} was reviewed, but {} (code {2}) waits now; \
                 review that, or decide it unread with --release {2}",
                reviewed.short(),
                copy.label(),
                copy.fetched().short()
            ))),
            _ => Ok(()),
        }
    }

    /// The entry that approves `copy` with its tools. It fails if the copy is not what was fetched.
    pub(crate) fn approval_of(&self, copy: &Copy) -> Result<Release, Error> {
        let mut release = self.entry(copy, Step::Approved);
        if self.holding.staged != Some(copy.id()) {
            copy.check(self.order())?;
            return Ok(release);
        }
        copy.check_every_file(self.order())?;
        match copy.listing()? {
            Some(Listing::Shown(definitions)) => {
                let meaning =
                    |(item, json): (String, String)| (item, Definition::meaning_of_json(&json));
                let items = BTreeSet::from_iter(definitions.into_iter().map(meaning));
                // What doesn't fit one entry is a change when it is shown, and needs an approval of its own.
                release.items = split_items(Vec::from_iter(items)).swap_remove(0);
            }
            Some(Listing::Failed(_)) => release.unlisted = true,
            // Under blocking, code and tools that nobody reviewed are approved one after the other.
            None => release.unlisted = self.holding.holds,
        }
        Ok(release)
    }

    /// Has the approved `copy` started from now on.
    pub(crate) fn finish_approval(&mut self, copy: Copy) -> Result<(), Error> {
        if self.holding.running == Some(copy.id()) {
            return Ok(());
        }
        let label = copy.label().to_owned();
        let promoted = self
            .promote(copy)
            .and_then(|()| self.change(|holding| holding.chosen.clone_from(&holding.running)));
        self.tidy();
        promoted.map_err(|error| {
            Error::Request(format!(
                "{label} is approved, but was not installed, so `{}` runs as before: {error}. \
                 Once that is mended, approve it again",
                self.name()
            ))
        })
    }

    pub(super) fn copies(&self) -> Result<Vec<Copy>, Error> {
        let holding = &self.holding;
        let mut copies = Vec::new();
        for id in [
            &holding.running,
            &holding.previous,
            &holding.abandoned,
            &holding.staged,
        ] {
            copies.extend(self.open(id)?);
        }
        Ok(copies)
    }

    fn copy_to_return_to(&self) -> Result<Copy, Error> {
        let why = match self.open(&self.holding.previous)? {
            None => "no earlier copy is kept".to_owned(),
            Some(copy) if self.is_rejected(&copy)? => format!("{} was rejected", copy.label()),
            Some(copy) if !self.is_sound(&copy)? => {
                format!("the copy of {} was altered", copy.label())
            }
            Some(copy) => return Ok(copy),
        };
        Err(Error::Request(format!(
            "`{}` can't be rolled back: {why}; ask for an earlier version in its config instead",
            self.name()
        )))
    }
}

/// Installs the release with this digest for every other server of the log where it waits.
pub(crate) fn finish_elsewhere(keeper: &Keeper<'_>, digest: Hash) -> Result<(), Error> {
    let mut others = keeper.store.holdings()?;
    others.retain(|other| {
        other.owner == keeper.holding.owner
            && other.name != keeper.holding.name
            && other.staged.is_some()
    });
    for holding in others {
        let mut other = Keeper::of(keeper.log, holding);
        let _work = other.begin_work(|| {})?;
        if let Some(copy) = other.open(&other.holding.staged)?
            && copy.fetched() == digest
        {
            other.finish_approval(copy)?;
        }
    }
    Ok(())
}
