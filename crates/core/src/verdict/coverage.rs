//! Whether the evidence reaches from the start of the period to its end.

use super::TreeHead;
use crate::{Form, Gap, Period, ReadError, ReadOptions, Verifier, tally::Tally};

/// What a sound file says nothing about. It is an error if the file leaves out entries of its log
/// that the question is about: then there is a better file to ask for.
pub(super) fn gaps(
    tree: &TreeHead,
    tally: &Tally<'_>,
    verifier: &Verifier<'_>,
) -> Result<Vec<Gap>, ReadError> {
    let options = verifier.options();
    let (earliest, latest) = tally.times.span().unwrap_or_default();
    let mut gaps = Vec::new();
    let starts_with_log = match tally.form {
        Form::Log => true,
        Form::Range {
            first,
            last,
            whole_context,
        } => {
            let (begins, ends) = tally.range_times.unwrap_or_default();
            let span = Period {
                since: (first > 0).then_some(begins),
                until: (last + 1 < tree.size).then_some(ends),
            };
            if !holds_start(span, options.period) {
                gaps.push(Gap::BeforeRange);
            }
            if !holds_end(span, last, options) || options.period.since > Some(latest) {
                gaps.push(Gap::AfterRange);
            }
            if !gaps.is_empty() && !verifier.peers().is_some_and(|peers| peers.may_go_on) {
                return Err(ReadError::Period);
            }
            if !whole_context {
                gaps.push(Gap::Context);
            }
            first == 0
        }
        Form::Selection | Form::Proof => {
            let needs_all_calls = options.period.is_bounded() || !options.expected.is_empty();
            return if needs_all_calls {
                Err(ReadError::Period)
            } else {
                Ok(Vec::from_iter(verifier.is_strict().then_some(Gap::Chosen)))
            };
        }
    };
    if starts_with_log {
        let is_successor = tree.follows.is_some();
        let strict_gap = strict_gap_before(earliest, is_successor, options.period);
        let gap = gap_before(earliest, is_successor, options.period);
        gaps.extend(gap.or(strict_gap.filter(|_| verifier.is_strict())));
    }
    let end = options.period.until.or(options.period.since);
    if end > Some(latest) && !verifier.is_current() {
        gaps.push(Gap::AfterEnd { since: latest });
    }
    Ok(gaps)
}

/// `span` has the times of a range's first and last entry, unless its log starts or ends there.
fn holds_start(span: Period, asked: Period) -> bool {
    match (span.since, asked.since) {
        (None, _) => true,
        (Some(first), Some(since)) => first < since,
        // With an end alone, the period starts with the log. With neither, it is the range itself.
        (Some(_), None) => asked.until.is_none(),
    }
}

fn holds_end(span: Period, last: u64, options: &ReadOptions) -> bool {
    let Some(ends) = span.until else { return true };
    match options.period {
        Period {
            until: Some(until), ..
        } => ends > until,
        // The period goes on to the bundle's own checkpoint.
        Period { since: Some(_), .. } => false,
        // The question is the range itself, unless a held checkpoint says that there is more.
        _ => options
            .held
            .iter()
            .all(|held| held.checkpoint().size() <= last + 1),
    }
}

/// A first log holds all that was ever recorded, so a period may start before it does.
fn gap_before(begins: u64, is_successor: bool, asked: Period) -> Option<Gap> {
    if asked.until.is_some_and(|until| until < begins) {
        Some(Gap::BeforeLog { until: begins })
    } else if is_successor && asked.since.is_some_and(|since| since < begins) {
        Some(Gap::InPredecessor { until: begins })
    } else {
        None
    }
}

/// The strict verdict takes nobody's word that nothing ran before a log began.
fn strict_gap_before(begins: u64, is_successor: bool, asked: Period) -> Option<Gap> {
    match asked.since {
        None if is_successor => Some(Gap::InPredecessor { until: begins }),
        Some(since) if since < begins => Some(Gap::LateStart { until: begins }),
        _ => None,
    }
}
