//! One release on the disk, with a record of what it is.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs::{self, File},
    path::{Path, PathBuf},
    time::SystemTime,
};

use mcp_receipt_core::{Hash, Manifest};
use mcp_receipt_identity::{
    Identity, Options, PackageCommand, Registry, Spec, Tree, identify_tree,
};
use mcp_receipt_platform::RealPath;
use serde::{Deserialize, Serialize};

use crate::{
    error::{At, Error},
    files,
    frozen::Frozen,
    order::Order,
};

const RECORD: &str = "copy.json";
const UNCOVERED: &str = "uncovered.json";
const FROZEN: &str = "frozen.json";
const LISTING: &str = "listing.json";

/// A release on the disk. While this lives, nobody prunes it.
#[derive(Debug)]
pub struct Copy {
    pub(crate) site: Site,
    pub(crate) record: Record,
}

/// A copy's folder, and the shared lock that says that it is in use.
#[derive(Debug)]
pub(crate) struct Site {
    pub(crate) folder: PathBuf,
    lease: File,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) spec: Spec,
    pub(crate) label: String,
    /// Its digest before any of it ran.
    pub(crate) fetched: Hash,
    pub(crate) digest: Hash,
    /// What that digest leaves out.
    pub(crate) exclude: Vec<String>,
    /// The digest of the files that choose its interpreter, which the server digest doesn't cover.
    pub(crate) fixtures: Hash,
    /// When it was fetched, in microseconds since 1970.
    pub(crate) time: u64,
    pub(crate) resolution: Resolution,
    /// Its scripts and builds, if it has any, have run.
    pub(crate) is_installed: bool,
}

/// What a package manager chose.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Resolution {
    /// As they were fetched; one that was built, also as it came out.
    pub(crate) packages: BTreeSet<Package>,
    pub(crate) python: Option<PathBuf>,
    pub(crate) image: Option<Hash>,
    /// The name and version of each package that came as source.
    pub(crate) sources: Vec<(String, String)>,
}

/// One package of a release.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Package {
    /// As its registry spells it.
    pub name: String,
    /// Of an image, its ID.
    pub version: String,
    /// Differs if its bytes do.
    pub fingerprint: String,
}

/// What a release showed when it was started for a review.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Listing {
    /// Each item, with a definition. An item may have several.
    Shown(BTreeSet<(String, String)>),
    /// Why it showed nothing.
    Failed(String),
}

impl Site {
    /// The lock comes first, so that a folder without one is never in use.
    pub(crate) fn create(copies: &Path) -> Result<Self, Error> {
        files::create_private_folder(copies)?;
        let named = tempfile::Builder::new()
            .prefix("c")
            .suffix(".lock")
            .tempfile_in(copies);
        let (_, lock) = named.at(copies)?.keep().at(copies)?;
        let site = Self::open(&lock.with_extension(""))?;
        fs::create_dir(&site.folder).at(&site.folder)?;
        Ok(site)
    }

    pub(crate) fn open(folder: &Path) -> Result<Self, Error> {
        let lock = folder.with_extension("lock");
        let lease = files::open_lock(&lock)?;
        lease.lock_shared().at(&lock)?;
        Ok(Self {
            folder: std::path::absolute(folder).at(folder)?,
            lease,
        })
    }

    pub(crate) fn tree(&self) -> PathBuf {
        self.folder.join("tree")
    }

    pub(crate) fn source(&self, name: &str) -> PathBuf {
        self.folder.join("sources").join(name)
    }

    /// For what a package manager needs only while it runs.
    pub(crate) fn scratch(&self) -> PathBuf {
        self.folder.join("scratch")
    }
}

impl Record {
    /// [`Copy::seal`] fills the digests in.
    pub(crate) fn new(order: &Order, resolution: Resolution) -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            spec: order.spec.clone(),
            label: String::new(),
            fetched: Hash::default(),
            digest: Hash::default(),
            exclude: order.exclude.clone(),
            fixtures: Hash::default(),
            time: now.as_micros() as u64,
            resolution,
            is_installed: false,
        }
    }
}

impl Copy {
    /// None if it is gone.
    pub(crate) fn open(folder: &Path) -> Result<Option<Self>, Error> {
        if !folder.is_dir() {
            return Ok(None);
        }
        let site = Site::open(folder)?;
        let record = files::read_json(&folder.join(RECORD))?;
        Ok(record.map(|record| Self { site, record }))
    }

