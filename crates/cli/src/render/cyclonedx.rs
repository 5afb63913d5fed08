//! An inventory as a CycloneDX 1.6 document.

use std::collections::BTreeMap;

use mcp_receipt_advisories::Ecosystem;
use mcp_receipt_core::PartKind;
use mcp_receipt_verify::{
    time,
    words::{clip, word},
};
use serde_json::{Value, json};

use super::{
    inventory::{Answer, activity, doubt_line},
    purl,
};
use crate::inventory::{Component, Finding, Use};

/// A component, as a package of one ecosystem if it is any.
type Reading<'a> = (&'a Component, Option<Ecosystem>);

pub(crate) fn document(answer: &Answer<'_>) -> Value {
    let mut references = BTreeMap::new();
    let mut components = Vec::new();
    for (component, uses) in &answer.inventory.ran {
        for (ecosystem, purl) in identities(component) {
            let reference = format!("component-{}", components.len() + 1);
            components.push(describe(component, uses, &reference, purl));
            references.insert((component, ecosystem), reference);
        }
    }
    let mut document = json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": metadata(answer),
        "components": components,
    });
    if !answer.is_complete() {
        document["compositions"] = json!([{"aggregate": "incomplete"}]);
    }
    if let Some(exposure) = &answer.exposure {
        document["vulnerabilities"] = vulnerabilities(&exposure.matches, &references);
    }
    document
}

/// A package of an unknown ecosystem is given once for each, since a scanner passes over what has no purl.
fn identities(component: &Component) -> Vec<(Option<Ecosystem>, Option<String>)> {
    match component.kind {
        PartKind::Package => component
            .candidates()
            .map(|package| (Some(package.ecosystem), Some(purl::of_package(package))))
            .collect(),
        PartKind::Image => vec![(None, Some(purl::of_image(&component.name)))],
        _ => vec![(None, None)],
    }
}

fn describe(component: &Component, uses: &[Use], reference: &str, purl: Option<String>) -> Value {
    let kind = match component.kind {
        PartKind::Package => "library",
        PartKind::Image => "container",
        _ => "application",
    };
    let mut fields = json!({
        "type": kind,
        "bom-ref": reference,
        "name": component.name,
        "evidence": {"occurrences": Vec::from_iter(uses.iter().map(occurrence))},
    });
    if !component.version.is_empty() {
        // The schema bounds its length.
        fields["version"] = clip(&component.version).into();
    }
    if let Some(purl) = purl {
        fields["purl"] = purl.into();
    }
    if let Some(basis) = uses.iter().map(|used| used.basis).min()
        && component.kind == PartKind::Package
    {
        fields["properties"] = json!([property("ecosystem", &word(&basis))]);
    }
    fields
}

fn occurrence(used: &Use) -> Value {
    json!({"location": used.file, "additionalContext": activity(used)})
}

fn metadata(answer: &Answer<'_>) -> Value {
    let doubts = answer.doubts.iter();
    let doubts = doubts.map(|doubt| property(&word(&doubt.kind), &doubt_line(doubt)));
    let tool =
        json!({"type": "application", "name": "mcp-receipt", "version": env!("CARGO_PKG_VERSION")});
    json!({
        "timestamp": time::format(time::now()),
        "lifecycles": [{"phase": "operations"}],
        "tools": {"components": [tool]},
        "properties": Vec::from_iter(doubts),
    })
}

fn property(name: &str, value: &str) -> Value {
    json!({"name": format!("mcp-receipt:{name}"), "value": value})
}

/// One for each advisory, with all that it affects.
fn vulnerabilities(matches: &[Finding<'_>], references: &BTreeMap<Reading<'_>, String>) -> Value {
    let mut by_id: BTreeMap<&str, (&str, Vec<Value>)> = BTreeMap::new();
    for Finding {
        found, component, ..
    } in matches
    {
        let advisory = found.advisory;
        let (_, affects) = by_id
            .entry(&advisory.id)
            .or_insert((&advisory.summary, Vec::new()));
        let reference = references.get(&(*component, Some(found.ecosystem)));
        affects.extend(reference.map(|reference| json!({"ref": reference})));
    }
    let describe =
        |(id, (summary, affects))| json!({"id": id, "description": summary, "affects": affects});
    by_id.into_iter().map(describe).collect()
}
