//! Why something may have run that an inventory doesn't show.

use mcp_receipt_core::{Form, Gap, Manifest, PartKind, Predecessor, Report, Status};
use mcp_receipt_verify::{doubts, words::clip};
use serde::Serialize;

use super::run::Run;

/// Its text is untrusted. Programs rely on these fields.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Doubt {
    pub(crate) kind: DoubtKind,
    pub(crate) file: Option<String>,
    pub(crate) server: Option<String>,
    pub(crate) reason: String,
}

/// The gravest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum DoubtKind {
    /// A log, or a place with logs.
    Unreadable,
    /// Or missing, though a checkpoint of it is held.
    Damaged,
    Untrusted,
    /// Entries that bear on the question are not at hand, or can't be used.
    Uncovered,
    UnreadableAdvisory,
    UndecidedAdvisory,
    /// Code ran whose packages are not all known.
    UnknownCode,
    /// It says what the answer is about, and doesn't weaken it.
    Note,
}

impl Doubt {
    pub(crate) fn new(kind: DoubtKind, reason: impl ToString) -> Self {
        Self {
            kind,
            file: None,
            server: None,
            reason: reason.to_string(),
        }
    }

    pub(crate) fn in_file(self, file: &str) -> Self {
        Self {
            file: Some(file.to_owned()),
            ..self
        }
    }
}

pub(super) fn of_log(file: &str, report: &Report) -> Vec<Doubt> {
    let mut uncovered = doubts::entries(report);
    // Without a gap, an early end is that of a log in use, or of one that another file continues.
    // Nothing was recorded before a first log began.
    let is_before_any =
        |gap: &Gap| matches!(gap, Gap::BeforeLog { .. }) && report.follows.is_none();
    if !report.gaps.iter().all(is_before_any) {
        uncovered.extend(doubts::gaps(report));
    }
    let uncovered = uncovered
        .iter()
        .map(|reason| Doubt::new(DoubtKind::Uncovered, reason));
    let others = [soundness(report), extent(report), predecessor(report)];
    let all = others.into_iter().flatten().chain(uncovered);
    all.map(|doubt| doubt.in_file(file)).collect()
}

fn soundness(report: &Report) -> Option<Doubt> {
    if let Some(problem) = &report.problem {
        let reason = format!("it is DAMAGED at {problem}; only what verified is included");
        Some(Doubt::new(DoubtKind::Damaged, reason))
    } else if !report.trusted {
        let reason = "NO TRUSTED KEY signed it; name its key with --signer";
        Some(Doubt::new(DoubtKind::Untrusted, reason))
    } else if report.status == Status::Incomplete {
        let reason = "its last entry is unfinished, and is left out";
        Some(Doubt::new(DoubtKind::Uncovered, reason))
    } else {
        None
    }
}

fn extent(report: &Report) -> Option<Doubt> {
    match report.form {
        Form::Log => None,
        // For any period that was asked about, the verdict has seen to it that the range holds it.
        Form::Range { .. } if report.period.is_bounded() => None,
        Form::Range { first, last, .. } if first == 0 && last + 1 >= report.size => None,
        Form::Range { first, last, .. } => Some(Doubt::new(
            DoubtKind::Note,
            format!(
                "it has only entries {first} to {last} of its log, and says nothing of the rest"
            ),
        )),
        _ => Some(Doubt::new(
            DoubtKind::Uncovered,
            "it has only chosen entries; ask for a range, or the log",
        )),
    }
}

/// With a start, the period itself says whether the earlier log matters.
fn predecessor(report: &Report) -> Option<Doubt> {
    let earlier = report.follows.as_ref()?.origin();
    let is_lacking = report.predecessor != Predecessor::Confirmed && report.period.since.is_none();
    let reason = format!(
        "it succeeds the log {}, which was not read to its end; name that one too, or give --since",
        clip(earlier)
    );
    is_lacking.then(|| Doubt::new(DoubtKind::Uncovered, reason))
}

pub(super) fn of_code(file: &str, run: &Run<'_>) -> Option<Doubt> {
    let doubt = match unknown_code(run) {
        Some(reason) => Doubt::new(DoubtKind::UnknownCode, reason),
        None => Doubt::new(DoubtKind::Note, lone_files(run.manifest?)?),
    };
    Some(Doubt {
        server: run.server.map(str::to_owned),
        ..doubt.in_file(file)
    })
}

fn unknown_code(run: &Run<'_>) -> Option<String> {
    let digest = run.digest.short();
    if run.code.is_some_and(|code| code.asserted) {
        return Some(format!(
            "its host stated the digest {digest}, and hashed nothing"
        ));
    }
    let Some(manifest) = run.manifest.filter(|manifest| !manifest.parts.is_empty()) else {
        return Some(format!(
            "the log doesn't say what the code {digest} is made of"
        ));
    };
    if manifest.is_remote() {
        return Some("it is a remote server, so its packages are not known".to_owned());
    }
    if manifest
        .parts
        .iter()
        .any(|part| part.kind == PartKind::Image)
    {
        return Some("it is an image, and the packages inside are not known".to_owned());
    }
    let partial = run.code?.partial.first()?;
    Some(format!("its digest is partial: {}", clip(partial)))
}

/// A native program, a module or a bundled script may have packages built in.
fn lone_files(manifest: &Manifest) -> Option<String> {
    let has_more = manifest
        .parts
        .iter()
        .any(|part| part.kind != PartKind::File);
    let reason = format!("it runs {}, and no installed package", clip(&manifest.main));
    (!has_more).then_some(reason)
}
