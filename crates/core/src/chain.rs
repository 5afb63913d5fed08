//! The rules that tie each entry to those before it.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};

use crate::{
    Checkpoint, Fault, Hash, Problem, Value, VerifierKey,
    body::{CHECKPOINT, GENESIS, ROTATE},
    context::Context,
    entry::{Entry, rotation_message},
    note::check_origin,
    receipt::Receipt,
    record::{Record, Repeated},
    tree::{Frontier, Peak, leaf_hash},
};

pub(crate) const VERSION: u64 = 1;

/// An entry with all the work done that needs no other entry, so any thread can do it.
#[derive(Clone, Copy)]
pub(crate) struct Scanned<'a> {
    pub(crate) entry: Entry<'a>,
    pub(crate) leaf: Hash,
    /// The largest subtree that ends in it, and has only entries that were scanned along with it.
    pub(crate) peak: Peak,
    pub(crate) receipt: Option<Receipt<'a>>,
    /// If it is a checkpoint whose note was found to be signed: by which key of the succession, from 1.
    pub(crate) note_signer: Option<usize>,
}

impl<'a> Scanned<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, Fault> {
        let mut scanned = Self::unhashed(bytes)?;
        scanned.leaf = leaf_hash(scanned.entry.bytes);
        scanned.peak.root = scanned.leaf;
        Ok(scanned)
    }

    /// Its `leaf` and its `peak` are still to be filled in.
    #[inline]
    pub(crate) fn unhashed(bytes: &'a [u8]) -> Result<Self, Fault> {
        let entry = Entry::parse(bytes)?;
        Ok(Self {
            entry,
            receipt: Receipt::read(&entry)?,
            leaf: Hash::default(),
            peak: Peak::default(),
            note_signer: None,
        })
    }

    #[inline]
    pub(crate) fn record(&self, repeated: &mut Repeated) -> Record<'a> {
        Record::with(self.receipt, &self.entry, repeated)
    }

    /// Of a `checkpoint` entry.
    pub(crate) fn note(&self) -> Result<Checkpoint, Fault> {
        Ok(Checkpoint::parse_own(text(self.entry.body, "note")?)?)
    }

    /// As [`parse`](Self::parse), with nothing after the entry.
    pub(crate) fn whole(bytes: &'a [u8]) -> Result<Self, Fault> {
        let scanned = Self::parse(bytes)?;
        if scanned.entry.bytes == bytes {
            Ok(scanned)
        } else {
            Err(Fault::Part("entry"))
        }
    }
}

/// The place and hash of an entry, by which a log is known again.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Landmark {
    /// Where the entry starts.
    pub offset: u64,
    /// Its length.
    pub length: u64,
    pub(crate) leaf: Hash,
}

impl Landmark {
    /// Whether `source`, read from [`offset`](Self::offset), starts with that entry.
    pub fn starts(&self, source: impl Read) -> io::Result<bool> {
        let mut bytes = Vec::with_capacity(self.length as usize);
        source.take(self.length).read_to_end(&mut bytes)?;
        Ok(leaf_hash(&bytes) == self.leaf)
    }
}

/// All that must be known of a log to judge its next entry.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Chain {
    pub(crate) origin: String,
    /// The origin of the first of the logs that have succeeded each other up to this one.
    pub(crate) series: String,
    /// The succession of keys; the last is current.
    pub(crate) keys: Vec<VerifierKey>,
    pub(crate) follows: Option<Checkpoint>,
    pub(crate) checkpoint: Option<Checkpoint>,
    pub(crate) tree: Frontier,
    pub(crate) context: Context,
    /// The first checkpoint that states another.
    pub(crate) wrong_context: Option<u64>,
    pub(crate) first: Landmark,
    pub(crate) last: Landmark,
}

impl Chain {
    pub(crate) fn length(&self) -> u64 {
        self.last.offset + self.last.length
    }

    /// `fault`, placed just after the verified entries.
    pub(crate) fn problem(&self, fault: Fault) -> Problem {
        Problem {
            seq: self.tree.size(),
            offset: self.length(),
            fault,
        }
    }

