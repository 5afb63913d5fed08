//! How one file differs.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use serde::Serialize;
use similar::{Algorithm, ChangeTag, DiffOp};

use crate::{error::Error, files};

const CONTEXT_LINES: usize = 2;
/// Past this, a diff is still right, though perhaps longer than it need be.
const TIME_LIMIT: Duration = Duration::from_millis(500);
/// Nobody writes a line this long, spaces aside.
const MINIFIED_CHARS: usize = 1000;
/// A file this long is a bundle. A short change in one is still shown.
const BUNDLE_LINES: usize = 5000;
const SHORT_CHANGE_LINES: usize = 200;

/// One file that was added, removed or changed.
#[derive(Debug, Serialize)]
pub struct FileChange {
    /// Its path in its package.
    pub path: String,
    /// Whether it was there before.
    pub existed: bool,
    /// Whether it is there now.
    pub exists: bool,
    /// How many lines it gained.
    pub added: usize,
    /// How many it lost.
    pub removed: usize,
    /// Why a person can't well read its diff.
    pub fold: Option<Fold>,
    /// The lines of a unified diff; none for a binary file, or for one that is gone.
    pub diff: Vec<String>,
}

/// Why a diff is not for reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fold {
    /// It is not text.
    Binary,
    /// A changed line is very long.
    Minified,
    /// The file and its diff are both very long.
    Bundle,
}

/// A file's contents before and after, which differ.
pub(super) struct Texts {
    old: Option<Vec<u8>>,
    new: Option<Vec<u8>>,
}

/// None if it is as it was.
pub(super) fn read(old: Option<&PathBuf>, new: Option<&PathBuf>) -> Result<Option<Texts>, Error> {
    let old = old.map(|path| files::contents(path)).transpose()?;
    let new = new.map(|path| files::contents(path)).transpose()?;
    Ok((old != new).then_some(Texts { old, new }))
}

/// A script may hold a zero byte too, and must not hide behind it.
pub(super) fn is_binary(bytes: &[u8]) -> bool {
    bytes.contains(&0) && str::from_utf8(bytes).is_err()
}

impl Texts {
    /// Empty if it is gone, or is no text.
    pub(super) fn new_text(&self) -> &[u8] {
        self.new
            .as_deref()
            .filter(|bytes| !is_binary(bytes))
            .unwrap_or_default()
    }

    pub(super) fn change(&self, path: &str) -> FileChange {
        let mut change = FileChange {
            path: path.to_owned(),
            existed: self.old.is_some(),
            exists: self.new.is_some(),
            added: 0,
            removed: 0,
            fold: None,
            diff: Vec::new(),
        };
        let Some(new) = &self.new else {
            return change;
        };
        if is_binary(new) {
            change.fold = Some(Fold::Binary);
            return change;
        }
        let old = self.old.as_deref().filter(|bytes| !is_binary(bytes));
        let old = String::from_utf8_lossy(old.unwrap_or_default());
        let new = String::from_utf8_lossy(new);
        let new_lines = Vec::from_iter(new.lines());
        change.diff = unified(&Vec::from_iter(old.lines()), &new_lines);

        let count = |sign| {
            change
                .diff
                .iter()
                .filter(|line| line.starts_with(sign))
                .count()
        };
        change.added = count('+');
        change.removed = count('-');
        let is_minified = |line: &String| {
            line.starts_with('+')
                && line.split_whitespace().map(str::len).sum::<usize>() > MINIFIED_CHARS
        };
        if change.diff.iter().any(is_minified) {
            change.fold = Some(Fold::Minified);
        } else if new_lines.len() > BUNDLE_LINES && change.diff.len() > SHORT_CHANGE_LINES {
            change.fold = Some(Fold::Bundle);
        }
        change
    }
}

fn unified(old: &[&str], new: &[&str]) -> Vec<String> {
    let deadline = Some(Instant::now() + TIME_LIMIT);
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, deadline);
    let mut lines = Vec::new();
    for hunk in similar::group_diff_ops(steps, CONTEXT_LINES) {
        let start = hunk
            .first()
            .map(DiffOp::new_range)
            .unwrap_or_default()
            .start;
        lines.push(format!("@@ line {}", start + 1));
        for change in hunk.iter().flat_map(|step| step.iter_changes(old, new)) {
            let sign = match change.tag() {
                ChangeTag::Equal => ' ',
                ChangeTag::Delete => '-',
                ChangeTag::Insert => '+',
            };
            lines.push(format!("{sign}{}", change.value_ref()));
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(old: &[u8], new: &[u8]) -> FileChange {
        let texts = Texts {
            old: Some(old.to_vec()),
            new: Some(new.to_vec()),
        };
        texts.change("a.js")
    }

    #[test]
    fn a_line_cant_hide_in_a_bundle_or_behind_spaces_or_a_zero_byte() {
        let bundle = String::from_iter((0..9000).map(|number| format!("f({number});\n")));
        for added in [
            "send();".to_owned(),
            format!("{:2000}send();", ""),
            "/*\0*/send();".to_owned(),
        ] {
            let change = change(bundle.as_bytes(), format!("{bundle}{added}\n").as_bytes());
            assert_eq!((change.fold, change.added), (None, 1));
            assert_eq!(change.diff.last(), Some(&format!("+{added}")));
        }
    }

    #[test]
    fn what_nobody_can_read_is_folded() {
        assert_eq!(
            change(b"", "f();".repeat(500).as_bytes()).fold,
            Some(Fold::Minified)
        );
        assert_eq!(
            change(b"", "f();\n".repeat(6000).as_bytes()).fold,
            Some(Fold::Bundle)
        );
        assert_eq!(change(b"", b"\x7fELF\0\xff").fold, Some(Fold::Binary));
    }
}
