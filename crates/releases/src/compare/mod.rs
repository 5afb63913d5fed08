//! What differs between two copies. It states facts, and gives no score. All its texts are untrusted.

mod contents;
mod file;
mod hooks;
mod signals;

use std::collections::{BTreeMap, BTreeSet};

use contents::Contents;
pub use file::{FileChange, Fold};
pub use hooks::Hook;
use serde::Serialize;
use signals::Known;
pub use signals::{Signal, SignalKind};

use crate::{Copy, Error, data, order::Order};

/// One package that differs.
#[derive(Debug, Serialize)]
pub struct PackageChange {
    /// Its name.
    pub name: String,
    /// Its version before; none if it is new.
    pub from: Option<String>,
    /// Its version now; none if it is gone. If that is the same, its bytes are not.
    pub to: Option<String>,
    /// Whether it is the server's own.
    pub is_main: bool,
    /// What of it runs without being imported.
    pub hooks: Vec<Hook>,
    /// What its added lines bring.
    pub signals: Vec<Signal>,
    /// Its files that differ.
    pub files: Vec<FileChange>,
}

/// The packages that differ, the server's own first. Without `old`, all are new.
pub fn compare(old: Option<&Copy>, new: &Copy, order: &Order) -> Result<Vec<PackageChange>, Error> {
    let before = old
        .map(|old| without_data(old, order))
        .transpose()?
        .unwrap_or_default();
    let after = contents::of(new)?;
    let main = new.spec().name();
    let mut changes = Vec::new();
    let mut compared = BTreeSet::new();
    for package in &after {
        let is_unchanged = old.is_some_and(|old| package.is_in(old, &before));
        if is_unchanged || !compared.insert((&package.name, &package.version, &package.fingerprint))
        {
            continue;
        }
        let change = change(predecessor(package, &before), package, package.name == main)?;
        // Files of no package have no fingerprint, so only their contents can tell.
        if package.fingerprint.is_some() || !change.files.is_empty() {
            changes.push(change);
        }
    }
    changes.extend(removed(&before, &after));
    changes.sort_by_key(|change| (!change.is_main, change.name.clone()));
    Ok(changes)
}

/// What a server has written beside its code is no part of its release.
fn without_data(copy: &Copy, order: &Order) -> Result<Vec<Contents>, Error> {
    let shipped = copy.uncovered()?;
    let written = data::of_copy(copy, order)?.into_iter();
    let written = written.filter(|(name, _)| !shipped.contains_key(name));
    let written = BTreeSet::from_iter(written.map(|(name, _)| copy.tree().join(name)));
    let mut packages = contents::of(copy)?;
    for package in &mut packages {
        package.files.retain(|_, path| !written.contains(path));
    }
    Ok(packages)
}

/// npm may have several versions of one package.
fn predecessor<'a>(package: &Contents, before: &'a [Contents]) -> Option<&'a Contents> {
    let same_name = before.iter().filter(|old| old.name == package.name);
    same_name.max_by_key(|old| (old.version == package.version, old.folder == package.folder))
}

fn change(old: Option<&Contents>, new: &Contents, is_main: bool) -> Result<PackageChange, Error> {
    let none = BTreeMap::new();
    let old_files = old.map_or(&none, |old| &old.files);
    let known = Known::in_files(old_files)?;
    let mut files = Vec::new();
    let mut signals = Vec::new();
    for name in BTreeSet::from_iter(old_files.keys().chain(new.files.keys())) {
        let Some(texts) = file::read(old_files.get(name), new.files.get(name))? else {
            continue;
        };
        signals.extend(known.signals(name, texts.new_text(), is_main));
        files.push(texts.change(name));
    }
    signals.sort_by_key(|signal| (!signal.is_new, signal.kind));
    Ok(PackageChange {
        name: new.name.clone(),
        from: old.map(|old| old.version.clone()),
        to: Some(new.version.clone()),
        is_main,
        hooks: hooks::of(old, new)?,
        signals,
        files,
    })
}

fn removed(before: &[Contents], after: &[Contents]) -> Vec<PackageChange> {
    let gone = before
        .iter()
        .filter(|old| after.iter().all(|new| new.name != old.name));
    let gone = BTreeMap::from_iter(gone.map(|old| (&old.name, &old.version)));
    let change = |(name, version): (&String, &String)| PackageChange {
        name: name.clone(),
        from: Some(version.clone()),
        to: None,
        is_main: false,
        hooks: Vec::new(),
        signals: Vec::new(),
        files: Vec::new(),
    };
    gone.into_iter().map(change).collect()
}
