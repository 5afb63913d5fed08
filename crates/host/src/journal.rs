//! The recorder's view of a log. Each entry gets a write of its own.

use mcp_receipt_core::{
    DraftError, Fault, GrantUse, Hash, Malformed,
    body::{Body, Definition},
    drift::Drift,
};
use mcp_receipt_ledger::{Error as LedgerError, Page};
use mcp_receipt_recorder::{Journal, View};

use crate::Log;

pub(crate) struct Pages<'a>(pub(crate) &'a Log);

impl Journal for Pages<'_> {
    fn append_either<A: Body, B: Body>(
        &mut self,
        body: impl FnOnce(&dyn View) -> Result<A, B>,
    ) -> Result<u64, String> {
        let written = self.0.write(|page| match body(&PageView(page)) {
            Ok(first) => page.push(&first),
            Err(second) => page.push(&second),
        });
        written.map_err(|error| error.to_string())
    }

    fn define(&mut self, digest: &Hash, definition: &Definition) -> Result<(), String> {
        self.0.write(|page| define(page, digest, definition)).map_err(|error| error.to_string())
    }

    fn consult<T>(&mut self, question: impl FnOnce(&dyn View) -> T) -> Result<T, String> {
        self.0.write(|page| Ok(question(&PageView(page)))).map_err(|error| error.to_string())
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

struct PageView<'p, 'a, 's>(&'p Page<'a, 's>);

impl View for PageView<'_, '_, '_> {
    fn commit_to(&self, message: &Hash) -> Hash {
        self.0.commit_to(message)
    }

    fn tag(&self, value: &Hash) -> Hash {
        self.0.tag(value)
    }

    fn time(&self) -> u64 {
        self.0.time()
    }

    fn drift(&self) -> &Drift {
        self.0.drift()
    }

    fn grants(&self) -> &GrantUse {
        self.0.grants()
    }
}
