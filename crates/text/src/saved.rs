//! Reads keys, checkpoints, proofs and grants from files as people save and mail them.
//!
//! Line ends, a byte order mark, white space around lines, blank lines and `#` comments make no
//! difference.

use std::{
    fmt::Display,
    fs::File,
    io::{Read, Seek},
    path::{Path, PathBuf},
    str::FromStr,
};

use mcp_receipt_core::{
    Checkpoint, KeyError, Proof, ReadOptions, Trust, Verifier, VerifierKey, WitnessKey, bundle,
};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_MESSAGE_FILE_BYTES: u64 = 257 << 20;
const NOTE_LINES: usize = 3;

/// Why a file or an argument is of no use.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file can't be read, or holds something else.
    #[error("can't use {}: {reason}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// An argument, or text that was pasted, is not what it should be.
    #[error("{0}")]
    Argument(String),
}

impl Error {
    fn file(path: &Path, reason: impl ToString) -> Self {
        Self::File {
            path: path.to_owned(),
            reason: reason.to_string(),
        }
    }
}

/// The public keys in a file, one a line: of logs, or of witnesses.
pub fn keys<K: FromStr<Err: Display>>(path: &Path) -> Result<Vec<K>, Error> {
    keys_in(&text(path)?).map_err(|why| Error::file(path, why))
}

/// The same of text that was pasted.
pub fn keys_in<K: FromStr<Err: Display>>(text: &str) -> Result<Vec<K>, Error> {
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
        parsed.map_err(|error| Error::Argument(format!("line {number}: {error}")))
    };
    let keys: Vec<K> = lines.map(parse).collect::<Result<_, _>>()?;
    if keys.is_empty() {
        let why =
            "it holds no key; save the key that the log's owner or the witness gave you in it";
        return Err(Error::Argument(why.to_owned()));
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
                return Err(Error::Argument(KeyError::Secret.to_string()));
            }
            Err(error) => {
                return Err(Error::Argument(format!(
                    "`{argument}` is neither a file nor a key: {error}"
                )));
            }
        }
    }
    Ok(all)
}

/// The checkpoint in a file, or the one that a bundle or a proof was made under.
pub fn checkpoint(path: &Path) -> Result<Checkpoint, Error> {
    let found = match excerpt(path) {
        Some(excerpt) => {
            let file = File::open(path).map_err(|error| Error::file(path, error))?;
            excerpt.checkpoint(file)
        }
        None => checkpoint_in(&text(path)?),
    };
    found.map_err(|why| Error::file(path, why))
}

/// The checkpoint in text that was pasted.
pub fn checkpoint_in(text: &str) -> Result<Checkpoint, Error> {
    note(&content(text)).parse().map_err(|error| {
        Error::Argument(format!(
            "{error}; save the output of `mcp-receipt checkpoint` as it is"
        ))
    })
}

/// The text of the proof in a file, if that is what the file starts as.
fn proof(file: impl Read) -> Option<String> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let lines = content(&text);
    if lines.first() != Some(&Proof::HEADER) {
        return None;
    }
    let signatures = lines.iter().position(|line| line.starts_with('\u{2014}'));
    let (head, tail) = lines.split_at(signatures.unwrap_or(lines.len()).saturating_sub(NOTE_LINES));
    Some(format!("{}\n\n{}", head.join("\n"), note(tail)))
}

/// A file that holds part of a log.
#[derive(Debug)]
pub enum Excerpt {
    /// Its bytes are strict, so it is read from the file.
    Bundle,
    /// With its text.
    Proof(String),
}

/// None for a log, and for whatever else is no bundle or proof in a regular file.
pub fn excerpt(path: &Path) -> Option<Excerpt> {
    if !path.is_file() {
        return None;
    }
    Excerpt::of(File::open(path).ok()?)
}

impl Excerpt {
    /// None for a log, and for whatever else is no bundle or proof.
    pub fn of(mut file: impl Read) -> Option<Self> {
        let mut start = Vec::new();
        let length = bundle::MAGIC.len() as u64;
        file.by_ref().take(length).read_to_end(&mut start).ok()?;
        match start.as_slice() {
            bundle::MAGIC => Some(Self::Bundle),
            // A log's first entry, which needs no closer look.
            [0x86, ..] => None,
            start => proof(start.chain(file)).map(Self::Proof),
        }
    }

    /// The one that it was made under. Whoever uses that checks its signature.
    fn checkpoint(&self, file: impl Read + Seek) -> Result<Checkpoint, Error> {
        let nobody = Trust::Known(Vec::new());
        let verifier = Verifier::new(&nobody, &ReadOptions::default());
        let report = match self {
            Self::Bundle => verifier.bundle(file, None),
            Self::Proof(text) => verifier.proof(text, |_| {}),
        };
        let report = report.map_err(|error| Error::Argument(error.to_string()))?;
        let why = report.problem.map(|problem| problem.to_string());
        report
            .checkpoint
            .ok_or_else(|| Error::Argument(format!("it is damaged at {}", why.unwrap_or_default())))
    }
}

/// A witness's key, and its URL.
pub fn witness(path: &Path) -> Result<(WitnessKey, String), Error> {
    match content(&text(path)?)[..] {
        [key, url] => Ok((
            key.parse().map_err(|why| Error::file(path, why))?,
            url.to_owned(),
        )),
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
    let line = Vec::from(text.trim_end_matches(['\r', '\n']));
    let trimmed = Vec::from(text.trim());
    Ok([bytes, line, trimmed])
}

/// The token in a file, still to be parsed. It may be folded over lines.
pub fn grant(path: &Path) -> Result<String, Error> {
    Ok(content(&text(path)?).concat())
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

/// A file's text, without its byte order mark.
pub fn text(path: &Path) -> Result<String, Error> {
    Ok(encoding_rs::UTF_8
        .decode(&read_bytes(path, MAX_FILE_BYTES)?)
        .0
        .into_owned())
}

fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let too_long = || {
        Error::file(
            path,
            format!("it is over {} MiB, so it must be another file", limit >> 20),
        )
    };
    if path.metadata().is_ok_and(|metadata| metadata.len() > limit) {
        return Err(too_long());
    }
    // A pipe has no length to go by.
    let read = File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    if read.map_err(|error| Error::file(path, error))? as u64 > limit {
        return Err(too_long());
    }
    Ok(bytes)
}
