//! The files of an installed distribution, and the places that it puts on the module path.

use std::{
    fs,
    path::{Path, PathBuf},
};

use mcp_receipt_core::{Hash, PartKind};

use super::environment::Environment;
use crate::{
    Error, file_name,
    survey::{
        Content, Source, Survey,
        distributions::{Distribution, PathFile, without_header},
        files::{Selection, relative},
        project::project_root,
    },
};

impl Survey<'_> {
    pub(super) fn cover_distribution(
        &mut self,
        distribution: &Distribution,
        environment: &Environment,
    ) -> Result<(), Error> {
        let name = &distribution.name;
        if !self.taken.insert(distribution.info.clone()) {
            return Ok(());
        }
        if distribution.files.is_empty() {
            self.partial
                .insert(format!("the package {name} doesn't list its files"));
        }
        self.watch(&distribution.info.join("RECORD"));
        let mut source = Source::new(distribution.kind(), name.clone(), &distribution.site);
        if source.kind == PartKind::Package {
            source.version.clone_from(&distribution.version);
            source.ecosystem = Some(crate::survey::PYPI);
        }
        let places = self.add_recorded_files(&mut source, distribution);
        self.add_unrecorded_code(&mut source, distribution, environment)?;
        self.sources.push(source);
        for place in places {
            self.cover_path_entry(&place, environment)?;
        }
        Ok(())
    }

    /// Adds what `RECORD` lists. Returns the places that the path files among it name.
    fn add_recorded_files(
        &mut self,
        source: &mut Source,
        distribution: &Distribution,
    ) -> Vec<PathBuf> {
        let mut places = Vec::new();
        for file in &distribution.files {
            let path = distribution.site.join(file);
            if path.starts_with(&distribution.info) {
                add_metadata(source, file, path);
            } else if PathFile::is_one(file) {
                self.watch(&path);
                let parted = PathFile::read(&path);
                places.extend(parted.places);
                if !parted.code.is_empty() {
                    let content = Content::Known(Hash::of(&parted.code));
                    source.files.insert(file.clone().into(), content);
                }
            } else if !file.starts_with("../") {
                self.add(source, path);
            } else if distribution.entry_point(&file_name(&path)).is_some() {
                let reason = "a console script, as the installer wrote it";
                source.left_out.push((file.clone(), reason));
            } else {
                self.add_outside_site(source, file, &path);
            }
        }
        places
    }

    fn add_outside_site(&mut self, source: &mut Source, file: &str, path: &Path) {
        self.watch(path);
        if let Ok(bytes) = fs::read(path) {
            let name = file.trim_start_matches("../");
            let content = Content::Known(Hash::of(without_header(&bytes)));
            source.files.insert(name.into(), content);
        }
    }

    /// Code that was put among the package's own would run too. Other new files are data.
    fn add_unrecorded_code(
        &mut self,
        source: &mut Source,
        distribution: &Distribution,
        environment: &Environment,
    ) -> Result<(), Error> {
        let site = &distribution.site;
        for top in distribution.top_level() {
            let folder = site.join(top);
            if !folder.is_dir() {
                continue;
            }
            let mut present = Source::new(PartKind::Package, String::new(), site);
            self.walk(&mut present, &folder, Selection::Code)?;
            for file in present.paths() {
                if !environment.recorded.contains(file) {
                    self.add(source, file.clone());
                }
            }
            for (name, reason) in present.left_out {
                if !environment.recorded.contains(&site.join(&name)) {
                    source.left_out.push((name, reason));
                }
            }
        }
        Ok(())
    }

    /// Covers a folder or file that was put on the module path.
    pub(super) fn cover_path_entry(
        &mut self,
        place: &Path,
        environment: &Environment,
    ) -> Result<(), Error> {
        if environment.sites.iter().any(|site| place.starts_with(site)) {
            return Ok(());
        }
        if let Some(root) = project_root(place) {
            self.checkout(root, None)?;
            // The project's walk passes over hidden folders.
            if is_hidden_within(root, place) {
                self.checkout(place, None)?;
            }
        } else if place.is_file() {
            self.lone_file(place, file_name(place));
        } else {
            self.checkout(place, None)?;
        }
        Ok(())
    }
}

/// Adds a file of the `.dist-info` folder, or notes why it is left out.
fn add_metadata(source: &mut Source, file: &str, path: PathBuf) {
    let is_editable = source.kind == PartKind::Checkout;
    if file.ends_with("/entry_points.txt") || (file.ends_with("/METADATA") && !is_editable) {
        source
            .files
            .insert(file_name(&path).into(), Content::File(path));
    } else {
        let reason = "the installer's notes, or a licence";
        source.left_out.push((file.to_owned(), reason));
    }
}

fn is_hidden_within(root: &Path, place: &Path) -> bool {
    relative(root, place)
        .split(|&byte| byte == b'/')
        .any(|part| part.starts_with(b"."))
}
