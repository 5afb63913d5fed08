//! The one-file report. `maud` escapes all that is spliced in, and the page's policy lets no
//! script but ours run and nothing be fetched.

mod activity;
mod fleet;
mod server;

use std::{collections::BTreeMap, io, path::Path};

use activity::Receipt;
use maud::{Markup, PreEscaped, html};
use mcp_receipt_core::{
    Hash, Report, Verdict,
    drift::{Acceptance, Served},
};
use mcp_receipt_text::visible;
use mcp_receipt_verify::releases;
use mcp_receipt_verify::{
    report_text, served, time,
    words::{clip, count},
};
use serde_json::json;

use super::{behaviour, timeline::Texts};

pub(crate) use activity::Activity;
pub(crate) use fleet::Fleet;

/// By which a file is known as an earlier report.
pub(crate) const START: &str = r#"<!DOCTYPE html><html lang="en" data-generator="mcp-receipt">"#;
const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("calls.js");
const MAX_SERVED: usize = 500;
const MAX_RELEASES: usize = 500;
const MAX_ATTEMPTS: usize = 500;

/// What a page shows of one log.
pub(crate) struct Chapter<'a> {
    pub(crate) log: &'a Path,
    pub(crate) report: &'a Report,
    pub(crate) facts: Vec<(&'static str, Vec<String>)>,
    pub(crate) activity: Activity,
    pub(crate) texts: Texts,
}

/// On a file and its archives, which come before it. The page has the latest first.
pub(crate) fn page(chapters: &[Chapter<'_>]) -> io::Result<String> {
    let gravest = chapters.iter().max_by_key(|own| own.report.verdict());
    let (Some((latest, archives)), Some(gravest)) = (chapters.split_last(), gravest) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let file = latest.file();
    let verdict = report_text::verdict(gravest.report);
    let period = latest.report.period;
    let shown = Vec::from_iter(chapters.iter().rev().filter(|own| own.is_shown()));
    let page = html! {
        header .(tone(Some(gravest.report.verdict()))) {
            p .kicker {
                "mcp-receipt report on " code { (file) }
                @if !archives.is_empty() { " and " (count(archives.len() as u64, "archive")) }
            }
            h1 { (verdict) }
            @if period.is_bounded() { p { "Calls and drift " (served::period(period)) "." } }
        }
        @if !shown.is_empty() { (figures(&shown)) }
        @for (back, chapter) in chapters.iter().rev().enumerate() {
            @if !archives.is_empty() {
                header .(tone(Some(chapter.report.verdict()))) {
                    p { code { (chapter.file()) } ": " (report_text::verdict(chapter.report)) }
                }
            }
            (chapter.sections(Anchors { back }))
        }
        @if !shown.is_empty() { (calls(&shown)?) }
    };
    Ok(document(&format!("{file}: {verdict}"), page))
}

/// Gives the parts of each chapter their own ids.
#[derive(Clone, Copy)]
struct Anchors {
    /// How many logs have come after this one.
    back: usize,
}

impl Anchors {
    fn of(self, part: &str) -> String {
        match self.back {
            0 => part.to_owned(),
            back => format!("{part}-{back}"),
        }
    }
}

impl Chapter<'_> {
    fn file(&self) -> String {
        visible(&self.log.file_name().unwrap_or_default().to_string_lossy()).into_owned()
    }

    fn is_shown(&self) -> bool {
        let problem = self.report.problem.as_ref();
        self.report.entries > 0 && problem.is_none_or(|problem| problem.seq > 0)
    }

    fn sections(&self, id: Anchors) -> Markup {
        let Self {
            report, activity, ..
        } = self;
        html! {
            dl .facts {
                @for (label, lines) in self.facts.iter().filter(|(_, lines)| !lines.is_empty()) {
                    dt { (label) }
                    dd { @for line in lines { div { (visible(line)) } } }
                }
            }
            @if self.is_shown() {
                (served_table(report, id))
                (release_steps(report, id))
                h2 id=(id.of("servers")) { "Servers" }
                (server::all(report, activity, &self.texts))
                (attempts(activity, id))
                (taint_steps(activity, id))
                (refusals(report, activity, id))
            }
        }
    }
}

