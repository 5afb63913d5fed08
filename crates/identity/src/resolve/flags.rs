//! Finds where a launcher's own flags end.

use std::ffi::OsString;

/// One flag, however it was spelled.
#[derive(Clone, Debug)]
pub(super) struct Flag {
    /// With its dashes.
    pub(super) name: String,
    pub(super) value: Option<String>,
    /// Its value must stay in its word, as in `-t=false`.
    is_joined: bool,
}

/// All the flags of a launcher. Each list has spaces between its names.
pub(super) struct Table {
    pub(super) short: Short,
    pub(super) switches: &'static str,
    pub(super) with_value: &'static str,
}

/// Why a launcher's arguments don't tell us what it runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unread {
    /// It may take the next word, or change what is run.
    UnknownFlag,
    /// Another subcommand, or a way of running that we don't follow.
    OtherUse,
}

/// How a program reads a word such as `-abc`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Short {
    /// As `-a -b -c`, or as `-a bc`.
    Clustered,
    /// As one flag.
    Whole,
}

impl Table {
    pub(super) fn has(&self, name: &str) -> bool {
        among(self.switches, name) || among(self.with_value, name)
    }

    /// The leading flags, and the words after them.
    pub(super) fn split<'a>(
        &self,
        args: &'a [OsString],
    ) -> Result<(Vec<Flag>, &'a [OsString]), Unread> {
        let (flags, rest) = split(args, self.short, |name| among(self.with_value, name), "");
        if flags.iter().all(|flag| self.has(&flag.name)) {
            Ok((flags, rest))
        } else {
            Err(Unread::UnknownFlag)
        }
    }

    /// The flags before, within and after `subcommand`, and the words after them.
    pub(super) fn split_around<'a>(
        &self,
        subcommand: &[&str],
        args: &'a [OsString],
    ) -> Result<(Vec<Flag>, &'a [OsString]), Unread> {
        let (mut flags, mut rest) = self.split(args)?;
        for expected in subcommand {
            if rest.first().is_none_or(|word| word != expected) {
                return Err(Unread::OtherUse);
            }
            let (more, after) = self.split(&rest[1..])?;
            flags.extend(more);
            rest = after;
        }
        Ok((flags, rest))
    }
}

impl Flag {
    pub(super) fn new(name: &str, value: Option<String>) -> Self {
        Self {
            name: name.to_owned(),
            value,
            is_joined: name.starts_with("--"),
        }
    }

    /// Reads `--name` or `--name=value`.
    pub(super) fn read(word: &str) -> Self {
        match word.split_once('=') {
            Some((name, value)) => Self::new(name, Some(value.to_owned())),
            None => Self::new(word, None),
        }
    }

    /// `names` is a list with spaces between.
    pub(super) fn is(&self, names: &str) -> bool {
        among(names, &self.name)
    }

    pub(super) fn words(&self) -> Vec<OsString> {
        match &self.value {
            None => vec![self.name.as_str().into()],
            Some(value) if self.is_joined => {
                vec![format!("{}={value}", self.name).into()]
            }
            Some(value) => vec![self.name.as_str().into(), value.into()],
        }
    }
}

pub(super) fn among(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}

pub(super) fn is_flag(word: &OsString) -> bool {
    word.as_encoded_bytes().starts_with(b"-") && word != "-"
}

/// The value of the last flag that has one of `names`.
pub(super) fn value_of<'a>(flags: &'a [Flag], names: &str) -> Option<&'a str> {
    flags.iter().rfind(|flag| flag.is(names))?.value.as_deref()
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
        .filter(|word| is_flag(word))
        .and_then(|word| word.to_str())
    {
        args = &args[1..];
        if word == "--" {
            break;
        }
        if word.starts_with("--") || short == Short::Whole {
            flags.push(Flag::read(word));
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

/// Reads `-abc`. The first letter that takes a value gets the rest of the word.
fn read_cluster(word: &str, takes_value: impl Fn(&str) -> bool) -> Vec<Flag> {
    let mut flags = Vec::new();
    for (at, letter) in word.char_indices().skip(1) {
        let name = format!("-{letter}");
        let rest = &word[at + letter.len_utf8()..];
        if !rest.is_empty() && takes_value(&name) {
            let value = Some(rest.strip_prefix('=').unwrap_or(rest).to_owned());
            flags.push(Flag::new(&name, value));
            break;
        }
        if let Some(value) = rest.strip_prefix('=') {
            flags.push(Flag {
                name,
                value: Some(value.to_owned()),
                is_joined: true,
            });
            break;
        }
        flags.push(Flag::new(&name, None));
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
