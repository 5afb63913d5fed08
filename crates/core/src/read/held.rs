//! Compares a log with checkpoints that were kept outside it.

use super::{Ending, Held};
use crate::{Checkpoint, Fault, Problem, chain::Chain};

pub(crate) struct Comparison<'a> {
    /// Each checkpoint, and once the log had its size, whether it had its root.
    held: Vec<(&'a Held, Option<bool>)>,
}

impl<'a> Comparison<'a> {
    pub(crate) fn new(held: &'a [Held], chain: &Chain) -> Self {
        let is_latest = |held: &Held| chain.checkpoint.as_ref() == Some(held.checkpoint());
        let mut comparison = Self {
            held: held
                .iter()
                .map(|held| (held, is_latest(held).then_some(true)))
                .collect(),
        };
        comparison.observe(chain);
        comparison
    }

    #[inline]
    pub(crate) fn observe(&mut self, chain: &Chain) {
        for (held, matched) in &mut self.held {
            if held.checkpoint().size() == chain.tree.size() {
                *matched = Some(held.checkpoint().root() == chain.tree.root());
            }
        }
    }

    /// A checkpoint of this log whose size a bundle never had.
    pub(crate) fn unmet(&self, chain: &Chain) -> Option<Fault> {
        let mut unseen = self.held.iter().filter(|(_, matched)| matched.is_none());
        let (held, _) = unseen.find(|(held, _)| held.checkpoint().origin() == chain.origin)?;
        Some(Fault::Unmet {
            size: held.checkpoint().size(),
        })
    }

    /// Turns `ending` into damage if the log contradicts a checkpoint.
    pub(crate) fn conclude(&self, chain: &Chain, ending: Ending) -> Ending {
        let contradiction = |&(held, matched): &(&Held, Option<bool>)| {
            contradiction(held, matched == Some(true), chain, &ending)
        };
        match (self.held.iter().find_map(contradiction), ending) {
            (None, ending) | (_, ending @ Ending::Damaged(_)) => ending,
            (Some(_), Ending::Hole(problem)) | (Some(problem), _) => Ending::Damaged(problem),
        }
    }
}

fn contradiction(held: &Held, matched: bool, chain: &Chain, ending: &Ending) -> Option<Problem> {
    let checkpoint = held.checkpoint();
    let size = checkpoint.size();
    let entries = chain.tree.size();
    // The writer saw the checkpoint's own entry on disk, so a log that ends before it was cut.
    let lost_own_entry =
        matches!(held, Held::Remembered(_)) && size == entries && *ending == Ending::Complete;
    // Its writer was killed between putting this log in that one's place, and remembering it.
    if matches!(held, Held::Remembered(_)) && is_succeeded(checkpoint, chain) {
        return None;
    }
    let fault = if checkpoint.origin() != chain.origin {
        Fault::Swapped {
            expected: checkpoint.origin().to_owned(),
        }
    } else if size > entries || (matched && lost_own_entry) {
        return Some(chain.problem(Fault::Cut { entries, size }));
    } else if !matched {
        Fault::Fork { size }
    } else if !chain.keys.iter().any(|key| checkpoint.is_signed_by(key)) {
        Fault::ForeignCheckpoint { size }
    } else {
        return None;
    };
    // A root can't tell which entry differs, so none is cleared.
    Some(Problem {
        seq: 0,
        offset: 0,
        fault,
    })
}

fn is_succeeded(checkpoint: &Checkpoint, chain: &Chain) -> bool {
    chain.follows.as_ref() == Some(checkpoint)
        && chain
            .keys
            .first()
            .is_some_and(|key| checkpoint.is_signed_by(key))
}
