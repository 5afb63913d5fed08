//! Closes a log and puts its successor in its place, under running writers.
//!
//! The log gets a second name, and then one rename gives its first name to the successor. Killed
//! before that, it leaves the old log going on. Killed after it, only the memo lags, and a reader
//! accepts the very checkpoint that a log follows.

use std::{
    ffi::OsString,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use mcp_receipt_core::{Checkpoint, Draft, Ending, Held, Memo, ReadOptions, Signer, State, Store};

use super::{LogFile, store::FileStore};
use crate::{
    Error, Ledger, Secret, SyncMode, disk, now,
    texts::Texts,
    writer::{Locked, damaged, head_of, new_origin, read_options},
};

const INFIX: &str = ".archive-";

/// What [`LogFile::archive`] did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Archived {
    /// Where the closed log is.
    pub path: PathBuf,
    /// Its last checkpoint, which the successor follows.
    pub checkpoint: Checkpoint,
    /// The origin of the successor.
    pub successor: String,
}

impl LogFile {
    /// Verifies the whole log, closes it, and starts its successor. Writers go on in that one.
    pub fn archive(&self, signer: Arc<dyn Signer>, secret: Secret) -> Result<Archived, Error> {
        let touch = || {
            Ledger::open(
                self.store()?,
                signer.clone(),
                secret.clone(),
                SyncMode::Always,
            )?
            .checkpoint()
        };
        // As any writer would, it refuses a wrong log and mends an unfinished one.
        touch()?;
        let mut state = State::default();
        let mut texts = Texts::default();
        // Most is read without the lock, so that no call waits for that.
        let snapshot = self.snapshot()?;
        read(
            &mut state,
            snapshot.read_from(0)?,
            snapshot.remembered(),
            &mut texts,
        )?;
        drop(snapshot);
        let archived = self.hand_over(state, texts, &*signer)?;
        touch()?;
        Ok(archived)
    }

    /// The archives that lie beside the log, oldest first.
    pub fn archives(&self) -> Result<Vec<PathBuf>, Error> {
        let mut paths = self.numbered_files()?;
        paths.retain(|path| !self.is_same_file(path));
        Ok(paths)
    }

    /// What a reader who starts with `first` knows of the log from those of its archives that lead up to it.
    pub fn inherited(&self, first: &State) -> Result<State, Error> {
        let mut state = first.clone();
        for (path, end) in self.predecessors()?.into_iter().rev() {
            let options = ReadOptions {
                held: vec![Held::Given(end)],
                ..ReadOptions::default()
            };
            state = match state.read(disk::open(&path)?, &options, |_| {})? {
                Ending::Complete | Ending::Unfinished(_) => state.for_successor(),
                Ending::Hole(_) | Ending::Damaged(_) => first.clone(),
            };
        }
        Ok(state)
    }

    /// Latest first, each with the checkpoint that its successor follows.
    fn predecessors(&self) -> Result<Vec<(PathBuf, Checkpoint)>, Error> {
        let mut found = Vec::new();
        let Some(log) = disk::optional(disk::open(&self.real))? else {
            return Ok(found);
        };
        let mut wanted = head_of(log)?.follows().cloned();
        for path in self.archives()?.into_iter().rev() {
            let head = head_of(disk::open(&path)?)?;
            if let Some(end) = wanted.take_if(|end| end.origin() == head.origin()) {
                wanted = head.follows().cloned();
                found.push((path, end));
            }
        }
        Ok(found)
    }

    /// `state` has read most of the log.
    fn hand_over(
        &self,
        mut state: State,
        mut texts: Texts,
        signer: &dyn Signer,
    ) -> Result<Archived, Error> {
        let store = FileStore::open(self.clone())?;
        let locked = Locked::take(&store)?;
        self.catch_up(&locked, &mut state, &mut texts)?;

        // All is signed before anything is written.
        let origin = new_origin(signer)?;
        let mut closing = Draft::after(&state, signer, now())?;
        closing.close(&origin)?;
        let last_entries = closing.bytes().to_vec();
        closing.commit(&mut state);
        let end = state.checkpoint().ok_or(Error::NotALog)?;
        let mut successor = state.begin_successor(signer, &origin, Some(end), now())?;
        state.carry_over_with(&mut successor, |digest| texts.read(digest, &locked))?;
        successor.checkpoint()?;

        store.append(locked.length, &last_entries)?;
        store.sync()?;
        self.remember_everywhere(end)?;
        let path = self.link_as_archive(end)?;
        self.put_in_place(successor)?;
        Ok(Archived {
            path,
            checkpoint: end.clone(),
            successor: origin,
        })
    }

