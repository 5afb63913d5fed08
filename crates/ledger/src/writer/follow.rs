//! Keeps a writer's knowledge of the log verified and current.

use std::{
    collections::VecDeque,
    io::{self, Read},
};

use mcp_receipt_core::{
    Checkpoint, Draft, Ending, Hash, Held, Landmark, Memo, ReadError, ReadOptions, Signer, State,
    Store, Value,
};

use super::{Owner, are_of_one_series, head_of, new_origin};
use crate::{Error, Secret, keys::PROBE, now};

/// A log this short is read whole in about the time of a sync, which finds old damage too.
const ALWAYS_READ_BYTES: u64 = if cfg!(test) { 16 << 10 } else { 4 << 20 };

const CHEAP_SUMMARY_BYTES: u64 = 256 << 10;

/// Another writer remembers a checkpoint moments after writing it, so it is among the last few.
const RECENT_CHECKPOINTS: usize = 256;

/// The store's lock, and the log's length when it was taken.
pub(crate) struct Locked<'a> {
    pub(crate) store: &'a dyn Store,
    pub(crate) length: u64,
}

impl<'a> Locked<'a> {
    pub(crate) fn take(store: &'a dyn Store) -> io::Result<Self> {
        Ok(Self {
            store,
            length: store.lock()?,
        })
    }

    pub(crate) fn read_from(&self, offset: u64) -> impl Read + 'a {
        StoreReader {
            store: self.store,
            offset,
        }
        .take(self.length.saturating_sub(offset))
    }

    pub(crate) fn holds(&self, landmark: &Landmark) -> io::Result<bool> {
        landmark.starts(self.read_from(landmark.offset))
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.store.unlock();
    }
}

struct StoreReader<'a> {
    store: &'a dyn Store,
    offset: u64,
}

impl Read for StoreReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.store.read_at(self.offset, buffer)?;
        self.offset += read as u64;
        Ok(read)
    }
}

#[derive(Default)]
pub(super) struct Follower {
    pub(super) state: State,
    /// The remembered checkpoint that the log was last compared with, and its text.
    remembered: Option<(Checkpoint, Vec<u8>)>,
    /// The notes that we saw in the log last, hashed.
    recent: VecDeque<Hash>,
    /// The stored summary fits the log.
    summarised: bool,
    /// The log's length from which another is worth writing. A server that floods the log with
    /// changes makes summaries large, and their cost must not grow faster than the log.
    pub(super) summary_due: u64,
    /// A tail may have been moved aside without the entry that says so.
    owes_recovery: bool,
    /// What was found wrong. The state may have run past it, so it can't be found twice.
    refusal: Option<String>,
}

impl Follower {
    pub(super) fn open(locked: &Locked<'_>, owner: &Owner) -> Result<Self, Error> {
        let Owner { signer, secret, .. } = owner;
        let store = locked.store;
        let mut follower = Self {
            state: (owner.first_state)()?,
            owes_recovery: true,
            ..Self::default()
        };
        if locked.length == 0 {
            follower.start_log(store, &**signer)?;
            return Ok(follower);
        }
        if let Some(state) = store
            .recall(Memo::Summary)?
            .and_then(|sealed| secret.open_summary(&sealed))
            && follower.uses_summaries()
        {
            let [first, last] = state.landmarks();
            follower.summarised = locked.holds(&first)? && locked.holds(&last)?;
            if follower.summarised && state.length() > ALWAYS_READ_BYTES {
                let mut resumed = Self {
                    state,
                    summarised: true,
                    owes_recovery: true,
                    ..Self::default()
                };
                match resumed.catch_up(locked, owner) {
                    // Only a whole reading may condemn a log.
                    Err(Error::NeedsRecovery(_)) => follower.summarised = false,
                    other => return other.map(|()| resumed.without_idle_sessions()),
                }
            }
        }
        follower.catch_up(locked, owner)?;
        Ok(follower.without_idle_sessions())
    }

    /// Only a writer that has no session of its own yet may forget any.
    fn without_idle_sessions(mut self) -> Self {
        if self.uses_summaries() {
            self.state.forget_idle_sessions();
        }
        self
    }

    /// A summary counts every approval, and whoever can write to the log can forge one.
    pub(super) fn uses_summaries(&self) -> bool {
        !self.state.drift().has_approvers()
    }

    /// Writes the genesis into an empty store, unless the store remembers a log.
    fn start_log(&mut self, store: &dyn Store, signer: &dyn Signer) -> Result<(), Error> {
        if let Some(text) = store.recall(Memo::Checkpoint)? {
            return Err(Error::NeedsRecovery(missing(&parse_remembered(&text)?)));
        }
        let mut draft = Draft::genesis(signer, &new_origin(signer)?, None, now())?;
        draft.checkpoint()?;
        store.append(0, draft.bytes())?;
        self.commit(draft);
        Ok(())
    }

