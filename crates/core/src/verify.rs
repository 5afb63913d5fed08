//! Reads a whole log for its verdict.

use std::io::Read;

use crate::{
    Ending, Form, ReadError, ReadOptions, Report, Trust, VerifiedEntry, Verifier,
    tally::Tally,
    verdict::{Reading, TreeHead, judge},
};

/// Verifies a whole log in one pass, in memory that doesn't grow with the number of calls.
///
/// `visit` gets each entry once a signature vouches for it, which is before the verdict is known.
pub fn verify(
    source: impl Read,
    trust: &Trust,
    options: &ReadOptions,
    visit: impl FnMut(&VerifiedEntry<'_>),
) -> Result<Report, ReadError> {
    Verifier::new(trust, options).log(source, visit)
}

impl Verifier<'_> {
    /// Verifies a whole log, as [`verify`] does.
    pub fn log(
        &self,
        source: impl Read,
        visit: impl FnMut(&VerifiedEntry<'_>),
    ) -> Result<Report, ReadError> {
        judge(self.read_log(source, visit)?, self)
    }

    pub(crate) fn read_log(
        &self,
        source: impl Read,
        mut visit: impl FnMut(&VerifiedEntry<'_>),
    ) -> Result<Reading<'_>, ReadError> {
        let mut state = self.first_state(Form::Log);
        let mut tally = Tally::new(Form::Log, self.options(), None);
        let options = ReadOptions {
            held: self.all_held(),
            ..self.options().clone()
        };
        let ending = state.read_records(source, &options, |observed| {
            tally.add(observed);
            visit(observed.entry);
        })?;
        let (problem, unfinished_bytes) = match ending {
            Ending::Complete => (None, 0),
            Ending::Unfinished(bytes) => (None, bytes),
            Ending::Hole(problem) | Ending::Damaged(problem) => (Some(problem), 0),
        };
        if let Some(seq) = state.chain.wrong_context {
            tally.note_wrong_context(seq);
        }
        let tree = TreeHead::of(&state.chain);
        Ok(Reading {
            tree,
            tally,
            taints: state.grants().taints().clone(),
            drift: state.drift,
            problem,
            unfinished_bytes,
        })
    }
}