    /// Its name in the store.
    pub fn id(&self) -> String {
        let name = self.site.folder.file_name().unwrap_or_default();
        name.to_string_lossy().into_owned()
    }

    /// The folder with its code.
    pub fn tree(&self) -> PathBuf {
        self.site.tree()
    }

    /// Its main package and that one's version.
    pub fn label(&self) -> &str {
        &self.record.label
    }

    /// What was asked for when it was fetched.
    pub fn spec(&self) -> &Spec {
        &self.record.spec
    }

    /// Its server digest before any of it ran. Decisions are about this one.
    pub fn fetched(&self) -> Hash {
        self.record.fetched
    }

    /// Its server digest as it is meant to be now.
    pub fn digest(&self) -> Hash {
        self.record.digest
    }

    /// When it was fetched, in microseconds since 1970.
    pub fn time(&self) -> u64 {
        self.record.time
    }

    /// The interpreter that its environment was made from.
    pub fn python(&self) -> Option<&Path> {
        self.record.resolution.python.as_deref()
    }

    /// Its packages.
    pub fn packages(&self) -> &BTreeSet<Package> {
        &self.record.resolution.packages
    }

    /// Whether it has no script or build left to run.
    pub fn is_installed(&self) -> bool {
        self.record.is_installed
    }

    /// Whether some of its packages are still to be built.
    pub fn is_source(&self) -> bool {
        !self.record.is_installed && !self.record.resolution.sources.is_empty()
    }

    /// Hashes it by itself. Nothing of it runs.
    pub fn identify(&self, order: &Order) -> Result<Identity, Error> {
        let mut options = order.options();
        options.exclude.clone_from(&self.record.exclude);
        self.identify_as(None, &options)
    }

    /// Hashes it as `command` would run it. The identity keeps it from being pruned.
    pub fn identify_for(
        &self,
        command: &PackageCommand,
        options: &Options,
    ) -> Result<Identity, Error> {
        self.check_fixtures()?;
        let mut identity = self.identify_as(Some(command), options)?;
        identity.keep(self.site.lease.try_clone().at(&self.site.folder)?);
        Ok(identity)
    }

    /// Its digest as it is now, leaving out what `order` does.
    pub fn digest_now(&self, order: &Order) -> Result<Hash, Error> {
        self.check_fixtures()?;
        Ok(self
            .identify_as(None, &order.options())?
            .manifest()
            .digest())
    }

    /// Fails unless its code is what it was when it was recorded.
    pub fn check(&self, order: &Order) -> Result<Identity, Error> {
        self.check_fixtures()?;
        match self.identify(order) {
            Ok(identity) if identity.manifest().digest() == self.digest() => Ok(identity),
            _ => Err(self.altered()),
        }
    }

    /// The same, down to the files that no digest covers. It holds only until the server has run.
    pub fn check_every_file(&self, order: &Order) -> Result<Manifest, Error> {
        let identity = self.check(order)?;
        if self.hash_uncovered(&identity)? != self.uncovered()? {
            return Err(self.altered());
        }
        Ok(identity.manifest().clone())
    }

    /// What it showed at its review, if it had one.
    pub fn listing(&self) -> Result<Option<Listing>, Error> {
        files::read_json(&self.site.folder.join(LISTING))
    }

    /// Keeps that for its approval.
    pub fn keep_listing(&self, listing: &Listing) -> Result<(), Error> {
        files::write_json(&self.site.folder.join(LISTING), listing)
    }

    /// Whether installing `frozen` is known to give this copy.
    pub fn comes_from(&self, frozen: &Frozen) -> bool {
        let noted = files::read_json(&self.site.folder.join(FROZEN));
        noted.is_ok_and(|noted| noted == Some(frozen.digest()))
    }

    /// Keeps that, once it has been tried.
    pub fn note_origin(&self, frozen: &Frozen) -> Result<(), Error> {
        files::write_json(&self.site.folder.join(FROZEN), &frozen.digest())
    }

    pub(crate) fn is_from_a_lock(&self) -> bool {
        self.site.folder.join(FROZEN).exists()
    }

