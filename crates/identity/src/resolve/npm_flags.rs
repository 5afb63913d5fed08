//! Reads the arguments of `npx` and `npm` as they do.
//!
//! npm takes every flag before `--` for itself, wherever it stands. npx only decides where that
//! `--` goes, and hands the result to `npm exec`.

use std::{collections::VecDeque, ffi::OsString};

use super::{
    flag_tables::NPM,
    flags::{Flag, Unread, among, is_flag},
};

/// npx warns of these and drops them.
const RETIRED: &str = "--always-spawn --ignore-existing --shell-auto-fallback";

/// npm's flags, and the other words in their order.
pub(super) type Arguments = (Vec<Flag>, Vec<OsString>);

/// Each flag comes back under its long name, and a switch as `--name` or `--no-name`.
pub(super) fn read_npm(args: &[OsString]) -> Result<Arguments, Unread> {
    let mut unread: VecDeque<OsString> = args.iter().cloned().collect();
    let mut flags = Vec::new();
    let mut others = Vec::new();
    while let Some(word) = unread.pop_front() {
        if word == "--" {
            break;
        }
        if !is_flag(&word) {
            others.push(word);
            continue;
        }
        let flag = long_form(&word)?;
        if !expand_shorthand(&flag, &mut unread) {
            flags.push(complete(flag, &mut unread)?);
        }
    }
    others.extend(unread);
    Ok((flags, others))
}

pub(super) fn read_npx(args: &[OsString]) -> Result<Arguments, Unread> {
    let mut unread: VecDeque<OsString> = args.iter().cloned().collect();
    let mut for_npm = Vec::new();
    while let Some(word) = take_if(&mut unread, is_flag) {
        if word == "--" {
            break;
        }
        let flag = in_words_of_npm(long_form(&word)?)?;
        if flag.is(RETIRED) || expand_shorthand(&flag, &mut unread) {
            continue;
        }
        for_npm.extend(flag.words());
        // To npx even `--no-audit` takes the next word, which npm then reads as the package.
        if flag.value.is_none() && !flag.is(NPM.switches) {
            for_npm.extend(take_if(&mut unread, |word| !is_flag(word)));
        }
    }
    for_npm.push("--".into());
    for_npm.extend(unread);
    read_npm(&for_npm)
}

/// npm ignores how many dashes a flag has.
fn long_form(word: &OsString) -> Result<Flag, Unread> {
    let word = word.to_str().ok_or(Unread::UnknownFlag)?;
    Ok(Flag::read(&format!("--{}", word.trim_start_matches('-'))))
}

fn in_words_of_npm(flag: Flag) -> Result<Flag, Unread> {
    match flag.name.as_str() {
        "--p" => Ok(Flag::new("--package", flag.value)),
        "--shell" => Ok(Flag::new("--script-shell", flag.value)),
        "--no-install" => Ok(Flag::read("--yes=false")),
        // What this means depends on the version of npx.
        "--n" => Err(Unread::UnknownFlag),
        _ => Ok(flag),
    }
}

/// If `flag` is a shorthand, puts what it stands for back in `unread`, and returns true.
fn expand_shorthand(flag: &Flag, unread: &mut VecDeque<OsString>) -> bool {
    let long = match flag.name.trim_start_matches('-') {
        "C" => "--prefix",
        "c" => "--call",
        "d" => "--loglevel=info",
        "dd" | "verbose" => "--loglevel=verbose",
        "ddd" => "--loglevel=silly",
        "enjoy-by" => "--before",
        "f" => "--force",
        "g" => "--global",
        "iwr" => "--include-workspace-root",
        "L" => "--location",
        "local" => "--no-global",
        "n" | "no" => "--no-yes",
        "p" | "porcelain" => "--parseable",
        "q" | "quiet" => "--loglevel=warn",
        "reg" => "--registry",
        "s" | "silent" => "--loglevel=silent",
        "w" => "--workspace",
        "ws" => "--workspaces",
        "y" => "--yes",
        _ => return false,
    };
    if let Some(value) = &flag.value {
        unread.push_front(value.into());
    }
    unread.push_front(long.into());
    true
}

/// Gives `flag` its value from `unread`, if it takes one from there.
fn complete(flag: Flag, unread: &mut VecDeque<OsString>) -> Result<Flag, Unread> {
    let is_for_one_registry = flag.name.ends_with(":registry") || flag.name.starts_with("--//");
    if flag.value.is_some() && (is_for_one_registry || flag.is(NPM.with_value)) {
        return Ok(flag);
    }
    if !flag.is(NPM.with_value) {
        return complete_switch(flag, unread);
    }
    let value = take_if(unread, |word| !is_flag(word));
    let value = value.and_then(|value| value.into_string().ok());
    Ok(Flag::new(&flag.name, Some(value.ok_or(Unread::OtherUse)?)))
}

/// A switch may be negated, and may be followed by `true` or `false`.
fn complete_switch(flag: Flag, unread: &mut VecDeque<OsString>) -> Result<Flag, Unread> {
    let negated = flag.name.strip_prefix("--no-");
    let setting = negated.unwrap_or(&flag.name[2..]);
    let name = format!("--{setting}");
    if !NPM.has(&name) {
        return Err(Unread::UnknownFlag);
    }
    let values = match setting {
        "color" => "true false always",
        _ => "true false",
    };
    let value = flag.value.clone().or_else(|| {
        let word = take_if(unread, |word| among(values, &word.to_string_lossy()))?;
        word.into_string().ok()
    });
    let is_on = match value.as_deref() {
        None | Some("true") => negated.is_none(),
        Some("false") => negated.is_some(),
        Some(other) if among(values, other) => return Ok(Flag::new(&name, value)),
        Some(_) => return Err(Unread::OtherUse),
    };
    if is_on {
        Ok(Flag::new(&name, None))
    } else {
        Ok(Flag::new(&format!("--no-{setting}"), None))
    }
}

fn take_if(
    unread: &mut VecDeque<OsString>,
    is_wanted: impl Fn(&OsString) -> bool,
) -> Option<OsString> {
    if is_wanted(unread.front()?) {
        unread.pop_front()
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::{super::flags, *};

    fn shown(read: fn(&[OsString]) -> Result<Arguments, Unread>, line: &str) -> String {
        let args: Vec<OsString> = line.split(' ').map(Into::into).collect();
        match read(&args) {
            Ok((flags, others)) => {
                let others = others.join(" ".as_ref());
                format!("{} | {}", flags::texts(&flags).join(" "), others.display())
            }
            Err(unread) => format!("{unread:?}"),
        }
    }

    #[test]
    fn the_flags_of_npx_end_at_the_package() {
        for (line, read) in [
            ("-y a --yes", "--yes | a --yes"),
            ("--fetch-timeout 6 a", "--fetch-timeout=6 | a"),
            ("-q -p a -- b", "--loglevel=warn --package=a | b"),
            ("--no-install a -f", "--no-yes | a -f"),
            ("--no-audit a -f b -g", "--no-audit --force | a b -g"),
            ("--ignore-existing --@s:registry=r a", "--@s:registry=r | a"),
            ("--novel a b", "UnknownFlag"),
        ] {
            assert_eq!(shown(read_npx, line), read);
        }
    }

    #[test]
    fn the_flags_of_npm_end_at_two_dashes() {
        for (line, read) in [
            ("exec a --yes -- -f --", "--yes | exec a -f --"),
            ("-C d x --audit false a b", "--prefix=d --no-audit | x a b"),
            ("exec a --novel", "UnknownFlag"),
        ] {
            assert_eq!(shown(read_npm, line), read);
        }
    }
}
