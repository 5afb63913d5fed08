//! Which code served calls, in words. The results still hold untrusted text.

use mcp_receipt_core::{
    Form, Hash, Period, Report,
    drift::{Acceptance, Served},
};

use crate::{
    time,
    words::{clip, count},
};

/// Such as "from 2026-03-03T00:00:00Z to the end".
pub fn period(period: Period) -> String {
    let end = |time: Option<u64>, open: &str| time.map_or(open.to_owned(), time::format);
    format!(
        "from {} to {}",
        end(period.since, "the start"),
        end(period.until, "the end")
    )
}

/// On whose word the code served.
pub fn standing(standing: Acceptance) -> &'static str {
    match standing {
        Acceptance::ApprovedBeforehand => "approved beforehand",
        Acceptance::ApprovedAfterwards => "approved afterwards",
        Acceptance::Baseline => "only a baseline",
        Acceptance::Unapproved => "UNAPPROVED",
        Acceptance::Rejected => "REJECTED",
        Acceptance::UnknownCode => "UNKNOWN CODE",
        _ => "not evaluated",
    }
}

/// The server's name.
pub fn server(served: &Served) -> String {
    clip(served.server.as_deref().unwrap_or("(no session)")).into_owned()
}

/// The main part of the code with this digest, and its version.
pub fn release(report: &Report, digest: &Hash) -> Option<String> {
    Some(clip(&report.servers.label(digest)?).into_owned())
}

/// Two lines a row, so that each digest is there in full.
pub fn table(report: &Report) -> Vec<String> {
    let calls = report.served.iter().map(|served| served.calls).sum();
    let tool_calls: u64 = report.served.iter().map(|served| served.tool_calls).sum();
    let mut lines = vec![format!(
        "{} {}, {tool_calls} of them to tools",
        count(calls, "call"),
        period(span(report))
    )];
    let width = report
        .served
        .iter()
        .map(|served| server(served).chars().count())
        .max()
        .unwrap_or(0);
    for served in &report.served {
        lines.push(format!(
            "{:width$}  {:19}  {} to {}  {}",
            server(served),
            standing(served.standing),
            time::format(served.first),
            time::format(served.last),
            count(served.calls, "call"),
        ));
        lines.push(format!("  {}  {}", served.digest, notes(report, served)));
    }
    lines
}

/// The period that was asked about. An excerpt's own times close it, and may cut it short.
fn span(report: &Report) -> Period {
    match report.times {
        Some((first, last)) if report.form != Form::Log => Period {
            since: Some(report.period.since.unwrap_or(first).max(first).min(last)),
            until: Some(report.period.until.unwrap_or(last).min(last).max(first)),
        },
        _ => report.period,
    }
}

fn notes(report: &Report, served: &Served) -> String {
    let mut notes = Vec::from_iter(release(report, &served.digest));
    if served.partial {
        notes.push("partial".to_owned());
    }
    if served.asserted {
        notes.push("asserted by the host".to_owned());
    }
    if served.unexpected {
        notes.push("NOT EXPECTED".to_owned());
    }
    notes.join(", ")
}
