//! Some servers keep data beside their code. It follows them from copy to copy.
//!
//! Data is each file that the digest doesn't cover, and that the release didn't come with as it is now.

use std::{
    collections::BTreeMap,
    fs,
    io::Read,
    path::{Path, PathBuf},
    time::SystemTime,
};

use mcp_receipt_core::Hash;
use mcp_receipt_identity::{Identity, Registry};
use mcp_receipt_platform::{RealPath, put_in_place, rename_over};

use crate::{
    copy::{Copy, covered_paths, fixtures, uncovered_files},
    error::{At, Error},
    files, npm,
    order::Order,
};

const DEPARTED: &str = "departed.json";
const FORMAT_BYTES: usize = 12;

/// What becomes of the file that data is carried from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Original {
    /// Nothing runs there any more.
    Moves,
    /// A session still runs there, and sees what the new ones write, as it would have without holding.
    IsShared,
    /// It is a launcher's own.
    Stays,
}

/// The data in `copy`, by name and path.
pub(crate) fn of_copy(copy: &Copy, order: &Order) -> Result<Vec<(String, PathBuf)>, Error> {
    let shipped = copy.uncovered()?;
    // The data of a copy that is too broken to hash must not be lost either.
    let candidates = match copy.identify_as(None, &order.options()) {
        Ok(identity) => uncovered_files(&copy.tree(), &identity)?,
        Err(_) => files::walk(&copy.tree())?,
    };
    let mut data = Vec::new();
    for (name, path) in candidates {
        let is_as_shipped = match shipped.get(&name) {
            Some(digest) => *digest == Hash::of(&files::contents(&path)?),
            None => false,
        };
        if !is_as_shipped && may_be_data(copy.spec().registry, &name, &path) {
            data.push((name, path));
        }
    }
    Ok(data)
}

/// The data in a folder of npx's or uvx's: what was written after the package manager had finished there.
pub(crate) fn of_launcher(
    registry: Registry,
    root: &Path,
    identity: &Identity,
) -> Result<Vec<(String, PathBuf)>, Error> {
    let (packages, installed) = match registry {
        Registry::Npm => ("node_modules/", "node_modules/.package-lock.json"),
        _ => ("site-packages/", "pyvenv.cfg"),
    };
    let Some(installed) = modified(&root.join(installed)) else {
        return Ok(Vec::new());
    };
    let mut data = uncovered_files(root, identity)?;
    data.retain(|(name, path)| {
        name.contains(packages)
            && may_be_data(registry, name, path)
            && modified(path) > Some(installed)
    });
    Ok(data)
}

/// Puts `data` from the tree `from` into `to`. Of two files under one name the later stays in place,
/// and the other goes to the folder `displaced`. One that has no place in `to` is copied there.
pub(crate) fn carry(
    data: &[(String, PathBuf)],
    from: &Path,
    to: &Copy,
    order: &Order,
    original: Original,
    displaced: &Path,
) -> Result<(), Error> {
    if data.is_empty() {
        return Ok(());
    }
    let root = to.tree().real_path().at(&to.tree())?;
    let code = covered_paths(&to.identify_as(None, &order.options())?);
    let own = of_copy(to, order)?;
    let earlier_names = earlier_names(data, to)?;
    for (name, path) in data {
        let name = earlier_names.get(name).unwrap_or(name);
        let target = root.join(counterpart(name, from, &root));
        let is_taken = own.iter().any(|(_, own)| *own == target);
        if is_taken && files::contents(path)? == files::contents(&target)? {
            if original == Original::Moves {
                fs::remove_file(path).at(path)?;
            }
        } else if code.contains(&target) || !may_join(&root, name) {
            put(path, &displaced.join(name), Original::Stays)?;
        } else if is_taken && modified(&target) > modified(path) {
            put(path, &displaced.join(name), original)?;
        } else {
            if is_taken {
                put(&target, &displaced.join(name), Original::Stays)?;
            }
            put(path, &target, original)?;
        }
    }
    Ok(())
}

