//! Appends to a log in any [`Store`].

mod follow;
mod upkeep;

use std::{
    io::{self, Read},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread::{self, JoinHandle},
};

use follow::Follower;
pub(crate) use follow::{
    Locked, check_key, damaged, missing, parse_remembered, read_options, written_by_us,
};
use mcp_receipt_core::{
    Checkpoint, Draft, GrantUse, Hash, ReadError, ReadOptions, Signer, State, Store, VerifierKey,
    body::Body, drift::Drift,
};
use parking_lot::{Mutex, MutexGuard};
use upkeep::{Chore, Upkeep};

use crate::{Error, Secret, now, random};

/// When entries are made durable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SyncMode {
    /// When [`Ledger::settle`] asks, and otherwise within 100 ms.
    #[default]
    Always,
    /// When the OS sees fit, and at checkpoints. A killed process still loses nothing.
    Never,
}

/// A log that is open for writing. Threads share one; processes each open their own.
///
/// A thread of its own syncs entries and adds checkpoints as they fall due.
pub struct Ledger {
    shared: Arc<Shared>,
    upkeep: Option<JoinHandle<()>>,
}

/// Gives what is known before a log's first entry. It is asked again for each successor.
pub type FirstState = Box<dyn Fn() -> Result<State, Error> + Send + Sync>;

/// What a writer brings to any log.
struct Owner {
    signer: Arc<dyn Signer>,
    secret: Secret,
    first_state: FirstState,
}

struct Shared {
    store: Box<dyn Store>,
    owner: Owner,
    mode: SyncMode,
    log: Mutex<Follower>,
    /// How many writes we have made, or must vouch for.
    written: AtomicU64,
    /// How many of them are durable. Held during a sync, so that those who wait share the next one.
    synced: Mutex<u64>,
    /// Held to remember a checkpoint, so that whoever comes second finds nothing left to do.
    turn: Mutex<()>,
    upkeep: Upkeep,
}

/// The end of the log, while no one else can write.
pub struct Page<'a, 's> {
    draft: &'a mut Draft<'s>,
    state: &'a State,
    secret: &'a Secret,
}

impl<'s> Page<'_, 's> {
    /// Where its entries go.
    pub fn draft(&mut self) -> &mut Draft<'s> {
        self.draft
    }

    /// Adds an entry and returns its `seq`.
    pub fn push(&mut self, body: &impl Body) -> Result<u64, Error> {
        Ok(self.draft.push(body)?)
    }

    /// The `seq` that the next entry will get.
    pub fn next_seq(&self) -> u64 {
        self.draft.next_seq()
    }

    /// The log's origin.
    pub fn origin(&self) -> &str {
        self.state.origin()
    }

    /// The last checkpoint of the log from which this one's series goes on.
    pub fn follows(&self) -> Option<&Checkpoint> {
        let goes_on = self.state.series() != self.state.origin();
        self.state.follows().filter(|_| goes_on)
    }

    /// The salted commitment that the next entry makes to the message with this SHA-256.
    pub fn commit_to(&self, message: &Hash) -> Hash {
        self.secret
            .commitment(self.state.origin(), self.next_seq(), message)
    }

    /// A stand-in for the value with this SHA-256: the same throughout the log and its successors, and unguessable.
    pub fn tag(&self, value: &Hash) -> Hash {
        self.secret.tag(self.state.series(), value)
    }

    /// What the log showed before this page, entries of other processes included.
    pub fn drift(&self) -> &Drift {
        self.state.drift()
    }

    /// The same, of grants.
    pub fn grants(&self) -> &GrantUse {
        self.state.grants()
    }

    /// The latest checkpoint before this page, which may not be synced yet, and the key that signed it.
    pub fn latest_checkpoint(&self) -> Option<(Checkpoint, VerifierKey)> {
        Some((self.state.checkpoint()?.clone(), self.state.key()?.clone()))
    }

    /// The time that this page's entries have, in microseconds since 1970.
    pub fn time(&self) -> u64 {
        self.draft.time()
    }
}

