//! Checks the signatures of checkpoints' notes while a chunk is scanned. In a log of many short
//! sessions they take most of the time, and the thread that links the entries could not share that.

use crate::{
    body::CHECKPOINT,
    chain::{Chain, Scanned},
    key_table::KeyTable,
};

/// For the key that is current when a scan starts. The chain itself checks the notes of any other.
pub(super) struct NoteChecker {
    table: KeyTable,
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

    #[inline]
    pub(super) fn check(&self, scanned: &mut Scanned<'_>) {
        let verifies = |text: &[u8], signature: &[u8]| self.table.verifies(text, signature);
        if scanned.entry.kind == CHECKPOINT
            && let Ok(note) = scanned.note()
            && note.passes(&self.table.key, verifies)
        {
            scanned.note_signer = Some(self.signer);
        }
    }
}
