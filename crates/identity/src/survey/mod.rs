//! Lists the files that make up a server, and hashes them. It starts no process.

mod distributions;
mod files;
mod guest;
mod hashing;
mod node;
mod project;
mod python;
mod python_modules;

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    path::{Path, PathBuf},
};

pub(crate) use distributions::normalised;
pub use files::has_code_extension;
pub(crate) use files::{Exclusions, MAX_FILES, is_code};
use files::{Selection, Stamp};
pub(crate) use hashing::Findings;
use mcp_receipt_core::{Hash, Part, PartKind};
pub(crate) use node::{PackageJson, is_installed_by_npm, node_file};
pub(crate) use python::{Python, Start};

use crate::{Error, file_name};

/// The name of a checkout that states none. Its folder's name would change the digest.
pub(crate) const UNNAMED: &str = "project";

/// As OSV names these ecosystems.
const NPM: &str = "npm";
const PYPI: &str = "PyPI";

/// Where some of a server's code is. Paths are canonical.
#[derive(Clone, Debug)]
pub(crate) enum Root {
    /// This file alone.
    File(PathBuf),
    /// All of a file or folder that the user named.
    Added(PathBuf),
    /// An entry point, with its package or project and all that these depend on.
    Node(PathBuf),
    /// What this specifier finds from this folder.
    NodeImport(PathBuf, String),
    /// Every package in this `node_modules`.
    NodeTree(PathBuf),
    Python(Python),
    /// All of a package that is still to be built.
    Source {
        name: String,
        version: String,
        folder: PathBuf,
    },
    Image(Part),
}

/// One part of a server, as it is on this machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Coverage {
    /// What the manifest says of it.
    pub part: Part,
    /// Its folder, or the file that it is; empty for an image.
    pub path: PathBuf,
    /// Each covered file's name in the part, and its digest.
    pub files: Vec<(String, Hash)>,
    /// What was left out, and why.
    pub left_out: Vec<(String, &'static str)>,
    /// OSV's name for the ecosystem that it was installed from, `npm` or `PyPI`.
    pub ecosystem: Option<&'static str>,
}

/// A part whose files are known, but not hashed yet.
struct Source {
    kind: PartKind,
    name: String,
    version: String,
    ecosystem: Option<&'static str>,
    path: PathBuf,
    /// By relative name, with `/` between folders.
    files: BTreeMap<Vec<u8>, Content>,
    left_out: Vec<(String, &'static str)>,
}

enum Content {
    File(PathBuf),
    /// Hashed already, without what ties it to this machine.
    Known(Hash),
}

/// Where the server starts. Several parts may share an item's name, so it has the path too.
#[derive(Default)]
struct Main {
    item: String,
    path: PathBuf,
    entry: String,
}

struct Survey<'a> {
    exclusions: &'a Exclusions,
    sources: Vec<Source>,
    main: Option<Main>,
    partial: BTreeSet<String>,
    /// What was looked at on the way, beyond the files that get hashed.
    stamps: Vec<(PathBuf, Option<Stamp>)>,
    /// Files and folders that are a source already.
    taken: HashSet<PathBuf>,
    /// The top-level modules that covered Python projects import.
    python_imports: BTreeSet<String>,
    /// Where `python -m` looks for modules first.
    python_folder: Option<PathBuf>,
}

/// `earlier` lends the digests of files that were not touched since.
pub(crate) fn survey(
    roots: &[Root],
    exclusions: &Exclusions,
    earlier: Option<&Findings>,
) -> Result<Findings, Error> {
    let mut survey = Survey {
        exclusions,
        sources: Vec::new(),
        main: None,
        partial: BTreeSet::new(),
        stamps: Vec::new(),
        taken: HashSet::new(),
        python_imports: BTreeSet::new(),
        python_folder: None,
    };
    for root in roots {
        survey.cover_root(root)?;
        if let Some(first) = survey.sources.first() {
            survey.main.get_or_insert(first.as_main(String::new()));
        }
    }
    hashing::conclude(survey, earlier)
}

impl Survey<'_> {
    fn cover_root(&mut self, root: &Root) -> Result<(), Error> {
        match root {
            Root::File(file) => self.lone_file(file, file_name(file)),
            Root::Added(file) if file.is_file() => self.lone_file(file, file_name(file)),
            Root::Added(folder) => {
                let mut source = Source::new(PartKind::Checkout, file_name(folder), folder);
                self.walk(&mut source, folder, Selection::Everything)?;
                self.sources.push(source);
            }
            Root::Source {
                name,
                version,
                folder,
            } => {
                let mut source = Source::new(PartKind::Package, name.clone(), folder);
                source.version.clone_from(version);
                source.ecosystem = Some(PYPI);
                self.walk(&mut source, folder, Selection::Everything)?;
                self.sources.push(source);
            }
            Root::Node(entry) => self.node_entry(entry)?,
            Root::NodeImport(folder, specifier) => {
                self.node_packages(vec![(folder.clone(), specifier.clone())])?
            }
            Root::NodeTree(modules) => self.node_tree(modules)?,
            Root::Python(python) => self.python(python)?,
            Root::Image(image) => {
                let mut source = Source::new(PartKind::Image, image.name.clone(), Path::new(""));
                source
                    .files
                    .insert(Vec::new(), Content::Known(image.digest));
                self.sources.push(source);
            }
        }
        Ok(())
    }

    fn lone_file(&mut self, file: &Path, name: String) {
        if self.taken.insert(file.to_owned()) {
            let mut source = Source::new(PartKind::File, name.clone(), file);
            if self.exclusions.cover(name.as_ref(), file) {
                self.partial
                    .insert("--exclude leaves out a whole file of code".to_owned());
            } else {
                source
                    .files
                    .insert(Vec::new(), Content::File(file.to_owned()));
            }
            self.sources.push(source);
        }
    }

    /// Marks the source at `path` as the one where the server starts, unless one is marked already.
    fn start_in(&mut self, path: &Path, entry: String) {
        if let Some(source) = self.sources.iter().find(|source| source.path == path) {
            self.main.get_or_insert(source.as_main(entry));
        }
    }
}

impl Source {
    fn as_main(&self, entry: String) -> Main {
        Main {
            item: self.kind.item(&self.name),
            path: self.path.clone(),
            entry,
        }
    }

    /// The files that are still to be read and hashed.
    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.values().filter_map(|content| match content {
            Content::File(path) => Some(path),
            Content::Known(_) => None,
        })
    }

    fn new(kind: PartKind, name: String, path: &Path) -> Self {
        Self {
            kind,
            name,
            version: String::new(),
            ecosystem: None,
            path: path.to_owned(),
            files: BTreeMap::new(),
            left_out: Vec::new(),
        }
    }
}
