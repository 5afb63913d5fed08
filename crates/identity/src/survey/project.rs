//! Code that no package manager installed: a checkout, or a script on its own.

use std::{
    fs,
    path::{Path, PathBuf},
};

use mcp_receipt_core::PartKind;
use mcp_receipt_platform::RealPath;

use super::{
    PackageJson, Source, Survey, UNNAMED,
    files::{Selection, relative_text},
    guest::{Loaded, Lodging},
    node::{Wanted, node_imports},
    python_modules::python_imports,
};
use crate::{Error, file_name, pattern};

const ROOT_MARKERS: [&str; 5] = [
    ".git",
    "pyproject.toml",
    "requirements.txt",
    "setup.cfg",
    "setup.py",
];

const NODE_EXTENSIONS: [&str; 8] = ["cjs", "cts", "js", "jsx", "mjs", "mts", "ts", "tsx"];

/// The nearest folder at or above `path` that is marked as a project's.
/// The user's own folder, or one above it, is no project whatever it holds.
pub(super) fn project_root(path: &Path) -> Option<&Path> {
    let home = std::env::home_dir()
        .and_then(|home| home.real_path().ok())
        .unwrap_or_default();
    let mut candidates = path
        .ancestors()
        .take_while(|folder| folder.parent().is_some() && !home.starts_with(folder));
    candidates.find(|folder| {
        ROOT_MARKERS
            .iter()
            .any(|marker| folder.join(marker).exists())
            || PackageJson::read(folder).is_project()
    })
}