    fn catch_up(
        &self,
        locked: &Locked<'_>,
        state: &mut State,
        texts: &mut Texts,
    ) -> Result<(), Error> {
        let [_, last] = state.landmarks();
        if locked.holds(&last)? {
            let remembered = self.remembered()?;
            let unread = remembered.filter(|note| note.size() >= state.entries());
            read(
                state,
                locked.read_from(state.length()),
                unread.as_ref(),
                texts,
            )?;
            if state.length() == locked.length {
                return Ok(());
            }
        }
        let why = "the log was replaced meanwhile, or a write to it broke off; try again";
        Err(io::Error::other(why).into())
    }

    fn link_as_archive(&self, end: &Checkpoint) -> Result<PathBuf, Error> {
        // A run that was killed may have got this far.
        let mut files = self.numbered_files()?.into_iter();
        let path = match files.find(|path| self.is_same_file(path)) {
            Some(path) => path,
            None => {
                let path = self.next_archive_path()?;
                disk::link(&self.real, &path)?;
                path
            }
        };
        disk::replace(&self.archive_memo(&path), io::empty())?;
        let memo = self.memo_path(&path, Memo::Checkpoint);
        disk::replace(&memo, end.to_string().as_bytes())?;
        Ok(path)
    }

    /// An archive that was moved away keeps its number, and the memos under its name.
    fn next_archive_path(&self) -> io::Result<PathBuf> {
        let files = self.numbered_files()?;
        let mut number = files
            .last()
            .and_then(|last| self.number_of(last))
            .unwrap_or(0);
        loop {
            number += 1;
            let path = self.archive_path(number);
            if !self.archive_memo(&path).exists() {
                return Ok(path);
            }
        }
    }

    /// Such as `log.archive-0001.cbor` for `log.cbor`.
    fn archive_path(&self, number: u64) -> PathBuf {
        let mut name = OsString::from(self.real.file_stem().unwrap_or_default());
        name.push(format!("{INFIX}{number:04}"));
        if let Some(extension) = self.real.extension() {
            name.push(".");
            name.push(extension);
        }
        self.real.with_file_name(name)
    }

    fn number_of(&self, path: &Path) -> Option<u64> {
        let name = path.file_name()?.to_string_lossy();
        let (_, rest) = name.rsplit_once(INFIX)?;
        let number: u32 = rest.split('.').next()?.parse().ok()?;
        (self.archive_path(number.into()) == path).then_some(number.into())
    }

    fn numbered_files(&self) -> io::Result<Vec<PathBuf>> {
        let folder = disk::parent(&self.real);
        let mut paths = Vec::new();
        let listed = disk::optional(disk::step("list", folder, || fs::read_dir(folder)))?;
        for entry in listed.into_iter().flatten() {
            paths.push(entry?.path());
        }
        paths.retain(|path| self.number_of(path).is_some());
        paths.sort_by_key(|path| self.number_of(path));
        Ok(paths)
    }

    fn is_same_file(&self, path: &Path) -> bool {
        same_file::is_same_file(&self.real, path).unwrap_or(false)
    }
}

/// It leaves an unfinished tail unread.
fn read(
    state: &mut State,
    source: impl Read,
    remembered: Option<&Checkpoint>,
    texts: &mut Texts,
) -> Result<(), Error> {
    match state.read(source, &read_options(remembered), |entry| texts.note(entry))? {
        Ending::Complete | Ending::Unfinished(_) => Ok(()),
        Ending::Hole(problem) | Ending::Damaged(problem) => {
            Err(Error::NeedsRecovery(damaged(&problem)))
        }
    }
}
