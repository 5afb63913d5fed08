//! Which files under a folder count, and how a change to one is noticed.

use std::{
    collections::HashSet,
    fs::{self, File, Metadata},
    io::{self, Read},
    path::{Component, Path, PathBuf},
    time::SystemTime,
};

use globset::{GlobBuilder, GlobSet};

use mcp_receipt_platform::RealPath;

use super::{Content, Source, Survey};
use crate::{Error, file_name};

/// The most files and folders in one part.
pub(crate) const MAX_FILES: usize = 500_000;

const CODE_EXTENSIONS: [&str; 27] = [
    "bash", "bat", "cjs", "cmd", "cts", "dll", "dylib", "exe", "jar", "js", "jsx", "mjs", "mts",
    "node", "php", "pl", "ps1", "py", "pyc", "pyd", "pyz", "rb", "sh", "so", "ts", "tsx", "wasm",
];

/// Files that say how code is loaded.
const LOADING_RULES: [&str; 3] = ["package.json", "pyproject.toml", "tsconfig.json"];

/// How scripts and native programs start: `#!`, ELF, and Mach-O in its three forms.
const PROGRAM_MAGIC: [&[u8]; 5] = [
    b"#!",
    b"\x7fELF",
    b"\xcf\xfa\xed\xfe",
    b"\xce\xfa\xed\xfe",
    b"\xca\xfe\xba\xbe",
];

/// What a running program writes, even into a dependency's folder.
const SCRATCH_EXTENSIONS: [&str; 9] = [
    "db",
    "db-journal",
    "db-shm",
    "db-wal",
    "log",
    "sqlite",
    "sqlite-shm",
    "sqlite-wal",
    "sqlite3",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Selection {
    /// For a folder that the user named.
    Everything,
    /// For a dependency, whose every file came with it.
    Shipped,
    /// For the server's own package, where it may keep data.
    Code,
    /// For a checkout, which also holds tools' folders.
    ProjectCode,
}

#[derive(Debug)]
pub(crate) struct Exclusions(GlobSet);

impl Exclusions {
    pub(crate) fn new(globs: &[String]) -> Result<Self, Error> {
        let here = std::env::current_dir().map_err(|error| Error::Read(".".into(), error))?;
        let here = globset::escape(
            &here
                .real_path()
                .unwrap_or(here)
                .to_string_lossy()
                .replace('\\', "/"),
        );
        let mut set = GlobSet::builder();
        for glob in globs
            .iter()
            .map(|glob| glob.trim_start_matches("./").trim_end_matches('/'))
        {
            let forms = if Path::new(glob).is_absolute() {
                vec![glob.to_owned()]
            } else {
                vec![format!("./**/{glob}"), format!("{here}/{glob}")]
            };
            for form in forms
                .iter()
                .flat_map(|form| [form.clone(), format!("{form}/**")])
            {
                set.add(
                    GlobBuilder::new(&form)
                        .literal_separator(true)
                        .build()
                        .map_err(|error| Error::Glob(format!("`{glob}`: {}", error.kind())))?,
                );
            }
        }
        set.build()
            .map(Self)
            .map_err(|error| Error::Glob(error.to_string()))
    }

    /// A glob matches at any depth within a part, or from the working folder.
    pub(super) fn cover(&self, relative: &Path, absolute: &Path) -> bool {
        !self.0.is_empty()
            && (self.0.is_match(Path::new(".").join(relative)) || self.0.is_match(absolute))
    }
}

/// What changes when a file is touched. On Unix nobody can set it back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stamp {
    length: u64,
    modified: Option<SystemTime>,
    /// The inode's number and its time of change, on Unix.
    inode: [i64; 3],
}

impl Stamp {
    pub(super) fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::of)
    }

    pub(super) fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let inode = {
            use std::os::unix::fs::MetadataExt;
            [
                metadata.ino().cast_signed(),
                metadata.ctime(),
                metadata.ctime_nsec(),
            ]
        };
        #[cfg(not(unix))]
        let inode = [0; 3];
        Self {
            length: metadata.len(),
            modified: metadata.modified().ok(),
            inode,
        }
    }
}

/// Whether a file of this name counts as code.
pub fn has_code_extension(path: &Path) -> bool {
    has_extension(path, &CODE_EXTENSIONS) || file_name(path).contains(".so.")
}

pub(crate) fn is_code(path: &Path) -> bool {
    if path.extension().is_some() {
        return has_code_extension(path) || LOADING_RULES.contains(&file_name(path).as_str());
    }
    let mut head = Vec::new();
    let read = File::open(path).and_then(|file| file.take(4).read_to_end(&mut head));
    read.is_ok() && PROGRAM_MAGIC.iter().any(|magic| head.starts_with(magic))
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| {
        extensions
            .iter()
            .any(|extension| own.eq_ignore_ascii_case(extension))
    })
}

