//! The script or module that Python is asked to run, and the distribution that holds it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use mcp_receipt_core::Hash;
use mcp_receipt_platform::RealPath;

use super::{Python, Start, environment::Environment};
use crate::{
    Error, file_name,
    survey::{
        Content, Main, Survey,
        distributions::{Distribution, PathFile, only_calls, without_header},
        files::relative_text,
        python_modules::module_of,
    },
};

impl Survey<'_> {
    /// Covers the entry point. Returns the distribution that it belongs to, if one does.
    pub(super) fn cover_entry_point<'e>(
        &mut self,
        python: &Python,
        environment: &'e Environment,
    ) -> Result<Option<&'e Distribution>, Error> {
        match &python.start {
            Start::Script(script) => self.start_at_script(script, environment),
            Start::Module(module) => self.start_at_module(module, python, environment),
        }
    }

    fn start_at_script<'e>(
        &mut self,
        script: &Path,
        environment: &'e Environment,
    ) -> Result<Option<&'e Distribution>, Error> {
        self.watch(script);
        let mut installed = environment.distributions.iter();
        let Some(owner) = installed.find(|distribution| owns_script(distribution, script)) else {
            self.python_script(script)?;
            return Ok(None);
        };
        let entry = if script.starts_with(&owner.site) {
            relative_text(&owner.site, script)
        } else {
            file_name(script)
        };
        let owner_index = self.sources.len();
        self.start_in_distribution(owner, &entry, environment)?;
        if let Some(entry_point) = owner.entry_point(&entry) {
            self.cover_console_script(script, &entry, &entry_point, owner_index);
        }
        Ok(Some(owner))
    }

    fn start_at_module<'e>(
        &mut self,
        module: &str,
        python: &Python,
        environment: &'e Environment,
    ) -> Result<Option<&'e Distribution>, Error> {
        let searched: Vec<&Path> = python
            .folder
            .iter()
            .chain(&python.path)
            .map(PathBuf::as_path)
            .collect();
        if let Some(script) = searched.iter().find_map(|folder| main_file(folder, module)) {
            self.python_folder.clone_from(&python.folder);
            let package = self.python_module_files(&searched, module_of(module))?;
            self.python_script(&script)?;
            for file in package.unwrap_or_default() {
                self.python_script(&file)?;
            }
            return Ok(None);
        }
        let mut installed = environment.distributions.iter();
        let Some(owner) = installed.find(|distribution| {
            distribution.provides(module) || links_to_module(distribution, module)
        }) else {
            self.partial
                .insert("no installed package holds the module that python runs".to_owned());
            self.python_imports.insert(module_of(module).to_owned());
            return Ok(None);
        };
        self.start_in_distribution(owner, module, environment)?;
        Ok(Some(owner))
    }

    fn start_in_distribution(
        &mut self,
        owner: &Distribution,
        entry: &str,
        environment: &Environment,
    ) -> Result<(), Error> {
        self.main.get_or_insert(Main {
            item: owner.kind().item(&owner.name),
            path: owner.site.clone(),
            entry: entry.to_owned(),
        });
        self.cover_distribution(owner, environment)
    }

    /// The installer's words are no part of the package, but anything else in the script is.
    /// `owner_index` is the package's place among the sources.
    fn cover_console_script(
        &mut self,
        script: &Path,
        name: &str,
        entry_point: &str,
        owner_index: usize,
    ) {
        let text = fs::read(script).unwrap_or_default();
        if name.ends_with(".exe") {
            self.partial.insert(
                "the program that the installer made for the console script is not covered"
                    .to_owned(),
            );
        } else if !only_calls(&text, entry_point)
            && let Some(source) = self.sources.get_mut(owner_index)
        {
            let content = Content::Known(Hash::of(without_header(&text)));
            source.files.insert(format!("bin/{name}").into(), content);
        }
    }

    fn python_script(&mut self, script: &Path) -> Result<(), Error> {
        let wanted = self.own_code(script)?;
        self.node_packages(wanted)
    }
}

/// Whether `script` is one of the distribution's files or console scripts.
fn owns_script(distribution: &Distribution, script: &Path) -> bool {
    let name = file_name(script);
    let name_in_site = relative_text(&distribution.site, script);
    let is_in_bin = script
        .parent()
        .is_some_and(|bin| bin.ends_with("bin") || bin.ends_with("Scripts"));
    let is_console_script = |file: &str| {
        is_in_bin
            && file.starts_with("../")
            && file.ends_with(&format!("/{name}"))
            && distribution.entry_point(&name).is_some()
    };
    distribution
        .files
        .iter()
        .any(|file| *file == name_in_site || is_console_script(file))
}

/// The file that `python -m` runs for `module`, if `folder` has it.
fn main_file(folder: &Path, module: &str) -> Option<PathBuf> {
    let path = module.replace('.', "/");
    ["/__main__.py", ".py"]
        .iter()
        .find_map(|suffix| folder.join(format!("{path}{suffix}")).real_path().ok())
}

/// Whether one of the distribution's path files leads to `module`, as an editable install's does.
fn links_to_module(distribution: &Distribution, module: &str) -> bool {
    distribution
        .files
        .iter()
        .filter(|file| PathFile::is_one(file))
        .flat_map(|file| PathFile::read(&distribution.site.join(file)).places)
        .any(|place| {
            main_file(&place, module).is_some()
                || module_of(&file_name(&place)) == module_of(module)
        })
}
