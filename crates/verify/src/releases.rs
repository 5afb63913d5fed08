//! What became of releases, in words. The results still hold untrusted text.

use mcp_receipt_core::{
    Hash, Manifest, Report,
    body::{Release, Step},
    drift::ReleaseEvent,
};

use crate::{time, words::clip};

/// How many of the latest steps `verify` lists.
const MAX_LISTED: usize = 6;

/// Such as "mail 1.2.0 (code 3fa2b1c09d4e) rejected by ana: it copies mail".
pub fn step(release: &Release) -> String {
    let from = release.from.as_ref().map(Hash::short).unwrap_or_default();
    let verb = match release.step {
        Step::Staged => "staged".to_owned(),
        Step::Approved if release.unlisted => {
            "approved unlisted, so with its first listing,".to_owned()
        }
        Step::Approved => "approved".to_owned(),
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
pub fn event(report: &Report, event: &ReleaseEvent) -> String {
    let mut release = event.release.clone();
    let manifest = report.servers.manifest(&release.server);
    release.label = manifest.and_then(Manifest::label).or(release.label);
    format!("{}  {}", time::format(event.time), step(&release))
}

/// The steps that were taken under one name.
pub fn of_server<'a>(report: &'a Report, name: &str) -> impl Iterator<Item = &'a ReleaseEvent> {
    let events = report.servers.releases().iter();
    events.filter(move |event| event.release.name == name)
}

/// The latest steps of all servers.
pub(crate) fn latest(report: &Report) -> Vec<String> {
    let events = report.servers.releases();
    let (earlier, latest) = events.split_at(events.len().saturating_sub(MAX_LISTED));
    let mut lines = Vec::new();
    if !earlier.is_empty() {
        lines.push(format!(
            "{} earlier steps: see `mcp-receipt drift`",
            earlier.len()
        ));
    }
    for one in latest {
        lines.push(format!(
            "{}: {}",
            clip(&one.release.name),
            event(report, one)
        ));
    }
    lines
}
