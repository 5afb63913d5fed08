//! Some servers keep data beside their code. It follows them from copy to copy.
//!
//! Data is each file that the digest doesn't cover, and that the release didn't come with as it is now.

use std::{
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use mcp_receipt_core::Hash;
use mcp_receipt_identity::{Identity, Registry};

use crate::{
    copy::{Copy, covered_paths, fixtures, uncovered_files},
    error::{At, Error},
    files,
    order::Order,
};

/// What becomes of the file that data is carried from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Original {
    /// Nothing runs there any more.
    Moves,
    /// A session still runs there, and sees what the new ones write, as it would have without holding.
    IsShared,
    /// It is npx's own.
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

/// The data in a folder of npx's: what was written after npm had finished there.
pub(crate) fn of_npx(root: &Path, identity: &Identity) -> Result<Vec<(String, PathBuf)>, Error> {
    let Some(installed) = modified(&root.join("node_modules/.package-lock.json")) else {
        return Ok(Vec::new());
    };
    let mut data = uncovered_files(root, identity)?;
    data.retain(|(name, path)| {
        name.starts_with("node_modules/")
            && may_be_data(Registry::Npm, name, path)
            && modified(path) > Some(installed)
    });
    Ok(data)
}

/// Puts `data` from the tree `from` into `to`. Of two files under one name the later stays in
/// place, and the other goes to the folder `displaced`. So does one whose place is code in `to`.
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
    let root = to.tree().canonicalize().at(&to.tree())?;
    let code = covered_paths(&to.identify_as(None, &order.options())?);
    let own = of_copy(to, order)?;
    for (name, path) in data {
        let target = root.join(counterpart(name, from, &root));
        let is_taken = own.iter().any(|(_, own)| *own == target);
        if is_taken && files::contents(path)? == files::contents(&target)? {
            if original == Original::Moves {
                fs::remove_file(path).at(path)?;
            }
        } else if code.contains(&target)
            || !may_join(&target)
            || (is_taken && modified(&target) > modified(path))
        {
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

fn may_be_data(registry: Registry, name: &str, path: &Path) -> bool {
    let is_fixture = fixtures(registry)
        .iter()
        .any(|place| Path::new(name).starts_with(place));
    let steers_python = name.ends_with(".pth") || name.contains(".dist-info/");
    !is_fixture && !steers_python && !path.is_symlink()
}

/// Code that came only from another copy would alter this one.
fn may_join(target: &Path) -> bool {
    !mcp_receipt_identity::has_code_extension(target)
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
        return fs::rename(path, target).at(target);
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
    staged.into_temp_path().persist(target).at(target)
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata()
        .and_then(|metadata| metadata.modified())
        .ok()
}
