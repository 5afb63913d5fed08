//! The one-file report. `maud` escapes all that is spliced in, and the page's policy lets no
//! script but ours run and nothing be fetched.

mod activity;
mod approvals;
mod question;
mod server;

use std::{collections::BTreeMap, io, path::Path};

use activity::{Activity, Receipt};
use maud::{Markup, PreEscaped, html};
use mcp_receipt_core::{Hash, Report, Verdict, VerifiedEntry};
use mcp_receipt_text::{Rows, visible};
use mcp_receipt_verify::{
    report_text::{self, Asked},
    time,
    words::{clip, count},
};
pub use question::{Fingerprint, Question};
use serde_json::json;

use crate::{Texts, behaviour, taint};

/// By which a file is known as an earlier report.
pub const START: &str = r#"<!DOCTYPE html><html lang="en" data-generator="mcp-receipt">"#;
const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = concat!(include_str!("paper.js"), "animate();\n");
const MAX_ATTEMPTS: usize = 500;

/// What a page shows of one file.
pub struct Chapter<'a> {
    pub log: &'a Path,
    pub report: &'a Report,
    pub fingerprint: Option<Fingerprint>,
    asked: Asked,
    rows: Rows,
    activity: Activity,
    texts: Texts,
}

/// On files of one history, oldest first. The page has the latest first.
pub fn page(question: &Question, chapters: &[Chapter<'_>]) -> io::Result<String> {
    let gravest = chapters.iter().max_by_key(|own| own.report.verdict());
    let (Some((latest, archives)), Some(gravest)) = (chapters.split_last(), gravest) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let file = latest.file();
    let verdict = report_text::verdict(gravest.report);
    let has_only_archives = archives.iter().all(|own| own.report.successor.is_some());
    let others = if has_only_archives {
        "archive"
    } else {
        "other file"
    };
    let shown = Vec::from_iter(chapters.iter().rev().filter(|own| own.is_shown()));
    let page = html! {
        header .(tone(Some(gravest.report.verdict()))) {
            p .kicker {
                "mcp-receipt report on " code { (file) }
                @if !archives.is_empty() { " and " (count(archives.len() as u64, others)) }
            }
            h1 { (verdict) }
            p #question { (question.in_words()) }
        }
        dl .facts {
            dt { "Verifier" }
            dd { "mcp-receipt " (env!("CARGO_PKG_VERSION")) ", exit code " (gravest.report.verdict().exit_code()) }
            dt { "To repeat" }
            dd { code #command { (visible(&question.command(chapters))) } }
        }
        @if !shown.is_empty() { (figures(&shown)) }
        @for (back, chapter) in chapters.iter().rev().enumerate() {
            @if !archives.is_empty() {
                header .earlier[back > 0] .(tone(Some(chapter.report.verdict()))) {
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

impl<'a> Chapter<'a> {
    /// Then [`add`](Self::add) each entry that the report stands behind.
    pub fn new(log: &'a Path, report: &'a Report, asked: Asked) -> Self {
        Self {
            log,
            report,
            fingerprint: None,
            asked,
            rows: Rows::default(),
            activity: Activity::new(report),
            texts: Texts::wanted_by(report),
        }
    }

    pub fn add(&mut self, entry: &VerifiedEntry<'_>) {
        self.activity.add(&self.rows.next(entry));
        self.texts.add(entry);
    }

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
        let mut facts = report_text::facts(report, self.asked);
        facts.extend(taint::summary(report));
        html! {
            dl .facts {
                (question::input(self))
                @for (label, lines) in facts.iter().filter(|(_, lines)| !lines.is_empty()) {
                    dt { (label) }
                    dd { @for line in lines { div { (visible(line)) } } }
                }
            }
            @if self.is_shown() {
                (approvals::exceptions(report, id))
                (approvals::code(report, activity, id))
                (approvals::decisions(report, id))
                (approvals::grants(activity, id))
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
    let tool_calls = chapters
        .iter()
        .flat_map(|own| &own.report.served)
        .map(|row| row.tool_calls)
        .sum();
    let exceptions = chapters.iter().flat_map(|own| &own.report.exceptions);
    let exceptions = exceptions.filter(|own| own.ground.is_objection()).count();
    html! {
        nav .figures {
            a href="#calls" { b { (grouped(sum(|own| own.call_count))) } "calls" }
            a href="#calls" { b { (grouped(tool_calls)) } "of them to tools" }
            a href="#refusals" { b { (grouped(sum(|own| own.refusal_count))) } "refused" }
            @if chapters.iter().all(|own| own.report.form.shows_drift()) {
                a href="#servers" { b { (approvals.len()) } "changes" }
                a href="#servers" .doubtful[pending > 0] { b { (pending) } "not approved" }
                a href="#exceptions" .doubtful[exceptions > 0] { b { (exceptions) } "exceptions" }
            }
        }
        @if chapters.iter().any(|own| own.report.together.is_some()) {
            p .quiet { "Where the files overlap, a call is counted and listed for each." }
        }
    }
}

pub fn document(title: &str, body: Markup) -> String {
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
pub fn tone(verdict: Option<Verdict>) -> &'static str {
    match verdict {
        Some(Verdict::Intact) => "good",
        Some(Verdict::Damaged) | None => "bad",
        _ => "doubtful",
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

/// One row of the table that `paper.js` fills.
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
        p .quiet.printed { "On paper this lists only the calls that were on the screen." }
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

pub fn left_out(all: usize, shown: usize, command: &str) -> Markup {
    html! { @if all > shown {
        p .quiet { (count((all - shown) as u64, "other")) " not shown; see " code { "mcp-receipt " (command) } "." }
    } }
}

/// Such as "1,000,000".
pub fn grouped(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", grouped(number / 1000), number % 1000)
    }
}
