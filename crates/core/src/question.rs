//! Who asks, whom they trust, and what they want to know.

use std::sync::Arc;

use crate::{Approvers, Checkpoint, Form, Held, ReadOptions, State, VerifierKey, drift::Drift};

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
    is_strict: bool,
    approvers: Option<Arc<dyn Approvers>>,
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
    /// The `seq` of an approval that the predecessor got after this log had taken over.
    pub(crate) late_approval: Option<u64>,
    /// The size of the checkpoint that a trusted log follows, which began with this log's last key.
    pub(crate) vouched_size: Option<u64>,
    /// Other files may have the rest of the period, so a range needn't hold it all.
    pub(crate) may_go_on: bool,
}

impl<'a> Verifier<'a> {
    /// For one file by itself.
    pub fn new(trust: &'a Trust, options: &ReadOptions) -> Self {
        Self {
            trust,
            options: options.clone(),
            peers: None,
            is_current: false,
            is_strict: false,
            approvers: None,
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

    /// Asks the auditor's question: every call must have run code and tools that were approved
    /// beforehand, with no less protection than then, and the evidence must have no gap.
    pub fn strict(mut self) -> Self {
        self.is_strict = true;
        self
    }

    /// No approval counts but those that `approvers` have signed. All files of a set need the same ones.
    pub fn approved_by(mut self, approvers: Arc<dyn Approvers>) -> Self {
        self.approvers = Some(approvers);
        self
    }

    /// What is known before the first entry.
    pub(crate) fn first_state(&self, form: Form) -> State {
        let mut state = State::default();
        state.drift = self
            .peers
            .and_then(|peers| peers.inherited.clone())
            .unwrap_or_default();
        if let Some(approvers) = &self.approvers {
            state.drift.require(Arc::clone(approvers));
        }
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

    pub(crate) fn peers(&self) -> Option<&Peers> {
        self.peers
    }

    pub(crate) fn trust(&self) -> &Trust {
        self.trust
    }

    pub(crate) fn options(&self) -> &ReadOptions {
        &self.options
    }

    pub(crate) fn is_strict(&self) -> bool {
        self.is_strict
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
