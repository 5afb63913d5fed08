//! A review's diff, ready to print.

use anstyle::Style;
use mcp_receipt_releases::compare::{FileChange, Fold, PackageChange};
use mcp_receipt_text::{shell_word, visible};
use mcp_receipt_verify::{
    style::{ADDED, LABEL, REMOVED},
    words::{count, word},
};

use super::{layout::Depth, tools::ItemChange};

/// A dependency with a longer diff is folded, so that the short ones get read.
const LONGEST_DEPENDENCY: usize = 300;

pub(super) fn of_tools(changes: &[ItemChange]) -> String {
    let mut text = String::new();
    for change in changes.iter().filter(|change| !change.diff.is_empty()) {
        text += &format!("\n{}", styled(LABEL, &format!("=== {}", change.item)));
        text.extend(change.diff.iter().map(|line| diff_line(line)));
    }
    text
}

/// The server's own package first, and then the shortest.
pub(super) fn of_packages(packages: &[PackageChange], depth: Depth) -> String {
    let mut packages = Vec::from_iter(packages.iter().filter(|package| package.to.is_some()));
    packages.sort_by_key(|package| (!package.is_main, length(package)));
    let mut text = String::new();
    for package in packages {
        let from = package.from.as_deref().unwrap_or("(new)");
        let to = package.to.as_deref().unwrap_or_default();
        text += &format!(
            "\n{}",
            styled(LABEL, &format!("=== {} {from} -> {to}", package.name))
        );
        if depth == Depth::Short && !package.is_main && length(package) > LONGEST_DEPENDENCY {
            let added: usize = package.files.iter().map(|file| file.added).sum();
            let files = count(package.files.len() as u64, "file");
            let folded = format!(
                "folded: {added} lines added in {files}; see --package {}",
                shell_word(&package.name)
            );
            text += &styled(Style::new(), &folded);
        } else {
            text.extend(package.files.iter().map(|file| of_file(file, depth)));
        }
    }
    text
}

fn of_file(file: &FileChange, depth: Depth) -> String {
    let state = match (file.existed, file.exists) {
        (false, _) => " (new)",
        (_, false) => " (gone)",
        _ => "",
    };
    let heading = format!("--- {}{state}", file.path);
    match file.fold {
        Some(Fold::Binary) => styled(LABEL, &format!("{heading}: folded, binary")),
        Some(fold) if depth == Depth::Short => styled(
            LABEL,
            &format!(
                "{heading}: folded, {}, +{} -{}; see --all",
                word(&fold),
                file.added,
                file.removed
            ),
        ),
        _ => {
            styled(LABEL, &heading)
                + &String::from_iter(file.diff.iter().map(|line| diff_line(line)))
        }
    }
}

fn length(package: &PackageChange) -> usize {
    let lines = |file: &FileChange| {
        1 + if file.fold.is_some() {
            0
        } else {
            file.diff.len()
        }
    };
    package.files.iter().map(lines).sum()
}

fn diff_line(line: &str) -> String {
    let style = match line.as_bytes().first() {
        Some(b'+') => ADDED,
        Some(b'-') => REMOVED,
        _ => Style::new(),
    };
    styled(style, &line.replace('\t', "    "))
}

fn styled(style: Style, untrusted: &str) -> String {
    format!("{style}{}{style:#}\n", visible(untrusted))
}
