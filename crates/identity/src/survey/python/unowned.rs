//! Code that Python would run although no distribution lists it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use mcp_receipt_core::{Hash, PartKind};

use super::{
    Python, Start,
    environment::{CUSTOMISERS, Environment, is_virtual},
};
use crate::{
    Error, file_name,
    survey::{
        Content, Source, Survey,
        distributions::PathFile,
        files::{Selection, has_code_extension, relative_text},
        python_modules::module_of,
    },
};

impl Survey<'_> {
    /// Covers what no distribution owns up to. Where the site is shared, only if it is known to run.
    pub(super) fn cover_strays(&mut self, environment: &Environment) -> Result<(), Error> {
        let mut found: BTreeMap<PathBuf, String> = BTreeMap::new();
        for stray in &environment.strays {
            let name = file_name(stray);
            let module = module_of(&name);
            let site = stray.parent().unwrap_or(stray);
            let is_imported = self.python_imports.contains(module);
            if name.ends_with(".pth") {
                self.cover_stray_path_file(stray, environment)?;
            } else if name != "__pycache__"
                && (is_virtual(site) || is_imported || CUSTOMISERS.contains(&module))
            {
                for file in self.code_at(site, stray)? {
                    let shown = format!("site-packages/{}", relative_text(site, &file));
                    found.insert(file, shown);
                }
                if is_imported && !is_virtual(site) {
                    self.partial.insert(format!(
                        "the module {module} belongs to no package that lists what it needs"
                    ));
                }
            }
        }
        for (file, name) in found {
            self.lone_file(&file, name);
        }
        Ok(())
    }

    fn cover_stray_path_file(
        &mut self,
        stray: &Path,
        environment: &Environment,
    ) -> Result<(), Error> {
        let parted = PathFile::read(stray);
        for place in &parted.places {
            self.cover_path_entry(place, environment)?;
        }
        if !parted.code.is_empty() && self.taken.insert(stray.to_owned()) {
            let name = format!("site-packages/{}", file_name(stray));
            let mut source = Source::new(PartKind::File, name, stray);
            let content = Content::Known(Hash::of(&parted.code));
            source.files.insert(Vec::new(), content);
            self.sources.push(source);
        }
        Ok(())
    }

    /// The files of code that `stray` is or holds.
    fn code_at(&mut self, site: &Path, stray: &Path) -> Result<Vec<PathBuf>, Error> {
        let mut present = Source::new(PartKind::File, String::new(), site);
        self.walk(&mut present, stray, Selection::Code)?;
        let mut files: Vec<PathBuf> = present.paths().cloned().collect();
        if stray.is_file() && has_code_extension(stray) {
            files.push(stray.to_owned());
        }
        Ok(files)
    }

    /// Covers files that are imported in place of a known module, because their folder is searched first.
    pub(super) fn cover_shadows(
        &mut self,
        python: &Python,
        modules: &BTreeSet<String>,
    ) -> Result<(), Error> {
        let Some(first) = searched_first(python) else {
            return Ok(());
        };
        if self.is_in_covered_checkout(first) {
            return Ok(());
        }
        for entry in self.list(first)?.iter().map(fs::DirEntry::path) {
            let name = file_name(&entry);
            let module = module_of(&name);
            if !modules.contains(module) {
                continue;
            }
            // A folder without `__init__` loses to an installed package.
            if entry.is_dir() && self.python_module_files(&[&entry], "__init__")?.is_none() {
                continue;
            }
            let files = self.python_module_files(&[first], module)?;
            for file in files.unwrap_or_default() {
                self.lone_file(&file, relative_text(first, &file));
            }
        }
        Ok(())
    }

    fn is_in_covered_checkout(&self, folder: &Path) -> bool {
        self.sources
            .iter()
            .any(|source| source.kind == PartKind::Checkout && folder.starts_with(&source.path))
    }
}

/// The folder that Python searches for modules before all others, if there is one.
fn searched_first(python: &Python) -> Option<&Path> {
    let working_folder = python.folder.as_deref()?;
    match &python.start {
        Start::Script(script) => script.parent(),
        Start::Module(_) => Some(working_folder),
    }
}
