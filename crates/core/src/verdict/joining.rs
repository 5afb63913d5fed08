//! Reads the files of one log, and those of its successors, as one history.

use std::{collections::BTreeSet, ptr};

use super::set::{Files, Set, extent, is_copy};
use crate::{Checkpoint, Form, Gap, Predecessor, Report, Together};

impl<F: Files> Set<'_, F> {
    /// What one file lacks of the period, another may have.
    pub(super) fn join_coverage(&mut self) {
        for file in 0..self.reports.len() {
            self.insist_on_period(file);
        }
        for file in 0..self.reports.len() {
            let is_continued = self.is_continued(file);
            let gap = self.gap_before(file).or_else(|| self.hole_in_series(file));
            let Ok(report) = &mut self.reports[file] else {
                continue;
            };
            let has_predecessor = report.predecessor == Predecessor::Confirmed;
            report.gaps.retain(|gap| match gap {
                Gap::BeforeLog { .. } | Gap::InPredecessor { .. } => !has_predecessor,
                Gap::AfterEnd { .. } => !is_continued,
                Gap::BeforeRange | Gap::AfterRange => false,
                _ => true,
            });
            report
                .gaps
                .extend(gap.filter(|gap| !report.gaps.contains(gap)));
        }
        for file in 0..self.reports.len() {
            self.learn_from_later_copy(file);
            let together = self.together(file);
            if let Ok(report) = &mut self.reports[file] {
                report.together = together;
            }
        }
    }

    /// A range that lacks an end of the period is of no use, unless another file of its log has that end.
    fn insist_on_period(&mut self, file: usize) {
        let Some((report, (first, last))) =
            self.sound(file).and_then(|own| Some((own, extent(own)?)))
        else {
            return;
        };
        // With no end, the period goes on to the latest checkpoint that any of them was made under.
        let end = match report.period.until {
            Some(_) => last + 1,
            None => (last + 1).max(report.size - 1),
        };
        let is_made_up = |gap: &Gap| match gap {
            Gap::BeforeRange => self.extents(report).any(|(start, _)| start < first),
            Gap::AfterRange => {
                self.extents(report).any(|(_, reach)| reach >= end) || self.has_successor(report)
            }
            _ => true,
        };
        if !report.gaps.iter().all(is_made_up) {
            self.peers[file].may_go_on = false;
            self.verify_again(file);
        }
    }

    /// A decision in a later range holds for the calls of an earlier one, as it would in the whole log.
    fn learn_from_later_copy(&mut self, file: usize) {
        let Some(report) = self.sound(file).filter(|own| is_range(own)) else {
            return;
        };
        let is_later = |other: &&Report| {
            reach(other) > reach(report) && other.size >= report.size && self.has_last_word(other)
        };
        let decided = self
            .copies(report)
            .find(is_later)
            .map(|later| later.servers.clone());
        if let (Some(decided), Ok(report)) = (decided, &mut self.reports[file]) {
            report.servers.learn_from(&decided);
            report.weigh_drift();
        }
    }

    /// None but for the file that reaches furthest, among several that are not all whole logs.
    fn together(&self, file: usize) -> Option<Together> {
        let report = self.sound(file)?;
        let parts = Vec::from_iter(self.copies(report).filter(|own| extent(own).is_some()));
        let furthest = *parts.iter().max_by_key(|own| reach(own))?;
        if parts.len() < 2 || !ptr::eq(furthest, report) || !parts.iter().any(|own| is_range(own)) {
            return None;
        }
        let times = || parts.iter().filter_map(|own| own.times);
        let gaps = parts.iter().flat_map(|own| &own.gaps);
        let holes = BTreeSet::from_iter(gaps.filter_map(|gap| match gap {
            Gap::BetweenRanges { first, .. } => Some(first),
            _ => None,
        }));
        Some(Together {
            files: parts.len() as u64,
            first: self.extents(report).map(|(first, _)| first).min()?,
            last: reach(report)?,
            since: times().map(|(since, _)| since).min()?,
            until: times().map(|(_, until)| until).max()?,
            gaps: holes.len() as u64,
        })
    }

    /// The sound files of its log, and it among them.
    fn copies<'s>(&'s self, report: &'s Report) -> impl Iterator<Item = &'s Report> {
        self.all_sound().filter(|other| is_copy(other, report))
    }

    fn extents<'s>(&'s self, report: &'s Report) -> impl Iterator<Item = (u64, u64)> {
        self.copies(report).filter_map(extent)
    }

    fn has_successor(&self, report: &Report) -> bool {
        self.all_sound().any(|other| {
            let follows = other.follows.as_ref().map(Checkpoint::origin);
            other.form.shows_drift()
                && other.predecessor == Predecessor::Confirmed
                && follows == report.origin.as_deref()
        })
    }

    /// Whether a longer copy or a successor goes on where this file ends.
    fn is_continued(&self, file: usize) -> bool {
        self.sound(file).is_some_and(|report| {
            self.copies(report)
                .any(|other| reach(other) > reach(report))
                || self.has_successor(report)
        })
    }

    /// The entries between a range and the files of its log that start earlier.
    fn gap_before(&self, file: usize) -> Option<Gap> {
        let report = self.sound(file)?;
        let (start, _) = extent(report)?;
        let earlier = self.copies(report).filter_map(|other| {
            let (first, last) = extent(other)?;
            (first < start).then_some((last, other.times?.1))
        });
        let (reach, since) = earlier.max()?;
        let until = report.times?.0;
        (reach + 1 < start).then(|| Gap::BetweenRanges {
            since,
            until,
            first: reach + 1,
            last: start - 1,
        })
    }

    /// Retention drops the oldest logs. One that is missing between two others is a hole in the evidence.
    fn hole_in_series(&self, file: usize) -> Option<Gap> {
        let is_whole = |report: &&Report| report.form == Form::Log;
        let report = self.sound(file).filter(is_whole)?;
        let (until, _) = report.times?;
        let lacks_predecessor =
            report.follows.is_some() && report.predecessor == Predecessor::Missing;
        // Any other question has its gap already, or doesn't reach there.
        let asks =
            report.period.since.is_none() && report.period.until.is_none_or(|end| end >= until);
        let is_earlier = |other: &Report| {
            let is_kin = other.series == report.series && other.follows != report.follows;
            is_kin && other.trusted && (other.follows.is_none() || other.times < report.times)
        };
        let has_earlier = self.all_sound().filter(is_whole).any(is_earlier);
        (lacks_predecessor && asks && has_earlier).then_some(Gap::InPredecessor { until })
    }
}

fn is_range(report: &Report) -> bool {
    matches!(report.form, Form::Range { .. })
}

/// The last of the entries that a file has without a gap.
fn reach(report: &Report) -> Option<u64> {
    extent(report).map(|(_, last)| last)
}
