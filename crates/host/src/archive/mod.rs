//! Copies of logs, as segments that are made once and never changed. `spec/evidence.md` has the layout.

mod folder;
mod push;

use std::{
    collections::BTreeMap,
    fmt,
    io::{self, Read},
    ops::{Deref, Range},
    path::{MAIN_SEPARATOR, Path, PathBuf},
    sync::Arc,
};

use folder::{Folder, UNREADABLE};
use mcp_receipt_core::{ReadError, Report, Store, VerifiedEntry, Verifier, segments::count_joined};
use mcp_receipt_platform::RealPath;
pub use push::Pushed;

use crate::{Error, store::SharedStore};

const EXTENSION: &str = ".cbor";
const OFFSET_DIGITS: usize = 20;
const READ_BYTES: u64 = 4 << 20;

/// Object storage. Keys are relative to a prefix, with `/` between their parts.
pub trait Bucket: Send + Sync {
    /// The key and length of each object below `folder`, which may be empty.
    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>>;

    /// These bytes of an object.
    fn read(&self, key: &str, range: Range<u64>) -> io::Result<Vec<u8>>;

    /// Makes an object, whole and durably. Returns false, and changes nothing, if there is one.
    fn create(&self, key: &str, bytes: &[u8]) -> io::Result<bool>;
}

/// A place that logs are pushed to, and read from.
#[derive(Clone)]
pub struct Archive {
    name: PathBuf,
    bucket: Arc<dyn Bucket>,
    is_local: bool,
}

/// A file, or a log in an [`Archive`] or a [`Store`]. Paths convert into one, and it derefs to its name.
#[derive(Clone, Debug)]
pub struct Source {
    name: PathBuf,
    pub(crate) stored: Option<Arc<Stored>>,
}

pub(crate) enum Stored {
    Objects(Objects),
    Live(SharedStore),
}

pub(crate) struct Objects {
    bucket: Arc<dyn Bucket>,
    /// In order.
    segments: Vec<Segment>,
    /// Where its segments are; none for a log that was copied whole.
    folder: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Segment {
    offset: u64,
    length: u64,
    key: String,
}

impl Archive {
    /// `name` is what messages call it, such as `s3://BUCKET/PREFIX`.
    pub fn new(name: impl Into<PathBuf>, bucket: impl Bucket + 'static) -> Self {
        Self {
            name: name.into(),
            bucket: Arc::new(bucket),
            is_local: false,
        }
    }

    /// A folder, such as a copy of a bucket.
    pub fn folder(path: &Path) -> Self {
        Self {
            is_local: true,
            ..Self::new(path, Folder(path.to_owned()))
        }
    }

    /// Every log in it, by name: each folder of segments, and each other `.cbor` file. None is an error.
    pub fn logs(&self) -> Result<Vec<Source>, Error> {
        let mut pushed = BTreeMap::<String, Vec<Segment>>::new();
        let mut logs = Vec::new();
        for (key, length) in self.bucket.list("").map_err(|error| self.failed(error))? {
            match Segment::at(&key, length) {
                Some((folder, segment)) => {
                    pushed.entry(folder.to_owned()).or_default().push(segment)
                }
                None if self.is_local && key.ends_with(UNREADABLE) => {
                    logs.push(self.name.join(key.trim_end_matches(UNREADABLE)).into())
                }
                None if !key.ends_with(EXTENSION) => {}
                None if self.is_local => logs.push(self.name.join(key).into()),
                None => logs.push(self.copied_log(&key, length)),
            }
        }
        for (folder, segments) in pushed {
            logs.push(self.pushed_log(&folder, segments));
        }
        logs.sort_by(|a, b| a.name.cmp(&b.name));
        if logs.is_empty() {
            Err(self.failed("it holds no log; name a folder that has some"))
        } else {
            Ok(logs)
        }
    }

    /// A log that was copied whole, as one object.
    fn copied_log(&self, key: &str, length: u64) -> Source {
        let whole = Segment {
            offset: 0,
            length,
            key: key.to_owned(),
        };
        self.source(self.name.join(key), vec![whole], None)
    }

    fn pushed_log(&self, folder: &str, mut segments: Vec<Segment>) -> Source {
        segments.sort();
        let name = if folder.is_empty() {
            self.name.clone()
        } else {
            self.name.join(folder)
        };
        // A folder may be named as `.`, or through a link.
        let real = match name.real_path() {
            Ok(real) if self.is_local => real,
            _ => name.clone(),
        };
        let folder = real.to_string_lossy().replace(MAIN_SEPARATOR, "/");
        self.source(name, segments, Some(folder))
    }

