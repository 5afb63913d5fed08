//! npm packages, found as Node finds them.

use std::{
    collections::BTreeMap,
    fs,
    path::{Component, Path, PathBuf},
};

use mcp_receipt_core::PartKind;
use mcp_receipt_platform::RealPath;
use serde_json::Value;

use super::{
    Source, Survey,
    files::{Selection, relative_text},
};
use crate::{Error, file_name, pattern};

/// Packages to look for: each a folder to look from, and a specifier.
pub(super) type Wanted = Vec<(PathBuf, String)>;

const SUFFIXES: [&str; 8] = [
    "",
    ".js",
    ".json",
    ".node",
    ".ts",
    "/index.js",
    "/index.json",
    "/index.ts",
];

/// What we need of a `package.json`. One that is missing or broken says nothing.
#[derive(Default)]
pub(crate) struct PackageJson {
    pub(crate) name: String,
    /// Optional and peer dependencies too.
    pub(crate) dependencies: BTreeMap<String, Value>,
    fields: Value,
}

impl PackageJson {
    pub(crate) fn read(folder: &Path) -> Self {
        let bytes = fs::read(folder.join("package.json")).unwrap_or_default();
        let fields: Value =
            serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
                .unwrap_or_default();
        let lists = [
            "dependencies",
            "optionalDependencies",
            "peerDependencies",
            "peerDependenciesMeta",
        ]
        .map(|list| fields[list].as_object().cloned());
        let name = fields["name"].as_str().unwrap_or_default().to_owned();
        Self {
            name,
            dependencies: lists.into_iter().flatten().flatten().collect(),
            fields,
        }
    }

    /// Each program's name and file, as npm links them for the package in `folder`.
    pub(crate) fn bins(&self, folder: &Path) -> BTreeMap<String, PathBuf> {
        let bin = |name: &str, file: &Value| {
            let name = name.rsplit(['/', '\\', ':']).next()?;
            Some((name.to_owned(), folder.join(file.as_str()?)))
        };
        match &self.fields["bin"] {
            Value::Object(bins) => bins
                .iter()
                .filter_map(|(name, file)| bin(name, file))
                .collect(),
            Value::Array(files) => files
                .iter()
                .filter_map(|file| bin(file.as_str()?, file))
                .collect(),
            Value::Null => match self.fields["directories"]["bin"].as_str() {
                Some(programs) => programs_under(folder, programs),
                None => BTreeMap::new(),
            },
            file => bin(&self.name, file).into_iter().collect(),
        }
    }

    /// The paths that the package in `folder` gives as its ways in: `main`, `bin`, `exports` and the `start` script.
    pub(super) fn entry_points(&self, folder: &Path) -> Vec<PathBuf> {
        let exports = self.fields["exports"].to_string();
        let exported = exports.split('"').filter(|text| text.starts_with("./"));
        let start = self.fields["scripts"]["start"].as_str().unwrap_or_default();
        let started = start.split_whitespace().filter(|word| word.contains('.'));
        let paths = exported.chain(started).chain(self.fields["main"].as_str());
        paths
            .map(|path| folder.join(path))
            .chain(self.bins(folder).into_values())
            .collect()
    }

    /// Build tools leave a `package.json` with nothing but a `type` in their output.
    pub(super) fn is_project(&self) -> bool {
        self.fields
            .as_object()
            .is_some_and(|fields| fields.len() != 1 || !fields.contains_key("type"))
    }

    pub(super) fn needs(&self, folder: &Path) -> Wanted {
        self.dependencies
            .keys()
            .map(|name| (folder.to_owned(), name.clone()))
            .collect()
    }
}

/// The files under a package's `directories.bin`, by name. npm doesn't let that lead out of the package.
fn programs_under(package: &Path, programs: &str) -> BTreeMap<String, PathBuf> {
    let steps = Path::new(programs).components();
    let inside: PathBuf = steps
        .filter(|step| matches!(step, Component::Normal(_)))
        .collect();
    let mut folders = vec![package.join(inside)];
    let mut found = BTreeMap::new();
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with('.') {
                continue;
            }
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(entry.path());
            } else {
                found.insert(name, entry.path());
            }
        }
    }
    found
}

/// The file that Node loads for `path`.
pub(crate) fn node_file(path: &Path) -> Option<PathBuf> {
    if path.is_dir()
        && let Some(main) = PackageJson::read(path).fields["main"].as_str()
        && let Some(file) = with_known_suffix(&path.join(main))
    {
        return Some(file);
    }
    with_known_suffix(path)
}

fn with_known_suffix(path: &Path) -> Option<PathBuf> {
    let mut candidates = SUFFIXES
        .iter()
        .map(|suffix| PathBuf::from([path.as_os_str(), suffix.as_ref()].join("".as_ref())));
    candidates.find(|file| file.is_file())?.real_path().ok()
}

pub(crate) fn is_installed_by_npm(path: &Path) -> bool {
    package_root(path).is_some()
}

