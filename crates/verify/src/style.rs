//! The colours of a terminal.

use anstyle::{AnsiColor, Style};

/// All is well.
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
/// It needs a look.
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
/// It failed.
pub const BAD: Style = AnsiColor::Red.on_default().bold();
/// A new line of a diff.
pub const ADDED: Style = AnsiColor::Green.on_default();
/// An old line of a diff.
pub const REMOVED: Style = AnsiColor::Red.on_default();
/// A heading.
pub const LABEL: Style = Style::new().bold();

/// A report without its colours. It has no other escapes, since untrusted ones are spelled out.
pub fn strip(report: &str) -> String {
    let mut plain = report.to_owned();
    for style in [GOOD, DOUBTFUL, BAD, LABEL] {
        plain = plain.replace(&style.render().to_string(), "");
    }
    plain.replace(&anstyle::Reset.to_string(), "")
}
