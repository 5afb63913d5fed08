//! A Python server: its own code, its dependencies, and what runs when the interpreter starts.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs,
    path::{Path, PathBuf},
};

use mcp_receipt_core::{Hash, PartKind};

use super::{
    Content, Main, Source, Survey,
    distributions::{Distribution, PathFile, only_calls, without_header},
    files::{Selection, relative, relative_text},
    has_code_extension,
    project::{files_of, project_root},
};
use crate::{Error, file_name, pattern};

/// A virtual environment comes with these, whatever it is for.
const INSTALLERS: [&str; 4] = ["pip", "setuptools", "uv", "wheel"];
/// Imported by every interpreter that finds them.
const CUSTOMISERS: [&str; 2] = ["sitecustomize", "usercustomize"];

/// An interpreter's view of the world, and what it is asked to run.
#[derive(Clone, Debug)]
pub(crate) struct Python {
    pub(crate) start: Start,
    /// The working folder; none if neither it nor the script's folder is searched for modules.
    pub(crate) folder: Option<PathBuf>,
    /// `PYTHONPATH`.
    pub(crate) path: Vec<PathBuf>,
    pub(crate) sites: Vec<PathBuf>,
    /// The names of the standard library's modules.
    pub(crate) standard: BTreeSet<String>,
    /// All that is installed is there for this server.
    pub(crate) dedicated: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Start {
    Script(PathBuf),
    Module(String),
}

#[derive(Default)]
struct Environment {
    sites: Vec<PathBuf>,
    distributions: Vec<Distribution>,
    /// Every file that some `RECORD` lists.
    recorded: HashSet<PathBuf>,
    /// What stands right in a site folder and belongs to no distribution.
    strays: Vec<PathBuf>,
}

/// The top-level modules that `text` imports.
pub(super) fn python_imports(text: &[u8]) -> impl Iterator<Item = String> + '_ {
    let statement = pattern!(
        r"(?m)(?:^|[;:\xbf])[ \t]*(?:from[ \t]+(\w+)[\w.]*[ \t]+import|import[ \t]+([\w., \t]+))"
    );
    let lists = statement
        .captures_iter(text)
        .filter_map(|found| found.get(1).or(found.get(2)));
    let items = lists.flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
    items.filter_map(|item| {
        Some(String::from_utf8_lossy(pattern!(r"\w+").find(item)?.as_bytes()).into_owned())
    })
}

