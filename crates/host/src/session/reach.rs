//! What a sandboxed server may touch: its own code, and what its grant names.

use std::{
    fs,
    path::{Path, PathBuf},
};

use mcp_receipt_core::Hash;
use mcp_receipt_grant::{Policy, Reach, Term};
use mcp_receipt_identity::Coverage;
use mcp_receipt_platform::RealPath;

use crate::{Error, Log};

/// What the native sandbox allows. A folder that may be written is made if it is missing, since the
/// server couldn't make it.
pub(super) fn of(grant: Option<&Policy>) -> Reach {
    let Some(grant) = grant else {
        return Reach::default();
    };
    let writable = Vec::from_iter(terms(grant).filter_map(|term| match term {
        Term::Write(folder) => folder.real_path().ok(),
        _ => None,
    }));
    let is_sound = |folder: &Path| !folder.ancestors().any(|link| is_suspect(link, &writable));
    let planned = grant.reach(|folder| is_sound(folder).then(|| real_or_as_given(folder)));
    for (folder, _) in planned.folders.iter().filter(|(_, writes)| *writes) {
        // One that can't be made is left out below.
        let _ = fs::create_dir_all(folder);
    }
    grant.reach(|folder| {
        if is_sound(folder) {
            folder.real_path().ok()
        } else {
            None
        }
    })
}

/// The same for a host's own sandbox, with each folder by its real path and as the grant spells it.
pub(super) fn with_spellings(grant: Option<&Policy>) -> Reach {
    let mut reach = of(grant);
    // The server has it anyway, and could put a link in its place before it is opened again.
    let all = reach.folders.clone();
    let is_within_writable = |inner: &PathBuf| {
        all.iter()
            .any(|(outer, writes)| *writes && outer != inner && inner.starts_with(outer))
    };
    reach
        .folders
        .retain(|(folder, _)| !is_within_writable(folder));

    for term in grant.into_iter().flat_map(terms) {
        let (Term::Read(spelled) | Term::Write(spelled)) = term else {
            continue;
        };
        let real = spelled.real_path().ok();
        let same = reach
            .folders
            .iter()
            .filter(|(folder, _)| Some(folder) == real.as_ref());
        if let Some(writes) = same.map(|(_, writes)| *writes).max() {
            reach.folders.push((PathBuf::from(spelled), writes));
        }
    }
    reach.folders.sort_by(|a, b| b.cmp(a));
    reach.folders.dedup_by(|a, b| a.0 == b.0);
    reach
}

/// Only the native sandbox can leave the key and the log out of a folder that it grants.
pub(super) fn check_for_own_sandbox(log: &Log, grant: &Policy) -> Result<(), Error> {
    let folders = grant.reach(|folder| Some(real_or_as_given(folder))).folders;
    // Windows spells a long path another way, so it need not start with its folder's.
    let is_in = |inner: &Path, outer: &Path| {
        inner
            .ancestors()
            .any(|above| real_or_as_given(above) == outer)
    };
    let overlaps = |own: PathBuf| {
        folders
            .iter()
            .any(|(folder, _)| is_in(&own, folder) || is_in(folder, &own))
    };
    if protected(log)
        .flat_map(|path| path.real_path())
        .any(overlaps)
    {
        let why = "a folder of the grant holds the signing key or the log; grant the folders below it instead";
        return Err(Error::Request(why.to_owned()));
    }
    Ok(())
}

/// A project that is the user's whole home folder is not all the server's own.
pub(super) fn own_paths(covered: &Coverage) -> Vec<PathBuf> {
    match std::env::home_dir().and_then(|home| home.real_path().ok()) {
        Some(home) if home.starts_with(&covered.path) => covered
            .files
            .iter()
            .map(|(name, _)| covered.path.join(name))
            .collect(),
        _ => vec![covered.path.clone()],
    }
}

/// Where a part's file of this name is.
pub(super) fn file_of(part: &Coverage, name: &str) -> PathBuf {
    if part.files.len() == 1 && part.path.is_file() {
        part.path.clone()
    } else {
        part.path.join(name)
    }
}

/// The covered sources that Python may compile, each with its hash.
pub(super) fn python_files(part: &Coverage) -> impl Iterator<Item = (PathBuf, Hash)> {
    part.files
        .iter()
        .map(|(name, hash)| (file_of(part, name), *hash))
        .filter(|(file, _)| file.extension().is_some_and(|own| own == "py"))
}

pub(super) fn protected(log: &Log) -> impl Iterator<Item = PathBuf> {
    [log.home().folder()]
        .into_iter()
        .chain(log.path())
        .map(PathBuf::from)
}

fn terms(grant: &Policy) -> impl Iterator<Item = &Term> {
    grant.blocks().flat_map(|(_, terms)| terms)
}

/// The server could have put such a link there itself, to widen its next session.
fn is_suspect(link: &Path, writable: &[PathBuf]) -> bool {
    let place = || link.parent()?.real_path().ok();
    link.is_symlink()
        && place().is_some_and(|place| writable.iter().any(|folder| place.starts_with(folder)))
}

fn real_or_as_given(folder: &Path) -> PathBuf {
    folder.real_path().unwrap_or_else(|_| folder.to_owned())
}
