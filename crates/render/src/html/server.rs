//! One server's card: its timeline, its changes and its tools.

use std::{cmp::Reverse, collections::BTreeSet};

use maud::{Markup, html};
use mcp_receipt_core::{Report, drift::Finding};
use mcp_receipt_text::visible;
use mcp_receipt_verify::{
    finding, time,
    words::{clip, count},
};

use super::{
    Activity,
    activity::{BUCKETS, Server},
    grouped, left_out,
};
use crate::Texts;

const MAX_SERVERS: usize = 50;
const MAX_FINDINGS: usize = 30;
/// Of each finding's items, and of each diff.
const MAX_LINES: usize = 60;
const MAX_LINE_CHARS: usize = 4000;

/// Each server's name and its findings, the gravest first.
fn cards<'a>(
    report: &'a Report,
    activity: &'a Activity,
) -> Vec<(Option<&'a str>, Vec<&'a Finding>)> {
    let active = activity.servers.keys().map(Option::as_deref);
    let names: BTreeSet<Option<&str>> = active
        .chain(report.drift.iter().map(|drift| Some(&*drift.server)))
        .collect();
    let mut cards: Vec<(Option<&str>, Vec<&Finding>)> = Vec::new();
    for name in names {
        let mut findings = Vec::from_iter(
            report
                .drift
                .iter()
                .filter(|drift| Some(&*drift.server) == name),
        );
        findings.sort_by_key(|drift| drift.gravity());
        cards.push((name, findings));
    }
    cards.sort_by_key(|(_, findings)| {
        (
            findings.is_empty(),
            findings.first().map(|drift| drift.gravity()),
        )
    });
    cards
}

pub(super) fn all(report: &Report, activity: &Activity, texts: &Texts) -> Markup {
    let cards = cards(report, activity);
    html! {
        @if cards.is_empty() { p .quiet { "No server was called." } }
        @for (name, findings) in cards.iter().take(MAX_SERVERS) {
            @let server = activity.servers.get(&name.map(Into::into));
            @let pending = findings.iter().filter(|drift| !drift.approved).count();
            section .card {
                h3 {
                    (visible(&clip(name.unwrap_or("(no session)")))) " "
                    @match (findings.len() as u64, pending) {
                        _ if !report.form.shows_drift() => span .tag.plain { "drift not evaluated" },
                        (0, _) => span .tag.good { "no drift" },
                        (changes, 0) => span .tag.plain { (count(changes, "change")) ", approved" },
                        (changes, _) => span .tag.bad { (count(changes, "change")) ", " (pending) " not approved" },
                    }
                }
                (timeline(server, findings, activity))
                @for drift in findings.iter().take(MAX_FINDINGS) { (change(drift, texts)) }
                (left_out(findings.len(), MAX_FINDINGS, "drift"))
                @if let Some(server) = server { (tools(server)) }
            }
        }
        (left_out(cards.len(), MAX_SERVERS, "drift"))
    }
}

