//! The plain report of `verify`: one screen, for someone who has not read the specification.

use std::path::Path;

use mcp_receipt_core::{
    Fault, Form, Held, Objection, Predecessor, Report, Status, Together, Verdict, Witnessed,
    drift::Server,
};
use mcp_receipt_text::{shell_word, visible};

use crate::{
    doubts, exceptions, finding, releases, served,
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
        None if report.strict => "intact, and all was approved beforehand",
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
        Some(Objection::Exception) => "intact, but with EXCEPTIONS",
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
        sections.extend([
            code,
            ("Decided", releases::latest(report)),
            ("Drift", drift(log, report)),
            ("Note", exceptions::notes(report)),
            ("Strict", exceptions::strict(report)),
        ]);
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
            ("Together", Vec::from_iter(report.together.map(together))),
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

fn together(together: Together) -> String {
    let gaps = match together.gaps {
        0 => "no gap".to_owned(),
        gaps => format!("{}, named under Gaps", count(gaps, "GAP").replace('s', "S")),
    };
    format!(
        "{} files of one history: entries {} to {}, {} to {}, with {gaps}",
        together.files,
        together.first,
        together.last,
        time::format(together.since),
        time::format(together.until)
    )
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
    let mut lines = vec![seen];
    if !complete {
        lines.push("it does NOT vouch for what came after that".to_owned());
    }
    lines
}

fn checked(report: &Report, asked: Asked) -> Vec<String> {
    let mut lines = scope(report, asked);
    if report.form == Form::Log {
        lines.extend(purposes(report));
    }
    if let Some((first, last)) = report.times {
        lines.push(format!(
            "{} to {}, by the writer's clock",
            time::format(first),
            time::format(last)
        ));
    }
    if report.count("unknown") > 0 {
        lines.push(format!(
            "{} of kinds that this release doesn't know",
            count(report.count("unknown"), "entry")
        ));
    }
    lines.extend(doubts::warnings(report));
    lines
}

/// Which entries were checked, and against what.
fn scope(report: &Report, asked: Asked) -> Vec<String> {
    match report.form {
        Form::Log => {
            let signatures = if asked.every_signature {
                "every signature"
            } else {
                "the signatures that vouch for all"
            };
            let chain = format!(
                "{}: their chain, {} and {signatures}",
                count(report.entries, "entry"),
                count(report.count("checkpoint"), "checkpoint")
            );
            vec![chain, receipts(report)]
        }
        Form::Range { whole_context, .. } => {
            let context = if whole_context {
                "and all the earlier entries that are needed to read them"
            } else {
                "it can't show that no earlier entry is missing, so a baseline may be a change"
            };
            vec![
                format!("{}, against a signed checkpoint", extent(report)),
                context.to_owned(),
            ]
        }
        _ => vec![
            format!("{}, against a checkpoint", extent(report)),
            "it says nothing of the entries that are left out".to_owned(),
        ],
    }
}

/// Such as "12 calls in 2 sessions, 1 refused".
fn receipts(report: &Report) -> String {
    let calls = report.count("call");
    let mut text = format!(
        "{} in {}",
        count(calls, "call"),
        count(report.count("session"), "session")
    );
    let unanswered = calls.saturating_sub(report.count("result"));
    let oddities = [
        (report.count("refusal"), "refused"),
        (report.lost, "lost"),
        (unanswered, "with no result"),
    ];
    for (number, what) in oddities {
        if number > 0 {
            text += &format!(", {number} {what}");
        }
    }
    text
}

/// What the calls were for.
fn purposes(report: &Report) -> Option<String> {
    let calls = report.count("call");
    let mut text = format!(
        "{} of the calls went to tools, and {} were handshakes and listings",
        report.tool_calls, report.housekeeping
    );
    let others = calls - report.tool_calls - report.housekeeping;
    if others > 0 {
        text += &format!("; {others} were for other things");
    }
    (calls > 0).then_some(text)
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
    match (report.trusted, asked.has_signers) {
        (true, false) => lines.push(format!("trusted by this home folder{rotations}")),
        (true, true) => lines.push(format!("trusted as given with --signer{rotations}")),
        (false, _) if report.rotated_to.is_some() => lines.extend([
            "not trusted by itself, but another of these files shows that it was later rotated"
                .to_owned(),
            format!(
                "to a key that you trust. Name the same files, and add --signer {}",
                shell_word(&key)
            ),
        ]),
        (false, true) if report.form != Form::Log => lines.extend([
            "not one of the keys given with --signer. If the owner has rotated the key since"
                .to_owned(),
            "making this, name a later bundle too, or ask for the earlier key.".to_owned(),
        ]),
        (false, true) => lines.push("not one of the keys given with --signer".to_owned()),
        (false, false) if asked.has_retired_key && report.form != Form::Log => lines.extend([
            "not trusted: this home has since rotated that key away. If you know this file to be"
                .to_owned(),
            format!("from before that, pass --signer {}", shell_word(&key)),
        ]),
        (false, false) if asked.has_retired_key => lines.extend([
            "not trusted: this home has retired that key, and the log doesn't end at a".to_owned(),
            "checkpoint that it remembers. It is an old copy, or the key was stolen.".to_owned(),
        ]),
        (false, false) => lines.extend([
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
        Some(held) => anchored_end(report, held),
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

/// How far a held checkpoint rules out a cut.
fn anchored_end(report: &Report, held: &Held) -> Vec<String> {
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
    if later > 0 {
        lines.push(format!(
            "no held checkpoint covers the last {}",
            count(later, "entry")
        ));
    }
    lines
}

fn history(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(note) = &report.follows {
        let confirmation = match report.predecessor {
            Predecessor::Missing => "which is MISSING here: earlier calls are not checked",
            Predecessor::Confirmed => "which was checked too, and agrees",
            _ => "but the file given for it does NOT confirm that",
        };
        lines.push(format!(
            "succeeds the log {} ({}), {confirmation}",
            note.origin(),
            count(note.size(), "entry")
        ));
    }
    if let Some(origin) = &report.successor {
        lines.push(format!(
            "was archived, and goes on in the log {}, which has all later calls and decisions",
            clip(origin)
        ));
    }
    let recoveries = report.count("recovery");
    if recoveries > 0 {
        lines.push(format!(
            "{} set bytes aside (see `show`)",
            count(recoveries, "recovery")
        ));
    }
    lines
}

/// Each server's current code, those with a caveat first.
fn servers(report: &Report) -> Vec<String> {
    let mut described: Vec<(bool, String)> = Vec::new();
    for (name, server) in report.servers.servers() {
        let caveat = caveat(server);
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
    let mut lines: Vec<String> = described
        .into_iter()
        .map(|(_, line)| line)
        .take(MAX_SERVERS)
        .collect();
    if left_out > 0 {
        lines.push(format!("and {left_out} more"));
    }
    lines
}

/// Why the server's current digest may not stand for all of its code.
fn caveat(server: &Server) -> Option<String> {
    if let Some(code) = server.codes.get(&server.current) {
        if let Some(why) = code.partial.first() {
            return Some(format!(", partial: {}", clip(why)));
        }
        if code.asserted {
            return Some(", asserted by the host".to_owned());
        }
    }
    let excluded = &server.circumstances()?.exclude;
    if excluded.is_empty() {
        return None;
    }
    Some(format!(", without {}", clip(&excluded.join(" "))))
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
