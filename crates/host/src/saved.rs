//! Reads keys, checkpoints, proofs and grants from files as people save and mail them.
//!
//! Line ends, a byte order mark, white space around lines, blank lines and `#` comments make no
//! difference.

use std::{fmt::Display, fs::File, io::Read, path::Path, str::FromStr};

use mcp_receipt_core::{Checkpoint, KeyError, Proof, VerifierKey};

use crate::{Error, Witness};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_MESSAGE_FILE_BYTES: u64 = 257 << 20;
const NOTE_LINES: usize = 3;

/// The public keys in a file, one a line: of logs, or of witnesses.
pub fn keys<K: FromStr<Err: Display>>(path: &Path) -> Result<Vec<K>, Error> {
    let text = read(path)?;
    let lines = (1..)
        .zip(text.lines().map(str::trim))
        .filter(|(_, line)| is_content(line));
    let parse = |(number, line): (u32, &str)| {
        let key = line.split_whitespace().next().unwrap_or_default();
        let rest = line[key.len()..].trim_start();
        let parsed = if is_content(rest) {
            line.parse()
        } else {
            key.parse()
        };
        parsed.map_err(|error| Error::file(path, format!("line {number}: {error}")))
    };
    let keys: Vec<K> = lines.map(parse).collect::<Result<_, _>>()?;
    if keys.is_empty() {
        return Err(Error::file(
            path,
            "it holds no key; save the key that the log's owner or the witness gave you in it",
        ));
    }
    Ok(keys)
}

/// The keys that `arguments` give: each is a key as such, or the name of a file of [`keys`].
pub fn keys_or_files<K: FromStr<Err: Display>>(
    arguments: &[impl AsRef<str>],
) -> Result<Vec<K>, Error> {
    let mut all = Vec::new();
    for argument in arguments.iter().map(AsRef::as_ref) {
        match argument.trim().parse() {
            Ok(key) => all.push(key),
            Err(_) if Path::new(argument).exists() => all.extend(keys(Path::new(argument))?),
            // It must not be echoed.
            Err(_) if argument.trim().parse::<VerifierKey>() == Err(KeyError::Secret) => {
                return Err(Error::Request(KeyError::Secret.to_string()));
            }
            Err(error) => {
                return Err(Error::Request(format!(
                    "`{argument}` is neither a file nor a key: {error}"
                )));
            }
        }
    }
    Ok(all)
}

/// The checkpoint in a file.
pub fn checkpoint(path: &Path) -> Result<Checkpoint, Error> {
    note(&content(&read(path)?)).parse().map_err(|error| {
        Error::file(
            path,
            format!("{error}; save the output of `mcp-receipt checkpoint` as it is"),
        )
    })
}

/// The text of the proof in a file, if that is what the file starts as.
pub(crate) fn proof(path: &Path) -> Option<String> {
    let text = read(path).ok()?;
    let lines = Some(content(&text)).filter(|lines| lines.first() == Some(&Proof::HEADER))?;
    let signatures = lines.iter().position(|line| line.starts_with('\u{2014}'));
    let (head, tail) = lines.split_at(signatures.unwrap_or(lines.len()).saturating_sub(NOTE_LINES));
    Some(format!("{}\n\n{}", head.join("\n"), note(tail)))
}

pub(crate) fn witness(path: &Path) -> Result<Witness, Error> {
    match content(&read(path)?)[..] {
        [key, url] => Ok(Witness {
            url: url.to_owned(),
            key: key.parse().map_err(|why| Error::file(path, why))?,
        }),
        _ => Err(Error::file(
            path,
            "it is not a key and a URL; delete it, and add the witness again",
        )),
    }
}

/// The forms in which a file may hold one message: as it is, and as an editor or a shell left it.
pub fn message(path: &Path) -> Result<[Vec<u8>; 3], Error> {
    let bytes = read_bytes(path, MAX_MESSAGE_FILE_BYTES)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let [line, trimmed] = [text.trim_end_matches(['\r', '\n']), text.trim()].map(Vec::from);
    Ok([bytes, line, trimmed])
}

/// The token in a file, still to be parsed. It may be folded over lines.
pub fn grant(path: &Path) -> Result<String, Error> {
    Ok(content(&read(path)?).concat())
}

fn note(lines: &[&str]) -> String {
    let (text, signatures) = lines.split_at(lines.len().min(NOTE_LINES));
    [text, &[""], signatures, &[""]].concat().join("\n")
}

fn content(text: &str) -> Vec<&str> {
    text.lines()
        .map(str::trim)
        .filter(|line| is_content(line))
        .collect()
}

fn is_content(line: &str) -> bool {
    !line.is_empty() && !line.starts_with('#')
}

fn read(path: &Path) -> Result<String, Error> {
    Ok(encoding_rs::UTF_8
        .decode(&read_bytes(path, MAX_FILE_BYTES)?)
        .0
        .into_owned())
}

fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let is_too_long = path.metadata().is_ok_and(|metadata| metadata.len() > limit) || {
        let read = File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
        read.map_err(|error| Error::file(path, error))? as u64 > limit
    };
    if is_too_long {
        return Err(Error::file(
            path,
            format!("it is over {} MiB, so it must be another file", limit >> 20),
        ));
    }
    Ok(bytes)
}
