//! The recorder's view of a log. Each entry gets a write of its own.

use std::cell::RefCell;

use mcp_receipt_core::{
    DraftError, Fault, GrantUse, Hash, Malformed,
    body::{Body, Definition},
    drift::Drift,
};
use mcp_receipt_ledger::{Error as LedgerError, Page, Payloads};
use mcp_receipt_recorder::{Journal, View};

use crate::Log;

pub(crate) struct Pages<'a> {
    pub(crate) log: &'a Log,
    /// Where each message goes that an entry commits to, if they are kept.
    pub(crate) payloads: Option<&'a Payloads>,
    /// Why nothing may be written, though the log might take it.
    pub(crate) failure: Option<String>,
}

impl Pages<'_> {
    fn write<T>(
        &self,
        fill: impl FnOnce(&mut Page<'_, '_>) -> Result<T, LedgerError>,
    ) -> Result<T, String> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => self.log.write(fill).map_err(|error| error.to_string()),
        }
    }
}

impl Journal for Pages<'_> {
    fn append_either<A: Body, B: Body>(
        &mut self,
        body: impl FnOnce(&dyn View) -> Result<A, B>,
    ) -> Result<u64, String> {
        let kept = RefCell::default();
        let written = self.write(|page| {
            let body = body(&PageView {
                page,
                keeping: self.payloads.map(|store| (store, &kept)),
            });
            kept.borrow_mut().failure.take().map_or(Ok(()), Err)?;
            match body {
                Ok(first) => page.push(&first),
                Err(second) => page.push(&second),
            }
        });
        if let Some(store) = self.payloads.filter(|_| written.is_err()) {
            // No `erase` could find a message that has no entry. The first error is the one to tell.
            kept.take()
                .files
                .iter()
                .for_each(|(seq, commitment)| drop(store.remove(*seq, commitment)));
        }
        written
    }

    fn define(&mut self, digest: &Hash, definition: &Definition) -> Result<(), String> {
        self.write(|page| define(page, digest, definition))
    }

    fn consult<T>(&mut self, question: impl FnOnce(&dyn View) -> T) -> Result<T, String> {
        self.write(|page| {
            Ok(question(&PageView {
                page,
                keeping: None,
            }))
        })
    }
}

/// A definition that is too big for an entry is known by its digest alone.
pub(crate) fn define(
    page: &mut Page<'_, '_>,
    digest: &Hash,
    definition: &Definition,
) -> Result<(), LedgerError> {
    if page.drift().defines(digest) {
        return Ok(());
    }
    match page.push(definition) {
        Err(LedgerError::Draft(DraftError::Invalid(Fault::Encoding(Malformed::TooLarge)))) => {
            Ok(())
        }
        other => other.map(drop),
    }
}

struct PageView<'p, 'a, 's> {
    page: &'p Page<'a, 's>,
    keeping: Option<(&'p Payloads, &'p RefCell<Kept>)>,
}

#[derive(Default)]
struct Kept {
    files: Vec<(u64, Hash)>,
    failure: Option<LedgerError>,
}

impl View for PageView<'_, '_, '_> {
    fn commit_to(&self, message: &[u8], digest: &Hash) -> Hash {
        let (seq, commitment) = (self.page.next_seq(), self.page.commit_to(digest));
        if let Some((store, kept)) = self.keeping {
            let Kept { files, failure } = &mut *kept.borrow_mut();
            files.push((seq, commitment));
            *failure = failure
                .take()
                .or(store.keep(seq, &commitment, message).err());
        }
        commitment
    }

    fn tag(&self, value: &Hash) -> Hash {
        self.page.tag(value)
    }

    fn time(&self) -> u64 {
        self.page.time()
    }

    fn drift(&self) -> &Drift {
        self.page.drift()
    }

    fn grants(&self) -> &GrantUse {
        self.page.grants()
    }
}
