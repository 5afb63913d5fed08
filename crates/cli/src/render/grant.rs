//! A grant in plain words.

use std::{mem::discriminant, path::Path};

use mcp_receipt_host::grant::{Policy, Term};
use mcp_receipt_verify::{
    time,
    words::{count, sections},
};
use serde_json::{Value, json};

use super::taint::Marks;
use crate::output;

/// Programs rely on these fields.
pub(crate) fn json(file: &Path, policy: &Policy) -> Value {
    let record = policy.record();
    json!({
        "file": file.to_string_lossy(),
        "id": policy.id(),
        "issuer": record.issuer,
        "expires": policy.expires(),
        "blocks": record.blocks,
        "marks": Marks::of(policy),
    })
}

pub(crate) fn text(file: &Path, status: &str, policy: &Policy) -> String {
    let mut parts = vec![
        ("ID", vec![policy.id().to_string()]),
        ("Issuer", vec![policy.record().issuer.clone()]),
    ];
    for (at, (_, terms)) in policy.blocks().enumerate() {
        let mut lines: Vec<String> = terms
            .iter()
            .filter_map(|term| describe(term, terms))
            .collect();
        lines.dedup();
        let has_bounds = terms.iter().any(|term| matches!(term, Term::Argument(_)));
        if lines.is_empty() && at > 0 && has_bounds {
            lines.push("(by its arguments alone)".to_owned());
        }
        parts.push((if at == 0 { "Allows" } else { "Then only" }, lines));
    }
    parts.push(("Arguments", bounds(policy)));
    parts.push(("Marks", Marks::of(policy).lines()));
    parts.push((
        "Denies",
        vec!["all else, apart from the protocol's housekeeping".to_owned()],
    ));
    if policy.expires().is_none() {
        parts.push(("Expires", vec!["never".to_owned()]));
    }
    if !policy.sandboxed().is_empty() {
        let caveat = "only a sandbox can enforce folders, hosts, programs and variables: use `wrap --confine` or `serve`";
        parts.push(("Note", vec![caveat.to_owned()]));
    }
    output::lines(&[format!("{}: {status}", file.display())]) + &sections(&parts)
}

fn bounds(policy: &Policy) -> Vec<String> {
    let bound = |(tools, words): (&str, String)| match tools {
        "*" => format!("for every tool, {words}"),
        _ => format!("for `{tools}`, {words}"),
    };
    let mut bounds: Vec<String> = policy.describe_bounds().map(bound).collect();
    if !bounds.is_empty() {
        bounds.push("other arguments are free".to_owned());
    }
    bounds
}

/// The line for `term` and for those of its block that are alternatives to it.
fn describe(term: &Term, block: &[Term]) -> Option<String> {
    let alike = block
        .iter()
        .filter(|other| discriminant(*other) == discriminant(term));
    let values = || {
        alike
            .clone()
            .filter_map(|term| term.to_fact().pop())
            .collect::<Vec<_>>()
            .join(", ")
    };
    Some(match term {
        Term::Server(_) => format!("for a server named {}", values()),
        Term::Digest(_) => format!("for the code {}", values()),
        Term::Tool(_) => format!("the tools {}", values()),
        Term::Prompt(_) => format!("the prompts {}", values()),
        Term::Resource(_) => format!("the resources {}", values()),
        Term::Sampling => "sampling: the server may have the host's model answer".to_owned(),
        Term::Elicitation => "elicitation: the server may ask the user".to_owned(),
        Term::Method(_) => format!("the methods {}", values()),
        Term::Expires(end) => format!("until it expires at {}", time::format(*end)),
        Term::Calls(limit) => format!("at most {} in a log", count(*limit, "tool call")),
        Term::Read(_) => format!("the server's reading of {}", values()),
        Term::Write(_) => format!("the server's reading and changing of {}", values()),
        Term::Host(_) => format!("the server's contact with {}", values()),
        Term::Program(_) => format!("the server's starting of {}", values()),
        Term::Variable(_) => format!("the server's variables {}", values()),
        Term::Without(kind) => format!("without {kind}"),
        _ => return None,
    })
}
