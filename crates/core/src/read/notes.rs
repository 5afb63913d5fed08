//! Checks the signatures of checkpoints' notes while a chunk is scanned. In a log of many short
//! sessions they take most of the time, and the thread that links the entries could not share that.

use crate::{
    body::CHECKPOINT,
    chain::{Chain, Scanned},
    key_table::KeyTable,
};

/// For the key that is current when a scan starts. The chain itself checks the notes of any other.
pub(super) struct NoteChecker {
    pub(super) table: KeyTable,
    /// The key's place in the succession, from 1.
    signer: usize,
}

impl NoteChecker {
    /// Keeps the `last` one if its key is still current.
    pub(super) fn for_key_of(chain: &Chain, last: Option<Self>) -> Option<Self> {
        let signer = chain.keys.len();
        match last {
            Some(last) if last.signer == signer => Some(last),
            _ => Some(Self {
                table: KeyTable::new(chain.keys.last()?),
                signer,
            }),
        }
    }

    pub(super) fn check(&self, entries: &mut [Scanned<'_>]) {
        let key = &self.table.key;
        let is_checkpoint = |scanned: &&mut Scanned<'_>| scanned.entry.kind == CHECKPOINT;
        let mut checkpoints = Vec::from_iter(entries.iter_mut().filter(is_checkpoint));
        if checkpoints.is_empty() {
            return;
        }
        let notes = Vec::from_iter(checkpoints.iter().map(|scanned| scanned.note().ok()));
        // A note in a log has one signature.
        let signed = Vec::from_iter(notes.iter().map(|note| {
            let signed = note.as_ref().and_then(|note| {
                let signature = note.signatures_of(key.name(), key.id()).next()?;
                Some((note.text().into_bytes(), signature))
            });
            signed.unwrap_or_default()
        }));
        for (scanned, is_signed) in checkpoints.iter_mut().zip(self.table.verify_each(&signed)) {
            scanned.note_signer = is_signed.then_some(self.signer);
        }
    }
}
