//! The plain report of `verify`: one screen, for someone who has not read the specification.

use std::path::Path;

use mcp_receipt_core::{Fault, Held, Report, Status, Verdict};
use mcp_receipt_host::{
    Home, VerifyOptions,
    text::{shell_word, visible},
};

use super::{clip, count, finding};
use crate::{
    output::{BAD, DOUBTFUL, GOOD},
    time,
};

const MAX_SERVERS: usize = 4;
const MAX_FINDINGS: usize = 3;

pub(super) fn headline(log: &Path, report: &Report) -> String {
    let is_wrong_signer =
        report.problem.as_ref().is_some_and(|problem| problem.fault == Fault::WrongSigner);
    let (style, headline) = match report.verdict() {
        Verdict::Intact => (GOOD, "intact"),
        Verdict::Unfinished => (DOUBTFUL, "intact up to an unfinished tail"),
        Verdict::Drifted => (DOUBTFUL, "intact, with drift that nobody approved"),
        Verdict::Untrusted => (DOUBTFUL, "consistent in itself, but NOT TRUSTED"),
        Verdict::Damaged if is_wrong_signer => (BAD, "SIGNED BY ANOTHER KEY"),
        Verdict::Damaged => (BAD, "DAMAGED"),
    };
    format!("{}: {style}{headline}{style:#}\n", visible(&log.to_string_lossy()))
}

pub(crate) fn of(log: &Path, report: &Report, options: &VerifyOptions, home: &Home) -> String {
    let mut sections = vec![("Problem", problem(report))];
    if report.entries > 0 {
        sections.extend([
            ("Checked", checked(report, options)),
            ("Signer", signer(report, options, home)),
            ("End", end(report)),
            ("History", history(report)),
            ("Servers", servers(report)),
            ("Drift", drift(log, report)),
        ]);
    }
    headline(log, report) + &super::sections(&sections)
}

fn problem(report: &Report) -> Vec<String> {
    let Some(problem) = &report.problem else { return Vec::new() };
    let extent = match problem.fault {
        _ if problem.seq == 0 => "No entry can be relied on.",
        Fault::Cut { .. } => "What follows describes the entries that are left.",
        _ => "Nothing from there on can be relied on; what follows describes the entries before.",
    };
    vec![problem.to_string(), extent.to_owned()]
}

fn checked(report: &Report, options: &VerifyOptions) -> Vec<String> {
    let signatures = if options.every_signature {
        "every signature"
    } else {
        "the signatures that vouch for all"
    };
    let calls = report.count("call");
    let mut receipts =
        vec![format!("{} in {}", count(calls, "call"), count(report.count("session"), "session"))];
    let oddities = [
        (report.count("refusal"), "refused"),
        (report.lost, "lost"),
        (calls.saturating_sub(report.count("result")), "with no result"),
    ];
    receipts.extend(
        oddities
            .iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, what)| format!("{number} {what}")),
    );
    let mut lines = vec![
        format!(
            "{}: their chain, {} and {signatures}",
            count(report.entries, "entry"),
            count(report.count("checkpoint"), "checkpoint")
        ),
        receipts.join(", "),
    ];
    lines.extend(report.times.map(|(first, last)| {
        format!("{} to {}, by the writer's clock", time::format(first), time::format(last))
    }));
    if report.count("unknown") > 0 {
        lines.push(format!(
            "{} of kinds that this release doesn't know",
            count(report.count("unknown"), "entry")
        ));
    }
    lines.extend(report.warnings.first().map(|first| {
        format!(
            "{}, the first at entry {}: {}",
            count(report.warning_count, "warning"),
            first.seq,
            first.reason
        )
    }));
    lines
}