    /// Records the tree as it is now, but for the files in `data`. That makes the folder a copy.
    pub(crate) fn seal(&mut self, order: &Order, data: &[String]) -> Result<(), Error> {
        files::remove_folder(&self.site.scratch())?;
        let identity = self.identify(order)?;
        let manifest = identity.manifest();
        self.record.digest = manifest.digest();
        if self.record.label.is_empty() {
            self.record.label = match self.record.resolution.image {
                Some(id) => format!("{} {}", self.spec().name(), id.short()),
                None => manifest.label().unwrap_or(self.spec().name()),
            };
            self.record.fetched = self.record.digest;
        }
        self.record.fixtures = self.hash_fixtures()?;
        let mut uncovered = self.hash_uncovered(&identity)?;
        uncovered.retain(|name, _| !data.contains(name));
        files::write_json(&self.site.folder.join(UNCOVERED), &uncovered)?;
        files::write_json(&self.site.folder.join(RECORD), &self.record)
    }

    /// It was written when the tree was sealed.
    pub(crate) fn record_file(&self) -> PathBuf {
        self.site.folder.join(RECORD)
    }

    /// The files that it came with and that its digest leaves out, with their digests.
    pub(crate) fn uncovered(&self) -> Result<BTreeMap<String, Hash>, Error> {
        files::read_json(&self.site.folder.join(UNCOVERED))?.ok_or_else(|| self.altered())
    }

    pub(crate) fn identify_as(
        &self,
        command: Option<&PackageCommand>,
        options: &Options,
    ) -> Result<Identity, Error> {
        let Record {
            spec, resolution, ..
        } = &self.record;
        let mut sources = Vec::new();
        if self.is_source() {
            for (name, version) in &resolution.sources {
                sources.push((name.clone(), version.clone(), self.site.source(name)));
            }
        }
        let tree = Tree {
            root: &self.tree(),
            spec,
            python: resolution.python.as_deref(),
            image: resolution.image,
            sources: &sources,
        };
        Ok(identify_tree(tree, command, options)?)
    }

    fn hash_uncovered(&self, identity: &Identity) -> Result<BTreeMap<String, Hash>, Error> {
        let files = uncovered_files(&self.tree(), identity)?.into_iter();
        files
            .map(|(name, path)| Ok((name, Hash::of(&files::contents(&path)?))))
            .collect()
    }

    fn check_fixtures(&self) -> Result<(), Error> {
        let has_python = self.python().is_none_or(Path::exists);
        match self.hash_fixtures() {
            Ok(digest) if digest == self.record.fixtures && has_python => Ok(()),
            _ => Err(self.altered()),
        }
    }

    /// Its programs come first on the server's PATH, so one could stand in for the interpreter.
    fn hash_fixtures(&self) -> Result<Hash, Error> {
        let mut parts = Vec::new();
        for place in fixtures(self.spec().registry) {
            let place = self.tree().join(place);
            if !place.exists() {
                continue;
            }
            for (name, path) in files::walk(&place)? {
                if name.contains("__pycache__/") {
                    continue;
                }
                parts.extend(Hash::of(name.as_bytes()).0);
                // A package's own programs can be huge, and the server digest has them.
                let is_small = path.symlink_metadata().at(&path)?.len() < 1 << 20;
                if is_small || name.starts_with("python") {
                    parts.extend(Hash::of(&files::contents(&path)?).0);
                }
            }
        }
        Ok(Hash::of(&parts))
    }

    fn altered(&self) -> Error {
        Error::Altered(self.label().to_owned())
    }
}

/// The places in a tree that choose its interpreter.
pub(crate) fn fixtures(registry: Registry) -> &'static [&'static str] {
    match registry {
        Registry::Npm => &["node_modules/.bin"],
        Registry::Python => &["bin", "Scripts", "pyvenv.cfg"],
        Registry::Image => &[],
    }
}

/// The files under `root` that `identity` doesn't cover, by name and path.
pub(crate) fn uncovered_files(
    root: &Path,
    identity: &Identity,
) -> Result<Vec<(String, PathBuf)>, Error> {
    let covered = covered_paths(identity);
    let mut found = files::walk(&root.real_path().at(root)?)?;
    found.retain(|(_, path)| !covered.contains(path));
    Ok(found)
}

pub(crate) fn covered_paths(identity: &Identity) -> HashSet<PathBuf> {
    let mut paths = HashSet::new();
    for part in identity.coverage() {
        paths.insert(part.path.clone());
        paths.extend(part.files.iter().map(|(name, _)| part.path.join(name)));
    }
    paths
}
