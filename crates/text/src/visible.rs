//! Keeps untrusted text mere text.

use std::{borrow::Cow, fmt::Write};

/// `text` on one line, with each control or invisible character spelled out.
///
/// ```
/// assert_eq!(mcp_receipt_text::visible("a\u{1b}[2J\u{200b}é\n"), r"a\u{1b}[2J\u{200b}é\n");
/// ```
pub fn visible(text: &str) -> Cow<'_, str> {
    replace_hidden(text, |c, out| out.extend(c.escape_default()))
}

/// JSON text with each control or invisible character in its strings escaped. It means the same.
pub fn visible_json(json: &str) -> Cow<'_, str> {
    replace_hidden(json, |c, out| match c {
        // Outside strings these are layout, and inside they are escaped already.
        '\n' | '\r' | '\t' => out.push(c),
        _ => {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(out, "\\u{unit:04x}");
            }
        }
    })
}

fn replace_hidden(text: &str, spell: impl Fn(char, &mut String)) -> Cow<'_, str> {
    if !text.contains(is_hidden) {
        return text.into();
    }
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if is_hidden(c) {
            spell(c, &mut out);
        } else {
            out.push(c);
        }
    }
    out.into()
}

fn is_hidden(c: char) -> bool {
    match c {
        '\0'..='\x7f' => c.is_ascii_control(),
        // Letters and marks that Unicode lists as default-ignorable, and the blank Braille cell.
        '\u{34f}'
        | '\u{115f}'
        | '\u{1160}'
        | '\u{17b4}'
        | '\u{17b5}'
        | '\u{180b}'..='\u{180f}'
        | '\u{2800}'
        | '\u{3164}'
        | '\u{fe00}'..='\u{fe0f}'
        | '\u{ffa0}'
        | '\u{e0100}'..='\u{e01ef}' => true,
        // After a letter, the standard library escapes just what is unprintable.
        _ => String::from_iter(['a', c]).escape_debug().count() > 2,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_characters_show_and_real_writing_stays() {
        for hidden in [
            '\r',
            '\x7f',
            '\u{9b}',
            '\u{a0}',
            '\u{202e}',
            '\u{2028}',
            '\u{3164}',
            '\u{fe0f}',
            '\u{e0041}',
        ] {
            assert!(visible(&hidden.to_string()).starts_with('\\'), "{hidden:?}");
        }
        assert_eq!(
            visible("नमस्ते 世界 e\u{301} 🙂 \"q\""),
            "नमस्ते 世界 e\u{301} 🙂 \"q\""
        );
        assert_eq!(
            visible_json("{\n\"\u{9b}\u{e0041}\":1}"),
            "{\n\"\\u009b\\udb40\\udc41\":1}"
        );
    }
}
