//! Goes through every record beneath a path, and keeps those that name a wanted package.

use std::{
    collections::{BTreeSet, HashSet},
    fs::{self, File},
    path::{Path, PathBuf},
};

use rayon::prelude::*;
use walkdir::WalkDir;

use crate::{
    Ecosystem,
    files::{self, FileKind, Problem},
    record::{Advisory, Key, Outline},
    zipped::Zipped,
};

/// A file that may hold a record, and gave none.
#[derive(Debug, thiserror::Error)]
#[error("can't use {}: {problem}", path.display())]
pub struct Unreadable {
    /// For a file in an archive, the archive's path and then its own.
    pub path: PathBuf,
    /// What is wrong with it.
    pub problem: Problem,
}

/// What some files held.
#[derive(Default)]
pub(crate) struct Scan {
    pub(crate) records: u64,
    pub(crate) ecosystems: BTreeSet<Ecosystem>,
    pub(crate) kept: Vec<Advisory>,
    pub(crate) unreadable: Vec<Unreadable>,
}

pub(crate) struct Scanner {
    pub(crate) wanted: HashSet<Key>,
}

impl Scanner {
    /// `root` is a folder, an archive or one record.
    pub(crate) fn scan(&self, root: &Path) -> Scan {
        let is_wanted = |path: &Path| !files::is_ignored(path.strip_prefix(root).unwrap_or(path));
        let walk = WalkDir::new(root).follow_links(true).into_iter();
        let mut paths = Vec::new();
        let mut unlisted = Scan::default();
        for entry in walk.filter_entry(|entry| is_wanted(entry.path())) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) => paths.push(entry.into_path()),
                Err(error) => unlisted.unreadable.push(unlistable(root, error)),
            }
        }
        let scans = paths
            .par_iter()
            .map(|path| self.file(path).unwrap_or_else(Scan::failed(path)));
        unlisted.join(scans.reduce(Scan::default, Scan::join))
    }

    fn file(&self, path: &Path) -> Result<Scan, Problem> {
        match FileKind::of(path) {
            FileKind::Record => {
                let length = length_of_regular_file(path)?;
                self.record(&files::read(File::open(path)?, length)?)
            }
            FileKind::Zip => {
                length_of_regular_file(path)?;
                Ok(self.archive(path, &Zipped::open(path)?))
            }
            FileKind::Unsupported => Err(Problem::Unsupported),
            FileKind::Other => Ok(Scan::default()),
        }
    }

    fn archive(&self, path: &Path, archive: &Zipped) -> Scan {
        let scan = |archive: &mut Zipped, (index, name): (usize, PathBuf)| {
            self.member(archive, index, &name)
                .unwrap_or_else(|problem| Scan::failed(&path.join(name))(problem))
        };
        let members = archive.files().into_par_iter();
        members
            .filter(|(_, name)| !files::is_ignored(name))
            .map_with(archive.clone(), scan)
            .reduce(Scan::default, Scan::join)
    }

    fn member(&self, archive: &mut Zipped, index: usize, name: &Path) -> Result<Scan, Problem> {
        match FileKind::of(name) {
            FileKind::Record => self.record(&archive.read(index)?),
            FileKind::Zip | FileKind::Unsupported => Err(Problem::Unsupported),
            FileKind::Other => Ok(Scan::default()),
        }
    }

    fn record(&self, bytes: &[u8]) -> Result<Scan, Problem> {
        // A byte order mark chooses the encoding, and is dropped.
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        // Serde would take an array's items for the fields of a record.
        if !text.trim_start().starts_with('{') {
            return Err(Problem::NoObject);
        }
        let outline: Outline<'_> = serde_json::from_str(&text)?;
        let mut scan = Scan {
            records: 1,
            ..Scan::default()
        };
        let mut is_wanted = false;
        for package in outline.packages() {
            scan.ecosystems.insert(package.0);
            is_wanted |= self.wanted.contains(&package);
        }
        if is_wanted {
            scan.kept.push(serde_json::from_str(&text)?);
        }
        Ok(scan)
    }
}

impl Scan {
    fn failed(path: &Path) -> impl FnOnce(Problem) -> Self {
        move |problem| Self {
            unreadable: vec![Unreadable {
                path: path.to_owned(),
                problem,
            }],
            ..Self::default()
        }
    }

    fn join(mut self, other: Self) -> Self {
        self.records += other.records;
        self.ecosystems.extend(other.ecosystems);
        self.kept.extend(other.kept);
        self.unreadable.extend(other.unreadable);
        self
    }
}

/// Opening a pipe could wait for ever.
fn length_of_regular_file(path: &Path) -> Result<u64, Problem> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(Problem::Irregular);
    }
    Ok(metadata.len())
}

fn unlistable(root: &Path, error: walkdir::Error) -> Unreadable {
    let path = error.path().unwrap_or(root).to_owned();
    let cause = error
        .into_io_error()
        .unwrap_or_else(|| std::io::Error::other("its link leads to a folder above it"));
    Unreadable {
        path,
        problem: cause.into(),
    }
}
