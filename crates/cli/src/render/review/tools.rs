//! How the items that a staged release lists differ from those that are accepted.

use std::collections::{BTreeMap, HashSet};

use mcp_receipt_core::{
    Hash, Report, Value,
    body::{Body, Definition},
};
use mcp_receipt_host::Home;
use mcp_receipt_releases::{Copy, Listing};
use serde::Serialize;

use crate::{held::Held, output::Failure, render::diff};

/// Its texts are untrusted, and programs rely on these fields.
#[derive(Serialize)]
pub(crate) struct ItemChange {
    pub(super) item: String,
    pub(super) change: Change,
    pub(super) diff: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Change {
    Added,
    Changed,
    /// Or it is shown only to a server that has its secrets.
    Absent,
}

pub(crate) fn changes(
    home: &Home,
    held: &Held,
    report: &Report,
    running: Option<&Copy>,
    listing: &Listing,
) -> Result<Vec<ItemChange>, Failure> {
    let Listing::Shown(shown) = listing else {
        return Ok(Vec::new());
    };
    let mut accepted = accepted_texts(home, held, report)?;
    let absent = accepted
        .keys()
        .filter(|item| shown.iter().all(|(own, _)| own != *item));
    let absent = Vec::from_iter(absent.map(|item| ItemChange {
        item: item.clone(),
        change: Change::Absent,
        diff: Vec::new(),
    }));
    // These were approved too, though no host of that kind may have come since.
    if let Some(Listing::Shown(earlier)) = running.map(Copy::listing).transpose()?.flatten() {
        for (item, text) in earlier {
            accepted.entry(item).or_default().push(text);
        }
    }
    let mut changes: Vec<ItemChange> = Vec::new();
    for (item, text) in shown {
        let before = accepted.get(item).map_or(&[][..], Vec::as_slice);
        let meaning = Definition::meaning_of_json(text);
        if before
            .iter()
            .any(|old| Definition::meaning_of_json(old) == meaning)
        {
            continue;
        }
        let nearest = before
            .iter()
            .map(|old| diff::between(old, text))
            .min_by_key(Vec::len);
        let change = if nearest.is_some() {
            Change::Changed
        } else {
            Change::Added
        };
        add(
            &mut changes,
            item,
            change,
            nearest.unwrap_or_else(|| diff::between("", text)),
        );
    }
    changes.extend(absent);
    Ok(changes)
}

/// An item may have a definition for each kind of host, and those mostly differ alike.
fn add(changes: &mut Vec<ItemChange>, item: &str, change: Change, mut diff: Vec<String>) {
    match changes.last_mut().filter(|last| last.item == item) {
        Some(last) => {
            diff.retain(|line| !last.diff.contains(line));
            last.diff.extend(diff);
        }
        None => changes.push(ItemChange {
            item: item.to_owned(),
            change,
            diff,
        }),
    }
}

/// Each item that the server has now, with its accepted definition if the log has the text.
fn accepted_texts(
    home: &Home,
    held: &Held,
    report: &Report,
) -> Result<BTreeMap<String, Vec<String>>, Failure> {
    let server = report.servers.servers().get(&held.holding.name);
    let items = server.map(|server| server.items()).unwrap_or_default();
    let wanted: HashSet<Hash> = items.iter().map(|(_, digest)| *digest).collect();
    let mut texts = BTreeMap::new();
    home.examine(&held.log, &Default::default())?
        .walk(|exhibit| {
            if exhibit.row.kind == Definition::KIND
                && let Some(json) = exhibit.row.body.get("json").and_then(Value::text)
            {
                let digest = Definition::digest_of_json(json.as_bytes());
                if wanted.contains(&digest) {
                    texts.insert(digest, json.to_owned());
                }
            }
            Ok::<(), Failure>(())
        })?;
    let with_text =
        |(item, digest): (String, Hash)| (item, Vec::from_iter(texts.get(&digest).cloned()));
    Ok(items.into_iter().map(with_text).collect())
}
