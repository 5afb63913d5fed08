//! A Python server: its own code, its dependencies, and what runs when the interpreter starts.

mod entry_point;
mod environment;
mod installed;
mod unowned;

use std::{
    collections::{BTreeSet, HashSet},
    path::PathBuf,
};

use environment::{CUSTOMISERS, Environment, is_virtual};

use super::{
    Survey,
    distributions::{Distribution, PathFile},
    python_modules::module_of,
};
use crate::Error;

/// A virtual environment comes with these, whatever it is for.
const INSTALLERS: [&str; 4] = ["pip", "setuptools", "uv", "wheel"];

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

impl Survey<'_> {
    pub(super) fn python(&mut self, python: &Python) -> Result<(), Error> {
        let environment = self.read_environment(&python.sites)?;
        let owner = self.cover_entry_point(python, &environment)?;
        for place in &python.path {
            self.cover_path_entry(place, &environment)?;
        }
        let wanted = starting_distributions(python, &environment, owner);
        let modules = self.cover_with_dependencies(wanted, python, &environment)?;
        self.cover_strays(&environment)?;
        self.cover_shadows(python, &modules)
    }

    /// Covers `wanted`, all that it requires, and all that covered code imports.
    /// Returns the top-level modules that these and the standard library provide.
    fn cover_with_dependencies<'e>(
        &mut self,
        mut wanted: Vec<&'e Distribution>,
        python: &Python,
        environment: &'e Environment,
    ) -> Result<BTreeSet<String>, Error> {
        let mut seen = HashSet::new();
        let mut modules = python.standard.clone();
        let mut imports_seen = python.standard.clone();
        loop {
            // Covering an editable install may turn up more imports.
            for module in &self.python_imports {
                if imports_seen.insert(module.clone()) {
                    let installed = environment.distributions.iter();
                    wanted.extend(installed.filter(|other| other.provides(module)));
                }
            }
            let Some(distribution) = wanted.pop() else {
                return Ok(modules);
            };
            if !seen.insert(&distribution.info) {
                continue;
            }
            self.cover_distribution(distribution, environment)?;
            for top in distribution.top_level() {
                modules.insert(module_of(top).to_owned());
            }
            for required in distribution.requirements() {
                let installed = environment.distributions.iter();
                wanted.extend(installed.filter(|other| other.name == required));
                self.python_imports.insert(required.replace('-', "_"));
            }
        }
    }
}

/// The distributions that count even if nothing imports them. `owner` holds the entry point.
fn starting_distributions<'e>(
    python: &Python,
    environment: &'e Environment,
    owner: Option<&'e Distribution>,
) -> Vec<&'e Distribution> {
    let covers_all = python.dedicated || owner.is_none_or(Distribution::is_editable);
    let is_wanted = |distribution: &&Distribution| {
        let is_installer = INSTALLERS.contains(&distribution.name.as_str());
        runs_at_start(distribution)
            || (covers_all && is_virtual(&distribution.site) && !is_installer)
    };
    environment
        .distributions
        .iter()
        .filter(is_wanted)
        .chain(owner)
        .collect()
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
