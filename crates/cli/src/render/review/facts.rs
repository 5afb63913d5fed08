//! The sections of a review's summary.

use std::collections::BTreeSet;

use mcp_receipt_core::body::Observation;
use mcp_receipt_releases::{
    Listing,
    compare::{PackageChange, Signal, SignalKind},
};
use mcp_receipt_verify::words::{count, word};

use super::{
    layout::{Depth, Lines, list},
    tools::{Change, ItemChange},
};
use crate::render::behaviour;

/// A package with more lines than this is summed up in one.
const QUOTED_OF_MAIN: usize = 8;
const QUOTED_OF_DEPENDENCY: usize = 2;
const VALUES_NAMED: usize = 3;

pub(super) fn hooks(packages: &[PackageChange]) -> Lines {
    let mut hooks = Vec::from_iter(
        packages
            .iter()
            .flat_map(|package| package.hooks.iter().map(move |hook| (package, hook))),
    );
    hooks.sort_by_key(|(_, hook)| !hook.is_new);
    let mut lines = Vec::new();
    for (package, hook) in hooks {
        let mark = if hook.is_new { "NEW" } else { "as before:" };
        lines.push(format!(
            "{mark} {} in {}: {}",
            hook.name, package.name, hook.text
        ));
    }
    or_else(
        lines,
        "no install script, build or .pth file in what changed",
    )
    .into()
}

pub(super) fn new_packages(packages: &[PackageChange]) -> Lines {
    let same_version = packages.iter().filter(|package| package.from == package.to);
    let added = packages.iter().filter(|package| package.from.is_none());
    let mut lines = list("SAME VERSION, OTHER BYTES: ", same_version.map(label));
    lines.extend(list("NEW: ", added.map(label)));
    or_else(lines, "none is new").into()
}

pub(super) fn signals(packages: &[PackageChange], depth: Depth) -> Lines {
    let mut packages = Vec::from_iter(
        packages
            .iter()
            .filter(|package| !package.signals.is_empty()),
    );
    // One line in a dependency that hardly changed tells more than a hundred in a new one.
    packages.sort_by_key(|package| {
        (
            !package.is_main,
            package.from.is_none(),
            package.signals.len(),
        )
    });
    let mut lines = Vec::new();
    for package in packages {
        let mut quoted = BTreeSet::new();
        let mut signals = Vec::from_iter(&package.signals);
        signals.retain(|signal| quoted.insert((&signal.path, signal.line, &signal.text)));
        let room = match depth {
            Depth::Whole => usize::MAX,
            Depth::Short if package.is_main => QUOTED_OF_MAIN,
            Depth::Short if signals.len() <= QUOTED_OF_DEPENDENCY => QUOTED_OF_DEPENDENCY,
            Depth::Short => 0,
        };
        lines.extend(
            signals
                .iter()
                .take(room)
                .map(|signal| quote(package, signal)),
        );
        if signals.len() > room {
            lines.push(sum_up(package, &signals[room..]));
        }
    }
    Lines {
        lines: or_else(
            lines,
            "none brings a host name, a process, eval or a variable",
        ),
        room: 16,
    }
}

pub(super) fn tools(listing: &Listing, changes: &[ItemChange]) -> Lines {
    let shown = match listing {
        Listing::Shown(shown) => BTreeSet::from_iter(shown.iter().map(|(item, _)| item)),
        Listing::Failed(why) => {
            let effect = "an approval therefore accepts its first listing";
            return vec![format!("NOT LISTED: {why}"), effect.to_owned()].into();
        }
    };
    let named = |wanted: Change| {
        let changes = changes.iter().filter(move |change| change.change == wanted);
        changes.map(|change| change.item.trim_start_matches("tool:").to_owned())
    };
    let mut lines = list("added: ", named(Change::Added));
    lines.extend(list("changed: ", named(Change::Changed)));
    lines.extend(list("not listed any more: ", named(Change::Absent)));
    // A model obeys what a description says.
    for change in changes {
        let is_prose =
            |line: &&String| line.starts_with("+ description: ") || line.starts_with("+ \"");
        lines.extend(
            change
                .diff
                .iter()
                .filter(is_prose)
                .map(|line| format!("{} {line}", change.item)),
        );
    }
    let unchanged = format!(
        "{} listed, all as before",
        count(shown.len() as u64, "item")
    );
    Lines {
        lines: or_else(lines, &unchanged),
        room: 10,
    }
}

pub(super) fn attempts(attempts: &[Observation]) -> Lines {
    let in_order = BTreeSet::from_iter(
        attempts
            .iter()
            .map(|seen| (!seen.secret, !seen.refused, behaviour::attempt(seen))),
    );
    Lines {
        lines: in_order.into_iter().map(|(_, _, words)| words).collect(),
        room: 4,
    }
}

pub(super) fn versions(packages: &[PackageChange]) -> Lines {
    let moved = packages
        .iter()
        .filter(|package| !package.is_main && package.from != package.to);
    let moved = moved.filter_map(|package| {
        Some(format!(
            "{} {} -> {}",
            package.name,
            package.from.as_ref()?,
            package.to.as_ref()?
        ))
    });
    let gone = packages.iter().filter(|package| package.to.is_none());
    let mut lines = list("", moved);
    lines.extend(list("gone: ", gone.map(|package| package.name.clone())));
    Lines { lines, room: 4 }
}

fn quote(package: &PackageChange, signal: &Signal) -> String {
    let owner = if package.is_main {
        String::new()
    } else {
        format!("{}/", package.name)
    };
    format!(
        "{} {}, {owner}{}:{}: {}",
        word(&signal.kind),
        signal.value,
        signal.path,
        signal.line,
        signal.text
    )
}

fn sum_up(package: &PackageChange, signals: &[&Signal]) -> String {
    let mut parts = Vec::new();
    for kind in [
        SignalKind::Host,
        SignalKind::Process,
        SignalKind::Eval,
        SignalKind::Variable,
    ] {
        let of_kind = signals.iter().filter(|signal| signal.kind == kind);
        let values = BTreeSet::from_iter(of_kind.map(|signal| signal.value.as_str()));
        let named = Vec::from_iter(values.iter().copied().take(VALUES_NAMED)).join(" ");
        match values.len().saturating_sub(VALUES_NAMED) {
            _ if values.is_empty() => {}
            0 => parts.push(format!("{} {named}", word(&kind))),
            more => parts.push(format!("{} {named} +{more}", word(&kind))),
        }
    }
    format!(
        "{}, {}: {}",
        package.name,
        count(signals.len() as u64, "line"),
        parts.join("; ")
    )
}

fn label(package: &PackageChange) -> String {
    let version = package.to.as_deref().unwrap_or_default();
    format!("{} {version}", package.name).trim_end().to_owned()
}

fn or_else(lines: Vec<String>, otherwise: &str) -> Vec<String> {
    if lines.is_empty() {
        vec![otherwise.to_owned()]
    } else {
        lines
    }
}
