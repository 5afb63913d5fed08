//! Drift in words. The results still hold untrusted text.

use std::path::Path;

use mcp_receipt_core::drift::{Finding, PartChange};
use mcp_receipt_host::text::shell_word;

use super::{clip, word};

/// Such as "files: code changed at entry 31 (release)".
pub(crate) fn change(finding: &Finding) -> String {
    let cause = finding.cause.map(|cause| format!(" ({})", word(&cause))).unwrap_or_default();
    format!(
        "{}: {} changed at entry {}{cause}",
        clip(&finding.server),
        word(&finding.class),
        finding.seq
    )
}

/// Such as "zod 3.25.76 -> 4.6.7".
pub(crate) fn part(part: &PartChange) -> String {
    let name = clip(part.item.strip_prefix("package:").unwrap_or(&part.item));
    let (from, to) = (part.from.join(", "), part.to.join(", "));
    match (clip(&from), clip(&to)) {
        (from, to) if from.is_empty() => format!("{name} {to} added"),
        (from, to) if to.is_empty() => format!("{name} {from} removed"),
        (from, to) if from == to => format!("{name} {to}: same version, other bytes"),
        (from, to) => format!("{name} {from} -> {to}"),
    }
}

pub(crate) fn approve_command(name: &str, log: Option<&Path>) -> String {
    let log =
        log.map(|log| format!(" --log {}", shell_word(&log.to_string_lossy()))).unwrap_or_default();
    if name.starts_with('-') {
        return format!("mcp-receipt approve{log} -- {}", shell_word(name));
    }
    format!("mcp-receipt approve {}{log}", shell_word(name))
}