    /// Adds an entry. The signature of one that changes the key is checked here; those of the
    /// others are the caller's to check. On a fault the chain is as it was.
    pub(crate) fn link(&mut self, scanned: &Scanned<'_>) -> Result<(), Fault> {
        let Scanned { entry, leaf, .. } = scanned;
        let current = self.keys.last();
        if current.is_none() {
            check_version(entry)?;
        }
        if entry.seq != self.tree.size() {
            return Err(Fault::Seq { found: entry.seq });
        }
        if *entry.prev != self.last.leaf.0 {
            return Err(Fault::Prev);
        }
        let place = Landmark {
            offset: self.length(),
            length: entry.bytes.len() as u64,
            leaf: *leaf,
        };
        match (current, entry.kind) {
            (None, _) => *self = Self::begin(entry, place)?,
            (Some(_), GENESIS) => return Err(Fault::SecondGenesis),
            (Some(_), CHECKPOINT) => {
                let note = scanned.note()?;
                self.check_tree_of(&note)?;
                if scanned.note_signer != Some(self.keys.len()) {
                    self.check_signer_of(&note)?;
                }
                self.checkpoint = Some(note);
                if self.context.is_misstated_in(entry.body) {
                    self.wrong_context.get_or_insert(entry.seq);
                }
            }
            (Some(key), ROTATE) => self.keys.push(self.check_rotation(entry, key)?),
            _ => {}
        }
        self.tree.push_last_of(scanned.peak);
        self.context.add(entry, leaf);
        self.last = place;
        Ok(())
    }

    fn begin(genesis: &Entry<'_>, first: Landmark) -> Result<Self, Fault> {
        let key: VerifierKey = text(genesis.body, "key")?.parse()?;
        if !genesis.is_signed_by(&key) {
            return Err(Fault::Signature);
        }
        let origin = text(genesis.body, "origin")?;
        check_origin(origin)?;
        let follows = match genesis.body.get("follows") {
            Some(_) => Some(Checkpoint::parse_own(text(genesis.body, "follows")?)?),
            None => None,
        };
        Ok(Self {
            origin: origin.to_owned(),
            series: text(genesis.body, "series").unwrap_or(origin).to_owned(),
            keys: vec![key],
            follows,
            first,
            ..Self::default()
        })
    }

    pub(crate) fn check_note(&self, note: &Checkpoint) -> Result<(), Fault> {
        self.check_tree_of(note)?;
        self.check_signer_of(note)
    }

    fn check_signer_of(&self, note: &Checkpoint) -> Result<(), Fault> {
        match self.keys.last() {
            Some(key) if note.is_signed_by(key) => Ok(()),
            _ => Err(Fault::Checkpoint("signature")),
        }
    }

    fn check_tree_of(&self, note: &Checkpoint) -> Result<(), Fault> {
        let wrong = if note.origin() != self.origin {
            "origin"
        } else if note.size() != self.tree.size() {
            "size"
        } else if note.root() != self.tree.root() {
            "root"
        } else {
            return Ok(());
        };
        Err(Fault::Checkpoint(wrong))
    }

    fn check_rotation(&self, entry: &Entry<'_>, old: &VerifierKey) -> Result<VerifierKey, Fault> {
        if !entry.is_signed_by(old) {
            return Err(Fault::Signature);
        }
        let new: VerifierKey = text(entry.body, "key")?.parse()?;
        let proof = entry
            .body
            .get("proof")
            .and_then(Value::bytes)
            .ok_or(Fault::Field("proof"))?;
        if !new.verifies(&rotation_message(&self.last.leaf, old, &new), proof) {
            return Err(Fault::RotationProof);
        }
        Ok(new)
    }
}

/// Comes before all other checks, since another version may have other rules.
fn check_version(first: &Entry<'_>) -> Result<(), Fault> {
    if first.kind != GENESIS {
        return Err(Fault::NoGenesis);
    }
    match first.body.get("version").and_then(Value::uint) {
        Some(VERSION) => Ok(()),
        Some(other) => Err(Fault::Version(other)),
        None => Err(Fault::Field("version")),
    }
}

fn text<'a>(body: Value<'a>, field: &'static str) -> Result<&'a str, Fault> {
    body.get(field)
        .and_then(Value::text)
        .ok_or(Fault::Field(field))
}
