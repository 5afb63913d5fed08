//! `inventory`: what ran or what matches, then what is in doubt, and last the answer in one line.

use mcp_receipt_core::{PartKind, Period};
use mcp_receipt_verify::{
    time,
    words::{clip, count, sections},
};
use serde_json::{Value, json};

use super::purl;
use crate::{
    inventory::{
        Basis, Component, Doubt, DoubtKind, Exposure, Finding, Inventory, Listing, Query, Use,
    },
    output,
};

const MAX_DOUBT_LINES: usize = 20;
const BLOCKED: &str =
    "It was blocked and not started, but a launcher may have run its install scripts.";

pub(crate) struct Answer<'a> {
    pub(crate) inventory: &'a Inventory,
    pub(crate) queries: &'a [Query],
    pub(crate) period: Period,
    /// None unless advisories were given.
    pub(crate) exposure: Option<Exposure<'a>>,
    /// Gravest first.
    pub(crate) doubts: Vec<Doubt>,
}

impl Answer<'_> {
    pub(crate) fn has_match(&self) -> bool {
        self.exposure
            .as_ref()
            .is_some_and(|exposure| !exposure.matches.is_empty())
    }

    /// Whether it says that something was not found.
    pub(crate) fn is_negative(&self) -> bool {
        match self.exposure {
            Some(_) => !self.has_match(),
            None => self.inventory.ran.is_empty() || self.unanswered().next().is_some(),
        }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.doubts
            .iter()
            .all(|doubt| doubt.kind == DoubtKind::Note)
    }

    pub(crate) fn text(&self) -> String {
        let mut paragraphs = match &self.exposure {
            Some(exposure) => advisory_paragraphs(exposure),
            None => self.package_paragraphs(),
        };
        paragraphs.push(output::lines(&self.doubt_lines()));
        paragraphs.push(output::lines(&self.conclusions()));
        paragraphs.retain(|paragraph| !paragraph.is_empty());
        paragraphs.join("\n")
    }

    /// They still hold untrusted text.
    pub(crate) fn doubt_lines(&self) -> Vec<String> {
        let line = |doubt: &Doubt| match doubt.kind {
            DoubtKind::Note => format!("Note: {}", doubt_line(doubt)),
            _ => format!("In doubt: {}", doubt_line(doubt)),
        };
        let mut lines = Vec::from_iter(self.doubts.iter().take(MAX_DOUBT_LINES).map(line));
        if self.doubts.len() > MAX_DOUBT_LINES {
            let more = self.doubts.len() - MAX_DOUBT_LINES;
            lines.push(format!("and {more} more; see `doubts` in --json"));
        }
        lines
    }

    /// Programs rely on these fields.
    pub(crate) fn json(&self) -> Value {
        let advisories = self.exposure.as_ref().map(|exposure| {
            let list = |findings: &[Finding<'_>]| Vec::from_iter(findings.iter().map(finding_json));
            json!({
                "records": exposure.database.records,
                "matches": list(&exposure.matches),
                "undecided": list(&exposure.undecided),
                "blocked": list(&exposure.blocked),
            })
        });
        json!({
            "logs": self.inventory.logs,
            "period": self.period,
            "complete": self.is_complete(),
            "packages": listing_json(&self.inventory.ran),
            "blocked": listing_json(&self.inventory.blocked),
            "advisories": advisories,
            "doubts": self.doubts,
        })
    }

    fn unanswered(&self) -> impl Iterator<Item = &Query> {
        self.queries
            .iter()
            .filter(|query| !self.inventory.has(query))
    }

    fn package_paragraphs(&self) -> Vec<String> {
        let mut paragraphs = vec![table(&self.inventory.ran)];
        if !self.queries.is_empty() {
            for (component, uses) in &self.inventory.blocked {
                let headline = format!("{}. {BLOCKED}", label(component));
                paragraphs
                    .push(output::lines(&[headline]) + &sections(&[("Blocked", places(uses))]));
            }
        }
        paragraphs
    }

    fn conclusions(&self) -> Vec<String> {
        let mut facts = Vec::from_iter(
            self.unanswered()
                .map(|query| format!("{query} was not found")),
        );
        let packages = count(self.inventory.ran.len() as u64, "package");
        if let Some(exposure) = &self.exposure {
            let matches = match exposure.matches.len() {
                0 => "No match".to_owned(),
                1 => "1 MATCH".to_owned(),
                several => format!("{several} MATCHES"),
            };
            let records = count(exposure.database.records, "record");
            facts.push(format!(
                "{matches} between {records} and {packages} that ran"
            ));
        } else if facts.is_empty() || !self.inventory.ran.is_empty() {
            facts.push(format!("{packages} ran"));
        }
        let caveat = if self.is_complete() {
            ""
        } else {
            ", but THE ANSWER IS INCOMPLETE"
        };
        let scope = self.scope();
        Vec::from_iter(facts.iter().map(|fact| format!("{fact} {scope}{caveat}.")))
    }

    /// The logs, and the part of the period in which they have entries.
    fn scope(&self) -> String {
        let logs = count(self.inventory.logs, "log");
        let span = self.inventory.times.map(|(earliest, latest)| {
            let first = self.period.since.unwrap_or(0).max(earliest);
            let last = self.period.until.unwrap_or(u64::MAX).min(latest);
            (first, last)
        });
        match span {
            Some((first, last)) if first <= last => {
                format!("in {logs}, from {} to {}", day(first), day(last))
            }
            _ => format!("in {logs}, with no entry in the period"),
        }
    }
}

