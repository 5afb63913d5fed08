//! Turns the recorder's entries into those of the log: salts their commitments, and keeps their messages.

use mcp_receipt_core::{Hash, drift::Standing};
use mcp_receipt_ledger::{Error as LedgerError, Page, Payloads};
use mcp_receipt_recorder::{Entry, Payload, Receipt, View};

use crate::{Error, Log};

/// One write to the log, under its lock.
pub(super) struct Commit<'c, 'p, 's> {
    pub(super) page: &'c mut Page<'p, 's>,
    /// The `seq` of the `session` entry.
    pub(super) session: u64,
    /// The first that was added.
    pub(super) receipt: Option<Receipt>,
    /// Where each message goes that an entry commits to, if they are kept.
    store: Option<&'c Payloads>,
    kept: &'c mut Vec<(u64, Hash)>,
}

/// Locks the log, and appends all that `fill` adds, or nothing.
pub(super) fn write<T>(
    log: &Log,
    session: u64,
    store: Option<&Payloads>,
    fill: impl FnOnce(&mut Commit<'_, '_, '_>) -> Result<T, LedgerError>,
) -> Result<T, Error> {
    let mut kept = Vec::new();
    let written = log.write(|page| {
        fill(&mut Commit {
            page,
            session,
            receipt: None,
            store,
            kept: &mut kept,
        })
    });
    if let (Err(_), Some(store)) = (&written, store) {
        // No `erase` could find a message that has no entry. The first error is the one to tell.
        for (seq, commitment) in &kept {
            let _ = store.remove(*seq, commitment);
        }
    }
    written
}

impl Commit<'_, '_, '_> {
    pub(super) fn standing(&self) -> Option<Standing<'_>> {
        self.page.drift().standing(self.session)
    }

    /// Shows the log as it is before this write.
    pub(super) fn look<T>(&self, ask: impl FnOnce(&View<'_>) -> T) -> T {
        let page = &*self.page;
        ask(&View {
            time: page.time(),
            drift: page.drift(),
            grants: page.grants(),
            tag: &|value| page.tag(value),
        })
    }

    /// Adds entries that commit to `payloads`. Returns the `seq` of the last.
    pub(super) fn add(
        &mut self,
        entries: Vec<Entry>,
        payloads: &[Payload<'_>],
    ) -> Result<u64, LedgerError> {
        let mut last = 0;
        for mut entry in entries {
            for commitment in entry.commitments() {
                let payload = payloads
                    .iter()
                    .find(|payload| payload.digest == *commitment);
                *commitment =
                    self.commit_to(commitment, payload.map_or(&[], |payload| &payload.bytes))?;
            }
            last = entry.push_to(self.page.draft())?;
            if entry.is_receipt() && self.receipt.is_none() {
                self.receipt = Some(Receipt::new(self.page.origin(), last));
            }
        }
        Ok(last)
    }

    /// The next entry's commitment to `message`, whose SHA-256 is `digest`.
    pub(super) fn commit_to(&mut self, digest: &Hash, message: &[u8]) -> Result<Hash, LedgerError> {
        let commitment = self.page.commit_to(digest);
        if let Some(store) = self.store {
            let seq = self.page.next_seq();
            self.kept.push((seq, commitment));
            store.keep(seq, &commitment, message)?;
        }
        Ok(commitment)
    }
}
