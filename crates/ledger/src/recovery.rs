//! Finds why writers refuse a log, and starts its successor, in any store.

use std::{path::PathBuf, sync::Arc};

use mcp_receipt_core::{
    Checkpoint, Draft, Ending, Fault, Memo, Signer, State, Store, body::Recovery,
};

use crate::{
    Error, Ledger, Secret, SyncMode, now, random,
    texts::Texts,
    writer::{
        Locked, check_key, damaged, missing, new_origin, parse_remembered, read_options,
        written_by_us,
    },
};

/// What recovering a log did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Recovered {
    /// Nothing was wrong.
    Healthy,
    /// The same log goes on.
    Mended {
        /// How many bytes at its end went to a side file.
        moved: u64,
        /// Whether it was written anew, after a failed sync.
        rewritten: bool,
    },
    /// A successor took the log's place.
    Succeeded {
        /// What was wrong.
        reason: String,
        /// Where the old log is now, unless it was missing. In a store of your own, that is the side file's name.
        set_aside: Option<PathBuf>,
        /// How many servers kept their baselines.
        baselines: usize,
    },
}

pub(crate) enum Diagnosis {
    /// It can go on, once so many bytes at its end are moved aside.
    Sound {
        unfinished: u64,
    },
    Lost(Box<Loss>),
}

/// A log that can't go on.
pub(crate) struct Loss {
    pub(crate) reason: String,
    pub(crate) remembered: Option<Checkpoint>,
    /// As much of it as can be trusted.
    known: State,
    texts: Texts,
}

impl Ledger {
    /// Verifies the whole log in `store`, and does what it takes for writers to accept it again.
    pub fn recover(
        store: Box<dyn Store>,
        signer: Arc<dyn Signer>,
        secret: Secret,
    ) -> Result<Recovered, Error> {
        let locked = Locked::take(&*store)?;
        let recovered = match diagnose(&locked, &*signer, &secret)? {
            Diagnosis::Sound { unfinished: 0 } => Recovered::Healthy,
            Diagnosis::Sound { unfinished } => Recovered::Mended {
                moved: unfinished,
                rewritten: false,
            },
            Diagnosis::Lost(loss) => loss.replace(&locked, &*signer, &secret)?,
        };
        drop(locked);
        Self::open(store, signer, secret, SyncMode::Always)?.checkpoint()?;
        Ok(recovered)
    }
}

pub(crate) fn diagnose(
    locked: &Locked<'_>,
    signer: &dyn Signer,
    secret: &Secret,
) -> Result<Diagnosis, Error> {
    let memo = locked.store.recall(Memo::Checkpoint)?;
    let (remembered, unreadable) =
        split_refusal(memo.as_deref().map(parse_remembered).transpose())?;
    let remembered = remembered.flatten();
    let mut state = State::default();
    let mut texts = Texts::default();
    let read = state.read(
        locked.read_from(0),
        &read_options(remembered.as_ref()),
        |entry| texts.note(entry),
    );
    let (ending, misversioned) = split_refusal(written_by_us(read, remembered.is_some()))?;
    let (_, foreign) = split_refusal(check_key(&state, signer))?;

    let reason = match (&ending, &remembered) {
        (_, Some(remembered)) if locked.length == 0 => Some(missing(remembered)),
        (_, None) if state.entries() == 0 && unreadable.is_none() => return Err(Error::NotALog),
        (Some(Ending::Damaged(problem)), _) => Some(damaged(problem)),
        _ => misversioned.or(unreadable).or(foreign.clone()),
    };
    let Some(reason) = reason else {
        let unfinished = locked.length - state.length();
        return Ok(Diagnosis::Sound { unfinished });
    };
    let contradicts = matches!(&ending, Some(Ending::Damaged(problem))
        if matches!(problem.fault, Fault::Fork { .. } | Fault::Swapped { .. }));
    let verified = (foreign.is_none() && !contradicts).then_some(state);
    let summary = locked.store.recall(Memo::Summary)?;
    let summary = summary.and_then(|sealed| secret.open_summary(&sealed));
    Ok(Diagnosis::Lost(Box::new(Loss {
        reason,
        known: furthest_state([summary, verified], remembered.as_ref()),
        remembered,
        texts,
    })))
}

impl Loss {
    pub(crate) fn begin_successor<'a>(&self, signer: &'a dyn Signer) -> Result<Draft<'a>, Error> {
        let notes = self.remembered.iter().chain(self.known.checkpoint());
        let follows = notes.max_by_key(|note| note.size());
        let origin = new_origin(signer)?;
        Ok(self
            .known
            .begin_successor(signer, &origin, follows, now())?)
    }

    /// The old log must still be in place.
    pub(crate) fn carry_over(
        &self,
        successor: &mut Draft<'_>,
        locked: &Locked<'_>,
    ) -> Result<(), Error> {
        let text_of = |digest: &_| self.texts.read(digest, locked);
        Ok(self.known.carry_over_with(successor, text_of)?)
    }

    /// Moves the log aside, and puts its successor in the store.
    fn replace(
        self,
        locked: &Locked<'_>,
        signer: &dyn Signer,
        secret: &Secret,
    ) -> Result<Recovered, Error> {
        let store = locked.store;
        let mut successor = self.begin_successor(signer)?;
        self.carry_over(&mut successor, locked)?;
        // Killed between two logs, a second try goes on from these.
        store.sync()?;
        store.remember(Memo::Summary, &secret.seal_summary(&self.known)?)?;
        if let (None, Some(note)) = (&self.remembered, self.known.checkpoint()) {
            store.remember(Memo::Checkpoint, note.to_string().as_bytes())?;
        }

        let label = format!("aside-{}", hex::encode(*random::<4>()?));
        let side = store.set_aside(0, &label)?;
        if let Some(side) = &side {
            successor.push(&Recovery {
                reason: Some(self.reason.clone()),
                ..side.clone()
            })?;
        }
        successor.checkpoint()?;
        store.append(0, successor.bytes())?;
        store.sync()?;
        let mut state = State::default();
        successor.commit(&mut state);
        let note = state.checkpoint().ok_or(Error::NotALog)?;
        store.remember(Memo::Checkpoint, note.to_string().as_bytes())?;
        Ok(Recovered::Succeeded {
            reason: self.reason,
            set_aside: side.map(|side| side.file.into()),
            baselines: state.drift().servers().len(),
        })
    }
}

/// Of the trusted states that belong to the remembered log, the one with the most entries.
fn furthest_state(trusted: [Option<State>; 2], remembered: Option<&Checkpoint>) -> State {
    let is_this_log = |state: &State| remembered.is_none_or(|note| note.origin() == state.origin());
    trusted
        .into_iter()
        .flatten()
        .filter(is_this_log)
        .max_by_key(State::entries)
        .unwrap_or_default()
}

/// Parts a reason for recovery from the errors that recovery can't cure.
fn split_refusal<T>(result: Result<T, Error>) -> Result<(Option<T>, Option<String>), Error> {
    match result {
        Ok(value) => Ok((Some(value), None)),
        Err(Error::NeedsRecovery(reason)) => Ok((None, Some(reason))),
        Err(other) => Err(other),
    }
}
