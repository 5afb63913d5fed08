//! The plain report of `verify`: one screen, for someone who has not read the specification.

use std::path::Path;

use mcp_receipt_core::{
    Fault, Form, Held, Objection, Predecessor, Report, Status, Verdict, Witnessed,
};
use mcp_receipt_text::{shell_word, visible};

use crate::{
    doubts, finding, served,
    style::{BAD, DOUBTFUL, GOOD},
    time,
    words::{self, clip, count},
};

const MAX_SERVERS: usize = 4;
const MAX_FINDINGS: usize = 3;

/// How a report came about, as far as its words depend on that.
#[derive(Clone, Copy, Debug, Default)]
pub struct Asked {
    /// Keys were given with `--signer`.
    pub has_signers: bool,
    /// Digests were given with `--expect`.
    pub has_expected: bool,
    /// Every entry's signature was checked.
    pub every_signature: bool,
    /// One of the log's keys was once the home folder's own.
    pub has_retired_key: bool,
}

/// The verdict in a few words.
pub fn verdict(report: &Report) -> String {
    let verdict = match report.objections().first() {
        None => "intact",
        Some(Objection::Damaged) => match report.problem.as_ref().map(|problem| &problem.fault) {
            Some(Fault::NoGenesis) if report.form == Form::Log => {
                "NOT A LOG, or one that has lost its start"
            }
            Some(Fault::WrongSigner) => "SIGNED BY ANOTHER KEY",
            Some(Fault::NotCosigned { .. }) => "NOT COSIGNED",
            Some(Fault::Unmet { .. }) => "DOES NOT REACH THE HELD CHECKPOINT",
            _ => "DAMAGED",
        },
        Some(Objection::Untrusted) => "consistent in itself, but NOT TRUSTED",
        Some(Objection::UnexpectedCode) => "intact, but code that was NOT EXPECTED served calls",
        Some(Objection::UnapprovedChange) => "intact, with drift that nobody approved",
        Some(Objection::UnaccountedEntry) => "intact, but with entries that CAN'T BE ACCOUNTED FOR",
        Some(Objection::RefutedTime) => "intact, but a witness REFUTES ITS TIMES",
        Some(Objection::Uncovered) => "intact, but it DOES NOT COVER all that was asked about",
        Some(Objection::UnfinishedTail) => "intact up to an unfinished tail",
        Some(_) => "NOT CLEARED",
    };
    let part = match report.form {
        _ if report.problem.is_some() => "",
        Form::Log => "",
        Form::Range { .. } => " (a range of a log)",
        Form::Proof => " (one entry of a log)",
        _ => " (a selection from a log)",
    };
    format!("{verdict}{part}")
}

/// The file's name and its verdict, ready to print.
pub fn headline(log: &Path, report: &Report) -> String {
    let style = match report.verdict() {
        Verdict::Intact => GOOD,
        Verdict::Damaged => BAD,
        _ => DOUBTFUL,
    };
    format!(
        "{}: {style}{}{style:#}\n",
        visible(&log.to_string_lossy()),
        verdict(report)
    )
}

/// The whole report, ready to print.
pub fn of(log: &Path, report: &Report, asked: Asked) -> String {
    let mut sections = facts(report, asked);
    if report.entries > 0 {
        let is_asked = report.period.is_bounded() || asked.has_expected || report.form != Form::Log;
        let code = if is_asked {
            ("Served", served::table(report))
        } else {
            ("Servers", servers(report))
        };
        sections.extend([code, ("Drift", drift(log, report))]);
    }
    headline(log, report) + &words::sections(&sections)
}

/// What the verdict rests on. The lines still hold untrusted text.
pub fn facts(report: &Report, asked: Asked) -> Vec<(&'static str, Vec<String>)> {
    let mut sections = vec![("Problem", problem(report))];
    if report.entries > 0 {
        sections.extend([
            ("Checked", checked(report, asked)),
            ("Signer", signer(report, asked)),
            ("Doubts", doubts::entries(report)),
            ("Gaps", doubts::gaps(report)),
            ("End", end(report)),
            (
                "Witness",
                report.witnessed.iter().flat_map(witnessed).collect(),
            ),
            ("History", history(report)),
        ]);
    }
    sections
}

/// How much of its log a bundle or proof holds.
pub fn extent(report: &Report) -> String {
    match report.form {
        Form::Range { first, last, .. } => {
            format!("every entry from {first} to {last} of {}", report.size)
        }
        Form::Proof => format!("one entry of {}", report.size),
        _ => format!(
            "a selection of {} from {}",
            count(report.entries, "entry"),
            report.size
        ),
    }
}

fn problem(report: &Report) -> Vec<String> {
    let Some(problem) = &report.problem else {
        return Vec::new();
    };
    let extent = match problem.fault {
        Fault::NoGenesis if report.form == Form::Log => {
            return vec![
                problem.fault.to_string(),
                "Name a log, a bundle or a proof.".to_owned(),
            ];
        }
        Fault::NotCosigned { .. } => return vec![problem.fault.to_string()],
        _ if problem.seq == 0 || report.form != Form::Log => "No entry can be relied on.",
        Fault::Cut { .. } => "What follows describes the entries that are left.",
        _ => "Nothing from there on can be relied on; what follows describes the entries before.",
    };
    vec![problem.to_string(), extent.to_owned()]
}