fn signer(report: &Report, options: &VerifyOptions, home: &Home) -> Vec<String> {
    let Some(key) = report.keys.last().map(ToString::to_string) else { return Vec::new() };
    let rotations = match report.keys.len() as u64 - 1 {
        0 => String::new(),
        rotations => format!(", by way of {}", count(rotations, "key rotation")),
    };
    let mut lines = vec![key.clone()];
    match (report.trusted, options.signers.is_empty()) {
        (true, true) => lines.push(format!("trusted by this home folder{rotations}")),
        (true, false) => lines.push(format!("trusted as given with --signer{rotations}")),
        (false, false) => lines.push("not one of the keys given with --signer".to_owned()),
        (false, true) if report.keys.iter().any(|key| home.has_retired(key)) => lines.extend([
            "not trusted: this home has retired that key, and the log doesn't end at a".to_owned(),
            "checkpoint that it remembers. It is an old copy, or the key was stolen.".to_owned(),
        ]),
        (false, true) => lines.extend([
            "not trusted: anyone can make a key and sign a log. If the log's owner".to_owned(),
            "confirms this key by another route, pass it with --signer, or run".to_owned(),
            format!(
                "mcp-receipt key trust {}{}",
                if key.starts_with('-') { "-- " } else { "" },
                shell_word(&key)
            ),
        ]),
    }
    lines
}

fn end(report: &Report) -> Vec<String> {
    let mut lines =
        match &report.anchor {
            None if report.status == Status::Damaged => Vec::new(),
            None => vec![
                "a cut at the end can't be ruled out: no checkpoint is held (see --checkpoint)"
                    .to_owned(),
            ],
            Some(held) => {
                let size = held.checkpoint().size();
                let source =
                    if matches!(held, Held::Remembered(_)) { "remembered here" } else { "given" };
                let mut lines = vec![format!(
                    "a cut is ruled out for the first {}, by the checkpoint {source}",
                    count(size, "entry")
                )];
                // The entry at `size` is the checkpoint itself.
                let later = report.entries.saturating_sub(size + 1);
                lines.extend((later > 0).then(|| {
                    format!("no held checkpoint covers the last {}", count(later, "entry"))
                }));
                lines
            }
        };
    if report.unfinished_bytes > 0 {
        lines.push(format!(
            "entry {} is unfinished ({}), as after a crash; the next writer moves it aside",
            report.entries,
            count(report.unfinished_bytes, "byte")
        ));
    }
    lines
}

fn history(report: &Report) -> Vec<String> {
    let follows = report.follows.iter().map(|note| {
        format!(
            "succeeds the log {} ({}), which is not checked here",
            note.origin(),
            count(note.size(), "entry")
        )
    });
    let recoveries = Some(report.count("recovery")).filter(|&number| number > 0);
    follows
        .chain(
            recoveries.map(|number| {
                format!("{} set bytes aside (see `show`)", count(number, "recovery"))
            }),
        )
        .collect()
}

fn servers(report: &Report) -> Vec<String> {
    let mut described: Vec<(bool, String)> = Vec::new();
    for (name, server) in report.servers.servers() {
        let gap = server.codes.get(&server.current).and_then(|code| code.partial.first());
        let partial = gap.map(|why| format!(", partial: {}", clip(why)));
        let excluded = server.circumstances().filter(|started| !started.exclude.is_empty());
        let caveat = partial
            .or(excluded.map(|started| format!(", without {}", clip(&started.exclude.join(" ")))));
        described.push((
            caveat.is_none(),
            format!(
                "{}: code {}{}",
                clip(name),
                server.current.short(),
                caveat.unwrap_or_default()
            ),
        ));
    }
    described.sort();
    let left_out = described.len().saturating_sub(MAX_SERVERS);
    let shown = described.into_iter().map(|(_, line)| line).take(MAX_SERVERS);
    shown.chain((left_out > 0).then(|| format!("and {left_out} more"))).collect()
}

fn drift(log: &Path, report: &Report) -> Vec<String> {
    let mut findings: Vec<_> = report.drift.iter().collect();
    findings.sort_by_key(|drift| drift.gravity());
    let mut lines = Vec::new();
    for drift in findings.iter().take(MAX_FINDINGS) {
        let silent = if drift.silent && !finding::is_unheard(drift) { ", silently" } else { "" };
        lines.push(format!("{}{silent}; {}", finding::change(drift), finding::approval(drift)));
        lines.push(format!("  {}", finding::gist(drift)));
    }
    let details = format!("see `mcp-receipt drift {}`", shell_word(&log.to_string_lossy()));
    lines.push(match findings.len() {
        0 => "none".to_owned(),
        1..=MAX_FINDINGS => details,
        all => format!("and {} more: {details}", all - MAX_FINDINGS),
    });
    lines
}
