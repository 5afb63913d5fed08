//! When a log begins and ends, though a clock may have been wrong on the way.

/// How far two clocks may be apart before one counts as wrong: five minutes.
pub(crate) const CLOCK_SLACK: u64 = 300_000_000;

/// Entries are in the order of their writing, so a time that later entries go back on is no end.
#[derive(Default)]
pub(crate) struct Times {
    /// The first entry's time, and then each that a step back made the earliest so far.
    beginnings: Vec<u64>,
    /// The latest time since the last step back.
    latest: u64,
}

/// Only a hostile writer steps back further each time for so long.
const MAX_BEGINNINGS: usize = 1024;

impl Times {
    /// Returns whether the clock has stepped back.
    #[inline]
    pub(crate) fn add(&mut self, time: u64) -> bool {
        let steps_back = time.saturating_add(CLOCK_SLACK) < self.latest;
        self.latest = if steps_back {
            time
        } else {
            self.latest.max(time)
        };
        if self
            .beginnings
            .last()
            .is_none_or(|earliest| time < *earliest)
        {
            self.begin_earlier(time, steps_back);
        }
        steps_back
    }

    /// The first beginning that is not after the end, and that end.
    pub(crate) fn span(&self) -> Option<(u64, u64)> {
        let first = self.beginnings.iter().find(|time| **time <= self.latest)?;
        Some((*first, self.latest))
    }

    fn begin_earlier(&mut self, time: u64, steps_back: bool) {
        if !steps_back || self.beginnings.len() == MAX_BEGINNINGS {
            self.beginnings.pop();
        }
        self.beginnings.push(time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_that_others_go_back_on_is_neither_the_beginning_nor_the_end() {
        for (days, span, steps) in [
            (&[5, 6, 7][..], (5, 7), 0),
            (&[5, 900, 901, 6, 7], (5, 7), 1),
            (&[5, 0, 1, 6, 7], (5, 7), 1),
            (&[900, 6, 7], (6, 7), 1),
            (&[900, 6, 0, 7], (6, 7), 2),
        ] {
            const DAY: u64 = 86_400_000_000;
            let mut times = Times::default();
            assert_eq!(
                days.iter().filter(|day| times.add(**day * DAY)).count(),
                steps
            );
            assert_eq!(times.span(), Some((span.0 * DAY, span.1 * DAY)));
        }
    }
}