impl Survey<'_> {
    /// Covers the project around `entry`, or the file and what it imports.
    /// Returns the npm packages that this code needs.
    pub(super) fn own_code(&mut self, entry: &Path) -> Result<Wanted, Error> {
        let Some(root) = project_root(entry) else {
            let (source, wanted) = self.loaded_by(entry)?;
            self.loose_files(entry, &source);
            return Ok(wanted);
        };
        if let Some(wanted) = self.guest(root, entry)? {
            return Ok(wanted);
        }
        let wanted = self.checkout(root, Some(entry))?;
        self.start_in(root, relative_text(root, entry));
        Ok(wanted)
    }

    pub(super) fn checkout(&mut self, root: &Path, entry: Option<&Path>) -> Result<Wanted, Error> {
        if !self.taken.insert(root.to_owned()) {
            return Ok(Vec::new());
        }
        let package = PackageJson::read(root);
        let mut source = Source::new(PartKind::Checkout, project_name(root, &package), root);
        self.walk(&mut source, root, Selection::ProjectCode)?;
        if let Some(entry) = entry {
            // Some build tools write into a hidden folder.
            let folders = entry
                .ancestors()
                .skip(1)
                .take_while(|folder| *folder != root);
            if let Some(hidden) = folders
                .filter(|folder| file_name(folder).starts_with('.'))
                .last()
            {
                self.walk(&mut source, hidden, Selection::Code)?;
            }
            self.add(&mut source, entry.to_owned());
        }
        let mut wanted = self.follow_imports(&mut source)?;
        wanted.extend(package.needs(root));
        self.sources.push(source);
        Ok(wanted)
    }

    /// If `entry` is a guest in the project at `root`, covers it as a script on its own.
    fn guest(&mut self, root: &Path, entry: &Path) -> Result<Option<Wanted>, Error> {
        // Under `python -m`, all of the working folder can be imported.
        if self.python_folder.is_some() {
            return Ok(None);
        }
        let Some(lodging) = Lodging::of(root, entry) else {
            return Ok(None);
        };
        let partial = self.partial.clone();
        let (source, wanted) = self.loaded_by(entry)?;
        let loaded = Loaded {
            root,
            files: source.paths().collect(),
        };
        if !lodging.admits(&loaded) {
            // What is doubtful in a script on its own need not be in a checkout.
            self.partial = partial;
            return Ok(None);
        }
        if loaded.may_load_more() {
            self.partial.insert(
                "the script may load code of the project around it that no import names".to_owned(),
            );
        }
        self.loose_files(entry, &source);
        Ok(Some(wanted))
    }

    /// A script and the files that it imports, and the npm packages that these need.
    fn loaded_by(&mut self, entry: &Path) -> Result<(Source, Wanted), Error> {
        let mut source = Source::new(
            PartKind::File,
            String::new(),
            entry.parent().unwrap_or(entry),
        );
        self.watch(&source.path);
        self.add(&mut source, entry.to_owned());
        let wanted = self.follow_imports(&mut source)?;
        Ok((source, wanted))
    }

    /// The folder may be `Downloads`, so only what the script has `loaded` from it counts.
    fn loose_files(&mut self, entry: &Path, loaded: &Source) {
        self.lone_file(entry, file_name(entry));
        for file in loaded.paths() {
            self.lone_file(file, relative_text(&loaded.path, file));
        }
    }

    /// Adds the files that the source's code imports by path, wherever and whatever they are.
    pub(super) fn follow_imports(&mut self, source: &mut Source) -> Result<Wanted, Error> {
        let mut unread: Vec<PathBuf> = source.paths().cloned().collect();
        let mut wanted = Vec::new();
        while let Some(file) = unread.pop() {
            let is_python = may_be_script(&file, &["py"]);
            let is_node = may_be_script(&file, &NODE_EXTENSIONS);
            if !is_python && !is_node {
                continue;
            }
            let Some(folder) = file.parent() else {
                continue;
            };
            let text = fs::read(&file).unwrap_or_default();
            let mut imported = Vec::new();
            if is_node {
                imported.extend(node_imports(folder, &text, &mut wanted));
            }
            if is_python {
                imported.extend(self.python_imports_of(source, &file, &text)?);
            }
            for file in imported {
                if self.add(source, file.clone()) {
                    unread.push(file);
                }
            }
        }
        Ok(wanted)
    }

    /// Notes the modules that a Python file imports, and returns their files where no walk has found them.
    fn python_imports_of(
        &mut self,
        source: &Source,
        file: &Path,
        text: &[u8],
    ) -> Result<Vec<PathBuf>, Error> {
        let is_lone = source.kind == PartKind::File;
        if pattern!(r"sys\.path\.(?:insert|append|extend)").is_match(text)
            && (is_lone || source.path.parent().and_then(project_root).is_some())
        {
            self.partial.insert(
                "the code changes sys.path, and may import from outside its folder".to_owned(),
            );
        }
        let folder = file.parent().unwrap_or(file);
        let was_walked =
            !is_lone && file.starts_with(&source.path) && !file_name(folder).starts_with('.');
        let first = self
            .python_folder
            .clone()
            .unwrap_or_else(|| source.path.clone());
        let mut files = Vec::new();
        for module in python_imports(text) {
            if !was_walked {
                let found = self.python_module_files(&[&first, folder, &source.path], &module)?;
                files.extend(found.unwrap_or_default());
            }
            self.python_imports.insert(module);
        }
        Ok(files)
    }
}

/// A file without an extension may be a script in any language.
fn may_be_script(file: &Path, extensions: &[&str]) -> bool {
    file.extension()
        .is_none_or(|own| extensions.iter().any(|known| own == *known))
}

fn project_name(root: &Path, package: &PackageJson) -> String {
    if package.name.is_empty() {
        python_project_name(root).unwrap_or_else(|| UNNAMED.to_owned())
    } else {
        package.name.clone()
    }
}

fn python_project_name(root: &Path) -> Option<String> {
    let table: toml::Table = toml::from_slice(&fs::read(root.join("pyproject.toml")).ok()?).ok()?;
    let project = table
        .get("project")
        .or_else(|| table.get("tool")?.get("poetry"))?;
    project
        .get("name")?
        .as_str()
        .map(super::distributions::normalised)
}
