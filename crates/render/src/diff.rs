//! How two definitions differ, field by field. The lines still hold untrusted text.

use std::time::{Duration, Instant};

use similar::{Algorithm, ChangeTag};

/// Past this, a diff is still right, though perhaps longer than it need be.
const TIME_LIMIT: Duration = Duration::from_secs(1);

/// Lines that start with `-` or `+`. Either side may be empty.
pub fn between(old: &str, new: &str) -> Vec<String> {
    of_lines(&lines(old), &lines(new))
}

pub fn of_lines(old: &[String], new: &[String]) -> Vec<String> {
    // A web page has no clock to read, and can be closed instead.
    let deadline = cfg!(not(target_family = "wasm")).then(|| Instant::now() + TIME_LIMIT);
    let steps = similar::capture_diff_slices_deadline(Algorithm::Myers, old, new, deadline);
    let changes = steps.iter().flat_map(|step| step.iter_changes(old, new));
    changes
        .filter(|change| change.tag() != ChangeTag::Equal)
        .map(|change| format!("{} {}", change.tag(), change.value_ref()))
        .collect()
}

/// A line for each field, and for each line of a text. The quotes keep spaces at the ends in sight.
fn lines(definition: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for (path, value) in mcp_receipt_json::fields(definition) {
        let label = if path.is_empty() {
            path
        } else {
            format!("{path}: ")
        };
        match serde_json::from_str::<String>(&value) {
            Ok(text) if text.contains('\n') => {
                lines.extend(
                    text.split_inclusive('\n')
                        .map(|line| format!("{label}{}", serde_json::Value::from(line))),
                );
            }
            _ => lines.push(format!("{label}{value}")),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_changed_is_shown_and_each_line_says_where() {
        let old = r#"{"annotations":{"readOnlyHint":true},"description":"Reads.\nSafe.","inputSchema":{"maximum":9007199254740992}}"#;
        let new = r#"{"annotations":{"readOnlyHint":true},"description":"Reads.\nSafe. ","inputSchema":{"maximum":9007199254740993}}"#;
        assert_eq!(
            super::between(old, new),
            [
                r#"- description: "Safe.""#,
                "- inputSchema.maximum: 9007199254740992",
                r#"+ description: "Safe. ""#,
                "+ inputSchema.maximum: 9007199254740993"
            ]
        );
    }
}