fn figures(chapters: &[&Chapter<'_>]) -> Markup {
    let sum = |of: fn(&Activity) -> u64| chapters.iter().map(|own| of(&own.activity)).sum();
    // A change that awaited approval at the end of one log is in the next too.
    let mut changes = BTreeMap::new();
    for (age, chapter) in chapters.iter().enumerate() {
        for drift in &chapter.report.drift {
            let key = (&drift.server, drift.time, drift.to, drift.is_about_code());
            let (first_age, approvals) = changes.entry(key).or_insert((age, Vec::new()));
            if *first_age == age {
                approvals.push(drift.approved);
            }
        }
    }
    let approvals = Vec::from_iter(changes.into_values().flat_map(|(_, own)| own));
    let pending = approvals.iter().filter(|approved| !**approved).count();
    html! {
        nav .figures {
            a href="#calls" { b { (grouped(sum(|own| own.call_count))) } "calls" }
            a href="#refusals" { b { (grouped(sum(|own| own.refusal_count))) } "refused" }
            @if chapters.iter().all(|own| own.report.form.shows_drift()) {
                a href="#servers" { b { (approvals.len()) } "changes" }
                a href="#servers" .doubtful[pending > 0] { b { (pending) } "not approved" }
            }
        }
    }
}

fn document(title: &str, body: Markup) -> String {
    let [script, style] = [SCRIPT, STYLE].map(|source| Hash::of(source.as_bytes()).to_base64());
    let policy = format!(
        "default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; img-src data:; base-uri 'none'; form-action 'none'"
    );
    let page = html! {
        head {
            meta charset="utf-8";
            meta http-equiv="Content-Security-Policy" content=(policy);
            meta name="viewport" content="width=device-width, initial-scale=1";
            link rel="icon" href="data:,";
            title { (title) }
            style { (PreEscaped(STYLE)) }
        }
        body { main {
            (body)
            footer {
                "This page is a summary, and proves nothing by itself: run " code { "mcp-receipt verify" }
                " on what it is about. Times are UTC, by the writer's clock. No arguments or results are included."
            }
        } }
    };
    format!("{START}{}</html>\n", page.into_string())
}

/// No verdict stands for a file that can't be read.
fn tone(verdict: Option<Verdict>) -> &'static str {
    match verdict {
        Some(Verdict::Intact) => "good",
        Some(Verdict::Damaged) | None => "bad",
        _ => "doubtful",
    }
}

fn served_table(report: &Report, id: Anchors) -> Markup {
    let tone = |served: &Served| match served.standing {
        Acceptance::ApprovedBeforehand => "good",
        Acceptance::Unapproved | Acceptance::Rejected | Acceptance::UnknownCode => "bad",
        Acceptance::ApprovedAfterwards => "doubtful",
        _ => "plain",
    };
    html! {
        h2 { "Code that served calls" }
        div .scroll { table id=(id.of("served")) {
            thead { tr { th { "Server" } th { "Standing" } th { "Code" } th .number { "Calls" } th { "First and last" } } }
            tbody { @for row in report.served.iter().take(MAX_SERVED) { tr {
                td { (visible(&served::server(row))) }
                td { span .tag.(tone(row)) { (served::standing(row).to_lowercase()) } }
                td {
                    div { (visible(&served::release(report, &row.digest).unwrap_or_default())) @if row.asserted { span .tag.doubtful { "asserted by the host" } } @if row.partial { " " span .tag.doubtful { "partial" } } }
                    code .digest { (row.digest) }
                }
                td .number { (grouped(row.calls)) }
                td .time { (time::format(row.first)) br; (time::format(row.last)) }
            } } }
        } }
        (left_out(report.served.len(), MAX_SERVED, "verify --json"))
    }
}

fn release_steps(report: &Report, id: Anchors) -> Markup {
    let events = releases::decisions(report);
    html! {
        @if !events.is_empty() {
            h2 id=(id.of("decisions")) { "Decisions" }
            div .scroll.tall { table {
                thead { tr { th .number { "Entry" } th { "Server" } th { "Step" } } }
                tbody { @for (seq, name, line) in events.iter().rev().take(MAX_RELEASES) { tr {
                    td .number { (seq) }
                    td { (visible(&clip(name))) }
                    td { (visible(line)) }
                } } }
            } }
            (left_out(events.len(), MAX_RELEASES, "drift"))
        }
    }
}

fn taint_steps(activity: &Activity, id: Anchors) -> Markup {
    html! { @if !activity.taint_steps.is_empty() {
        h2 id=(id.of("taint")) { "Untrusted content" }
        div .scroll.tall { table {
            thead { tr { th .number { "Entry" } th { "Time" } th { "Server" } th { "Step" } } }
            tbody { @for Receipt { seq, time, names: [server, ..], outcome, .. } in activity.taint_steps.iter().rev() { tr {
                td .number { (seq) }
                td .time { (time::format(*time)) }
                td { (visible(server)) }
                td { (visible(outcome.as_deref().unwrap_or_default())) }
            } } }
        } }
        (left_out(activity.taint_step_count, activity::MAX_TAINT_STEPS, "show"))
    } }
}

