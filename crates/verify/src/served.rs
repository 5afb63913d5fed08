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
pub fn standing(served: &Served) -> &'static str {
    match served.standing {
        Acceptance::ApprovedBeforehand => "approved beforehand",
        Acceptance::ApprovedAfterwards => "approved afterwards",
        Acceptance::Baseline => "only a baseline",
        Acceptance::Unapproved => "UNAPPROVED",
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
    let manifest = report.servers.manifest(digest)?;
    let main = manifest
        .parts
        .iter()
        .find(|part| part.item() == manifest.main)?;
    Some(
        format!("{} {}", clip(&main.name), clip(&main.version))
            .trim_end()
            .to_owned(),
    )
}

/// Two lines a row, so that each digest is there in full.
pub fn table(report: &Report) -> Vec<String> {
    let calls = report.served.iter().map(|served| served.calls).sum();
    let (Period { since, until }, own) = (
        report.period,
        report.times.filter(|_| report.form != Form::Log).unzip(),
    );
    let span = Period {
        since: since.or(own.0),
        until: until.or(own.1),
    };
    let mut lines = vec![format!("{} {}", count(calls, "call"), period(span))];
    let width = report
        .served
        .iter()
        .map(|served| server(served).chars().count())
        .max()
        .unwrap_or(0);
    for served in &report.served {
        let notes = release(report, &served.digest)
            .into_iter()
            .chain(served.partial.then(|| "partial".to_owned()))
            .chain(served.asserted.then(|| "asserted by the host".to_owned()))
            .chain(served.unexpected.then(|| "NOT EXPECTED".to_owned()));
        lines.push(format!(
            "{:width$}  {:19}  {} to {}  {}",
            server(served),
            standing(served),
            time::format(served.first),
            time::format(served.last),
            count(served.calls, "call"),
        ));
        lines.push(format!(
            "  {}  {}",
            served.digest,
            notes.collect::<Vec<_>>().join(", ")
        ));
    }
    lines
}
