//! What an interpreter's site folders hold.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    path::{Path, PathBuf},
};

use crate::{
    Error, file_name,
    survey::{
        Survey,
        distributions::{Distribution, PathFile},
    },
};

/// Imported by every interpreter that finds them.
pub(super) const CUSTOMISERS: [&str; 2] = ["sitecustomize", "usercustomize"];

#[derive(Default)]
pub(super) struct Environment {
    pub(super) sites: Vec<PathBuf>,
    pub(super) distributions: Vec<Distribution>,
    /// Every file that some `RECORD` lists.
    pub(super) recorded: HashSet<PathBuf>,
    /// What stands right in a site folder and belongs to no distribution.
    pub(super) strays: Vec<PathBuf>,
}

impl Environment {
    fn add_site(&mut self, site: PathBuf, entries: &[PathBuf]) {
        let installed: Vec<Distribution> = entries
            .iter()
            .filter_map(|entry| Distribution::read(&site, entry))
            .collect();
        let owned: BTreeSet<&str> = installed.iter().flat_map(Distribution::top_level).collect();
        for entry in entries {
            if !owned.contains(file_name(entry).as_str()) {
                self.strays.push(entry.clone());
            }
        }
        for file in installed
            .iter()
            .flat_map(|distribution| &distribution.files)
        {
            self.recorded.insert(site.join(file));
        }
        self.distributions.extend(installed);
        self.sites.push(site);
    }
}

impl Survey<'_> {
    pub(super) fn read_environment(&mut self, sites: &[PathBuf]) -> Result<Environment, Error> {
        let mut environment = Environment::default();
        let mut unread: Vec<PathBuf> = sites.iter().rev().cloned().collect();
        while let Some(site) = unread.pop() {
            if environment.sites.contains(&site) {
                continue;
            }
            let mut entries: Vec<PathBuf> =
                self.list(&site)?.iter().map(fs::DirEntry::path).collect();
            entries.sort();
            environment.add_site(site, &entries);
            unread.extend(self.linked_sites(&entries));
        }
        Ok(environment)
    }

    /// The site folders that `.pth` files name. That is how uv lays one environment over another.
    fn linked_sites(&mut self, entries: &[PathBuf]) -> Vec<PathBuf> {
        let mut places = Vec::new();
        for entry in entries {
            if entry.extension().is_some_and(|own| own == "pth") {
                self.watch(entry);
                places.extend(PathFile::read(entry).places);
            }
        }
        places.retain(|place| file_name(place).ends_with("-packages"));
        places
    }
}

pub(super) fn is_virtual(site: &Path) -> bool {
    site.ancestors()
        .take(4)
        .any(|folder| folder.join("pyvenv.cfg").is_file())
}
