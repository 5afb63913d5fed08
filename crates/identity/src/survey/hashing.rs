//! Turns the files that a survey listed into a manifest.

use std::{
    collections::{BTreeSet, HashMap},
    fs::File,
    io,
    num::NonZero,
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use mcp_receipt_core::{Hash, Manifest, Part, PartKind};

use super::{Content, Coverage, Main, Source, Survey, files::Stamp};
use crate::Error;

const FILES_A_THREAD: usize = 128;

/// None for a file that is not there.
type Hashed = Option<(Stamp, Hash)>;

#[derive(Debug)]
pub(crate) struct Findings {
    pub(crate) manifest: Manifest,
    pub(crate) coverage: Vec<Coverage>,
    pub(crate) partial: BTreeSet<String>,
    /// Since the earlier survey, if there was one; even if they now have the same contents.
    pub(crate) files_were_touched: bool,
    files: HashMap<PathBuf, Hashed>,
    stamps: Vec<(PathBuf, Option<Stamp>)>,
}

impl Findings {
    pub(crate) fn is_stale(&self) -> bool {
        let files = self
            .files
            .iter()
            .map(|(path, hashed)| (path, hashed.map(|(stamp, _)| stamp)));
        self.stamps
            .iter()
            .map(|(path, stamp)| (path, *stamp))
            .chain(files)
            .any(|(path, stamp)| Stamp::at(path) != stamp)
    }
}

pub(super) fn conclude(survey: Survey<'_>, earlier: Option<&Findings>) -> Result<Findings, Error> {
    let Survey {
        sources,
        main,
        partial,
        stamps,
        ..
    } = survey;
    let paths: Vec<&PathBuf> = sources.iter().flat_map(Source::paths).collect();
    let files = hash_all(&paths, earlier)?;

    let Main {
        item: main,
        path,
        entry,
    } = main.unwrap_or_default();
    let mut coverage: Vec<Coverage> = sources
        .into_iter()
        .filter_map(|source| cover(source, &files))
        .collect();
    coverage.sort_by_cached_key(|covered| {
        (
            covered.part.item() != main,
            covered.path != path,
            covered.part.clone(),
        )
    });
    // Where a package is installed, and how often, makes no difference.
    let parts: BTreeSet<Part> = coverage
        .iter()
        .map(|covered| covered.part.clone())
        .collect();

    Ok(Findings {
        manifest: Manifest {
            main,
            entry,
            parts: parts.into_iter().collect(),
        },
        coverage,
        partial,
        files_were_touched: earlier.is_some_and(|earlier| earlier.files != files),
        files,
        stamps: earliest_stamps(stamps),
    })
}

/// The earliest stamp of each path is the one that no change can have slipped before.
fn earliest_stamps(mut stamps: Vec<(PathBuf, Option<Stamp>)>) -> Vec<(PathBuf, Option<Stamp>)> {
    stamps.sort_by(|a, b| a.0.as_os_str().cmp(b.0.as_os_str()));
    stamps.dedup_by(|later, first| later.0 == first.0);
    stamps
}

fn cover(source: Source, hashed: &HashMap<PathBuf, Hashed>) -> Option<Coverage> {
    let Source {
        kind,
        name,
        version,
        ecosystem,
        path,
        files,
        mut left_out,
    } = source;
    left_out.retain(|(name, _)| !files.contains_key(name.as_bytes()));
    left_out.sort();
    left_out.dedup();
    let digest_of = |content: Content| match content {
        Content::Known(digest) => Some(digest),
        Content::File(path) => hashed
            .get(&path)
            .copied()
            .flatten()
            .map(|(_, digest)| digest),
    };
    let files: Vec<(Vec<u8>, Hash)> = files
        .into_iter()
        .filter_map(|(name, content)| Some((name, digest_of(content)?)))
        .collect();
    let digest = part_digest(kind, &files)?;
    let shown = |file: Vec<u8>| {
        if file.is_empty() {
            name.clone()
        } else {
            String::from_utf8_lossy(&file).into_owned()
        }
    };
    let files = files
        .into_iter()
        .map(|(file, digest)| (shown(file), digest))
        .collect();
    Some(Coverage {
        part: Part {
            name,
            version,
            digest,
            kind,
        },
        path,
        files,
        left_out,
        ecosystem,
    })
}

/// None for a part without files.
fn part_digest(kind: PartKind, files: &[(Vec<u8>, Hash)]) -> Option<Hash> {
    let (_, first) = files.first()?;
    if matches!(kind, PartKind::File | PartKind::Image) {
        return Some(*first);
    }
    let listing: Vec<&[u8]> = files
        .iter()
        .flat_map(|(name, digest)| [name.as_slice(), b"\0", &digest.0])
        .collect();
    Some(Hash::of_parts(&listing))
}

fn hash_all(
    paths: &[&PathBuf],
    earlier: Option<&Findings>,
) -> Result<HashMap<PathBuf, Hashed>, Error> {
    let next = AtomicUsize::new(0);
    let work = || -> Result<Vec<(PathBuf, Hashed)>, Error> {
        let mut share = Vec::new();
        while let Some(&path) = paths.get(next.fetch_add(1, Ordering::Relaxed)) {
            let hashed = match hash(path, earlier) {
                Ok(hashed) => Some(hashed),
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                Err(error) => return Err(Error::Read(path.clone(), error)),
            };
            share.push((path.clone(), hashed));
        }
        Ok(share)
    };
    let threads = thread::available_parallelism()
        .map_or(1, NonZero::get)
        .min(paths.len() / FILES_A_THREAD);
    thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads)
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        let mut all: HashMap<PathBuf, Hashed> = work()?.into_iter().collect();
        for helper in helpers {
            all.extend(
                helper
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
            );
        }
        Ok(all)
    })
}

fn hash(path: &Path, earlier: Option<&Findings>) -> io::Result<(Stamp, Hash)> {
    let metadata = path.metadata()?;
    let stamp = Stamp::of(&metadata);
    let digest = match earlier.and_then(|earlier| *earlier.files.get(path)?) {
        Some((known_stamp, digest)) if known_stamp == stamp => digest,
        // Opening a pipe would never return.
        _ if !metadata.is_file() => Hash::default(),
        _ => Hash::of_stream(File::open(path)?)?,
    };
    Ok((stamp, digest))
}
