use ciborium::Value as Cbor;
use serde::Serialize;

use crate::{
    Checkpoint, Fault, SignError, Signer, State, VerifierKey,
    body::{Body, CHECKPOINT, GENESIS, ROTATE},
    cbor,
    chain::{Chain, Scanned, VERSION},
    context,
    entry::{self, Entry, FIRST_BYTE, SIGNATURE_HEAD},
    record::Record,
};

/// No two checkpoints stand further apart than this.
const CHECKPOINT_INTERVAL: u64 = 4096;

/// Why an entry could not be made. Drop the draft then: the log is as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DraftError {
    /// The signer gave no signature.
    #[error("can't sign: {0}")]
    Sign(#[from] SignError),
    /// The body failed to serialize.
    #[error("can't encode the entry: {0}")]
    Encode(String),
    /// A verifier would reject the entry.
    #[error("the entry would damage the log: {0}")]
    Invalid(#[from] Fault),
}

/// Signed entries that continue a log but are not part of it yet.
///
/// Store [`bytes`](Self::bytes), then [`commit`](Self::commit). Each entry passes the verifier's
/// own rules as it is made, and checkpoints are added as they fall due.
pub struct Draft<'a> {
    signer: &'a dyn Signer,
    time: u64,
    chain: Chain,
    bytes: Vec<u8>,
}

impl<'a> Draft<'a> {
    /// Starts a log. `time` is in microseconds since 1970.
    pub fn genesis(
        signer: &'a dyn Signer,
        origin: &str,
        follows: Option<&Checkpoint>,
        time: u64,
    ) -> Result<Self, DraftError> {
        Self::begin(signer, origin, follows, None, time)
    }

    pub(crate) fn begin(
        signer: &'a dyn Signer,
        origin: &str,
        follows: Option<&Checkpoint>,
        series: Option<&str>,
        time: u64,
    ) -> Result<Self, DraftError> {
        let key = signer.key()?;
        let mut body: Vec<(Cbor, Cbor)> = vec![
            ("version".into(), VERSION.into()),
            ("origin".into(), origin.into()),
            ("key".into(), key.to_string().into()),
        ];
        body.extend(follows.map(|note| ("follows".into(), note.to_string().into())));
        body.extend(series.map(|first| ("series".into(), first.into())));
        let mut draft = Self {
            signer,
            time,
            chain: Chain::default(),
            bytes: Vec::new(),
        };
        draft.seal(GENESIS, &Cbor::Map(body), &key)?;
        Ok(draft)
    }

    /// Continues the log that `state` has verified.
    pub fn after(state: &State, signer: &'a dyn Signer, time: u64) -> Result<Self, DraftError> {
        let mut draft = Self {
            signer,
            time,
            chain: state.chain.clone(),
            bytes: Vec::new(),
        };
        draft.checkpoint_if_due()?;
        Ok(draft)
    }

    /// The `seq` that the next entry will get.
    pub fn next_seq(&self) -> u64 {
        self.chain.tree.size()
    }

    /// The time that its entries have.
    pub fn time(&self) -> u64 {
        self.time
    }

    /// Adds an entry and returns its `seq`.
    pub fn push<B: Body>(&mut self, body: &B) -> Result<u64, DraftError> {
        let seq = self.next_seq();
        self.seal(B::KIND, body, &self.key()?)?;
        self.checkpoint_if_due()?;
        Ok(seq)
    }

    /// Adds a checkpoint, unless the last entry is one.
    pub fn checkpoint(&mut self) -> Result<(), DraftError> {
        let size = self.next_seq();
        if self
            .chain
            .checkpoint
            .as_ref()
            .is_some_and(|last| last.size() + 1 == size)
        {
            return Ok(());
        }
        let key = self.key()?;
        let note = Checkpoint::sign(
            &self.chain.origin,
            size,
            self.chain.tree.root(),
            &key,
            self.signer,
        )?;
        let body = vec![
            ("note".into(), note.to_string().into()),
            (context::ALL.into(), self.chain.context.all.0[..].into()),
            (context::NEWS.into(), self.chain.context.news.0[..].into()),
        ];
        self.seal(CHECKPOINT, &Cbor::Map(body), &key)
    }

    /// Hands the log to `new`, and adds a checkpoint. The signer must hold both keys.
    pub fn rotate(&mut self, new: &VerifierKey) -> Result<(), DraftError> {
        let old = self.key()?;
        let proof = self.signer.sign(
            new,
            &entry::rotation_message(&self.chain.last.leaf, &old, new),
        )?;
        let body = vec![
            ("key".into(), new.to_string().into()),
            ("proof".into(), proof[..].into()),
        ];
        self.seal(ROTATE, &Cbor::Map(body), &old)?;
        self.checkpoint()
    }

    /// The entries, to be appended to the log.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Brings the state that this draft continues up to date, once the bytes are stored.
    pub fn commit(self, state: &mut State) {
        let mut rest = self.bytes.as_slice();
        while let Ok(entry) = Entry::parse(rest) {
            state.observe(entry.place(), &Record::read(&entry));
            rest = &rest[entry.bytes.len()..];
        }
        state.chain = self.chain;
    }

    fn key(&self) -> Result<VerifierKey, Fault> {
        self.chain.keys.last().cloned().ok_or(Fault::NoGenesis)
    }

    fn checkpoint_if_due(&mut self) -> Result<(), DraftError> {
        let covered = self.chain.checkpoint.as_ref().map_or(0, Checkpoint::size);
        if self.next_seq() - covered < CHECKPOINT_INTERVAL {
            Ok(())
        } else {
            self.checkpoint()
        }
    }

    fn seal(
        &mut self,
        kind: &str,
        body: &impl Serialize,
        key: &VerifierKey,
    ) -> Result<(), DraftError> {
        let fields = (self.next_seq(), self.chain.last.leaf, self.time, kind, body);
        let mut bytes =
            cbor::encode(&fields).map_err(|error| DraftError::Encode(error.to_string()))?;
        // The array's head counts the signature too.
        bytes[0] = FIRST_BYTE;
        let signature = self.signer.sign(key, &entry::signed_message(&bytes))?;
        bytes.extend(SIGNATURE_HEAD.iter().chain(&signature));
        self.chain.link(&Scanned::parse(&bytes)?)?;
        self.bytes.append(&mut bytes);
        Ok(())
    }
}
