//! CSV whose cells stay text in a spreadsheet.

use std::io;

use mcp_receipt_core::drift::Story;
use mcp_receipt_host::Row;
use mcp_receipt_text::visible;
use mcp_receipt_verify::{time, words::word};

use super::entry;

/// Programs rely on these, and on their order.
const COLUMNS: [&str; 15] = [
    "seq",
    "time",
    "kind",
    "server",
    "method",
    "name",
    "outcome",
    "digest",
    "session",
    "call",
    "duration_ms",
    "detail",
    "origin",
    "standing",
    "approver",
];

pub(crate) fn writer<W: io::Write>(sink: W, has_header: bool) -> io::Result<csv::Writer<W>> {
    let mut writer = csv::WriterBuilder::new()
        .terminator(csv::Terminator::CRLF)
        .from_writer(sink);
    if has_header {
        writer.write_record(COLUMNS)?;
    }
    Ok(writer)
}

pub(crate) fn cells(origin: &str, row: &Row<'_>, story: Option<&Story>) -> [String; COLUMNS.len()] {
    let text = |text: Option<&str>| inert(text.unwrap_or_default());
    let number = |number: Option<u64>| number.map(|number| number.to_string()).unwrap_or_default();
    [
        row.seq.to_string(),
        time::format_exactly(row.time),
        inert(row.kind),
        text(row.server.as_deref()),
        text(row.method.as_deref()),
        text(row.name.as_deref()),
        text(row.outcome),
        row.digest
            .map(|digest| digest.to_string())
            .unwrap_or_default(),
        number(row.session),
        number(row.call),
        row.took
            .map(|micros| format!("{:.3}", micros as f64 / 1000.0))
            .unwrap_or_default(),
        inert(&entry::detail(row)),
        inert(origin),
        story.map(|own| word(&own.standing)).unwrap_or_default(),
        text(story.and_then(|own| own.approval.as_ref()?.by.as_deref())),
    ]
}

/// Puts `'` before whatever could start a formula: in the cell, or after a `;` or `,` at which a
/// spreadsheet with other settings would split it.
fn inert(text: &str) -> String {
    let mut cell = String::new();
    let mut at_start = true;
    for c in visible(text).chars() {
        if at_start && "=+-@\u{ff1d}\u{ff0b}\u{ff0d}\u{ff20}".contains(c) {
            cell.push('\'');
        }
        at_start = ";,".contains(c) || (at_start && " \"".contains(c));
        cell.push(c);
    }
    cell
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_cell_starts_a_formula() {
        for (text, cell) in [
            ("=1+1", "'=1+1"),
            (" @SUM(A1)", " '@SUM(A1)"),
            ("\t=1", r"\t=1"),
            ("a;\"-1", "a;\"'-1"),
            ("get-sum a=b", "get-sum a=b"),
        ] {
            assert_eq!(super::inert(text), cell);
        }
    }
}
