//! What the evidence doesn't cover, and the entries that it can't account for.

use mcp_receipt_core::{Form, Gap, RefutedTime, Report};

use crate::{time, words::count};

const MAX_ENTRIES: usize = 3;

/// The entries that can't be accounted for, and the times that a witness refutes.
pub fn entries(report: &Report) -> Vec<String> {
    let first = report.unaccounted.iter().take(MAX_ENTRIES);
    let mut lines =
        Vec::from_iter(first.map(|entry| format!("entry {}: {}", entry.seq, entry.reason)));
    if report.unaccounted.len() > MAX_ENTRIES {
        lines.push("and more: see `unaccounted` in --json".to_owned());
    }
    lines.extend(report.refuted.iter().map(refuted));
    lines
}

/// How many entries are odd, and how the first one is.
pub fn warnings(report: &Report) -> Option<String> {
    let first = report.warnings.first()?;
    Some(format!(
        "{}, the first at entry {}: {}",
        count(report.warning_count, "warning"),
        first.seq,
        first.reason
    ))
}

/// What the file doesn't cover.
pub fn gaps(report: &Report) -> Vec<String> {
    let mut lines = Vec::from_iter(report.gaps.iter().filter_map(gap));
    // It is said of the file even where something else goes on from there, unless that is its own successor.
    let is_continued = report.successor.is_some() && report.gaps.is_empty();
    let is_joined = matches!(report.form, Form::Range { .. })
        && !report
            .gaps
            .iter()
            .any(|gap| matches!(gap, Gap::AfterEnd { .. }));
    if let Some(last) = report.ends_early().filter(|_| !is_continued && !is_joined) {
        lines.push(format!(
            "this file ends at {}, BEFORE THE PERIOD DOES; later calls are not covered by it",
            time::format(last)
        ));
    }
    lines
}

fn refuted(
    RefutedTime {
        seq,
        claimed,
        cosigned,
        ..
    }: &RefutedTime,
) -> String {
    let fact = if claimed > cosigned {
        "had seen it by"
    } else {
        "had cosigned an earlier entry at"
    };
    format!(
        "entry {seq} claims the time {}, but a witness {fact} {}",
        time::format(*claimed),
        time::format(*cosigned)
    )
}

fn gap(gap: &Gap) -> Option<String> {
    Some(match *gap {
        Gap::BeforeLog { until } => {
            format!(
                "the period is not covered: it ends BEFORE THE LOG BEGINS, at {}",
                time::format(until)
            )
        }
        Gap::InPredecessor { until } => {
            format!(
                "the time before {} is not covered; name the log that this one succeeds too",
                time::format(until)
            )
        }
        Gap::BetweenRanges {
            since,
            until,
            first,
            last,
        } => format!(
            "a gap: entries {first} to {last}, between {} and {}, are not covered by any of these files",
            time::format(since),
            time::format(until)
        ),
        Gap::Context => {
            "the entries before the range are not covered; ask for the whole log".to_owned()
        }
        Gap::LateStart { until } => format!(
            "the log begins only at {}, and shows nothing of the time before; pass a later --since",
            time::format(until)
        ),
        Gap::Chosen => {
            "it has only chosen entries, so it covers no period; ask for a range".to_owned()
        }
        _ => return None,
    })
}