fn witnessed(witnessed: &Witnessed) -> Vec<String> {
    let Witnessed {
        key,
        size,
        time,
        complete,
        ..
    } = witnessed;
    let seen = format!(
        "{} saw the first {} by {}",
        clip(key.name()),
        count(*size, "entry"),
        time::format(*time)
    );
    [seen]
        .into_iter()
        .chain((!complete).then(|| "it does NOT vouch for what came after that".to_owned()))
        .collect()
}

fn checked(report: &Report, asked: Asked) -> Vec<String> {
    let signatures = if asked.every_signature {
        "every signature"
    } else {
        "the signatures that vouch for all"
    };
    let calls = report.count("call");
    let mut receipts = vec![format!(
        "{} in {}",
        count(calls, "call"),
        count(report.count("session"), "session")
    )];
    let oddities = [
        (report.count("refusal"), "refused"),
        (report.lost, "lost"),
        (
            calls.saturating_sub(report.count("result")),
            "with no result",
        ),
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
    match report.form {
        Form::Log => {}
        Form::Range { whole_context, .. } => {
            lines[0] = format!("{}, against a signed checkpoint", extent(report));
            lines[1] = match whole_context {
                true => "and all the earlier entries that are needed to read them",
                false => {
                    "it can't show that no earlier entry is missing, so a baseline may be a change"
                }
            }
            .to_owned();
        }
        _ => lines[..2].clone_from_slice(&[
            format!("{}, against a checkpoint", extent(report)),
            "it says nothing of the entries that are left out".to_owned(),
        ]),
    }
    lines.extend(report.times.map(|(first, last)| {
        format!(
            "{} to {}, by the writer's clock",
            time::format(first),
            time::format(last)
        )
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

fn signer(report: &Report, asked: Asked) -> Vec<String> {
    let Some(key) = report.keys.last().map(ToString::to_string) else {
        return vec![
            "no trusted key signed it, and a proof names none; give the log's key with --signer"
                .to_owned(),
        ];
    };
    let rotations = match report.keys.len() as u64 - 1 {
        0 => String::new(),
        rotations => format!(", by way of {}", count(rotations, "key rotation")),
    };
    let mut lines = vec![key.clone()];
    match (report.trusted, !asked.has_signers) {
        (true, true) => lines.push(format!("trusted by this home folder{rotations}")),
        (true, false) => lines.push(format!("trusted as given with --signer{rotations}")),
        (false, false) => lines.push("not one of the keys given with --signer".to_owned()),
        (false, true) if asked.has_retired_key => lines.extend([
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
    let mut lines = match &report.anchor {
        None if report.status == Status::Damaged || !report.form.shows_drift() => Vec::new(),
        None if !report.witnessed.is_empty() => {
            vec!["a cut below a later cosignature shows only with the witness's own latest checkpoint".to_owned()]
        }
        None => vec![
            "a cut at the end can't be ruled out: no checkpoint is held (see --checkpoint)"
                .to_owned(),
        ],
        Some(held) => {
            let size = held.checkpoint().size();
            let source = if matches!(held, Held::Remembered(_)) {
                "remembered here"
            } else {
                "given"
            };
            let mut lines = vec![format!(
                "a cut is ruled out for the first {}, by the checkpoint {source}",
                count(size, "entry")
            )];
            // The entry at `size` is the checkpoint itself.
            let later = report.size.saturating_sub(size + 1);
            lines.extend((later > 0).then(|| {
                format!(
                    "no held checkpoint covers the last {}",
                    count(later, "entry")
                )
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
            "succeeds the log {} ({}), {}",
            note.origin(),
            count(note.size(), "entry"),
            match report.predecessor {
                Predecessor::Missing => "which is MISSING here: earlier calls are not checked",
                Predecessor::Confirmed => "which was checked too, and agrees",
                _ => "but the file given for it does NOT confirm that",
            }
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
        let code = server.codes.get(&server.current);
        let partial = code
            .and_then(|code| code.partial.first())
            .map(|why| format!(", partial: {}", clip(why)));
        let partial = partial.or(code
            .filter(|code| code.asserted)
            .map(|_| ", asserted by the host".to_owned()));
        let excluded = server
            .circumstances()
            .filter(|started| !started.exclude.is_empty());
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
    let shown = described
        .into_iter()
        .map(|(_, line)| line)
        .take(MAX_SERVERS);
    shown
        .chain((left_out > 0).then(|| format!("and {left_out} more")))
        .collect()
}

fn drift(log: &Path, report: &Report) -> Vec<String> {
    let mut findings: Vec<_> = report.drift.iter().collect();
    findings.sort_by_key(|drift| drift.gravity());
    let mut lines = Vec::new();
    for drift in findings.iter().take(MAX_FINDINGS) {
        let silent = if drift.silent && !finding::is_unheard(drift) {
            ", silently"
        } else {
            ""
        };
        lines.push(format!(
            "{}{silent}; {}",
            finding::change(drift),
            finding::approval(drift)
        ));
        lines.push(format!("  {}", finding::gist(drift)));
    }
    let details = format!(
        "see `mcp-receipt drift {}`",
        shell_word(&log.to_string_lossy())
    );
    lines.push(match findings.len() {
        0 if !report.form.shows_drift() => "not evaluated".to_owned(),
        0 if report.objections().contains(&Objection::Uncovered) => {
            "none in what it covers".to_owned()
        }
        0 if !report.unaccounted.is_empty() => {
            "none in the entries that can be accounted for".to_owned()
        }
        0 => "none".to_owned(),
        1..=MAX_FINDINGS => details,
        all => format!("and {} more: {details}", all - MAX_FINDINGS),
    });
    lines
}
