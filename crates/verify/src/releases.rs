//! What became of releases, in words. The results still hold untrusted text.

use mcp_receipt_core::{
    Hash, Manifest, Report,
    body::{Release, Step},
    drift::{ApprovalEvent, ReleaseEvent},
};

use crate::{time, words::clip};

/// How many of the latest steps `verify` lists.
const MAX_LISTED: usize = 6;

/// One step of a release, or one plain approval.
pub struct Taken<'a> {
    /// Its entry.
    pub seq: u64,
    /// Its time.
    pub time: u64,
    /// The server's name.
    pub server: &'a str,
    /// Such as "mail 1.2.0 (code 3fa2b1c09d4e) rejected".
    pub what: String,
    /// Such as "ana (claimed)"; it may be empty.
    pub who: String,
    /// Why.
    pub reason: Option<&'a str>,
}

/// Such as "mail 1.2.0 (code 3fa2b1c09d4e) rejected by ana: it copies mail".
pub fn step(release: &Release) -> String {
    let who = clip(release.by.as_deref().unwrap_or_default());
    sentence(&what(release), &who, release.reason.as_deref())
}

fn sentence(what: &str, who: &str, reason: Option<&str>) -> String {
    let mut text = what.to_owned();
    match who {
        "" => {}
        doubt if doubt.starts_with(' ') => text += doubt,
        who => text += &format!(" by {who}"),
    }
    if let Some(reason) = reason {
        text += &format!(": {}", clip(reason));
    }
    text
}

fn what(release: &Release) -> String {
    let from = release.from.as_ref().map(Hash::short).unwrap_or_default();
    let verb = match release.step {
        Step::Staged => "staged".to_owned(),
        Step::Approved if release.unlisted => {
            "approved unlisted, so with its first listing,".to_owned()
        }
        Step::Approved => "approved".to_owned(),
        Step::Signed => "signed".to_owned(),
        Step::Derived => format!("derived from code {from} by installing it"),
        Step::Rejected => "rejected".to_owned(),
        Step::PassedOver => "passed over".to_owned(),
        Step::RolledBack => "restored in a rollback".to_owned(),
        _ => String::new(),
    };
    format!("{} {verb}", code(release))
}

/// Such as "mail 1.2.0 (code 3fa2b1c09d4e)".
pub fn code(release: &Release) -> String {
    match &release.label {
        Some(label) => format!("{} (code {})", clip(label), release.server.short()),
        None => format!("code {}", release.server.short()),
    }
}

/// Its label is its manifest's, if the file has that, since a digest vouches for it.
fn event<'a>(report: &Report, event: &'a ReleaseEvent) -> Taken<'a> {
    let mut release = event.release.clone();
    let manifest = report.servers.manifest(&release.server);
    release.label = manifest.and_then(Manifest::label).or(release.label);
    release.by = event.proved.clone().or(release.by);
    let doubt = match (release.step, &event.proved) {
        (_, Some(_)) => " (proved)",
        (Step::Signed, None) if report.servers.has_approvers() => " (NOT PROVED: by no approver)",
        (Step::Signed, None) => " (not checked; see --approver)",
        (Step::Approved, None) => claimed(report),
        _ => "",
    };
    Taken {
        seq: event.seq,
        time: event.time,
        server: &event.release.name,
        what: what(&release),
        who: format!("{}{doubt}", clip(release.by.as_deref().unwrap_or_default())),
        reason: event.release.reason.as_deref(),
    }
}

fn approval<'a>(report: &Report, event: &'a ApprovalEvent) -> Taken<'a> {
    let approval = &event.approval;
    // Only an approval that was restated from an earlier log reaches no further than the genesis.
    let reach = match approval.through {
        0 => "in an earlier log".to_owned(),
        seq => format!("through entry {seq}"),
    };
    Taken {
        seq: event.seq,
        time: event.time,
        server: &approval.name,
        what: format!("approved {reach}"),
        who: format!("{}{}", clip(&approval.by), claimed(report)),
        reason: approval.reason.as_deref(),
    }
}

fn claimed(report: &Report) -> &'static str {
    if report.servers.has_approvers() {
        " (claimed, so it doesn't count)"
    } else {
        " (claimed)"
    }
}

/// Each step and each plain approval, in the order of the log.
pub fn steps(report: &Report) -> Vec<Taken<'_>> {
    let releases = report
        .servers
        .releases()
        .iter()
        .map(|one| event(report, one));
    let approvals = report
        .servers
        .approvals()
        .iter()
        .map(|one| approval(report, one));
    let mut steps = Vec::from_iter(releases.chain(approvals));
    steps.sort_by_key(|step| step.seq);
    steps
}

/// The same, each as its entry, its server's name, and its line.
pub fn decisions(report: &Report) -> Vec<(u64, &str, String)> {
    let mut lines = Vec::new();
    for step in steps(report) {
        let words = sentence(&step.what, &step.who, step.reason);
        lines.push((
            step.seq,
            step.server,
            format!("{}  {words}", time::format(step.time)),
        ));
    }
    lines
}

/// The latest steps of all servers.
pub(crate) fn latest(report: &Report) -> Vec<String> {
    let events = decisions(report);
    let (earlier, latest) = events.split_at(events.len().saturating_sub(MAX_LISTED));
    let mut lines = Vec::new();
    if !earlier.is_empty() {
        lines.push(format!(
            "{} earlier steps: see `mcp-receipt drift`",
            earlier.len()
        ));
    }
    for (_, name, line) in latest {
        lines.push(format!("{}: {line}", clip(name)));
    }
    lines
}