    pub(super) fn ends_with_checkpoint(&self) -> bool {
        self.state
            .checkpoint()
            .is_some_and(|last| last.size() + 1 == self.state.entries())
    }

    /// Whether the store's memos are up to date.
    pub(super) fn is_remembered(&self) -> bool {
        self.summarised
            && self.state.checkpoint() == self.remembered.as_ref().map(|(checkpoint, _)| checkpoint)
    }

    /// Stores the memos, unless another thread or process got further meanwhile.
    pub(super) fn remember(
        &mut self,
        locked: &Locked<'_>,
        checkpoint: Checkpoint,
        summary: Option<&[u8]>,
    ) -> Result<(), Error> {
        // A successor may have taken the log's place meanwhile, or just before we opened it.
        let is_own = |note: &Checkpoint| note.origin() == self.state.origin();
        if !is_own(&checkpoint) {
            return Ok(());
        }
        let remembered = self.remembered.as_ref().filter(|(note, _)| is_own(note));
        let size = remembered.map(|(remembered, _)| remembered.size());
        if size > Some(checkpoint.size()) || (size == Some(checkpoint.size()) && self.summarised) {
            return Ok(());
        }
        let text = checkpoint.to_string().into_bytes();
        self.summarised = false;
        locked.store.remember(Memo::Checkpoint, &text)?;
        self.remembered = Some((checkpoint, text));
        if let Some(summary) = summary {
            locked.store.remember(Memo::Summary, summary)?;
            self.summary_due =
                self.state.length() + (summary.len() as u64).saturating_sub(CHEAP_SUMMARY_BYTES);
        }
        self.summarised = true;
        Ok(())
    }

    /// Takes in our own entries, once they are stored.
    pub(super) fn commit(&mut self, draft: Draft<'_>) {
        let before = self.state.checkpoint().map(Checkpoint::size);
        draft.commit(&mut self.state);
        if let Some(checkpoint) = self
            .state
            .checkpoint()
            .filter(|latest| Some(latest.size()) != before)
        {
            note(&mut self.recent, checkpoint.to_string().as_bytes());
        }
    }

    /// Verifies all that is new in the store. Afterwards the log ends where the state does.
    pub(super) fn catch_up(&mut self, locked: &Locked<'_>, owner: &Owner) -> Result<(), Error> {
        let signer = &*owner.signer;
        if let Some(reason) = &self.refusal {
            return Err(Error::NeedsRecovery(reason.clone()));
        }
        let caught_up = self
            .check_end(locked, owner)
            .and_then(|()| self.verify_news(locked, signer))
            .and_then(|()| self.recall_forgotten(locked, signer))
            .and_then(|()| self.record_recovery(locked, signer));
        if let Err(Error::NeedsRecovery(reason)) = &caught_up {
            self.refusal = Some(reason.clone());
        }
        caught_up
    }

    /// Fails if the last entry that we verified is gone, unless a successor has taken the log's place.
    fn check_end(&mut self, locked: &Locked<'_>, owner: &Owner) -> Result<(), Error> {
        let [_, last] = self.state.landmarks();
        if self.state.entries() == 0 || locked.holds(&last)? {
            return Ok(());
        }
        if are_of_one_series(&head_of(locked.read_from(0))?, &self.state) {
            *self = Self::open(locked, owner)?;
            return Ok(());
        }
        self.record_loss(locked, &*owner.signer, &owner.secret)?;
        Err(Error::NeedsRecovery(
            "the log was cut or overwritten while it was open".to_owned(),
        ))
    }

    /// Past the remembered checkpoint, only a running writer knows what the log has lost.
    /// It leaves a checkpoint of that, so that `verify` and `recover` find the loss too.
    fn record_loss(
        &self,
        locked: &Locked<'_>,
        signer: &dyn Signer,
        secret: &Secret,
    ) -> Result<(), Error> {
        if let Some(text) = locked.store.recall(Memo::Checkpoint)? {
            let remembered = parse_remembered(&text)?;
            let ending = State::default().read(
                locked.read_from(0),
                &read_options(Some(&remembered)),
                |_| {},
            );
            let shows_already = matches!(written_by_us(ending, true)?, Ending::Damaged(_));
            if shows_already || remembered.origin() != self.state.origin() {
                return Ok(());
            }
        }
        let mut lost = self.state.clone();
        let mut draft = Draft::after(&lost, signer, now())?;
        draft.checkpoint()?;
        draft.commit(&mut lost);
        let note = lost
            .checkpoint()
            .map(Checkpoint::to_string)
            .unwrap_or_default();
        locked.store.remember(Memo::Checkpoint, note.as_bytes())?;
        if !self.uses_summaries() {
            return Ok(());
        }
        // The successor then keeps the approvals and revocations among the lost entries.
        Ok(locked
            .store
            .remember(Memo::Summary, &secret.seal_summary(&lost)?)?)
    }

