//! The manifests that a log defines. An upgrade changes few of a server's packages, so they share
//! their parts, and each is put together only when it is asked for.

use std::{collections::BTreeMap, iter, sync::OnceLock};

use serde::{Deserialize, Serialize};

use crate::{Hash, Manifest, Part, PartKind};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Manifests {
    by_digest: BTreeMap<Hash, Packed>,
    parts: Vec<Part>,
    /// For each main part, the manifest that had it last.
    latest: BTreeMap<String, Hash>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Packed {
    main: String,
    entry: String,
    /// Indexes into all parts.
    parts: Vec<usize>,
    /// Each with how many parts in a row belong to it.
    ecosystems: Option<Vec<(String, usize)>>,
    #[serde(skip)]
    whole: OnceLock<Manifest>,
    #[serde(skip)]
    each_ecosystem: OnceLock<Vec<String>>,
}

impl Manifests {
    pub(super) fn has(&self, digest: &Hash) -> bool {
        self.by_digest.contains_key(digest)
    }

    pub(super) fn digests(&self) -> impl Iterator<Item = &Hash> {
        self.by_digest.keys()
    }

    pub(super) fn add(&mut self, digest: Hash, manifest: &Manifest) {
        if self.has(&digest) {
            return;
        }
        let before = self.latest.insert(manifest.main.clone(), digest);
        let before = before.and_then(|before| self.by_digest.get(&before));
        let known = before.map_or(&[][..], |packed| &packed.parts);
        let mut parts = Vec::with_capacity(manifest.parts.len());
        for part in &manifest.parts {
            match known.binary_search_by(|index| self.parts[*index].cmp(part)) {
                Ok(at) => parts.push(known[at]),
                Err(_) => {
                    parts.push(self.parts.len());
                    self.parts.push(part.clone());
                }
            }
        }
        let packed = Packed {
            main: manifest.main.clone(),
            entry: manifest.entry.clone(),
            parts,
            ecosystems: None,
            whole: OnceLock::new(),
            each_ecosystem: OnceLock::new(),
        };
        self.by_digest.insert(digest, packed);
    }

    /// The first list that fits the manifest counts.
    pub(super) fn add_ecosystems(&mut self, digest: &Hash, ecosystems: &[String]) {
        if let Some(packed) = self.by_digest.get_mut(digest)
            && packed.parts.len() == ecosystems.len()
        {
            let runs = ecosystems.chunk_by(PartialEq::eq);
            let runs = runs.map(|run| (run[0].clone(), run.len()));
            packed.ecosystems.get_or_insert_with(|| runs.collect());
        }
    }

    pub(super) fn get(&self, digest: &Hash) -> Option<&Manifest> {
        let packed = self.by_digest.get(digest)?;
        Some(packed.whole.get_or_init(|| self.unpack(packed)))
    }

    /// It isn't kept, as suits whoever goes through all that a log has.
    pub(super) fn passing(&self, digest: &Hash) -> Option<Manifest> {
        Some(self.unpack(self.by_digest.get(digest)?))
    }

    /// Whether the digest stands for files, and not for a URL or nothing.
    pub(super) fn is_of_files(&self, digest: &Hash) -> bool {
        self.by_digest.get(digest).is_some_and(|packed| {
            let is_remote = |part: &Part| part.kind == PartKind::Endpoint;
            !packed.parts.is_empty() && !self.parts_of(packed).any(is_remote)
        })
    }

    fn parts_of(&self, packed: &Packed) -> impl Iterator<Item = &Part> {
        let indexes = packed.parts.iter();
        indexes.filter_map(|index| self.parts.get(*index))
    }

    fn unpack(&self, packed: &Packed) -> Manifest {
        Manifest {
            main: packed.main.clone(),
            entry: packed.entry.clone(),
            parts: self.parts_of(packed).cloned().collect(),
        }
    }

    pub(super) fn ecosystems(&self, digest: &Hash) -> Option<&[String]> {
        let packed = self.by_digest.get(digest)?;
        let runs = packed.ecosystems.as_ref()?.iter();
        let each = runs.flat_map(|(name, count)| iter::repeat_n(name.clone(), *count));
        Some(packed.each_ecosystem.get_or_init(|| each.collect()))
    }
}