impl Ledger {
    /// Opens the log in `store`, or starts one. An unfinished tail is moved aside and recorded.
    ///
    /// A log that is damaged, missing, swapped, behind its remembered checkpoint or signed by
    /// another key gives [`Error::NeedsRecovery`].
    pub fn open(
        store: Box<dyn Store>,
        signer: Arc<dyn Signer>,
        secret: Secret,
        mode: SyncMode,
    ) -> Result<Self, Error> {
        Self::open_from(
            Box::new(|| Ok(State::default())),
            store,
            signer,
            secret,
            mode,
        )
    }

    /// The same for a writer who knows something before the first entry.
    pub fn open_from(
        first_state: FirstState,
        store: Box<dyn Store>,
        signer: Arc<dyn Signer>,
        secret: Secret,
        mode: SyncMode,
    ) -> Result<Self, Error> {
        let owner = Owner {
            signer,
            secret,
            first_state,
        };
        let follower = Follower::open(&Locked::take(&*store)?, &owner)?;

        let shared = Arc::new(Shared {
            store,
            owner,
            mode,
            log: Mutex::new(follower),
            written: AtomicU64::new(0),
            synced: Mutex::new(0),
            turn: Mutex::new(()),
            upkeep: Upkeep::default(),
        });
        shared.write(|_| Ok(()))?;
        shared.remember(&shared.turn.lock())?;
        let worker = Arc::clone(&shared);
        let upkeep = thread::Builder::new()
            .name("receipt-upkeep".into())
            .spawn(move || worker.do_upkeep())?;
        Ok(Self {
            shared,
            upkeep: Some(upkeep),
        })
    }