    fn source(&self, name: PathBuf, segments: Vec<Segment>, folder: Option<String>) -> Source {
        Source {
            name,
            stored: Some(Arc::new(Stored::Objects(Objects {
                bucket: Arc::clone(&self.bucket),
                segments,
                folder,
            }))),
        }
    }

    fn failed(&self, why: impl ToString) -> Error {
        Error::file(&self.name, why)
    }
}

impl Segment {
    /// With its folder, if `key` is a segment's.
    fn at(key: &str, length: u64) -> Option<(&str, Self)> {
        let (folder, name) = key.rsplit_once('/').unwrap_or(("", key));
        let digits = name.strip_suffix(EXTENSION)?;
        if digits.len() != OFFSET_DIGITS || digits.starts_with('+') {
            return None;
        }
        Some((
            folder,
            Self {
                offset: digits.parse().ok()?,
                length,
                key: key.to_owned(),
            },
        ))
    }

    fn key(folder: &str, offset: u64) -> String {
        format!("{folder}/{offset:0OFFSET_DIGITS$}{EXTENSION}")
    }
}

/// The segments that follow each other from the start without a gap.
fn contiguous(segments: &[Segment]) -> &[Segment] {
    &segments[..count_joined(&extents(segments))]
}

fn extents(segments: &[Segment]) -> Vec<Range<u64>> {
    let extent = |segment: &Segment| segment.offset..segment.offset.saturating_add(segment.length);
    segments.iter().map(extent).collect()
}

impl Stored {
    pub(crate) fn bytes(&self) -> Box<dyn Read + '_> {
        match self {
            Self::Objects(objects) => Box::new(objects.bytes()),
            Self::Live(store) => Box::new(store.bytes()),
        }
    }
}

impl Objects {
    /// The log, as far as the first gap.
    fn bytes(&self) -> impl Read + '_ {
        let pieces = contiguous(&self.segments).iter().flat_map(move |segment| {
            let starts = (0..segment.length).step_by(READ_BYTES as usize);
            starts.map(move |start| {
                self.bucket
                    .read(&segment.key, start..segment.length.min(start + READ_BYTES))
            })
        });
        Joined {
            pieces,
            current: io::Cursor::default(),
        }
    }

    pub(crate) fn verify(
        &self,
        verifier: &Verifier<'_>,
        visit: impl FnMut(&VerifiedEntry<'_>),
    ) -> Result<Report, ReadError> {
        match &self.folder {
            Some(folder) => {
                verifier.segments(self.bytes(), folder, &extents(&self.segments), visit)
            }
            None => verifier.log(self.bytes(), visit),
        }
    }
}

struct Joined<I> {
    pieces: I,
    current: io::Cursor<Vec<u8>>,
}

impl<I: Iterator<Item = io::Result<Vec<u8>>>> Read for Joined<I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.position() == self.current.get_ref().len() as u64 {
            let Some(piece) = self.pieces.next() else {
                break;
            };
            self.current = io::Cursor::new(piece?);
        }
        self.current.read(buffer)
    }
}

impl Source {
    /// The log in a store, which writers may be using. `name` is what messages call it.
    pub fn in_store(name: impl Into<PathBuf>, store: Box<dyn Store>) -> Self {
        Self::live(name.into(), SharedStore::new(store))
    }

    pub(crate) fn live(name: PathBuf, store: SharedStore) -> Self {
        Self {
            name,
            stored: Some(Arc::new(Stored::Live(store))),
        }
    }

    /// Whether it is read from an archive's objects or from a store, and not from one file.
    pub fn is_stored(&self) -> bool {
        self.stored.is_some()
    }
}

impl Deref for Source {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.name
    }
}

impl From<PathBuf> for Source {
    fn from(name: PathBuf) -> Self {
        Self { name, stored: None }
    }
}

impl<T: AsRef<Path> + ?Sized> From<&T> for Source {
    fn from(path: &T) -> Self {
        path.as_ref().to_owned().into()
    }
}

impl From<&Self> for Source {
    fn from(source: &Self) -> Self {
        source.clone()
    }
}

impl fmt::Debug for Stored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Objects(objects) => write!(f, "{} segments", objects.segments.len()),
            Self::Live(_) => f.write_str("a store"),
        }
    }
}
