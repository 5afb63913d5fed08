//! One call's whole story in words. The results still hold untrusted text.

use mcp_receipt_core::{
    Hash, Report,
    body::GrantRecord,
    drift::{Protection, Story},
};
use mcp_receipt_verify::{exceptions, served, time, words::clip};

/// Labelled lines on the call that the code with this `digest` served.
pub fn sections(report: &Report, digest: &Hash, story: &Story) -> Vec<(&'static str, Vec<String>)> {
    let code = [served::release(report, digest), Some(digest.to_string())];
    let grounds = story
        .exceptions
        .iter()
        .map(|own| format!("it {}", exceptions::ground(report, own)));
    let approved = story.approval.as_ref().map(exceptions::decision);
    let unapproved = report.form.shows_drift().then(|| "by nobody".to_owned());
    let protection = story.protection.as_deref();
    vec![
        ("Code", code.into_iter().flatten().collect()),
        (
            "Standing",
            vec![served::standing(story.standing).to_owned()],
        ),
        ("Approved", Vec::from_iter(approved.or(unapproved))),
        (
            "Rejected",
            Vec::from_iter(story.rejection.as_ref().map(exceptions::decision)),
        ),
        (
            "Grant",
            protection
                .map(|own| grant(own.grant.as_ref()))
                .unwrap_or_default(),
        ),
        ("Session", Vec::from_iter(protection.map(enforcement))),
        ("Exception", grounds.collect()),
    ]
}

/// Its ID, and then a line for each block.
pub fn grant(grant: Option<&GrantRecord>) -> Vec<String> {
    let Some(grant) = grant else {
        return vec!["none, so any call was allowed".to_owned()];
    };
    let id = grant.blocks.last().map(|block| block.id.short());
    let mut lines = vec![format!(
        "{}, issued by {}",
        id.unwrap_or_default(),
        clip(&grant.issuer)
    )];
    for (at, block) in grant.blocks.iter().enumerate() {
        let facts = Vec::from_iter(block.facts.iter().map(|own| fact(own)));
        let verb = if at == 0 { "allows" } else { "then only" };
        lines.push(format!("{verb}: {}", facts.join("; ")));
    }
    lines
}

fn fact(words: &[String]) -> String {
    match words {
        [name, end] if name == "expires" => {
            format!("until {}", end.parse().map_or(end.clone(), time::format))
        }
        _ => clip(&words.join(" ")).into_owned(),
    }
}

/// Such as "blocked changes; not confined".
fn enforcement(protection: &Protection) -> String {
    let blocking = if protection.blocking {
        "blocked changes"
    } else {
        "only recorded changes"
    };
    match &protection.enforced[..] {
        [] => format!("{blocking}; not confined"),
        kinds => format!("{blocking}; confined in its {}", clip(&kinds.join(", "))),
    }
}
