//! Commands for people to paste into a shell.

use std::{borrow::Cow, path::Path};

/// `word` as one word of a POSIX shell, or on Windows of PowerShell.
///
/// ```
/// assert_eq!(mcp_receipt_text::shell_word("a b; $(c)"), "'a b; $(c)'");
/// ```
pub fn shell_word(word: &str) -> Cow<'_, str> {
    if cfg!(windows) {
        windows_word(word)
    } else {
        posix_word(word)
    }
}

/// `shlex` would also quote `--tool=x`, and use double quotes, in commands that scripts compare.
fn posix_word(word: &str) -> Cow<'_, str> {
    if is_plain(word, "+,-./:=@_") {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''")).into()
}

/// Where it can, it quotes in a way that `cmd` reads alike.
fn windows_word(word: &str) -> Cow<'_, str> {
    if is_plain(word, r"+-./:=\_") {
        return word.into();
    }
    let is_special = |c: char| "\"“”„$`%!".contains(c) || c.is_control();
    if !word.contains(is_special) && !word.ends_with('\\') {
        return format!("\"{word}\"").into();
    }
    let mut quoted = word.to_owned();
    for quote in ["'", "‘", "’", "‚", "‛"] {
        quoted = quoted.replace(quote, &quote.repeat(2));
    }
    format!("'{quoted}'").into()
}

fn is_plain(word: &str, marks: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || marks.contains(c);
    !word.is_empty() && word.chars().all(is_allowed)
}

/// The command that shows the drift in `log`, or else in the default log.
pub fn review_command(log: Option<&Path>) -> String {
    match log {
        Some(log) => format!("mcp-receipt drift {}", shell_word(&log.to_string_lossy())),
        None => "mcp-receipt drift".to_owned(),
    }
}

/// The command that approves the server `name` in `log`, or else in the default log.
pub fn approve_command(name: &str, log: Option<&Path>, through: Option<u64>) -> String {
    let through = through.map(|seq| format!(" --through {seq}"));
    command_about("approve", name, log, &through.unwrap_or_default())
}

/// The command that clears the taint of `principal`, or else all taint, in `log` or else the default log.
pub fn clear_taint_command(principal: Option<&str>, log: Option<&Path>) -> String {
    let log = log.map(|log| format!(" --log {}", shell_word(&log.to_string_lossy())));
    let principal = principal.map(|name| format!(" --principal={}", shell_word(name)));
    let flags = log.unwrap_or_default() + &principal.unwrap_or_default();
    format!("mcp-receipt taint clear{flags}")
}

/// The command `verb` for the server `name` in `log`, or else in the default log.
pub fn server_command(verb: &str, name: &str, log: Option<&Path>) -> String {
    command_about(verb, name, log, "")
}

/// The same, with more `flags`, each after a space.
pub fn command_about(verb: &str, name: &str, log: Option<&Path>, flags: &str) -> String {
    let log = log.map(|log| format!(" --log {}", shell_word(&log.to_string_lossy())));
    let flags = log.unwrap_or_default() + flags;
    if name.starts_with('-') {
        format!("mcp-receipt {verb}{flags} -- {}", shell_word(name))
    } else {
        format!("mcp-receipt {verb} {}{flags}", shell_word(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_for_windows_is_quoted_against_both_shells_where_it_can_be() {
        assert_eq!(windows_word(r"C:\logs\a.cbor"), r"C:\logs\a.cbor");
        assert_eq!(windows_word("a's & b"), r#""a's & b""#);
        assert_eq!(windows_word("$(a)'’"), "'$(a)''’’'");
    }

    #[cfg(unix)]
    #[test]
    fn a_word_stays_one_word_in_a_real_shell() {
        assert_eq!(shell_word("@scope/files"), "@scope/files");
        assert_eq!(shell_word("a'; rm $(x)"), r"'a'\''; rm $(x)'");
        for word in ["a'; rm $(x)", "", "~", "a\\b\"c`d`!", "*"] {
            let script = format!("printf '[%s]' {}", shell_word(word));
            let shell = std::process::Command::new("sh")
                .args(["-c", &script])
                .output();
            assert_eq!(shell.unwrap().stdout, format!("[{word}]").as_bytes());
        }
    }
}
