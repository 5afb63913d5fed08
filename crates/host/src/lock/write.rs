//! Brings a lock up to date with what this home has accepted.

use std::{collections::BTreeSet, fs, io::Write, path::Path};

use mcp_receipt_core::{Hash, Statement, body::Step, drift::Drift};
use mcp_receipt_platform::{RealPath, put_in_place};
use serde::Serialize;

use super::file::{Lock, LockedServer, SignedApproval, Varying};
use crate::{
    Error, Log,
    accepted::{Accepted, History},
    holding::Keeper,
};

/// What [`Log::write_lock`] did about one server.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LockOutcome {
    /// The server's name.
    pub name: String,
    /// How the lock's part about it changed.
    pub change: LockChange,
    /// Its main package and version, which is untrusted text. None if only its digests are locked.
    pub release: Option<String>,
    /// How many definitions the lock names.
    pub definitions: usize,
    /// How many signed approvals it has.
    pub signatures: usize,
    /// Why it was left out, or what the lock lacks of it.
    pub notes: Vec<String>,
}

/// How a lock's part about one server changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum LockChange {
    /// It is new.
    Added,
    /// It names other code.
    Replaced,
    /// It names the same code, and more digests, definitions or approvals of that.
    Extended,
    /// It is as it was.
    Unchanged,
    /// The server could not be locked. What the lock said of it stays.
    LeftOut,
}

impl Log {
    /// Writes the accepted code of these servers, or of all, into the lock at `path`. What that says of
    /// other servers stays. `progress` is told the name of each server that takes a while.
    pub fn write_lock(
        &self,
        path: &Path,
        names: &[String],
        progress: impl Fn(&str),
    ) -> Result<Vec<LockOutcome>, Error> {
        let log = self
            .path()
            .ok_or_else(|| Error::Request("only a log that is a file can be locked".to_owned()))?;
        let history = History::read(self.home(), log)?;
        let known = history.drift.servers();
        if let Some(name) = names.iter().find(|name| !known.contains_key(*name)) {
            return Err(Error::unknown_server(name, &history.drift));
        }
        let is_new = path.metadata().map_or(true, |file| file.len() == 0);
        let mut lock = if is_new {
            Lock::empty(path)
        } else {
            Lock::read(path)?
        };
        let before = lock.clone();

        let mut outcomes = Vec::new();
        for name in known
            .keys()
            .filter(|name| names.is_empty() || names.contains(name))
        {
            let mut notes = Vec::new();
            let old = before.servers.get(name);
            let new = self.locked_server(&history, name, old, &mut notes, &progress);
            outcomes.push(outcome(name, old, &new, notes));
            lock.servers.extend(new.map(|new| (name.clone(), new)));
        }
        if is_new || lock != before {
            lock.check_pins()?;
            replace(path, &lock.text()?).map_err(|error| Error::file(path, error))?;
        }
        Ok(outcomes)
    }

    fn locked_server(
        &self,
        history: &History,
        name: &str,
        old: Option<&LockedServer>,
        notes: &mut Vec<String>,
        progress: &dyn Fn(&str),
    ) -> Result<LockedServer, Error> {
        let drift = &history.drift;
        let mut keeper = Keeper::existing(self, name)?;
        let copy = keeper.as_ref().map(|keeper| keeper.chosen_copy(drift));
        let copy = copy.transpose()?.flatten();
        let accepted = history.current(name, copy.as_ref()).ok_or_else(|| {
            Error::Request("its latest code is not approved; see `mcp-receipt status`".to_owned())
        })?;
        let is_same_code = |old: &&LockedServer| {
            copy.as_ref()
                .is_none_or(|copy| old.tree.is_some() && old.is_tree_of(copy))
                && accepted.digests.iter().any(|own| old.covers(drift, *own))
        };
        let mut locked = old.filter(is_same_code).cloned().unwrap_or_default();
        if let (Some(keeper), Some(copy), None) = (&keeper, &copy, &locked.tree) {
            progress(name);
            let (tree, doubt) = keeper.freeze(copy)?;
            notes.extend(doubt);
            // It is the same tree as another platform has it.
            if let Some(old) = old.filter(|old| old.tree.as_ref() == Some(&tree)) {
                locked = old.clone();
            }
            locked.tree = Some(tree);
            locked.release = Some(copy.label().to_owned());
        }
        notes.extend(shortcomings(drift, &accepted, &locked));
        locked.add(accepted);
        locked
            .approvals
            .extend(signed_approvals(drift, &locked.digests));
        if locked.is_unlisted() {
            notes.push(
                "its tools were never listed, so each machine accepts its own first listing"
                    .to_owned(),
            );
        }
        if let (Some(keeper), Some(copy)) = (&mut keeper, &copy) {
            notes.extend(keeper.later_than(copy)?.map(|label| {
                format!(
                    "{label} is kept too; to lock that instead, `approve` it with --release first"
                )
            }));
            keeper.note_written(&locked)?;
        }
        Ok(locked)
    }
}

