//! Makes a refused log writable again, destroying nothing.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use mcp_receipt_core::{
    Checkpoint, Ending, Fault, Hash, Memo, Signer, State, Store, body::Recovery,
};

use super::{
    LogFile,
    store::{FileStore, describe},
    texts::Texts,
};
use crate::{
    Error, Ledger, Secret, SyncMode, disk, now,
    writer::{Locked, check_key, damaged, missing, new_origin, read_options, written_by_us},
};

/// What [`LogFile::recover`] did.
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
        /// Where the old log is now, unless it was missing.
        set_aside: Option<PathBuf>,
        /// How many servers kept their baselines.
        baselines: usize,
    },
}

impl LogFile {
    /// Verifies the whole log and does what it takes for writers to accept it again.
    pub fn recover(&self, signer: Arc<dyn Signer>, secret: Secret) -> Result<Recovered, Error> {
        if !self.real.exists() && self.recall(Memo::Checkpoint)?.is_none() {
            disk::open(&self.given)?;
        }
        let mut store = FileStore::open(self.clone())?;
        store.overrides_stop = true;
        let recovered = self.repair(&store, &*signer, &secret)?;
        Ledger::open(self.store()?, signer, secret, SyncMode::Always)?.checkpoint()?;
        Ok(recovered)
    }

    fn repair(
        &self,
        store: &FileStore,
        signer: &dyn Signer,
        secret: &Secret,
    ) -> Result<Recovered, Error> {
        let locked = Locked::take(store)?;
        let (remembered, unreadable) = split_refusal(self.remembered())?;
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
            (_, None) if state.entries() == 0 && unreadable.is_none() => {
                return Err(Error::NotALog);
            }
            (Some(Ending::Damaged(problem)), _) => Some(damaged(problem)),
            _ => misversioned.or(unreadable).or(foreign.clone()),
        };
        let recovered = if let Some(reason) = reason {
            let contradicts = matches!(&ending, Some(Ending::Damaged(problem))
                if matches!(problem.fault, Fault::Fork { .. } | Fault::Swapped { .. }));
            let verified = (foreign.is_none() && !contradicts).then_some(state);
            let summary = store
                .recall(Memo::Summary)?
                .and_then(|sealed| secret.open_summary(&sealed));
            let known = furthest_state([summary, verified], remembered.as_ref());
            let text_of = |digest: &Hash| texts.read(digest, &locked);
            self.succeed(signer, reason, remembered, &known, text_of)?
        } else {
            self.mend(store, locked.length - state.length())?
        };
        store.clear_stop()?;
        Ok(recovered)
    }

    /// Lets the same log go on. The next writer moves its last `moved` bytes aside.
    fn mend(&self, store: &FileStore, moved: u64) -> Result<Recovered, Error> {
        let rewritten = store.is_stopped()?;
        if rewritten {
            // After a failed sync the OS may show bytes that it will never write. A copy gets written.
            disk::replace(&self.real, disk::open(&self.real)?)?;
        }
        if moved == 0 && !rewritten {
            Ok(Recovered::Healthy)
        } else {
            Ok(Recovered::Mended { moved, rewritten })
        }
    }

    fn succeed(
        &self,
        signer: &dyn Signer,
        reason: String,
        remembered: Option<Checkpoint>,
        known: &State,
        text_of: impl FnMut(&Hash) -> Option<String>,
    ) -> Result<Recovered, Error> {
        let follows = remembered
            .iter()
            .chain(known.checkpoint())
            .max_by_key(|note| note.size());

        let mut successor = known.begin_successor(signer, &new_origin(signer)?, follows, now())?;
        let mut set_aside = None;
        if self.real.exists() {
            let side = self.unused_side_path();
            // A note in it is about to be published as `follows`.
            self.flush()?;
            successor.push(&self.recovery_entry(&side, &reason)?)?;
            set_aside = Some(side);
        }
        known.carry_over_with(&mut successor, text_of)?;
        successor.checkpoint()?;

        if let Some(remembered) = &remembered {
            self.keep_old_checkpoint(remembered, set_aside.as_deref())?;
        }
        if let Some(side) = &set_aside {
            disk::rename(&self.real, side)?;
        }
        let state = self.put_in_place(successor)?;
        Ok(Recovered::Succeeded {
            reason,
            set_aside,
            baselines: state.drift().servers().len(),
        })
    }

    fn flush(&self) -> io::Result<()> {
        disk::step("flush", &self.real, || {
            File::options().write(true).open(&self.real)?.sync_all()
        })
    }

    /// The entry that says that this log went to `side`, and why.
    fn recovery_entry(&self, side: &Path, reason: &str) -> io::Result<Recovery> {
        let file = side.file_name().unwrap_or_default().to_string_lossy();
        Ok(Recovery {
            file: file.into_owned(),
            reason: Some(reason.to_owned()),
            ..describe(&self.real)?
        })
    }

    /// The old log keeps its checkpoint: a cut in it still shows, and it stays trusted wherever it went.
    fn keep_old_checkpoint(
        &self,
        remembered: &Checkpoint,
        set_aside: Option<&Path>,
    ) -> io::Result<()> {
        let name = set_aside.unwrap_or(Path::new(remembered.origin()));
        disk::replace(
            &self.memo_path(name, Memo::Checkpoint),
            remembered.to_string().as_bytes(),
        )
    }

    fn unused_side_path(&self) -> PathBuf {
        let mut candidates =
            (1u64..).map(|number| disk::beside(&self.real, &format!(".aside-{number}")));
        candidates
            .find(|path| path.symlink_metadata().is_err())
            .unwrap_or_default()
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
