//! One entry with its inclusion proof, as a C2SP tlog-proof.

use std::{fmt, str::FromStr};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{
    Checkpoint, Fault, Form, Hash, Held, Problem, ReadError, ReadOptions, Report, Trust,
    VerifiedEntry, chain::Scanned, drift::Drift, tree::check_inclusion, verify::Examiner,
};

/// No tree is deeper.
const MAX_HASHES: usize = 64;

/// A claim that an entry is in a log. Parsing checks the form alone, and printing gives back the same text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proof {
    /// The entry's bytes, which the text has as `extra`.
    pub entry: Vec<u8>,
    /// Its `seq`.
    pub index: u64,
    /// The RFC 6962 inclusion proof.
    pub hashes: Vec<Hash>,
    /// The checkpoint that the hashes lead to, with any cosignatures.
    pub checkpoint: Checkpoint,
}

impl Proof {
    /// The first line of every proof.
    pub const HEADER: &str = "c2sp.org/tlog-proof@v1";

    /// Verifies the proof in `text`, and passes its entry to `visit` if it holds.
    ///
    /// A proof has no key in it. Unless a trusted key signed its checkpoint, no signature was checked.
    pub fn verify(
        text: &str,
        trust: &Trust,
        options: &ReadOptions,
        visit: impl FnOnce(&VerifiedEntry<'_>),
    ) -> Result<Report, ReadError> {
        let refuted = |seq, fault| Report::refuted(Form::Proof, Problem { seq, offset: 0, fault });
        let proof: Self = match text.parse() {
            Ok(proof) => proof,
            Err(fault) => return Ok(refuted(0, fault)),
        };
        let (note, mut held) = (&proof.checkpoint, options.held.iter().map(Held::checkpoint));
        if options.needs_all_calls() {
            return Err(ReadError::Period);
        }
        if held.any(|held| held.origin() == note.origin() && held.size() != note.size()) {
            return Err(ReadError::Incomparable);
        }
        Ok(proof.check(trust, options, visit).unwrap_or_else(|fault| refuted(proof.index, fault)))
    }

    fn check(
        &self,
        trust: &Trust,
        options: &ReadOptions,
        visit: impl FnOnce(&VerifiedEntry<'_>),
    ) -> Result<Report, Fault> {
        let (note, Scanned { entry, leaf }) = (&self.checkpoint, Scanned::whole(&self.entry)?);
        check_inclusion(&self.hashes, self.index, leaf, note.size(), note.root())?;
        if entry.seq != self.index {
            return Err(Fault::Seq { found: entry.seq });
        }
        let signer =
            trust.keys().iter().find(|key| note.signatures_of(key.name(), key.id()).count() > 0);
        if signer.is_some_and(|key| !note.is_signed_by(key)) {
            return Err(Fault::Checkpoint("signature"));
        }
        for held in options.held.iter().map(Held::checkpoint) {
            if held.origin() != note.origin() {
                return Err(Fault::Swapped { expected: held.origin().to_owned() });
            } else if held.root() != note.root() {
                return Err(Fault::Fork { size: held.size() });
            }
        }
        let (verified, mut drift) = (VerifiedEntry { entry, leaf, offset: 0 }, Drift::default());
        let mut examiner = Examiner::new(Form::Proof, options);
        examiner.add(&verified);
        drift.observe(&entry);
        // That its session is absent is nothing to warn of.
        drift.warnings = Default::default();
        visit(&verified);
        let basis = Report {
            origin: Some(note.origin().to_owned()),
            size: note.size(),
            root: note.root(),
            keys: signer.into_iter().cloned().collect(),
            trusted: signer.is_some(),
            checkpoint: Some(note.clone()),
            ..Report::default()
        };
        Ok(examiner.conclude(basis, drift, trust))
    }
}

impl FromStr for Proof {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        let (head, note) = text.split_once("\n\n").ok_or(Fault::Part("checkpoint"))?;
        let mut lines = head.split('\n');
        let mut field = |name, prefix| {
            lines.next().and_then(|line| line.strip_prefix(prefix)).ok_or(Fault::Part(name))
        };
        let [header, extra, index] = [
            field("first line", Self::HEADER)?,
            field("extra", "extra ")?,
            field("index", "index ")?,
        ];
        let hash = |line| Hash::from_slice(&BASE64_STANDARD.decode(line).ok()?);
        let hashes: Option<Vec<Hash>> = lines.take(MAX_HASHES + 1).map(hash).collect();
        header.is_empty().then_some(()).ok_or(Fault::Part("first line"))?;
        Ok(Self {
            entry: BASE64_STANDARD.decode(extra).map_err(|_| Fault::Part("extra"))?,
            index: crate::note::decimal(index).ok_or(Fault::Part("index"))?,
            hashes: hashes
                .filter(|all| all.len() <= MAX_HASHES)
                .ok_or(Fault::Part("list of hashes"))?,
            checkpoint: note.parse()?,
        })
    }
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extra = BASE64_STANDARD.encode(&self.entry);
        writeln!(f, "{}\nextra {extra}\nindex {}", Self::HEADER, self.index)?;
        self.hashes.iter().try_for_each(|hash| writeln!(f, "{}", hash.to_base64()))?;
        write!(f, "\n{}", self.checkpoint)
    }
}
