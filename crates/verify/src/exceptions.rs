//! What the strict verdict objects to, in words. The results still hold untrusted text.

use mcp_receipt_core::{
    Report,
    drift::{Decision, Exception, Ground, Safeguard},
};

use crate::{
    served, time,
    words::{clip, count},
};

/// How many `verify` lists. Its JSON and `report` have more.
const MAX_LISTED: usize = 50;

/// Such as "tool:search, which nobody had approved".
pub fn ground(report: &Report, ground: &Ground) -> String {
    match ground {
        Ground::Code { digest } => {
            let release = served::release(report, digest).map(|label| format!(" ({label})"));
            format!(
                "ran code {}{}, which nobody had approved",
                digest.short(),
                release.unwrap_or_default()
            )
        }
        Ground::Tool { item: Some(item) } => {
            format!("ran {}, whose definition nobody had approved", clip(item))
        }
        Ground::Protection { lost } => format!(
            "had less protection than when it was last approved: {}",
            less(lost)
        ),
        Ground::Weakened { lost } => format!(
            "had less protection than in an earlier session: {}",
            less(lost)
        ),
        _ => "ran other tools, whose definitions nobody had approved".to_owned(),
    }
}

/// Such as "no grant or a wider one, no blocking".
pub fn less(lost: &[Safeguard]) -> String {
    let words = lost.iter().map(|safeguard| match safeguard {
        Safeguard::Grant => "no grant or a wider one",
        Safeguard::Confinement => "less confinement",
        _ => "no blocking",
    });
    Vec::from_iter(words).join(", ")
}

/// Such as "entries 3, 5, 9 (1 tool call)".
pub fn entries(exception: &Exception) -> String {
    let mut numbers = Vec::from_iter(exception.entries.iter().map(u64::to_string)).join(", ");
    let unlisted = exception.count - exception.entries.len() as u64;
    if unlisted > 0 {
        numbers += &format!(" and {unlisted} more up to {}", exception.last_entry);
    }
    let noun = if exception.count == 1 {
        "entry"
    } else {
        "entries"
    };
    format!(
        "{noun} {numbers} ({})",
        count(exception.tool_calls, "tool call")
    )
}

/// For unapproved code: the approval that it got afterwards.
pub fn afterwards(report: &Report, exception: &Exception) -> Option<String> {
    let Ground::Code { digest } = &exception.ground else {
        return None;
    };
    let approval = report.servers.approval_of(&exception.server, digest)?;
    Some(format!("approved afterwards {}", decision(&approval)))
}

/// Such as "by ana (claimed) at 2026-03-03T09:00:00Z, in entry 12: read the diff".
pub fn decision(decision: &Decision) -> String {
    let mut text = format!("by {} at {}", who(decision), time::format(decision.time));
    match decision.seq {
        Some(seq) => text += &format!(", in entry {seq}"),
        None => text += ", in another file",
    }
    if let Some(reason) = &decision.reason {
        text += &format!(": {}", clip(reason));
    }
    text
}

fn who(decision: &Decision) -> String {
    let name = clip(decision.by.as_deref().unwrap_or("someone"));
    match (decision.proved, decision.lock) {
        (true, _) => format!("{name} (proved)"),
        (false, Some(lock)) => format!("the lock {} (claimed)", lock.short()),
        (false, None) => format!("{name} (claimed)"),
    }
}

/// Each exception with its entries, if the strict verdict was asked for.
pub(crate) fn strict(report: &Report) -> Vec<String> {
    if !report.strict || !report.form.shows_drift() || report.problem.is_some() {
        return Vec::new();
    }
    let lines = listed(report, |own| own.ground.is_objection());
    if lines.is_empty() {
        return vec!["every call here ran code and tools that were approved beforehand, with no less protection".to_owned()];
    }
    lines
}

/// Where a server had less protection, as far as that is not said as an exception.
pub(crate) fn notes(report: &Report) -> Vec<String> {
    listed(report, |own| {
        is_about_protection(own) && !(report.strict && own.ground.is_objection())
    })
}

/// Whether it is a note even where nobody asks for the strict verdict.
pub fn is_about_protection(exception: &Exception) -> bool {
    matches!(
        exception.ground,
        Ground::Protection { .. } | Ground::Weakened { .. }
    )
}

fn listed(report: &Report, is_wanted: impl Fn(&&Exception) -> bool) -> Vec<String> {
    let all = Vec::from_iter(report.exceptions.iter().filter(is_wanted));
    let mut lines = Vec::new();
    for exception in all.iter().take(MAX_LISTED) {
        lines.push(format!(
            "{} {}",
            clip(&exception.server),
            ground(report, &exception.ground)
        ));
        lines.push(format!("  {}", entries(exception)));
        lines.extend(afterwards(report, exception).map(|line| format!("  {line}")));
    }
    if all.len() > MAX_LISTED {
        lines.push(format!(
            "and {} more: see `exceptions` in --json",
            all.len() - MAX_LISTED
        ));
    }
    lines
}