    /// Locks the log, verifies what others added, and appends what `fill` pushes, in one write.
    /// `fill` must not wait on anything.
    pub fn write<T>(
        &self,
        fill: impl FnOnce(&mut Page<'_, '_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.shared.write(fill)
    }

    /// Returns when all that was written is as durable as the [`SyncMode`] promises.
    /// Threads that call it at once share a sync.
    pub fn settle(&self) -> Result<(), Error> {
        match self.shared.mode {
            SyncMode::Always => self.shared.sync(),
            SyncMode::Never => Ok(()),
        }
    }

    /// The mode that it was opened in.
    pub fn mode(&self) -> SyncMode {
        self.shared.mode
    }

    /// Ends the log with a checkpoint, syncs it, and has the store remember it.
    /// Unless another process writes meanwhile, the store is then left alone until our next write.
    pub fn checkpoint(&self) -> Result<(), Error> {
        self.shared.add_checkpoint()?;
        self.shared.remember(&self.shared.turn.lock())
    }

    /// Hands the log to `new`, unless it is there already. The signer must hold both keys.
    pub fn rotate(&self, new: &VerifierKey) -> Result<(), Error> {
        self.write(|page| {
            if page.state.key() == Some(new) {
                Ok(())
            } else {
                Ok(page.draft.rotate(new)?)
            }
        })?;
        self.checkpoint()
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        self.shared.upkeep.finish();
        if let Some(upkeep) = self.upkeep.take() {
            // A panic there has been printed, and must not become a second one here.
            let _ = upkeep.join();
        }
    }
}

impl Shared {
    fn write<T>(
        &self,
        fill: impl FnOnce(&mut Page<'_, '_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut log = self.log.lock();
        let locked = Locked::take(&*self.store)?;
        log.catch_up(&locked, &self.owner)?;
        let checkpoint_before = log.state.checkpoint().map(Checkpoint::size);
        let mut draft = Draft::after(&log.state, &*self.owner.signer, now())?;
        let filled = fill(&mut Page {
            draft: &mut draft,
            state: &log.state,
            secret: &self.owner.secret,
        })?;
        if draft.bytes().is_empty() {
            return Ok(filled);
        }
        self.store.append(log.state.length(), draft.bytes())?;
        log.commit(draft);
        self.written.fetch_add(1, Ordering::Release);
        drop(locked);
        self.schedule_upkeep(&log, checkpoint_before);
        Ok(filled)
    }

    /// Schedules the chores that a write leaves. `checkpoint_before` is the size of the latest checkpoint before it.
    fn schedule_upkeep(&self, log: &Follower, checkpoint_before: Option<u64>) {
        if self.mode == SyncMode::Always {
            self.upkeep.schedule(Chore::Sync);
        }
        if log.state.checkpoint().map(Checkpoint::size) != checkpoint_before {
            self.upkeep.schedule(Chore::Remember);
        }
        if log.ends_with_checkpoint() {
            self.upkeep.cancel(Chore::Checkpoint);
        } else {
            self.upkeep.schedule(Chore::Checkpoint);
        }
    }

    fn sync(&self) -> Result<(), Error> {
        let wanted = self.written.load(Ordering::Acquire);
        let mut synced = self.synced.lock();
        if *synced < wanted {
            let covered = self.written.load(Ordering::Acquire);
            self.store.sync()?;
            *synced = covered;
        }
        Ok(())
    }

    fn add_checkpoint(&self) -> Result<(), Error> {
        self.write(|page| Ok(page.draft.checkpoint()?))
    }

    fn checkpoint_unasked(&self) -> Result<(), Error> {
        let turn = self.turn.lock();
        if !self.log.lock().ends_with_checkpoint() {
            self.add_checkpoint()?;
        }
        self.remember(&turn)
    }

    /// Lets the latest checkpoint out of the log, which only a synced one may be.
    fn remember(&self, _turn: &MutexGuard<'_, ()>) -> Result<(), Error> {
        let (checkpoint, summary) = {
            let log = self.log.lock();
            if log.is_remembered() {
                return Ok(());
            }
            let Some(checkpoint) = log.state.checkpoint().cloned() else {
                return Ok(());
            };
            self.written.fetch_add(1, Ordering::Release);
            let is_due = log.uses_summaries() && log.state.length() >= log.summary_due;
            let summary = is_due.then(|| self.owner.secret.seal_summary(&log.state));
            (checkpoint, summary.transpose()?)
        };
        self.sync()?;
        let mut log = self.log.lock();
        let locked = Locked::take(&*self.store)?;
        // This compares the log with the remembered checkpoint, so no cut is ever written over.
        log.catch_up(&locked, &self.owner)?;
        log.remember(&locked, checkpoint, summary.as_deref())
    }

    fn do_upkeep(&self) {
        while let Some(chore) = self.upkeep.next() {
            // A failed sync stops the store, so the next write reports it. The others are tried again.
            let done = match chore {
                Chore::Sync => self.sync().or(Ok(())),
                Chore::Remember => self.remember(&self.turn.lock()),
                Chore::Checkpoint => self.checkpoint_unasked(),
            };
            if done.is_err() {
                self.upkeep.schedule(Chore::Checkpoint);
            }
        }
    }
}

/// For a new log: the key's name and a random part.
pub(crate) fn new_origin(signer: &dyn Signer) -> Result<String, Error> {
    let name: String = signer
        .key()?
        .name()
        .chars()
        .filter(char::is_ascii_graphic)
        .take(200)
        .collect();
    Ok(format!("{name}/{}", hex::encode(*random::<12>()?)))
}

/// What the start of a log says of it. That is nothing if it is no log.
pub(crate) fn head_of(log: impl Read) -> io::Result<State> {
    const GENESIS_BYTES: u64 = 16 << 10;
    let mut head = State::default();
    match head.read(log.take(GENESIS_BYTES), &ReadOptions::default(), |_| {}) {
        Err(ReadError::Io(error)) => Err(error),
        _ => Ok(head),
    }
}

/// Whether they are two logs, of which one claims to go on from the other.
pub(crate) fn are_of_one_series(one: &State, other: &State) -> bool {
    one.series() == other.series() && one.origin() != other.origin()
}
