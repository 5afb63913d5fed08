//! Which files hold records, and reading one within bounds.

use std::{
    io::{self, Read},
    path::Path,
};

const MAX_RECORD_BYTES: u64 = 32 << 20;
pub(crate) const MAX_UNPACKED_BYTES: u64 = 64 << 30;

/// What tools leave beside the records.
const IGNORED_FOLDERS: [&str; 3] = [".git", ".github", "__MACOSX"];

/// Why a file gave no record.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    /// It can't be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is a broken archive.
    #[error(transparent)]
    Zip(#[from] zip::result::ZipError),
    /// It is no JSON, or lacks what a record has.
    #[error("it is no OSV record: {0}")]
    Json(#[from] serde_json::Error),
    /// It is JSON of another shape.
    #[error("it is no OSV record: a file holds one JSON object")]
    NoObject,
    /// It may hold records, in a form that is not read.
    #[error("only .json files are read, in a folder or in one .zip; unpack or convert it")]
    Unsupported,
    /// It is a pipe or a device.
    #[error("it is no regular file")]
    Irregular,
    /// It is too long for a record.
    #[error("it is over {} MiB", MAX_RECORD_BYTES >> 20)]
    TooLong,
    /// It is an archive that unpacks to too much.
    #[error("it unpacks to over {} GiB", MAX_UNPACKED_BYTES >> 30)]
    TooLarge,
    /// It has more bytes than its folder or archive says.
    #[error("it is longer than it was said to be")]
    WrongLength,
    /// It is an archive in which one file hides another.
    #[error("it has two files of one name")]
    RepeatedName,
}

/// What a file's name says that it holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FileKind {
    Record,
    Zip,
    /// Perhaps records, which must not be passed over in silence.
    Unsupported,
    Other,
}

impl FileKind {
    pub(crate) fn of(path: &Path) -> Self {
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        match extension.to_ascii_lowercase().as_str() {
            "json" => Self::Record,
            "zip" => Self::Zip,
            "yaml" | "yml" | "jsonl" | "ndjson" | "tar" | "tgz" | "gz" | "bz2" | "xz" | "zst" => {
                Self::Unsupported
            }
            // `wget` saves a second `all.zip` as `all.zip.1`.
            copy if copy.parse::<u32>().is_ok() => Self::of(&path.with_extension("")),
            _ => Self::Other,
        }
    }
}

/// `path` is relative to the folder or archive that was named.
pub(crate) fn is_ignored(path: &Path) -> bool {
    path.iter()
        .any(|name| IGNORED_FOLDERS.iter().any(|ignored| name == *ignored))
}

/// Reads to the end, since that is where an archive checks its checksum.
pub(crate) fn read(source: impl Read, length: u64) -> Result<Vec<u8>, Problem> {
    if length > MAX_RECORD_BYTES {
        return Err(Problem::TooLong);
    }
    let mut bytes = Vec::with_capacity(length as usize + 1);
    if source.take(length + 1).read_to_end(&mut bytes)? as u64 > length {
        return Err(Problem::WrongLength);
    }
    Ok(bytes)
}