fn refusals(report: &Report, activity: &Activity, id: Anchors) -> Markup {
    html! {
        h2 id=(id.of("refusals")) { "Refusals" }
        @if !has_all_receipts(report) {
            p .quiet { "This file doesn't have every receipt, so this page can't know all that was refused." }
        } @else if activity.refusals.is_empty() {
            p .quiet { "Nothing was refused." }
        }
        @if !activity.refusals.is_empty() {
            div .scroll.tall { table {
                thead { tr { th .number { "Entry" } th { "Time" } th { "Server" } th { "Request" } th { "Reason" } } }
                tbody { @for Receipt { seq, time, names: [server, method, name], outcome, .. } in activity.refusals.iter().rev() { tr {
                    td .number { (seq) }
                    td .time { (time::format(*time)) }
                    td { (visible(server)) }
                    td { (visible(if name.is_empty() { method } else { name })) }
                    td { (visible(outcome.as_deref().unwrap_or_default())) }
                } } }
            } }
            (left_out(activity.refusal_count as usize, activity::MAX_REFUSALS, "show --outcome refused"))
        }
    }
}

fn has_all_receipts(report: &Report) -> bool {
    report.form.shows_drift() && report.problem.is_none() && report.gaps.is_empty()
}

fn attempts(activity: &Activity, id: Anchors) -> Markup {
    let mut all = Vec::from_iter(&activity.attempts.list);
    all.sort_by_key(|attempt| (!attempt.seen.secret, !attempt.seen.refused, attempt.seq));
    html! { @if !all.is_empty() {
        h2 id=(id.of("attempts")) { "What servers tried" }
        div .scroll { table id=(id.of("tried")) {
            thead { tr { th .number { "Entry" } th { "Server" } th { "Attempt" } th { "When" } } }
            tbody { @for attempt in all.iter().take(MAX_ATTEMPTS) { tr {
                td .number { (attempt.seq) }
                td { (visible(&clip(attempt.server.as_deref().unwrap_or_default()))) }
                td { @if attempt.seen.secret { span .tag.bad { "secret" } " " } (visible(&behaviour::attempt(&attempt.seen))) }
                td { (visible(&attempt.when())) }
            } } }
        } }
        (left_out(activity.attempts.count, MAX_ATTEMPTS, "show"))
    } }
}

/// One row of the table that `calls.js` fills.
fn call_row(call: &Receipt, archive: Option<&str>) -> serde_json::Value {
    let entry = match archive {
        Some(file) => json!(format!("{} in {file}", call.seq)),
        None => json!(call.seq),
    };
    let [server, method, name] = call.names.each_ref().map(|name| visible(name));
    let outcome = visible(call.outcome.as_deref().unwrap_or("no result"));
    let took = call
        .took
        .map(|micros| format!("{:.1} ms", micros as f64 / 1000.0));
    let code = call.digest.as_ref().map(Hash::short);
    json!([
        entry,
        time::format(call.time),
        server,
        method,
        name,
        outcome,
        took,
        code
    ])
}

/// The chapters come latest first.
fn calls(chapters: &[&Chapter<'_>]) -> io::Result<Markup> {
    let mut listed = Vec::new();
    for (back, chapter) in chapters.iter().enumerate() {
        let archive = (back > 0).then(|| chapter.file());
        let latest = chapter.activity.calls.iter().rev();
        let fitting = latest.take(activity::MAX_CALLS - listed.len());
        listed.extend(fitting.map(|call| call_row(call, archive.as_deref())));
    }
    let all: u64 = chapters.iter().map(|own| own.activity.call_count).sum();
    let rows = serde_json::to_string(&listed)?;
    Ok(html! {
        h2 #calls { "Calls" }
        @if all > listed.len() as u64 {
            p .quiet {
                "These are the latest " (grouped(listed.len() as u64)) " of " (grouped(all))
                "; the figures above count all. For others, make a report with " code { "--since" } " and " code { "--until" } "."
            }
        }
        div .search {
            input #query type="search" aria-label="Search calls" placeholder="Search by server, tool, outcome, date or code";
            span #found role="status" {}
        }
        noscript { p { "Listing the calls needs JavaScript." } }
        div .scroll { table {
            thead { tr {
                th .number { "Entry" } th { "Time" } th { "Server" } th { "Method" } th { "Tool" }
                th { "Outcome" } th .number { "Took" } th { "Code" }
            } }
            tbody #rows {}
        } }
        button #more hidden { "Show more" }
        // Without a `<`, nothing in it can end the element.
        script #data type="application/json" { (PreEscaped(rows.replace('<', "\\u003c"))) }
        script { (PreEscaped(SCRIPT)) }
    })
}

fn left_out(all: usize, shown: usize, command: &str) -> Markup {
    html! { @if all > shown {
        p .quiet { (count((all - shown) as u64, "other")) " not shown; see " code { "mcp-receipt " (command) } "." }
    } }
}

/// Such as "1,000,000".
fn grouped(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", grouped(number / 1000), number % 1000)
    }
}
