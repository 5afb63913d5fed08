//! Reads keys, checkpoints and grants from files as people save and mail them.
//!
//! Line ends, a byte order mark, white space around lines, blank lines and `#` comments make no
//! difference.

use std::{fs::File, io::Read, path::Path};

use mcp_receipt_core::{Checkpoint, VerifierKey};

use crate::Error;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// The public keys in a file, one a line.
pub fn keys(path: &Path) -> Result<Vec<VerifierKey>, Error> {
    let text = read(path)?;
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| is_content(line));
    let parse = |(number, line): (u32, &str)| {
        let key = line.split_whitespace().next().unwrap_or_default();
        let rest = line[key.len()..].trim_start();
        let parsed = if is_content(rest) { line.parse() } else { key.parse() };
        parsed.map_err(|error| Error::file(path, format!("line {number}: {error}")))
    };
    let keys: Vec<VerifierKey> = lines.map(parse).collect::<Result<_, _>>()?;
    if keys.is_empty() {
        return Err(Error::file(
            path,
            "it holds no key; save the output of `mcp-receipt key show` in it",
        ));
    }
    Ok(keys)
}

/// The checkpoint in a file.
pub fn checkpoint(path: &Path) -> Result<Checkpoint, Error> {
    let text = read(path)?;
    let mut lines: Vec<&str> =
        text.lines().map(str::trim).filter(|line| is_content(line)).collect();
    lines.insert(lines.len().min(3), "");
    let parsed = (lines.join("\n") + "\n").parse();
    parsed.map_err(|error| {
        Error::file(path, format!("{error}; save the output of `mcp-receipt checkpoint` as it is"))
    })
}

/// The token in a file, still to be parsed. It may be folded over lines.
pub fn grant(path: &Path) -> Result<String, Error> {
    Ok(read(path)?.lines().map(str::trim).filter(|line| is_content(line)).collect())
}

fn is_content(line: &str) -> bool {
    !line.is_empty() && !line.starts_with('#')
}

fn read(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| Error::file(path, error))? as u64 > MAX_FILE_BYTES {
        return Err(Error::file(
            path,
            "it is over 16 MiB, so it is no key file, checkpoint or grant",
        ));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
