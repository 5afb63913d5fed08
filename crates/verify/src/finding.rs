//! Drift in words. The results still hold untrusted text.

use mcp_receipt_core::drift::{Class, Declined, DefinitionChange, Finding, PartChange};

use crate::words::{clip, count, word};

/// Such as "files: code changed at entry 31 (release)".
pub fn change(finding: &Finding) -> String {
    let cause = finding
        .cause
        .map(|cause| format!(" ({})", word(&cause)))
        .unwrap_or_default();
    format!(
        "{}: {} changed at entry {}{cause}",
        clip(&finding.server),
        word(&finding.class),
        finding.seq
    )
}

/// Such as "zod 3.25.76 -> 4.6.7".
pub fn part(part: &PartChange) -> String {
    let name = clip(part.item.strip_prefix("package:").unwrap_or(&part.item));
    if part.item.starts_with("endpoint:") {
        let verb = if part.to.is_empty() {
            "removed"
        } else {
            "added"
        };
        return format!("{name} {verb}");
    }
    let from = clip(&part.from.join(", ")).into_owned();
    let to = clip(&part.to.join(", ")).into_owned();
    if from.is_empty() {
        format!("{name} {to} added")
    } else if to.is_empty() {
        format!("{name} {from} removed")
    } else if from == to {
        format!("{name} {to}: same version, other bytes")
    } else {
        format!("{name} {from} -> {to}")
    }
}

/// Such as "tool:search changed".
pub fn definition(change: &DefinitionChange) -> String {
    let verb = match (change.from, change.to) {
        (None, _) => "added",
        (_, None) => "removed",
        _ => "changed",
    };
    format!("{} {verb}", clip(&change.item))
}

/// What is new in its behaviour, secrets first. Such as "host:example.com:443, in the call at entry 7".
pub fn habits(finding: &Finding) -> Vec<String> {
    if finding.class != Class::Behaviour {
        return Vec::new();
    }
    let mut items = Vec::from_iter(&finding.added);
    items.sort_by_key(|item| !item.starts_with("leak:") && !item.starts_with("secret"));
    items
        .iter()
        .map(|item| format!("{}{}", clip(item), during(&finding.during)))
        .collect()
}

/// The gravest item, and how many more there are.
pub fn gist(finding: &Finding) -> String {
    let first_definition = finding
        .definitions
        .iter()
        .min_by_key(|change| (change.from.is_some(), change.to.is_none()));
    let habits = habits(finding);
    let first = finding
        .parts
        .first()
        .map(part)
        .or(first_definition.map(definition))
        .or(habits.first().cloned());
    let items = finding.parts.len() + finding.definitions.len() + habits.len();
    match (first, items) {
        (None, _) => format!("now {}", finding.to.short()),
        (Some(first), 1) => first,
        (Some(first), all) => format!("{first}, and {} more", all - 1),
    }
}

/// Whether it is approved.
pub fn approval(finding: &Finding) -> &'static str {
    match finding.declined {
        Some(Declined::Rejected) => "REJECTED",
        _ if finding.approved => "approved",
        _ => "NOT APPROVED",
    }
}

/// Code that was blocked, say, has had no chance to announce itself.
pub fn is_unheard(finding: &Finding) -> bool {
    matches!(finding.versions, [Some(_), None])
        && finding.class != Class::Behaviour
        && finding.calls == 0
}

/// Whether it was silent, and why.
pub fn versions(finding: &Finding) -> String {
    match &finding.versions {
        [Some(before), Some(after)] if before != after => {
            format!(
                "announced: the version went from {} to {}",
                clip(before),
                clip(after)
            )
        }
        [Some(_), Some(after)] => {
            format!("silent: the server still reports version {}", clip(after))
        }
        _ if is_unheard(finding) => "the new code has not reported its version yet".to_owned(),
        _ => "silent: the server has reported no change of version".to_owned(),
    }
}

/// Such as "; 3 calls since".
pub fn calls_since(finding: &Finding) -> String {
    match finding.class {
        Class::Behaviour => String::new(),
        _ => format!("; {} since", count(finding.calls, "call")),
    }
}

/// The places where a definition may vary.
pub fn pointers(pointers: &[String]) -> String {
    let places = pointers.iter().map(|pointer| {
        if pointer.is_empty() {
            "any place"
        } else {
            pointer
        }
    });
    Vec::from_iter(places).join(", ")
}

/// Which calls were in flight.
pub fn during(calls: &[u64]) -> String {
    let entries: Vec<String> = calls.iter().take(8).map(u64::to_string).collect();
    match calls.len() {
        0 => String::new(),
        1 => format!(", in the call at entry {}", entries.concat()),
        _ => format!(", in one of the calls at entries {}", entries.join(", ")),
    }
}
