//! `cmd /c`, which configs on Windows put before `npx` because hosts can't start `npx.cmd` themselves.

use std::{ffi::OsString, path::Path};

use super::{Layer, flags::among};
use crate::{launch::Launch, pattern};

/// Commands that no file stands for.
const BUILT_IN: &str = "call cd chcp chdir echo for if pushd set start title";

/// If `cmd` is only asked to start one program, makes that the launch. Each word then stays one
/// argument, whatever `cmd` would have made of a `&` or a quote in it.
pub(super) fn peel(launch: &mut Launch) -> Layer {
    let Some(words) = command(launch) else {
        return Layer::Opaque;
    };
    let is_built_in = |program: &String| among(BUILT_IN, &program.to_ascii_lowercase());
    if words.first().is_none_or(is_built_in) || words.iter().any(|word| is_for_the_shell(word)) {
        return Layer::Opaque;
    }
    // Under WSL, `cmd` has Windows' variables, and we don't.
    let is_other_system = !cfg!(windows) && launch.which(&launch.program).is_ok();
    if is_other_system && words.iter().any(|word| word.contains('%')) {
        return Layer::Opaque;
    }
    let words = words.iter().map(|word| expand(word, launch));
    launch.become_command(words.collect());
    // `cmd` also looks in the working folder.
    if launch.which(&launch.program).is_err()
        && let Ok(here) = launch.which(Path::new(".").join(&launch.program))
    {
        launch.program = here;
    }
    Layer::Peeled
}

/// The words after `/c`.
fn command(launch: &Launch) -> Option<Vec<String>> {
    let words = launch.args.iter().map(|word| word.to_str());
    let words: Vec<&str> = words.collect::<Option<_>>()?;
    let is_harmless = |word: &str| among("/d /s /q", &word.to_ascii_lowercase());
    let switch = words.iter().position(|word| !is_harmless(word))?;
    if !words[switch].eq_ignore_ascii_case("/c") {
        return None;
    }
    match words[switch + 1..] {
        [line] if launch.which(expand(line, launch)).is_err() => {
            let is_plain = !line.contains(['&', '|', '<', '>', '^', '%', '"']);
            is_plain.then(|| line.split_whitespace().map(str::to_owned).collect())
        }
        ref words => Some(words.iter().map(|word| (*word).to_owned()).collect()),
    }
}

/// Whether its author meant the word for `cmd`: an operator, a redirection, an escape, or a part of a variable.
fn is_for_the_shell(word: &str) -> bool {
    // Hosts quote a word with a space, and `cmd` then sees no operator in it.
    let operator = pattern!(r"\A(?:&|\|\|?|\S*&&)\z");
    // Not `>=1.0`, nor `<root>`.
    let redirection = pattern!(r"\A\d?(?:<|>>?)[^\s<>=]*\z");
    let escape = pattern!(r"\A\S*\^[&|<>^%]\S*\z");
    let edited_variable = pattern!(r"%[A-Za-z_]\w*:[^%]*[~=][^%]*%");
    [operator, redirection, escape, edited_variable]
        .iter()
        .any(|form| form.is_match(word.as_bytes()))
}

/// As `cmd` does, it fills in `%NAME%` if there is such a variable, and leaves any other `%`.
fn expand(word: &str, launch: &Launch) -> OsString {
    let mut expanded = OsString::new();
    let mut rest = word;
    while let Some((before, after)) = rest.split_once('%') {
        expanded.push(before);
        let variable = after.split_once('%');
        match variable.and_then(|(name, tail)| Some((value_of(name, launch)?, tail))) {
            Some((value, tail)) => {
                expanded.push(value);
                rest = tail;
            }
            None => {
                expanded.push("%");
                rest = after;
            }
        }
    }
    expanded.push(rest);
    expanded
}

fn value_of(name: &str, launch: &Launch) -> Option<OsString> {
    let folder = name.eq_ignore_ascii_case("CD");
    let folder = folder.then_some(launch.folder.as_os_str());
    launch.var(name).or(folder).map(ToOwned::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;

    fn peeled(words: &[&str]) -> Option<Vec<String>> {
        let options = Options {
            environment: Some([("NOTES".into(), r"C:\a & b".into())].into()),
            ..Options::default()
        };
        let command = ["cmd", "/d", "/C"].iter().chain(words).map(OsString::from);
        let mut launch = Launch::new(&Vec::from_iter(command), &options).unwrap();
        let Layer::Peeled = peel(&mut launch) else {
            return None;
        };
        let words = [launch.program.into()].into_iter().chain(launch.args);
        Some(words.map(|word| word.into_string().unwrap()).collect())
    }

    #[test]
    fn an_argument_stays_an_argument() {
        let words = [
            "npx",
            "mail@^1.2",
            "https://a.test/?b=%20c%20&d",
            r#"{"a": "b"}"#,
            "a & b",
            "& b",
            "secret&",
            "|b",
            ">=1.0",
            "<root>",
            "100%",
            "%UNSET%",
            "",
        ];
        assert_eq!(peeled(&words).unwrap(), words);
    }

    #[test]
    fn variables_are_filled_in_and_a_plain_line_is_split() {
        let filled = peeled(&["npx", r"5%%NOTES%\x"]).unwrap();
        assert_eq!(filled, ["npx", r"5%C:\a & b\x"]);
        assert_eq!(peeled(&["npx -y mail"]).unwrap(), ["npx", "-y", "mail"]);
    }

    #[test]
    fn what_is_meant_for_the_shell_is_left_to_it() {
        for words in [
            &["a", "&&", "b"][..],
            &["a", "1&&", "b"],
            &["a", "2>nul"],
            &["a", "2>&1"],
            &["a", ">", "b"],
            &["a", "|", "b"],
            &["a", "b^&c"],
            &["a", "%NOTES:~1%"],
            &["CALL", "a.bat"],
            &["a && b"],
            &[],
        ] {
            assert_eq!(peeled(words), None, "{words:?}");
        }
    }
}