/// The module that a file or folder of this name would be imported as.
fn module_of(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

fn runs_at_start(distribution: &Distribution) -> bool {
    let imports = |top: &str| {
        top.ends_with(".pth") && !PathFile::read(&distribution.site.join(top)).code.is_empty()
    };
    distribution
        .top_level()
        .iter()
        .any(|top| CUSTOMISERS.contains(&module_of(top)) || imports(top))
}

fn is_virtual(site: &Path) -> bool {
    site.ancestors()
        .take(4)
        .any(|folder| folder.join("pyvenv.cfg").is_file())
}

impl Survey<'_> {
    pub(super) fn python(&mut self, python: &Python) -> Result<(), Error> {
        let environment = self.environment(&python.sites)?;
        let owner = self.python_start(python, &environment)?;
        for place in &python.path {
            self.python_place(place, &environment)?;
        }
        let covers_all = python.dedicated || owner.is_none_or(Distribution::is_editable);

        let is_wanted = |distribution: &&Distribution| {
            let is_installer = INSTALLERS.contains(&distribution.name.as_str());
            runs_at_start(distribution)
                || (covers_all && is_virtual(&distribution.site) && !is_installer)
        };
        let mut wanted: Vec<&Distribution> = environment
            .distributions
            .iter()
            .filter(is_wanted)
            .chain(owner)
            .collect();
        let (mut seen, mut modules, mut imports_seen) = (
            HashSet::new(),
            python.standard.clone(),
            python.standard.clone(),
        );
        loop {
            // Covering an editable install may turn up more imports.
            for module in self
                .python_imports
                .iter()
                .filter(|module| imports_seen.insert((*module).clone()))
            {
                wanted.extend(
                    environment
                        .distributions
                        .iter()
                        .filter(|distribution| distribution.provides(module)),
                );
            }
            let Some(distribution) = wanted.pop() else {
                break;
            };
            if !seen.insert(&distribution.info) {
                continue;
            }
            self.distribution(distribution, &environment)?;
            modules.extend(
                distribution
                    .top_level()
                    .into_iter()
                    .map(|top| module_of(top).to_owned()),
            );
            for required in distribution.requirements() {
                wanted.extend(
                    environment
                        .distributions
                        .iter()
                        .filter(|other| other.name == required),
                );
                self.python_imports.insert(required.replace('-', "_"));
            }
        }
        self.strays(&environment)?;
        self.shadows(python, &modules)
    }

    /// The files of the module `name` in the first of `folders` that has it.
    pub(super) fn python_module_files(
        &mut self,
        folders: &[&Path],
        name: &str,
    ) -> Result<Option<Vec<PathBuf>>, Error> {
        for folder in folders {
            let mut found = Source::new(PartKind::Checkout, String::new(), folder);
            for path in self
                .list(folder)?
                .iter()
                .map(fs::DirEntry::path)
                .filter(|path| module_of(&file_name(path)) == name)
            {
                if path.is_dir() && file_name(&path) == name {
                    self.walk(&mut found, &path, Selection::Code)?;
                } else if path.extension().is_some_and(|extension| {
                    ["py", "pyc", "pyd", "so"]
                        .iter()
                        .any(|known| extension == *known)
                }) {
                    self.add(&mut found, path);
                }
            }
            if !found.files.is_empty() {
                return Ok(Some(files_of(&found)));
            }
        }
        Ok(None)
    }

    fn environment(&mut self, sites: &[PathBuf]) -> Result<Environment, Error> {
        let (mut environment, mut unread) = (
            Environment::default(),
            sites.iter().rev().cloned().collect::<Vec<_>>(),
        );
        while let Some(site) = unread.pop() {
            if environment.sites.contains(&site) {
                continue;
            }
            let mut entries: Vec<PathBuf> =
                self.list(&site)?.iter().map(fs::DirEntry::path).collect();
            entries.sort();
            let installed: Vec<Distribution> = entries
                .iter()
                .filter_map(|entry| Distribution::read(&site, entry))
                .collect();
            let owned: BTreeSet<&str> =
                installed.iter().flat_map(Distribution::top_level).collect();
            for entry in entries {
                // That is how uv lays one environment over another.
                if entry
                    .extension()
                    .is_some_and(|extension| extension == "pth")
                {
                    self.watch(&entry);
                    unread.extend(
                        PathFile::read(&entry)
                            .places
                            .into_iter()
                            .filter(|place| file_name(place).ends_with("-packages")),
                    );
                }
                environment
                    .strays
                    .extend(Some(entry).filter(|entry| !owned.contains(file_name(entry).as_str())));
            }
            environment.recorded.extend(
                installed
                    .iter()
                    .flat_map(|distribution| &distribution.files)
                    .map(|file| site.join(file)),
            );
            environment.distributions.extend(installed);
            environment.sites.push(site);
        }
        Ok(environment)
    }

    /// Covers the entry point. Returns the distribution that it belongs to, if one does.
    fn python_start<'e>(
        &mut self,
        python: &Python,
        environment: &'e Environment,
    ) -> Result<Option<&'e Distribution>, Error> {
        let mut distributions = environment.distributions.iter();
        let (owner, entry) = match &python.start {
            Start::Script(script) => {
                self.watch(script);
                let (name, in_bin) = (
                    file_name(script),
                    script
                        .parent()
                        .is_some_and(|bin| bin.ends_with("bin") || bin.ends_with("Scripts")),
                );
                let owns = |distribution: &&Distribution| {
                    let own_name = relative_text(&distribution.site, script);
                    let is_entry = |file: &String| {
                        in_bin && file.starts_with("../") && file.ends_with(&format!("/{name}"))
                    };
                    distribution.files.iter().any(|file| {
                        *file == own_name
                            || (is_entry(file) && distribution.entry_point(&name).is_some())
                    })
                };
                let Some(owner) = distributions.find(owns) else {
                    return self.python_script(script).map(|()| None);
                };
                (
                    owner,
                    if script.starts_with(&owner.site) {
                        relative_text(&owner.site, script)
                    } else {
                        name
                    },
                )
            }
            Start::Module(module) => {
                let searched: Vec<&Path> = python
                    .folder
                    .iter()
                    .chain(&python.path)
                    .map(PathBuf::as_path)
                    .collect();
                let path = module.replace('.', "/");
                let local = |folder: &&Path| {
                    ["/__main__.py", ".py"].iter().find_map(|suffix| {
                        folder.join(format!("{path}{suffix}")).canonicalize().ok()
                    })
                };
                if let Some(script) = searched.iter().find_map(local) {
                    self.python_folder.clone_from(&python.folder);
                    let package = self.python_module_files(&searched, module_of(module))?;
                    return [script]
                        .into_iter()
                        .chain(package.into_iter().flatten())
                        .try_for_each(|file| self.python_script(&file))
                        .map(|()| None);
                }
                let leads_to_it = |distribution: &Distribution| {
                    let mut places = distribution
                        .files
                        .iter()
                        .filter(|file| PathFile::is_one(file))
                        .flat_map(|file| PathFile::read(&distribution.site.join(file)).places);
                    places.any(|place| {
                        local(&place.as_path()).is_some()
                            || module_of(&file_name(&place)) == module_of(module)
                    })
                };
                let Some(owner) = distributions.find(|distribution| {
                    distribution.provides(module) || leads_to_it(distribution)
                }) else {
                    self.partial.insert(
                        "no installed package holds the module that python runs".to_owned(),
                    );
                    self.python_imports.insert(module_of(module).to_owned());
                    return Ok(None);
                };
                (owner, module.clone())
            }
        };
        let kind = if owner.is_editable() {
            PartKind::Checkout
        } else {
            PartKind::Package
        };
        self.main.get_or_insert(Main {
            item: kind.item(&owner.name),
            path: owner.site.clone(),
            entry: entry.clone(),
        });
        let at = self.sources.len();
        self.distribution(owner, environment)?;
        if let Start::Script(script) = &python.start
            && let Some(entry_point) = owner.entry_point(&entry)
        {
            // The installer's words are no part of the package, but anything else in there is.
            let text = fs::read(script).unwrap_or_default();
            if entry.ends_with(".exe") {
                self.partial.insert(
                    "the program that the installer made for the console script is not covered"
                        .to_owned(),
                );
            } else if let Some(source) = self
                .sources
                .get_mut(at)
                .filter(|_| !only_calls(&text, &entry_point))
            {
                source.files.insert(
                    format!("bin/{entry}").into(),
                    Content::Known(Hash::of(without_header(&text))),
                );
            }
        }
        Ok(Some(owner))
    }

    fn python_script(&mut self, script: &Path) -> Result<(), Error> {
        let wanted = self.own_code(script)?;
        self.node_packages(wanted)
    }

    fn distribution(
        &mut self,
        distribution: &Distribution,
        environment: &Environment,
    ) -> Result<(), Error> {
        let Distribution {
            name,
            version,
            site,
            info,
            files,
        } = distribution;
        if !self.taken.insert(info.clone()) {
            return Ok(());
        }
        if files.is_empty() {
            self.partial
                .insert(format!("the package {name} doesn't list its files"));
        }
        self.watch(&info.join("RECORD"));
        let is_editable = distribution.is_editable();
        let mut source = Source::new(
            if is_editable {
                PartKind::Checkout
            } else {
                PartKind::Package
            },
            name.clone(),
            site,
        );
        source.version = if is_editable {
            String::new()
        } else {
            version.clone()
        };
        let mut places = Vec::new();
        for file in files {
            let path = site.join(file);
            if path.starts_with(info) {
                if file.ends_with("/entry_points.txt")
                    || (file.ends_with("/METADATA") && !is_editable)
                {
                    source
                        .files
                        .insert(file_name(&path).into(), Content::File(path));
                } else {
                    source
                        .left_out
                        .push((file.clone(), "the installer's notes, or a licence"));
                }
            } else if PathFile::is_one(file) {
                self.watch(&path);
                let parted = PathFile::read(&path);
                places.extend(parted.places);
                source.files.extend(
                    Some(parted.code)
                        .filter(|code| !code.is_empty())
                        .map(|code| (file.clone().into(), Content::Known(Hash::of(&code)))),
                );
            } else if !file.starts_with("../") {
                self.add(&mut source, path);
            } else if distribution.entry_point(&file_name(&path)).is_some() {
                source
                    .left_out
                    .push((file.clone(), "a console script, as the installer wrote it"));
            } else {
                self.watch(&path);
                let digest = fs::read(&path).map(|bytes| Hash::of(without_header(&bytes)));
                source.files.extend(digest.map(|digest| {
                    (
                        file.trim_start_matches("../").into(),
                        Content::Known(digest),
                    )
                }));
            }
        }
        // Code that was put among the package's own would run too. Other new files are data.
        for top in distribution
            .top_level()
            .into_iter()
            .map(|top| site.join(top))
            .filter(|top| top.is_dir())
        {
            let mut present = Source::new(PartKind::Package, String::new(), site);
            self.walk(&mut present, &top, Selection::Code)?;
            files_of(&present)
                .into_iter()
                .filter(|file| !environment.recorded.contains(file))
                .for_each(|file| _ = self.add(&mut source, file));
            source.left_out.extend(
                present
                    .left_out
                    .into_iter()
                    .filter(|(name, _)| !environment.recorded.contains(&site.join(name))),
            );
        }
        self.sources.push(source);
        places
            .iter()
            .try_for_each(|place| self.python_place(place, environment))
    }

    /// Covers a folder or file that was put on the module path.
    fn python_place(&mut self, place: &Path, environment: &Environment) -> Result<(), Error> {
        if environment.sites.iter().any(|site| place.starts_with(site)) {
            return Ok(());
        }
        match project_root(place) {
            None if place.is_file() => self.lone_file(place, file_name(place)),
            root => {
                self.checkout(root.unwrap_or(place), None)?;
                // The project's walk passes over hidden folders.
                if root.is_some_and(|root| {
                    relative(root, place)
                        .split(|&byte| byte == b'/')
                        .any(|part| part.starts_with(b"."))
                }) {
                    self.checkout(place, None)?;
                }
            }
        }
        Ok(())
    }

    /// Covers what no distribution owns up to. Where the site is shared, only if it is known to run.
    fn strays(&mut self, environment: &Environment) -> Result<(), Error> {
        let mut found: BTreeMap<PathBuf, String> = BTreeMap::new();
        for stray in &environment.strays {
            let (name, site) = (file_name(stray), stray.parent().unwrap_or(stray));
            let is_imported = self.python_imports.contains(module_of(&name));
            if name.ends_with(".pth") {
                let parted = PathFile::read(stray);
                parted
                    .places
                    .iter()
                    .try_for_each(|place| self.python_place(place, environment))?;
                if !parted.code.is_empty() && self.taken.insert(stray.clone()) {
                    let mut source =
                        Source::new(PartKind::File, format!("site-packages/{name}"), stray);
                    source
                        .files
                        .insert(Vec::new(), Content::Known(Hash::of(&parted.code)));
                    self.sources.push(source);
                }
            } else if name != "__pycache__"
                && (is_virtual(site) || is_imported || CUSTOMISERS.contains(&module_of(&name)))
            {
                let mut present = Source::new(PartKind::File, String::new(), site);
                self.walk(&mut present, stray, Selection::Code)?;
                let files = files_of(&present).into_iter().chain(
                    Some(stray.clone()).filter(|file| file.is_file() && has_code_extension(file)),
                );
                found.extend(files.map(|file| {
                    (
                        file.clone(),
                        format!("site-packages/{}", relative_text(site, &file)),
                    )
                }));
                if is_imported && !is_virtual(site) {
                    self.partial.insert(format!(
                        "the module {} belongs to no package that lists what it needs",
                        module_of(&name)
                    ));
                }
            }
        }
        found
            .into_iter()
            .for_each(|(file, name)| self.lone_file(&file, name));
        Ok(())
    }

    /// Covers files that are imported in place of a known module, because their folder is searched first.
    fn shadows(&mut self, python: &Python, modules: &BTreeSet<String>) -> Result<(), Error> {
        let first = match &python.start {
            Start::Script(script) => script.parent().filter(|_| python.folder.is_some()),
            Start::Module(_) => python.folder.as_deref(),
        };
        let is_covered = |folder: &Path| {
            self.sources
                .iter()
                .any(|source| source.kind == PartKind::Checkout && folder.starts_with(&source.path))
        };
        let Some(first) = first.filter(|folder| !is_covered(folder)) else {
            return Ok(());
        };
        for entry in self.list(first)?.iter().map(fs::DirEntry::path) {
            let name = file_name(&entry);
            // A folder without `__init__` loses to an installed package.
            if modules.contains(module_of(&name))
                && (!entry.is_dir() || self.python_module_files(&[&entry], "__init__")?.is_some())
            {
                for file in self
                    .python_module_files(&[first], module_of(&name))?
                    .into_iter()
                    .flatten()
                {
                    self.lone_file(&file, relative_text(first, &file));
                }
            }
        }
        Ok(())
    }
}
