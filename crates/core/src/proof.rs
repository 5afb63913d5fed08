//! One entry with its inclusion proof, as a C2SP tlog-proof.

use std::{fmt, str::FromStr};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{
    Checkpoint, Fault, Form, Hash, Held, Problem, ReadError, ReadOptions, Report, Trust,
    VerifiedEntry, Verifier, VerifierKey,
    chain::Scanned,
    read::Observed,
    record::Record,
    tally::Tally,
    tree::check_inclusion,
    verdict::{Reading, TreeHead, judge},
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
        Verifier::new(trust, options).proof(text, visit)
    }

    fn read<'a>(
        &self,
        verifier: &'a Verifier<'_>,
        visit: impl FnOnce(&VerifiedEntry<'_>),
    ) -> Result<Reading<'a>, Fault> {
        let note = &self.checkpoint;
        let Scanned { entry, leaf, .. } = Scanned::whole(&self.entry)?;
        check_inclusion(&self.hashes, self.index, leaf, note.size(), note.root())?;
        if entry.seq != self.index {
            return Err(Fault::Seq { found: entry.seq });
        }
        let signer = self.signer(verifier.trust())?;
        self.compare(&verifier.all_held())?;

        let verified = VerifiedEntry {
            entry,
            leaf,
            offset: 0,
        };
        let record = Record::read(&entry);
        let mut state = verifier.first_state(Form::Proof);
        let mut tally = Tally::new(Form::Proof, verifier.options(), Some(note));
        let flaw = state.observe(entry.place(), &record);
        tally.add(Observed {
            entry: &verified,
            record: &record,
            flaw,
        });
        visit(&verified);
        let tree = TreeHead {
            origin: Some(note.origin().to_owned()),
            series: String::new(),
            size: note.size(),
            root: note.root(),
            keys: signer.into_iter().collect(),
            checkpoint: Some(note.clone()),
            follows: None,
        };
        Ok(Reading {
            tree,
            tally,
            taints: Default::default(),
            drift: state.drift,
            problem: None,
            unfinished_bytes: 0,
        })
    }

    /// The trusted key that signed the checkpoint, if one claims to have.
    fn signer(&self, trust: &Trust) -> Result<Option<VerifierKey>, Fault> {
        let note = &self.checkpoint;
        let has_a_line = |key: &&VerifierKey| note.signatures_of(key.name(), key.id()).count() > 0;
        match trust.keys().iter().find(has_a_line) {
            Some(key) if !note.is_signed_by(key) => Err(Fault::Checkpoint("signature")),
            signer => Ok(signer.cloned()),
        }
    }

    fn compare(&self, held: &[Held]) -> Result<(), Fault> {
        for held in held.iter().map(Held::checkpoint) {
            if held.origin() != self.checkpoint.origin() {
                return Err(Fault::Swapped {
                    expected: held.origin().to_owned(),
                });
            }
            if held.root() != self.checkpoint.root() {
                return Err(Fault::Fork { size: held.size() });
            }
        }
        Ok(())
    }
}

impl Verifier<'_> {
    /// Verifies the proof in `text`, as [`Proof::verify`] does.
    pub fn proof(
        &self,
        text: &str,
        visit: impl FnOnce(&VerifiedEntry<'_>),
    ) -> Result<Report, ReadError> {
        let refuted = |seq, fault| Reading::refuted(Form::Proof, Problem::new(seq, 0, fault), self);
        let proof: Proof = match text.parse() {
            Ok(proof) => proof,
            Err(fault) => return judge(refuted(0, fault), self),
        };
        let note = &proof.checkpoint;
        let mut held = self.options().held.iter().map(Held::checkpoint);
        if held.any(|held| held.origin() == note.origin() && held.size() != note.size()) {
            return Err(ReadError::Incomparable);
        }
        let reading = proof
            .read(self, visit)
            .unwrap_or_else(|fault| refuted(proof.index, fault));
        judge(reading, self)
    }
}

impl FromStr for Proof {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        let (head, note) = text.split_once("\n\n").ok_or(Fault::Part("checkpoint"))?;
        let mut lines = head.split('\n');
        let mut field = |name, prefix| {
            lines
                .next()
                .and_then(|line| line.strip_prefix(prefix))
                .ok_or(Fault::Part(name))
        };
        let [header, extra, index] = [
            field("first line", Self::HEADER)?,
            field("extra", "extra ")?,
            field("index", "index ")?,
        ];
        let hash = |line| Hash::from_slice(&BASE64_STANDARD.decode(line).ok()?);
        let hashes: Option<Vec<Hash>> = lines.take(MAX_HASHES + 1).map(hash).collect();
        header
            .is_empty()
            .then_some(())
            .ok_or(Fault::Part("first line"))?;
        Ok(Self {
            entry: BASE64_STANDARD
                .decode(extra)
                .map_err(|_| Fault::Part("extra"))?,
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
        self.hashes
            .iter()
            .try_for_each(|hash| writeln!(f, "{}", hash.to_base64()))?;
        write!(f, "\n{}", self.checkpoint)
    }
}