/// Copies to `displaced` what has been written over the code of `copy`, or added to it. A server may have done that.
pub(crate) fn set_alterations_aside(
    copy: &Copy,
    data: &[(String, PathBuf)],
    displaced: &Path,
) -> Result<(), Error> {
    let sealed = modified(&copy.record_file());
    for (name, path) in files::walk(&copy.tree())? {
        let is_data = data.iter().any(|(own, _)| *own == name);
        if !is_data && !path.is_symlink() && !is_bytecode(&name) && modified(&path) > sealed {
            put(&path, &displaced.join(name), Original::Stays)?;
        }
    }
    Ok(())
}

/// Remembers what leaves `copy`, so that it can come back under the same names.
pub(crate) fn note_departure(copy: &Copy, data: &[(String, PathBuf)]) -> Result<(), Error> {
    let starts = data.iter().map(|(name, path)| (name, start_of(path)));
    files::write_json(
        &copy.site.folder.join(DEPARTED),
        &BTreeMap::from_iter(starts),
    )
}

/// The names under which `to` knew the files that another release has renamed, as `server-memory` does
/// `memory.json` to `memory.jsonl`. Only the extension may differ, and the file must still start alike.
fn earlier_names(data: &[(String, PathBuf)], to: &Copy) -> Result<BTreeMap<String, String>, Error> {
    let departed: Option<BTreeMap<String, Option<Hash>>> =
        files::read_json(&to.site.folder.join(DEPARTED))?;
    let departed = departed.unwrap_or_default();
    let stem = |name: &str| Path::new(name).with_extension("");
    let mut names = BTreeMap::new();
    for (earlier, start) in &departed {
        let is_renamed = |(name, path): &&(String, PathBuf)| {
            !departed.contains_key(name)
                && stem(name) == stem(earlier)
                && start.is_some()
                && start_of(path) == *start
        };
        if data.iter().all(|(name, _)| name != earlier)
            && let Some((name, _)) = data.iter().find(is_renamed)
        {
            names.insert(name.clone(), earlier.clone());
        }
    }
    Ok(names)
}

/// The digest of a file's first bytes, by which its format is known again.
fn start_of(path: &Path) -> Option<Hash> {
    let mut start = [0; FORMAT_BYTES];
    fs::File::open(path).ok()?.read_exact(&mut start).ok()?;
    Some(Hash::of(&start))
}

fn is_bytecode(name: &str) -> bool {
    name.contains("__pycache__/")
}

fn may_be_data(registry: Registry, name: &str, path: &Path) -> bool {
    let is_fixture = fixtures(registry)
        .iter()
        .any(|place| Path::new(name).starts_with(place));
    let steers_python = name.ends_with(".pth") || name.contains(".dist-info/");
    !is_fixture && !steers_python && !is_bytecode(name) && !path.is_symlink()
}

/// Code that came only from another copy would alter this one, as would the folder of a package that it lacks.
fn may_join(root: &Path, name: &str) -> bool {
    let has_package = npm::package_folder(name).is_none_or(|folder| root.join(folder).is_dir());
    has_package && !mcp_receipt_identity::has_code_extension(Path::new(name))
}

/// The path of a site folder has the version of Python in it.
fn counterpart(name: &str, from: &Path, to: &Path) -> PathBuf {
    match from.join(name).strip_prefix(files::site_packages(from)) {
        Ok(in_site) => files::site_packages(to).join(in_site),
        Err(_) => name.into(),
    }
}

/// Replaces `target` all at once, and keeps the file's time.
fn put(path: &Path, target: &Path, original: Original) -> Result<(), Error> {
    let folder = target.parent().unwrap_or(target);
    fs::create_dir_all(folder).at(folder)?;
    if original == Original::Moves {
        return rename_over(path, target).at(target);
    }
    let duplicate = |staged: &Path| {
        if original == Original::IsShared && fs::hard_link(path, staged).is_ok() {
            return Ok(());
        }
        fs::copy(path, staged)?;
        // A file that may not be written keeps the time of its copying.
        let _ = fs::File::options()
            .write(true)
            .open(staged)
            .and_then(|file| file.set_modified(path.metadata()?.modified()?));
        Ok(())
    };
    let staged = tempfile::Builder::new()
        .make_in(folder, duplicate)
        .at(target)?;
    put_in_place(staged.into_temp_path(), target).at(target)
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata()
        .and_then(|metadata| metadata.modified())
        .ok()
}
