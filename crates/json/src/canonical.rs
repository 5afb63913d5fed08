//! One spelling for each JSON value, so that only a change of meaning changes a digest.
//!
//! It is not RFC 8785, which rounds numbers and can't hold repeated keys: two different
//! definitions must never share a digest.

use crate::Json;

/// Deeper values are kept as they were written.
const MAX_DEPTH: usize = 64;
/// Numbers that would need more zeros than this keep an exponent.
const MAX_ZEROS: i64 = 20;

/// The spelling that `spec/entries.md` defines.
pub fn canonical(json: Json<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    write(json, 0, &mut out);
    out
}

/// The values in a definition, each with the path to it, such as `inputSchema.required[0]`.
///
/// ```
/// let fields = mcp_receipt_json::fields(r#"{"a":{"b":[1,2]},"c":[{"d":"x"}]}"#);
/// assert_eq!(fields, [("a.b".to_owned(), "[1,2]".to_owned()), ("c[0].d".to_owned(), r#""x""#.to_owned())]);
/// ```
pub fn fields(definition: &str) -> Vec<(String, String)> {
    let mut fields = Vec::new();
    if let Some(json) = Json::parse(definition.as_bytes()) {
        flatten(json, String::new(), 0, &mut fields);
    }
    fields
}

fn flatten(json: Json<'_>, path: String, depth: usize, fields: &mut Vec<(String, String)>) {
    /// Each field repeats its path, so long ones stop the descent.
    const MAX_PATH_BYTES: usize = 512;
    let descends = depth < MAX_DEPTH && path.len() < MAX_PATH_BYTES;
    if descends
        && json.members().next().is_some()
        && json
            .members()
            .all(|(key, _)| key.raw().len() < MAX_PATH_BYTES)
    {
        for (key, value) in json.members() {
            flatten(value, member_path(&path, key), depth + 1, fields);
        }
    } else if descends && json.items().any(Json::is_object) {
        for (at, item) in json.items().enumerate() {
            flatten(item, format!("{path}[{at}]"), depth + 1, fields);
        }
    } else {
        fields.push((path, raw_text(json)));
    }
}

fn member_path(parent: &str, key: Json<'_>) -> String {
    let is_plain = |key: &String| {
        !key.is_empty()
            && key
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-$".contains(c))
    };
    let key = key
        .string()
        .filter(is_plain)
        .unwrap_or_else(|| raw_text(key));
    if parent.is_empty() {
        key
    } else {
        format!("{parent}.{key}")
    }
}

fn raw_text(json: Json<'_>) -> String {
    String::from_utf8_lossy(json.raw()).into_owned()
}

fn write(json: Json<'_>, depth: usize, out: &mut Vec<u8>) {
    if depth >= MAX_DEPTH {
        out.extend(json.raw());
    } else if json.is_object() {
        let mut members: Vec<(Vec<u8>, Json<'_>)> = json
            .members()
            .map(|(key, value)| (canonical(key), value))
            .collect();
        // Stable, since the order of repeated keys decides which one a parser takes.
        members.sort_by(|(a, _), (b, _)| a.cmp(b));
        out.push(b'{');
        for (at, (key, value)) in members.into_iter().enumerate() {
            if at > 0 {
                out.push(b',');
            }
            out.extend(key);
            out.push(b':');
            write(value, depth + 1, out);
        }
        out.push(b'}');
    } else if json.is_array() {
        out.push(b'[');
        for (at, item) in json.items().enumerate() {
            if at > 0 {
                out.push(b',');
            }
            write(item, depth + 1, out);
        }
        out.push(b']');
    } else {
        let respelled = json
            .string()
            .map(|text| serde_json::Value::String(text).to_string())
            .or_else(|| number(json.raw()));
        out.extend(respelled.as_ref().map_or(json.raw(), String::as_bytes));
    }
}

/// The exact value, without zeros that say nothing.
fn number(raw: &[u8]) -> Option<String> {
    let text = str::from_utf8(raw).ok()?;
    let (sign, unsigned) = text
        .strip_prefix('-')
        .map_or(("", text), |rest| ("-", rest));
    if !unsigned.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = [whole, fraction].concat();
    let digits = all.trim_matches('0');
    let trailing_zeros = all.len() - all.trim_end_matches('0').len();
    let exponent =
        i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64 + trailing_zeros as i64;
    if digits.is_empty() {
        return Some("0".to_owned());
    }
    Some(format!("{sign}{}", spell_magnitude(digits, exponent)))
}

/// `digits` times ten to the power of `exponent`.
fn spell_magnitude(digits: &str, exponent: i64) -> String {
    let point = digits.len() as i64 + exponent;
    if exponent > MAX_ZEROS || point < -MAX_ZEROS {
        format!("{digits}e{exponent}")
    } else if exponent >= 0 {
        format!("{digits}{}", "0".repeat(exponent as usize))
    } else if point > 0 {
        let (whole, fraction) = digits.split_at(point as usize);
        format!("{whole}.{fraction}")
    } else {
        format!("0.{}{digits}", "0".repeat(-point as usize))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spelled(text: &str) -> String {
        String::from_utf8(canonical(Json::parse(text.as_bytes()).unwrap())).unwrap()
    }

    #[test]
    fn order_space_escapes_and_idle_zeros_make_no_difference() {
        assert_eq!(
            spelled(
                r#" { "b" : [ 1.0, -0.0, 1E2, 120e-1, 1.50, 25e-3, 1e99 ], "\u0061" : "\u00e9\/\u000a" } "#
            ),
            r#"{"a":"é/\n","b":[1,0,100,12,1.5,0.025,1e99]}"#
        );
    }

    #[test]
    fn different_definitions_never_share_a_spelling() {
        let different = [
            "9007199254740992",
            "9007199254740993",
            "0.1",
            "0.10000000000000001",
            "1e400",
            "1e401",
            "-1e400",
            "1e99999999999",
            r#"{"a":1}"#,
            r#"{"a":2,"a":1}"#,
            r#"{"a":1,"a":2}"#,
            r#""\ud800""#,
            r#""\ud801""#,
            r#""\ufffd""#,
            r#""é""#,
            r#""e\u0301""#,
            "[1,2]",
            "[2,1]",
            "NaN",
            "null",
            r#""null""#,
        ];
        assert_eq!(
            different
                .map(spelled)
                .iter()
                .collect::<std::collections::HashSet<_>>()
                .len(),
            different.len()
        );
    }
}