/// The folder at or above `path` that stands right in a `node_modules`, or in a scope there.
fn package_root(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| {
        let parent = folder.parent().unwrap_or(folder);
        let modules = if file_name(parent).starts_with('@') {
            parent.parent()
        } else {
            Some(parent)
        };
        modules.is_some_and(|modules| modules.ends_with("node_modules")) && folder.is_dir()
    })
}

/// The files that `text` imports by path. The packages that it imports go to `wanted`.
pub(super) fn node_imports(folder: &Path, text: &[u8], wanted: &mut Wanted) -> Vec<PathBuf> {
    let import = pattern!(r#"\b(?:require\s*\(|import\s*\(?|from)\s*['"`]([^'"`\s]{1,300})['"`]"#);
    let mut files = Vec::new();
    for found in import.captures_iter(text) {
        let specifier = String::from_utf8_lossy(&found[1]).into_owned();
        if specifier.starts_with("./") || specifier.starts_with("../") {
            // TypeScript imports `a.ts` as `a.js`.
            let typed = || node_file(&folder.join(Path::new(&specifier).with_extension("ts")));
            files.extend(node_file(&folder.join(&specifier)).or_else(typed));
        } else if !specifier.starts_with(['/', '.', '#']) && !specifier.contains(':') {
            wanted.push((folder.to_owned(), specifier));
        }
    }
    files
}

impl Survey<'_> {
    pub(super) fn node_entry(&mut self, entry: &Path) -> Result<(), Error> {
        self.watch(entry);
        let wanted = match package_root(entry) {
            Some(root) => {
                let wanted = self.installed_package(root, Some(entry))?;
                self.start_in(root, relative_text(root, entry));
                wanted
            }
            None => self.own_code(entry)?,
        };
        self.node_packages(wanted)
    }

    pub(super) fn node_tree(&mut self, modules: &Path) -> Result<(), Error> {
        let wanted = self.packages_in(modules)?;
        self.node_packages(wanted)
    }

    /// Covers the wanted packages that are installed, and all that they need.
    pub(super) fn node_packages(&mut self, mut wanted: Wanted) -> Result<(), Error> {
        wanted.sort();
        wanted.dedup();
        while let Some((from, specifier)) = wanted.pop() {
            let name: Vec<&str> = specifier
                .split('/')
                .take(if specifier.starts_with('@') { 2 } else { 1 })
                .collect();
            let Some(folder) = self.find_package(&from, &name.join("/")) else {
                continue;
            };
            wanted.extend(match package_root(&folder) {
                Some(root) => self.installed_package(root, None)?,
                // A workspace link.
                None => self.checkout(&folder, None)?,
            });
        }
        Ok(())
    }

    fn find_package(&mut self, from: &Path, name: &str) -> Option<PathBuf> {
        for modules in from.ancestors().map(|folder| folder.join("node_modules")) {
            self.watch(&modules);
            if !modules.is_dir() {
                continue;
            }
            // To `require`, a file of that name comes before the folder.
            for shadow in [".js", ".json", ".node"].map(|suffix| format!("{name}{suffix}")) {
                if modules.join(&shadow).is_file() {
                    self.lone_file(&modules.join(&shadow), format!("node_modules/{shadow}"));
                }
            }
            match modules.join(name).real_path() {
                Ok(file) if file.is_file() => self.lone_file(&file, format!("node_modules/{name}")),
                Ok(folder) => return Some(folder),
                Err(_) => {}
            }
        }
        None
    }

    fn installed_package(&mut self, root: &Path, entry: Option<&Path>) -> Result<Wanted, Error> {
        if !self.taken.insert(root.to_owned()) {
            return Ok(Vec::new());
        }
        let package = PackageJson::read(root);
        let name = if package.name.is_empty() {
            file_name(root)
        } else {
            package.name.clone()
        };
        let mut source = Source::new(PartKind::Package, name, root);
        source.ecosystem = Some(super::NPM);
        source.version = package.fields["version"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        let selection = if entry.is_some() {
            Selection::Code
        } else {
            Selection::Shipped
        };
        self.walk(&mut source, root, selection)?;

        let mut wanted = package.needs(root);
        wanted.extend(self.packages_in(&root.join("node_modules"))?);
        if let Some(entry) = entry {
            self.add(&mut source, entry.to_owned());
            wanted.extend(self.follow_imports(&mut source)?);
        }
        self.sources.push(source);
        Ok(wanted)
    }

    /// All that `modules` holds, whether or not anything declares it.
    fn packages_in(&mut self, modules: &Path) -> Result<Wanted, Error> {
        let mut names = Vec::new();
        for entry in self.list(modules)? {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with('@') {
                names.extend(
                    self.list(&entry.path())?
                        .iter()
                        .map(|scoped| format!("{name}/{}", scoped.file_name().display())),
                );
            } else if !name.starts_with('.') {
                names.push(name);
            }
        }
        Ok(names
            .into_iter()
            .map(|name| (modules.parent().unwrap_or(modules).to_owned(), name))
            .collect())
    }
}
