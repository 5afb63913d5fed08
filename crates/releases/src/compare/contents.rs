//! Which of a copy's files belong to which package. Every file belongs somewhere.

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use mcp_receipt_identity::Registry;

use crate::{
    copy::{Copy, Package},
    error::Error,
    files, npm,
};

const UNOWNED: &str = "(files of no package)";
/// The installer writes these, and nothing runs them.
const INSTALLERS_NOTES: [&str; 6] = [
    "RECORD",
    "INSTALLER",
    "REQUESTED",
    "direct_url.json",
    "uv_cache.json",
    "uv_build.json",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Npm,
    Wheel,
    Source,
    Image,
}

pub(super) struct Contents {
    pub(super) name: String,
    pub(super) version: String,
    /// None if only its files can tell whether it has changed.
    pub(super) fingerprint: Option<String>,
    pub(super) form: Form,
    /// Its place in the tree.
    pub(super) folder: String,
    /// By names that stay the same from version to version.
    pub(super) files: BTreeMap<String, PathBuf>,
}

impl Contents {
    fn new(name: &str, version: &str, form: Form) -> Self {
        Self {
            name: name.to_owned(),
            version: version.to_owned(),
            fingerprint: None,
            form,
            folder: String::new(),
            files: BTreeMap::new(),
        }
    }

    /// Whether `old`, which has the packages `before`, was fetched with these very bytes.
    pub(super) fn is_in(&self, old: &Copy, before: &[Self]) -> bool {
        let is_it = |own: &Package| {
            own.name == self.name && Some(&own.fingerprint) == self.fingerprint.as_ref()
        };
        // npm's lockfile also has the packages for other platforms.
        old.packages().iter().any(is_it) && before.iter().any(|own| own.name == self.name)
    }
}

pub(super) fn of(copy: &Copy) -> Result<Vec<Contents>, Error> {
    match copy.spec().registry {
        Registry::Npm => of_modules(&copy.tree()),
        Registry::Python => of_environment(copy),
        Registry::Image => {
            let mut image = with_fingerprint(copy, &copy.spec().name(), Form::Image);
            image.version.truncate(12);
            image.files.extend(files::walk(&copy.tree())?);
            Ok(vec![image])
        }
    }
}

fn of_modules(root: &Path) -> Result<Vec<Contents>, Error> {
    let locked = npm::locked_packages(root)?;
    let mut packages: BTreeMap<String, Contents> = BTreeMap::new();
    for (name, path) in files::walk(root)? {
        // The rest is npm's own.
        let Some(folder) = npm::package_folder(&name) else {
            continue;
        };
        let package = packages
            .entry(folder.to_owned())
            .or_insert_with(|| npm_package(root, folder, locked.get(folder)));
        package
            .files
            .insert(name[folder.len() + 1..].to_owned(), path);
    }
    Ok(packages.into_values().collect())
}

fn npm_package(root: &Path, folder: &str, locked: Option<&Package>) -> Contents {
    let mut package = match locked {
        Some(locked) => Contents::new(&locked.name, &locked.version, Form::Npm),
        None => {
            let name = folder.rsplit("node_modules/").next().unwrap_or(folder);
            let fields = npm::package_json(&root.join(folder));
            Contents::new(
                name,
                fields["version"].as_str().unwrap_or_default(),
                Form::Npm,
            )
        }
    };
    // One that came inside another's tarball has no integrity of its own.
    package.fingerprint = locked
        .map(|locked| locked.fingerprint.clone())
        .filter(|own| !own.is_empty());
    package.folder = folder.to_owned();
    package
}

fn of_environment(copy: &Copy) -> Result<Vec<Contents>, Error> {
    let root = copy.tree();
    let site = files::site_packages(&root);
    let all = files::walk(&root)?;
    let present: HashSet<&PathBuf> = all.iter().map(|(_, path)| path).collect();
    let mut owned = HashSet::new();
    let mut packages = Vec::new();
    for (_, record) in &all {
        let Some(name) = recorded_package(record, &site) else {
            continue;
        };
        let mut package = with_fingerprint(copy, &copy.spec().name_of(&name), Form::Wheel);
        for path in recorded_files(record, &site).filter(|path| present.contains(path)) {
            package
                .files
                .extend(stable_name(&path, &root, &site).map(|name| (name, path.clone())));
            owned.insert(path);
        }
        packages.push(package);
    }
    for (name, _) in &copy.record.resolution.sources {
        packages.retain(|built| built.name != *name);
        packages.push(source(copy, name)?);
    }
    let mut unowned = Contents::new(UNOWNED, "", Form::Wheel);
    for (_, path) in all.iter().filter(|(_, path)| !owned.contains(path)) {
        unowned
            .files
            .extend(stable_name(path, &root, &site).map(|name| (name, path.clone())));
    }
    packages.push(unowned);
    Ok(packages)
}

fn source(copy: &Copy, name: &str) -> Result<Contents, Error> {
    let mut package = with_fingerprint(copy, name, Form::Source);
    let found = files::walk(&copy.site.source(name))?;
    for (name, path) in &found {
        // A wheel has what a source has in `src`, so the two can be compared.
        let in_wheel = name
            .strip_prefix("src/")
            .filter(|inner| found.iter().all(|(other, _)| other != inner));
        package
            .files
            .insert(in_wheel.unwrap_or(name).to_owned(), path.clone());
    }
    Ok(package)
}

fn with_fingerprint(copy: &Copy, name: &str, form: Form) -> Contents {
    let package = copy.packages().iter().find(|package| package.name == name);
    let mut contents = Contents::new(name, package.map_or("", |package| &package.version), form);
    contents.fingerprint = package.map(|package| package.fingerprint.clone());
    contents
}

/// The name of the package whose `RECORD` this is, if it is one.
fn recorded_package(path: &Path, site: &Path) -> Option<String> {
    let name = files::name_in(site, path);
    let folder = name.strip_suffix(".dist-info/RECORD")?;
    let (package, _) = folder.rsplit_once('-')?;
    (!folder.contains('/')).then(|| package.to_owned())
}

fn recorded_files(record: &Path, site: &Path) -> impl Iterator<Item = PathBuf> {
    let text = fs::read(record).unwrap_or_default();
    let reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_slice());
    let names = Vec::from_iter(
        reader
            .into_records()
            .filter_map(|row| Some(row.ok()?.get(0)?.to_owned())),
    );
    names.into_iter().map(|name| {
        let mut path = site.to_owned();
        for part in name.split(['/', '\\']) {
            if part == ".." {
                path.pop();
            } else {
                path.push(part);
            }
        }
        path
    })
}

/// Without the versions of Python and of the package. None for what the installer notes for itself.
fn stable_name(path: &Path, root: &Path, site: &Path) -> Option<String> {
    if !path.starts_with(site) {
        let name = files::name_in(root, path);
        return (name != ".lock").then(|| format!("../{name}"));
    }
    let name = files::name_in(site, path);
    match name.split_once(".dist-info/") {
        Some((folder, file)) if !folder.contains('/') => {
            (!INSTALLERS_NOTES.contains(&file)).then(|| format!(".dist-info/{file}"))
        }
        _ => Some(name),
    }
}