impl LockedServer {
    fn add(&mut self, accepted: Accepted) {
        self.digests.extend(accepted.digests);
        for (item, meaning) in accepted.items {
            self.definitions.entry(item).or_default().insert(meaning);
        }
        for variance in accepted.variances {
            self.definitions.remove(&variance.item);
            let varying = Varying {
                pointers: variance.pointers,
                templates: variance.templates,
            };
            self.varies.insert(variance.item, varying);
        }
    }
}

fn shortcomings(drift: &Drift, accepted: &Accepted, locked: &LockedServer) -> Vec<String> {
    let mut notes = Vec::new();
    let mut manifests = accepted
        .digests
        .iter()
        .filter_map(|own| drift.manifest(own));
    if locked.tree.is_none() && manifests.any(|own| own.main.starts_with("package:")) {
        notes.push(
            "no copy of it is held, so only its digest is locked; if it can be held, start it once under `--on-drift hold`"
                .to_owned(),
        );
    }
    if !accepted.unaccepted.is_empty() {
        let items = Vec::from_iter(accepted.unaccepted.iter().map(String::as_str));
        notes.push(format!(
            "left out what nobody approved of {}",
            items.join(", ")
        ));
    }
    notes
}

fn signed_approvals(drift: &Drift, digests: &BTreeSet<Hash>) -> Vec<SignedApproval> {
    let releases = drift.releases().iter().map(|event| &event.release);
    let signed = releases.filter(|release| release.step == Step::Signed);
    let approvals = signed.filter_map(|release| {
        let text = release.statement.as_ref()?;
        let statement: Statement = text.parse().ok()?;
        let approval = SignedApproval {
            statement: text.clone(),
            signature: release.signature.clone()?,
        };
        (!statement.servers.is_disjoint(digests)).then_some(approval)
    });
    approvals.collect()
}

fn outcome(
    name: &str,
    old: Option<&LockedServer>,
    new: &Result<LockedServer, Error>,
    mut notes: Vec<String>,
) -> LockOutcome {
    let change = match (old, new) {
        (_, Err(_)) => LockChange::LeftOut,
        (None, Ok(_)) => LockChange::Added,
        (Some(old), Ok(new)) if old == new => LockChange::Unchanged,
        (Some(old), Ok(new)) if old.digests.is_subset(&new.digests) => LockChange::Extended,
        _ => LockChange::Replaced,
    };
    if let (LockChange::Replaced, Some(label)) = (change, old.and_then(|old| old.release.as_ref()))
    {
        notes.insert(0, format!("it had {label}"));
    }
    notes.extend(new.as_ref().err().map(Error::to_string));
    let locked = new.as_ref().ok();
    LockOutcome {
        name: name.to_owned(),
        change,
        release: locked.and_then(|own| own.release.clone()),
        definitions: locked.map_or(0, |own| own.items().len() + own.varies.len()),
        signatures: locked.map_or(0, |own| own.approvals.len()),
        notes,
    }
}

/// All at once, through any link, and for all to read, since it is to be committed.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let path = path.real_path().or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);
    let mut staged =
        tempfile::Builder::new().make_in(folder, |staged| fs::File::create_new(staged))?;
    staged.write_all(text.as_bytes())?;
    staged.as_file().sync_all()?;
    put_in_place(staged.into_temp_path(), &path)
}
