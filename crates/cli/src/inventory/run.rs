//! All that a report shows of one server digest under one name.

use std::collections::BTreeMap;

use mcp_receipt_core::{Hash, Manifest, Report, drift::Code};

/// The earliest and the latest of some times.
type Span = Option<(u64, u64)>;

pub(super) struct Run<'a> {
    /// None for calls that belong to no known session.
    pub(super) server: Option<&'a str>,
    pub(super) digest: Hash,
    pub(super) code: Option<&'a Code>,
    pub(super) manifest: Option<&'a Manifest>,
    /// Empty if the log doesn't record them.
    pub(super) ecosystems: &'a [String],
    pub(super) calls: u64,
    /// Its starts and its calls.
    pub(super) ran: Span,
    pub(super) blocked: Span,
}

/// By server. Code that did nothing in the period has neither span.
pub(super) fn all(report: &Report) -> Vec<Run<'_>> {
    let mut runs = BTreeMap::new();
    for (name, server) in report.servers.servers() {
        for (digest, code) in &server.codes {
            let name = Some(name.as_str());
            runs.insert((name, *digest), Run::new(report, name, *digest, Some(code)));
        }
    }
    for served in &report.served {
        let name = served.server.as_deref();
        let run = runs
            .entry((name, served.digest))
            .or_insert_with(|| Run::new(report, name, served.digest, None));
        run.calls += served.calls;
        run.ran = union(run.ran, Some((served.first, served.last)));
    }
    runs.into_values().collect()
}

pub(super) fn union(one: Span, other: Span) -> Span {
    let spans = one.into_iter().chain(other);
    spans.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)))
}

impl<'a> Run<'a> {
    fn new(
        report: &'a Report,
        server: Option<&'a str>,
        digest: Hash,
        code: Option<&'a Code>,
    ) -> Self {
        Self {
            server,
            digest,
            code,
            manifest: report.servers.manifest(&digest),
            ecosystems: report.servers.ecosystems(&digest).unwrap_or_default(),
            calls: 0,
            ran: code.and_then(|code| code.presence.ran),
            blocked: code.and_then(|code| code.presence.blocked),
        }
    }

    /// Such as `node v22.1.0`.
    pub(super) fn runtime(&self) -> Option<&str> {
        self.code?.presence.runtime.as_deref()
    }
}
