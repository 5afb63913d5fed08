//! Who asks, whom they trust, and what they want to know.

use std::io::Read;

use crate::{
    Checkpoint, Ending, Form, Held, ReadError, ReadOptions, Report, State, VerifiedEntry,
    VerifierKey,
    drift::Drift,
    tally::Tally,
    verdict::{Reading, TreeHead, judge},
};

/// Whom to trust. It never comes from the log itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Trust {
    /// One of these keys must be in the log's succession; otherwise the log fails.
    Only(Vec<VerifierKey>),
    /// These keys are trusted, as is a log that ends at a [`Held::Remembered`] checkpoint.
    /// Any other log is untrusted, but doesn't fail.
    Known(Vec<VerifierKey>),
}

/// Verifies a whole log in one pass, in memory that doesn't grow with the number of calls.
///
/// `visit` gets each entry once a signature vouches for it, which is before the verdict is known.
pub fn verify(
    source: impl Read,
    trust: &Trust,
    options: &ReadOptions,
    visit: impl FnMut(&VerifiedEntry<'_>),
) -> Result<Report, ReadError> {
    Verifier::new(trust, options).log(source, visit)
}

/// The trust and the question under which a log, segments, a bundle or a proof is judged.
///
/// ```
/// use mcp_receipt_core::{Draft, Period, ReadOptions, SecretKey, Trust, Verdict, Verifier};
///
/// let key = SecretKey::from_seed("example.com/gateway", &[7; 32])?;
/// let log = Draft::genesis(&key, "example.com/gateway/1", None, 100)?;
/// let trust = Trust::Only(vec![key.public().clone()]);
/// let period = Period { since: None, until: Some(200) };
/// let verifier = Verifier::new(&trust, &ReadOptions { period, ..ReadOptions::default() });
///
/// // A copy that ends at 100 says nothing of the time up to 200. The log itself does.
/// assert_eq!(verifier.log(log.bytes(), |_| {})?.verdict(), Verdict::Drifted);
/// assert_eq!(verifier.current().log(log.bytes(), |_| {})?.verdict(), Verdict::Intact);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Verifier<'a> {
    trust: &'a Trust,
    options: ReadOptions,
    peers: Option<&'a Peers>,
    is_current: bool,
}

/// What the other files of a set say of one. [`verify_set`](crate::verify_set) makes these.
#[derive(Clone, Debug, Default)]
pub struct Peers {
    /// Checkpoints that rule out a cut.
    pub(crate) held: Vec<Checkpoint>,
    /// Those of copies, which vouch for nothing: they may have come by the same route.
    pub(crate) copies: Vec<Checkpoint>,
    /// What the log's predecessor had accepted.
    pub(crate) inherited: Option<Drift>,
}

impl<'a> Verifier<'a> {
    /// For one file by itself.
    pub fn new(trust: &'a Trust, options: &ReadOptions) -> Self {
        Self {
            trust,
            options: options.clone(),
            peers: None,
            is_current: false,
        }
    }

    /// The file is one of a set.
    pub fn among(mut self, peers: &'a Peers) -> Self {
        self.options
            .held
            .extend(peers.held.iter().cloned().map(Held::Given));
        self.peers = Some(peers);
        self
    }

    /// The file is the very one that its writers append to. Nothing has happened since its last
    /// entry, so it reaches to the end of any period.
    pub fn current(mut self) -> Self {
        self.is_current = true;
        self
    }

    /// Verifies a whole log, as [`verify`] does.
    pub fn log(
        &self,
        source: impl Read,
        visit: impl FnMut(&VerifiedEntry<'_>),
    ) -> Result<Report, ReadError> {
        judge(self.read_log(source, visit)?, self)
    }

    pub(crate) fn read_log(
        &self,
        source: impl Read,
        mut visit: impl FnMut(&VerifiedEntry<'_>),
    ) -> Result<Reading<'_>, ReadError> {
        let mut state = self.first_state(Form::Log);
        let mut tally = Tally::new(Form::Log, &self.options, None);
        let options = ReadOptions {
            held: self.all_held(),
            ..self.options.clone()
        };
        let ending = state.read_records(source, &options, |observed| {
            tally.add(observed);
            visit(observed.entry);
        })?;
        let (problem, unfinished_bytes) = match ending {
            Ending::Complete => (None, 0),
            Ending::Unfinished(bytes) => (None, bytes),
            Ending::Hole(problem) | Ending::Damaged(problem) => (Some(problem), 0),
        };
        let tree = TreeHead::of(&state.chain);
        Ok(Reading {
            tree,
            tally,
            drift: state.drift,
            problem,
            unfinished_bytes,
        })
    }

    /// What is known before the first entry.
    pub(crate) fn first_state(&self, form: Form) -> State {
        let mut state = State::default();
        state.drift = self
            .peers
            .and_then(|peers| peers.inherited.clone())
            .unwrap_or_default();
        state.drift.scope = form.scope(self.options.period);
        state
    }

    /// Every checkpoint that the file must agree with.
    pub(crate) fn all_held(&self) -> Vec<Held> {
        let copies = self
            .peers
            .iter()
            .flat_map(|peers| &peers.copies)
            .cloned()
            .map(Held::Given);
        self.options.held.iter().cloned().chain(copies).collect()
    }

    pub(crate) fn trust(&self) -> &Trust {
        self.trust
    }

    pub(crate) fn options(&self) -> &ReadOptions {
        &self.options
    }

    pub(crate) fn is_current(&self) -> bool {
        self.is_current
    }
}

impl Trust {
    pub(crate) fn keys(&self) -> &[VerifierKey] {
        let (Self::Only(keys) | Self::Known(keys)) = self;
        keys
    }
}
