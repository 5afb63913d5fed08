//! Finds where a launcher's own flags end.

use std::ffi::OsString;

/// One flag, however it was spelled.
#[derive(Clone, Debug)]
pub(super) struct Flag {
    /// With its dashes.
    pub(super) name: String,
    pub(super) value: Option<String>,
}

/// How a program reads a word such as `-abc`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Short {
    /// As `-a -b -c`, or as `-a bc`.
    Clustered,
    /// As one flag.
    Whole,
}

impl Flag {
    /// `names` is a list with spaces between.
    pub(super) fn is(&self, names: &str) -> bool {
        among(names, &self.name)
    }

    pub(super) fn words(&self) -> Vec<OsString> {
        match &self.value {
            None => vec![self.name.as_str().into()],
            Some(value) if self.name.starts_with("--") => {
                vec![format!("{}={value}", self.name).into()]
            }
            Some(value) => vec![self.name.as_str().into(), value.into()],
        }
    }
}

pub(super) fn among(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}

pub(super) fn words(flags: &[Flag]) -> Vec<OsString> {
    flags.iter().flat_map(Flag::words).collect()
}

pub(super) fn texts(flags: &[Flag]) -> Vec<String> {
    let words = words(flags).into_iter();
    words
        .map(|word| word.to_string_lossy().into_owned())
        .collect()
}

/// The leading flags, and the words after them. Reading also stops after a flag in `last`.
pub(super) fn split<'a>(
    mut args: &'a [OsString],
    short: Short,
    takes_value: impl Fn(&str) -> bool,
    last: &str,
) -> (Vec<Flag>, &'a [OsString]) {
    let mut flags: Vec<Flag> = Vec::new();
    while let Some(word) = args
        .first()
        .and_then(|word| word.to_str())
        .filter(|word| word.starts_with('-') && *word != "-")
    {
        args = &args[1..];
        if word == "--" {
            break;
        }
        if word.starts_with("--") || short == Short::Whole {
            flags.push(read_whole(word));
        } else {
            flags.extend(read_cluster(word, &takes_value));
        }
        let Some(flag) = flags.last_mut() else { break };
        if flag.value.is_none()
            && takes_value(&flag.name)
            && let Some((value, rest)) = args.split_first()
        {
            flag.value = Some(value.to_string_lossy().into_owned());
            args = rest;
        }
        if flag.is(last) {
            break;
        }
    }
    (flags, args)
}

/// Reads `--name` or `--name=value`.
fn read_whole(word: &str) -> Flag {
    match word.split_once('=') {
        Some((name, value)) => Flag {
            name: name.to_owned(),
            value: Some(value.to_owned()),
        },
        None => Flag {
            name: word.to_owned(),
            value: None,
        },
    }
}

/// Reads `-abc`. The first letter that takes a value gets the rest of the word.
fn read_cluster(word: &str, takes_value: impl Fn(&str) -> bool) -> Vec<Flag> {
    let mut flags = Vec::new();
    for (at, letter) in word.char_indices().skip(1) {
        let name = format!("-{letter}");
        let rest = &word[at + letter.len_utf8()..];
        if !rest.is_empty() && takes_value(&name) {
            let value = Some(rest.strip_prefix('=').unwrap_or(rest).to_owned());
            flags.push(Flag { name, value });
            break;
        }
        flags.push(Flag { name, value: None });
    }
    flags
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_flag_is_read() {
        let args: Vec<OsString> = "-ie A=1 -eB=2 --env=C --env D --rm image --env E"
            .split(' ')
            .map(Into::into)
            .collect();
        let (flags, rest) = split(&args, Short::Clustered, |name| among("-e --env", name), "");
        assert_eq!(
            words(&flags).join(" ".as_ref()),
            "-i -e A=1 -e B=2 --env=C --env=D --rm"
        );
        assert_eq!(rest, &args[7..]);
        assert_eq!(
            split(&args, Short::Clustered, |name| name == "-e", "-e").1,
            &args[2..]
        );
    }
}