    fn verify_news(&mut self, locked: &Locked<'_>, signer: &dyn Signer) -> Result<(), Error> {
        let known = self.remembered.as_ref().map(|(_, text)| text);
        let recalled = locked
            .store
            .recall(Memo::Checkpoint)?
            .filter(|text| Some(text) != known);
        let recalled = recalled
            .map(|text| parse_remembered(&text).map(|checkpoint| (checkpoint, text)))
            .transpose()?;
        let unseen = recalled
            .as_ref()
            .filter(|(_, text)| !self.recent.contains(&Hash::of(text)));

        if locked.length > self.state.length() || unseen.is_some() {
            let options = read_options(unseen.map(|(checkpoint, _)| checkpoint));
            let is_remembered = recalled.is_some() || known.is_some();
            let ending = self.read_news(locked, &options);
            match written_by_us(ending, is_remembered)? {
                Ending::Complete => {}
                Ending::Unfinished(_) | Ending::Hole(_) => self.owes_recovery = true,
                Ending::Damaged(_) if self.state.entries() == 0 && recalled.is_none() => {
                    return Err(Error::NotALog);
                }
                Ending::Damaged(problem) => return Err(Error::NeedsRecovery(damaged(&problem))),
            }
        }
        self.remembered = recalled.or(self.remembered.take());
        if self.owes_recovery {
            // Nothing may be moved in a log that isn't ours.
            check_key(&self.state, signer)?;
        }
        Ok(())
    }

    /// Reads the whole log if a session has woken that the state took for killed.
    fn recall_forgotten(&mut self, locked: &Locked<'_>, signer: &dyn Signer) -> Result<(), Error> {
        if !self.state.is_unsound() {
            return Ok(());
        }
        let mut anew = Self {
            owes_recovery: self.owes_recovery,
            ..Self::default()
        };
        anew.verify_news(locked, signer)?;
        *self = anew;
        Ok(())
    }

    /// Reads the log from where the state ends, and notes the checkpoints on the way.
    fn read_news(
        &mut self,
        locked: &Locked<'_>,
        options: &ReadOptions,
    ) -> Result<Ending, ReadError> {
        let news = locked.read_from(self.state.length());
        self.state.read(news, options, |entry| {
            if entry.kind() == "checkpoint" {
                let text = entry.body().get("note").and_then(Value::text);
                note(&mut self.recent, text.unwrap_or_default().as_bytes());
            }
        })
    }

    fn record_recovery(&mut self, locked: &Locked<'_>, signer: &dyn Signer) -> Result<(), Error> {
        if !self.owes_recovery {
            return Ok(());
        }
        // Named after the place, so that whoever comes next finds a side file that has no entry yet.
        let label = format!(
            "tail-{}-{}",
            self.state.entries(),
            self.state.head().short()
        );
        if let Some(recovery) = locked.store.set_aside(self.state.length(), &label)? {
            let mut draft = Draft::after(&self.state, signer, now())?;
            draft.push(&recovery)?;
            locked.store.append(self.state.length(), draft.bytes())?;
            self.commit(draft);
        }
        self.owes_recovery = false;
        Ok(())
    }
}

fn note(recent: &mut VecDeque<Hash>, text: &[u8]) {
    recent.truncate(RECENT_CHECKPOINTS - 1);
    recent.push_front(Hash::of(text));
}

pub(crate) fn read_options(remembered: Option<&Checkpoint>) -> ReadOptions {
    let held = remembered
        .cloned()
        .map(Held::Remembered)
        .into_iter()
        .collect();
    ReadOptions {
        held,
        ..ReadOptions::default()
    }
}

pub(crate) fn parse_remembered(text: &[u8]) -> Result<Checkpoint, Error> {
    let parsed = String::from_utf8_lossy(text).parse();
    parsed.map_err(|error| {
        Error::NeedsRecovery(format!("the remembered checkpoint is unreadable: {error}"))
    })
}

/// A signature by a key that we hold is what makes the log's entries ours.
pub(crate) fn check_key(state: &State, signer: &dyn Signer) -> Result<(), Error> {
    match state.key() {
        Some(key) => Ok(signer.sign(key, PROBE).map(drop)?),
        None => Err(Error::NeedsRecovery("the file is not a log".to_owned())),
    }
}

/// A log that is remembered had our format, so another version in it is damage.
pub(crate) fn written_by_us(
    read: Result<Ending, ReadError>,
    is_remembered: bool,
) -> Result<Ending, Error> {
    match read {
        Err(ReadError::Version(version)) if is_remembered => Err(Error::NeedsRecovery(format!(
            "the log is damaged at entry 0: it now states format version {version}"
        ))),
        other => Ok(other?),
    }
}

pub(crate) fn missing(remembered: &Checkpoint) -> String {
    format!(
        "the log is missing or empty, but had at least {} entries",
        remembered.size() + 1
    )
}

pub(crate) fn damaged(problem: &mcp_receipt_core::Problem) -> String {
    format!("the log is damaged at {problem}")
}
