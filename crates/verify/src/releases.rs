//! What became of releases, in words. The results still hold untrusted text.

use mcp_receipt_core::{
    Hash, Manifest, Report,
    body::{Release, Step},
    drift::{ApprovalEvent, ReleaseEvent},
};

use crate::{time, words::clip};

/// How many of the latest steps `verify` lists.
const MAX_LISTED: usize = 6;

/// Such as "mail 1.2.0 (code 3fa2b1c09d4e) rejected by ana: it copies mail".
pub fn step(release: &Release) -> String {
    step_with(release, "")
}

/// `doubt` says how far the name of who took it can be relied on.
fn step_with(release: &Release, doubt: &str) -> String {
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
        Step::RolledBack => "rolled back to".to_owned(),
        _ => String::new(),
    };
    let mut text = format!("{} {verb}", code(release));
    if let Some(by) = &release.by {
        text += &format!(" by {}", clip(by));
    }
    text += doubt;
    if let Some(reason) = &release.reason {
        text += &format!(": {}", clip(reason));
    }
    text
}

/// Such as "mail 1.2.0 (code 3fa2b1c09d4e)".
pub fn code(release: &Release) -> String {
    match &release.label {
        Some(label) => format!("{} (code {})", clip(label), release.server.short()),
        None => format!("code {}", release.server.short()),
    }
}

/// A step with its time. Its label is its manifest's, if the file has that, since a digest vouches for it.
fn event(report: &Report, event: &ReleaseEvent) -> String {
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
    format!(
        "{}  {}",
        time::format(event.time),
        step_with(&release, doubt)
    )
}

/// A plain approval with its time.
fn approval(report: &Report, event: &ApprovalEvent) -> String {
    let approval = &event.approval;
    let reason = approval
        .reason
        .as_ref()
        .map(|own| format!(": {}", clip(own)));
    // Only an approval that was restated from an earlier log reaches no further than the genesis.
    let reach = match approval.through {
        0 => "in an earlier log".to_owned(),
        seq => format!("through entry {seq}"),
    };
    format!(
        "{}  approved {reach} by {}{}{}",
        time::format(event.time),
        clip(&approval.by),
        claimed(report),
        reason.unwrap_or_default()
    )
}

fn claimed(report: &Report) -> &'static str {
    if report.servers.has_approvers() {
        " (claimed, so it doesn't count)"
    } else {
        " (claimed)"
    }
}

/// Each step and each plain approval in the order of the log: its entry, its server's name, and its line.
pub fn decisions(report: &Report) -> Vec<(u64, &str, String)> {
    let mut lines = Vec::new();
    for one in report.servers.releases() {
        lines.push((one.seq, one.release.name.as_str(), event(report, one)));
    }
    for one in report.servers.approvals() {
        lines.push((one.seq, one.approval.name.as_str(), approval(report, one)));
    }
    lines.sort_by_key(|(seq, _, _)| *seq);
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
