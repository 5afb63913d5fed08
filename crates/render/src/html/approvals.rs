//! What ran on whose word: the exceptions, the code over time, the decisions and the grants.

use maud::{Markup, html};
use mcp_receipt_core::{
    Report,
    drift::{Acceptance, Served},
};
use mcp_receipt_text::visible;
use mcp_receipt_verify::{exceptions, releases, served, time, words::clip};

use super::{Activity, Anchors, activity::MAX_GRANTS, grouped, left_out};
use crate::story;

const MAX_ROWS: usize = 500;
const MAX_BARS: usize = 60;

pub(super) fn exceptions(report: &Report, id: Anchors) -> Markup {
    html! { @if report.form.shows_drift() {
        h2 id=(id.of("exceptions")) { "Exceptions" }
        @if report.exceptions.is_empty() {
            p .quiet { "Every call here ran code and tools that were approved beforehand, with no less protection." }
        } @else {
            @if !report.strict { p .quiet { "The strict question was not asked, so these have no bearing on the verdict." } }
            div .scroll { table {
                thead { tr { th { "Server" } th { "What it did" } th { "Entries" } th { "First and last" } } }
                tbody { @for exception in report.exceptions.iter().take(MAX_ROWS) { tr {
                    td { (visible(&clip(&exception.server))) }
                    td {
                        @if !exception.ground.is_objection() { span .tag.plain { "note" } " " }
                        (visible(&exceptions::ground(report, &exception.ground)))
                        @if let Some(later) = exceptions::afterwards(report, exception) { div .quiet { (visible(&later)) } }
                    }
                    td { (exceptions::entries(exception)) }
                    td .time { (time::format(exception.first)) br; (time::format(exception.last)) }
                } } }
            } }
            (left_out(report.exceptions.len(), MAX_ROWS, "verify --json"))
        }
    } }
}

fn tone(served: &Served) -> &'static str {
    match served.standing {
        Acceptance::ApprovedBeforehand => "good",
        Acceptance::Unapproved | Acceptance::Rejected | Acceptance::UnknownCode => "bad",
        Acceptance::ApprovedAfterwards => "doubtful",
        _ => "plain",
    }
}

fn standing(served: &Served) -> Markup {
    html! { span .tag.(tone(served)) { (served::standing(served.standing).to_lowercase()) } }
}

pub(super) fn code(report: &Report, activity: &Activity, id: Anchors) -> Markup {
    html! {
        h2 { "Code that served calls" }
        @if !report.served.is_empty() { (picture(report, activity)) }
        div .scroll { table id=(id.of("served")) {
            thead { tr {
                th { "Server" } th { "Standing" } th { "Code" } th .number { "Calls" } th .number { "To tools" } th { "First and last" }
            } }
            tbody { @for row in report.served.iter().take(MAX_ROWS) { tr {
                td { (visible(&served::server(row))) }
                td { (standing(row)) }
                td {
                    div {
                        (visible(&served::release(report, &row.digest).unwrap_or_default()))
                        @if row.asserted { span .tag.doubtful { "asserted by the host" } }
                        @if row.partial { " " span .tag.doubtful { "partial" } }
                    }
                    code .digest { (row.digest) }
                }
                td .number { (grouped(row.calls)) }
                td .number { (grouped(row.tool_calls)) }
                td .time { (time::format(row.first)) br; (time::format(row.last)) }
            } } }
        } }
        (left_out(report.served.len(), MAX_ROWS, "verify --json"))
    }
}

/// A bar for each code and standing, from its first call to its last. The words repeat the colour, for print.
fn picture(report: &Report, activity: &Activity) -> Markup {
    /// So that a single call shows.
    const THINNEST: f64 = 0.8;
    let percent = |time| activity.place(time) * (100.0 - THINNEST);
    let (first, last) = activity.span;
    html! { figure .card.spans {
        @for row in report.served.iter().take(MAX_BARS) {
            @let label = served::release(report, &row.digest).unwrap_or_else(|| row.digest.short());
            div { b { (visible(&served::server(row))) } " " span .quiet { (visible(&label)) } }
            svg height="14" role="img" aria-label={ (time::format(row.first)) " to " (time::format(row.last)) } {
                line .axis x1="0" x2="100%" y1="7" y2="7" {}
                rect .(tone(row)) height="14" rx="2" x=(format!("{:.2}%", percent(row.first)))
                    width=(format!("{:.2}%", THINNEST + percent(row.last) - percent(row.first))) {}
            }
            div { (standing(row)) }
        }
        figcaption .ends { span { (time::format(first)) } span { (time::format(last)) } }
    } }
}

pub(super) fn decisions(report: &Report, id: Anchors) -> Markup {
    let steps = releases::steps(report);
    html! { @if report.form.shows_drift() {
        h2 id=(id.of("decisions")) { "Decisions" }
        @if steps.is_empty() {
            p .quiet { "Nobody has approved or rejected anything." }
        } @else {
            div .scroll.tall { table {
                thead { tr { th .number { "Entry" } th { "When" } th { "Server" } th { "What" } th { "Who" } th { "Why" } } }
                tbody { @for step in steps.iter().rev().take(MAX_ROWS) { tr {
                    td .number { (step.seq) }
                    td .time { (time::format(step.time)) }
                    td { (visible(&clip(step.server))) }
                    td { (visible(&step.what)) }
                    td { (visible(&step.who)) }
                    td { (visible(step.reason.unwrap_or_default())) }
                } } }
            } }
            (left_out(steps.len(), MAX_ROWS, "drift"))
        }
    } }
}

pub(super) fn grants(activity: &Activity, id: Anchors) -> Markup {
    let used = Vec::from_iter(activity.grants.iter().filter(|own| own.entries.is_some()));
    html! { @if !used.is_empty() {
        h2 id=(id.of("grants")) { "Grants in force" }
        div .scroll { table {
            thead { tr { th { "Server" } th { "Grant" } th { "Entries" } } }
            tbody { @for own in used { tr {
                td { (visible(&clip(&own.server))) }
                td { @for line in story::grant(own.grant.as_ref()) { div { (visible(&line)) } } }
                td .time { @if let Some((first, last)) = own.entries { (first) " to " (last) } }
            } } }
        } }
        @if activity.grants.len() == MAX_GRANTS {
            p .quiet { "The file may have more grants; " code { "mcp-receipt show" } " lists each session's." }
        }
    } }
}