fn advisory_paragraphs(exposure: &Exposure<'_>) -> Vec<String> {
    let ran = exposure.matches.iter().chain(&exposure.undecided);
    let ran = ran.map(|finding| paragraph(finding, "Ran", None));
    let blocked = exposure.blocked.iter();
    let blocked = blocked.map(|finding| paragraph(finding, "Blocked", Some(BLOCKED)));
    ran.chain(blocked).collect()
}

fn paragraph(finding: &Finding<'_>, fate: &str, remark: Option<&str>) -> String {
    let Finding {
        found,
        component,
        uses,
    } = finding;
    let verb = match found.undecided {
        Some(_) => "may affect",
        None => "affects",
    };
    let advisory = found.advisory;
    let headline = format!("{} {verb} {}", clip(&advisory.id), label(component));
    let line = |text: &str| Vec::from_iter((!text.is_empty()).then(|| clip(text).into_owned()));
    let mut remarks = Vec::from_iter(remark.map(str::to_owned));
    if component.ecosystem.is_none() {
        remarks.push(format!(
            "The record is about {}. The log doesn't say where this package is from.",
            found.ecosystem
        ));
    }
    output::lines(&[headline])
        + &sections(&[
            ("Summary", line(&advisory.summary)),
            ("Aliases", line(&advisory.aliases.join(", "))),
            ("Fixed in", line(found.fixed.unwrap_or_default())),
            (fate, places(uses)),
            ("Note", remarks),
        ])
}

/// Two lines for each: where, and then when.
fn places(uses: &[Use]) -> Vec<String> {
    let mut lines = Vec::new();
    for used in uses {
        let origin = clip(used.origin.as_deref().unwrap_or_default());
        let basis = match used.basis {
            Basis::Inferred => "; its ecosystem is inferred",
            Basis::Recorded | Basis::Unknown => "",
        };
        lines.push(format!("{}, the log {origin}", used.file));
        lines.push(format!("  {}{basis}", activity(used)));
    }
    lines
}

pub(super) fn activity(used: &Use) -> String {
    format!(
        "server {}: {}, from {} to {}",
        server(used),
        count(used.calls, "call"),
        time::format(used.first),
        time::format(used.last)
    )
}

pub(super) fn doubt_line(doubt: &Doubt) -> String {
    match (&doubt.file, &doubt.server) {
        (Some(file), Some(server)) => format!("{file}, server {}: {}", clip(server), doubt.reason),
        (Some(file), None) => format!("{file}: {}", doubt.reason),
        (None, _) => doubt.reason.clone(),
    }
}

fn table(listing: &Listing) -> String {
    if listing.is_empty() {
        return String::new();
    }
    let header = [
        "PACKAGE", "VERSION", "FROM", "SERVER", "FIRST", "LAST", "CALLS", "LOG",
    ];
    let mut rows = vec![header.map(str::to_owned)];
    for (component, uses) in listing {
        rows.extend(uses.iter().map(|used| row(component, used)));
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths = Vec::from_iter((0..header.len()).filter_map(width));
    let line = |row: &[String; 8]| {
        let cells = row.iter().zip(&widths);
        let line = String::from_iter(cells.map(|(cell, width)| format!("{cell:width$}  ")));
        line.trim_end().to_owned()
    };
    output::lines(&Vec::from_iter(rows.iter().map(line)))
}

fn row(component: &Component, used: &Use) -> [String; 8] {
    let source = match (component.kind, used.basis) {
        (PartKind::Package, Basis::Inferred) => format!("{} (inferred)", source(component)),
        _ => source(component),
    };
    [
        clip(&component.name).into_owned(),
        version(component),
        source,
        server(used),
        day(used.first),
        day(used.last),
        used.calls.to_string(),
        used.file.clone(),
    ]
}

fn label(component: &Component) -> String {
    let name = clip(&component.name);
    format!("{name} {} ({})", version(component), source(component))
}

fn version(component: &Component) -> String {
    const SHORT_ID_CHARS: usize = "sha256:".len() + 12;
    match component.version.as_str() {
        "" => "unknown".to_owned(),
        id if component.kind == PartKind::Image => id.chars().take(SHORT_ID_CHARS).collect(),
        version => clip(version).into_owned(),
    }
}

fn source(component: &Component) -> String {
    match (component.kind, component.ecosystem) {
        (PartKind::Image, _) => "image".to_owned(),
        (PartKind::Checkout, _) => "checkout".to_owned(),
        (_, Some(ecosystem)) => ecosystem.to_string(),
        (_, None) => "npm or PyPI".to_owned(),
    }
}

fn server(used: &Use) -> String {
    clip(used.server.as_deref().unwrap_or("unknown")).into_owned()
}

fn day(microseconds: u64) -> String {
    let time = time::format(microseconds);
    time.split('T').next().unwrap_or_default().to_owned()
}

fn listing_json(listing: &Listing) -> Value {
    let entries = listing.iter();
    entries
        .map(|(component, uses)| component_json(component, uses))
        .collect()
}

fn component_json(component: &Component, uses: &[Use]) -> Value {
    let purl = match (component.kind, component.ecosystem) {
        (PartKind::Package, Some(_)) => component.candidates().next().map(purl::of_package),
        (PartKind::Image, _) => Some(purl::of_image(&component.name)),
        _ => None,
    };
    let mut fields = json!(component);
    fields["purl"] = json!(purl);
    fields["uses"] = json!(uses);
    fields
}

fn finding_json(finding: &Finding<'_>) -> Value {
    let found = &finding.found;
    json!({
        "id": found.advisory.id,
        "aliases": found.advisory.aliases,
        "summary": found.advisory.summary,
        "ecosystem": found.ecosystem,
        "fixed": found.fixed,
        "reason": found.undecided.as_ref().map(ToString::to_string),
        "package": component_json(finding.component, finding.uses),
    })
}