fn timeline(server: Option<&Server>, findings: &[&Finding], activity: &Activity) -> Markup {
    const TOP: f64 = 16.0;
    const BASE: f64 = 80.0;
    let buckets = server.map_or(&[][..], |server| &server.buckets);
    let tallest = buckets
        .iter()
        .map(|tally| tally.calls + tally.refused)
        .max()
        .unwrap_or(0)
        .max(1);
    // A lone refusal among thousands of calls must still show.
    let height = |number: u64| {
        if number == 0 {
            0.0
        } else {
            (number as f64 / tallest as f64 * 52.0).max(3.0)
        }
    };
    let percent = |place: f64| format!("{:.2}%", 1.0 + place * 98.0);
    let (first, last) = activity.span;
    html! {
        svg .timeline height="82" role="img" aria-label="Calls over time, with each change marked" {
            line .axis x1="0" x2="100%" y1=(BASE) y2=(BASE) {}
            @for (at, tally) in buckets.iter().enumerate().filter(|(_, tally)| tally.calls + tally.refused > 0) { g {
                title {
                    (time::format(first + last.saturating_sub(first) / BUCKETS as u64 * at as u64)) ": "
                    (count(tally.calls, "call")) ", " (tally.failed) " failed, " (tally.refused) " refused"
                }
                @let parts = [tally.calls.saturating_sub(tally.failed), tally.failed, tally.refused].map(height);
                @for (part, class) in ["calls", "failed", "refused"].iter().enumerate().filter(|(part, _)| parts[*part] > 0.0) {
                    rect .(class) x=(percent(at as f64 / BUCKETS as f64)) width="0.85%"
                        y=(format!("{:.1}", BASE - parts[..=part].iter().sum::<f64>())) height=(format!("{:.1}", parts[part])) {}
                }
            } }
            @for drift in findings.iter().take(MAX_FINDINGS).rev() {
                @let x = percent(activity.place(drift.time));
                a .mark.pending[!drift.approved] href={ "#drift-" (drift.seq) } {
                    title { (time::format(drift.time)) ": " (visible(&finding::change(drift))) }
                    line x1=(x) x2=(x) y1=(TOP - 6.0) y2=(BASE) {}
                    circle cx=(x) cy=(TOP - 8.0) r="5" {}
                }
            }
        }
        div .ends {
            span { (time::format(first)) }
            span .legend { i .calls {} "calls" i .failed {} "failed" i .refused {} "refused" i .approved {} "change" i .pending {} "not approved" }
            span { (time::format(last)) }
        }
    }
}

fn change(drift: &Finding, texts: &Texts) -> Markup {
    let line = |text: &str| match text.char_indices().nth(MAX_LINE_CHARS) {
        Some((end, _)) => format!(
            "{}... (cut; see `mcp-receipt drift`)",
            visible(&text[..end])
        ),
        None => visible(text).into_owned(),
    };
    html! {
        details .change #{ "drift-" (drift.seq) } open[!drift.approved] {
            summary {
                span .tag.(if drift.approved { "plain" } else { "bad" }) { (finding::approval(drift).to_lowercase()) }
                " " b { (visible(&finding::change(drift))) } " " span .quiet { (visible(&finding::gist(drift))) }
            }
            p .quiet { (time::format(drift.time)) "; " (visible(&finding::versions(drift))) (finding::calls_since(drift)) }
            ul {
                @for part in drift.parts.iter().take(MAX_LINES) { li { (visible(&finding::part(part))) } }
                @for habit in finding::habits(drift).iter().take(MAX_LINES) { li { (visible(habit)) } }
                @for item in drift.definitions.iter().take(MAX_LINES) { li {
                    (visible(&finding::definition(item)))
                    @match texts.diff(item) {
                        None => p .quiet { "Its text is not in this file." },
                        Some(diff) if diff.is_empty() => {},
                        Some(diff) => {
                            div .diff { @for row in diff.iter().take(MAX_LINES) {
                                @if row.starts_with('+') { ins { (line(row)) } } @else { del { (line(row)) } }
                            } }
                            (left_out(diff.len(), MAX_LINES, "drift"))
                        },
                    }
                } }
            }
            (left_out(drift.parts.len() + drift.definitions.len(), MAX_LINES, "drift"))
        }
    }
}

fn tools(server: &Server) -> Markup {
    let mut tools = Vec::from_iter(&server.tools);
    tools.sort_by_key(|(_, tally)| Reverse(tally.calls + tally.refused));
    html! {
        details {
            summary { "Calls by tool and method" }
            div .scroll { table {
                thead { tr { th { "Tool or method" } th .number { "Calls" } th .number { "Failed" } th .number { "Refused" } } }
                tbody { @for (name, tally) in tools { tr {
                    td { @match name { Some(name) => (visible(&clip(name))), None => em { "all others" } } }
                    @for number in [tally.calls, tally.failed, tally.refused] { td .number { (grouped(number)) } }
                } } }
            } }
        }
    }
}