/// The way from the folder `base` to `path`, as a part names its files.
pub(super) fn relative(base: &Path, path: &Path) -> Vec<u8> {
    let shared = base
        .components()
        .zip(path.components())
        .take_while(|(a, b)| a == b)
        .count();
    let ups = base.components().skip(shared).map(|_| Component::ParentDir);
    ups.chain(path.components().skip(shared))
        .map(|part| part.as_os_str().as_encoded_bytes())
        .collect::<Vec<_>>()
        .join(&b'/')
}

pub(super) fn relative_text(base: &Path, path: &Path) -> String {
    String::from_utf8_lossy(&relative(base, path)).into_owned()
}

impl Survey<'_> {
    /// Notes how `path` is now, before it is read, so that any later change shows.
    pub(super) fn watch(&mut self, path: &Path) {
        self.stamps.push((path.to_owned(), Stamp::at(path)));
    }

    /// A folder's entries; none if it is gone.
    pub(super) fn list(&mut self, folder: &Path) -> Result<Vec<fs::DirEntry>, Error> {
        self.watch(folder);
        match fs::read_dir(folder).and_then(Iterator::collect) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                Ok(Vec::new())
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.partial.insert("a folder can't be listed".to_owned());
                Ok(Vec::new())
            }
            listed => listed.map_err(|error| Error::Read(folder.to_owned(), error)),
        }
    }

    /// Adds one file, unless the user excluded it. Returns whether it is new to the source.
    pub(super) fn add(&self, source: &mut Source, file: PathBuf) -> bool {
        !self.is_excluded(source, &file)
            && source
                .files
                .insert(relative(&source.path, &file), Content::File(file))
                .is_none()
    }

    /// Adds the selected files under `top`, following links.
    pub(super) fn walk(
        &mut self,
        source: &mut Source,
        top: &Path,
        selection: Selection,
    ) -> Result<(), Error> {
        let mut folders = vec![top.to_owned()];
        let mut followed = HashSet::new();
        let mut seen = 0;
        while let Some(folder) = folders.pop() {
            let mut entries = self.list(&folder)?;
            // Of two links to one folder, the same must win on every run.
            entries.sort_by_cached_key(fs::DirEntry::file_name);
            for entry in entries {
                seen += 1;
                if seen > MAX_FILES {
                    return Err(Error::TooManyFiles(top.to_owned()));
                }
                let path = entry.path();
                let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
                let Ok(kind) = followed_type(&entry, is_link) else {
                    continue;
                };
                let reason = if kind.is_dir() {
                    skipped_folder(&path, folder == top, selection)
                } else if kind.is_file() {
                    skipped_file(&path, selection)
                } else {
                    Some("not a regular file")
                };
                if let Some(reason) = reason {
                    source
                        .left_out
                        .push((relative_text(&source.path, &path), reason));
                } else if kind.is_file() {
                    self.add(source, path);
                } else if !self.is_excluded(source, &path)
                    && (!is_link || leads_elsewhere(&path, top, &mut followed))
                {
                    folders.push(path);
                }
            }
        }
        Ok(())
    }

    fn is_excluded(&self, source: &mut Source, path: &Path) -> bool {
        let excluded = self
            .exclusions
            .cover(path.strip_prefix(&source.path).unwrap_or(path), path);
        if excluded {
            source
                .left_out
                .push((relative_text(&source.path, path), "--exclude"));
        }
        excluded
    }
}

/// Whether a link leads to a folder that the walk won't reach otherwise, and not back around it.
fn leads_elsewhere(link: &Path, top: &Path, followed: &mut HashSet<PathBuf>) -> bool {
    link.real_path()
        .is_ok_and(|target| !top.starts_with(&target) && followed.insert(target))
}

/// The entry's type, or for a link its target's.
fn followed_type(entry: &fs::DirEntry, is_link: bool) -> io::Result<fs::FileType> {
    if is_link {
        Ok(entry.path().metadata()?.file_type())
    } else {
        entry.file_type()
    }
}

fn skipped_folder(path: &Path, is_at_top: bool, selection: Selection) -> Option<&'static str> {
    let name = file_name(path);
    match (name.as_str(), selection) {
        ("__pycache__", _) => Some("Python's bytecode, which the server is kept from reading"),
        (".git", _) => Some("version control"),
        (_, Selection::Everything) => None,
        ("node_modules", _) if is_at_top => Some("dependencies, which are parts of their own"),
        (".cache", _) => Some("a cache"),
        (_, Selection::Shipped | Selection::Code) => None,
        ("node_modules", _) => Some("dependencies, which are parts of their own"),
        _ if path.join("pyvenv.cfg").exists() => Some("dependencies, which are parts of their own"),
        _ if path.join("CACHEDIR.TAG").exists() => Some("a cache"),
        _ if name.starts_with('.') => Some("a hidden folder"),
        _ => None,
    }
}

fn skipped_file(path: &Path, selection: Selection) -> Option<&'static str> {
    match selection {
        Selection::Everything => None,
        Selection::Shipped => {
            has_extension(path, &SCRATCH_EXTENSIONS).then_some("a log or a database")
        }
        Selection::Code | Selection::ProjectCode => (!is_code(path)).then_some("not code"),
    }
}
