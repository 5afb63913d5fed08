//! Fills a confined server's bytecode cache as the server asks for its files.
//!
//! The server can't write there, or what it planted would run unhashed in later sessions. It only
//! chooses which file is compiled, among those whose text we can vouch for.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Component, Path, PathBuf},
    process::Command,
};

use mcp_receipt_core::Hash;
use mcp_receipt_platform::RealPath;
use tempfile::NamedTempFile;

use super::{
    compiler::{Compiled, Compiler},
    rights::{Rights, WRITE},
};
use crate::Plan;

const MAX_FILES: usize = 50_000;
const MAX_SOURCE_BYTES: u64 = 64 << 20;

pub(super) struct Cache {
    folder: PathBuf,
    /// By its real path, which leaves a virtual environment's settings aside.
    interpreter: PathBuf,
    /// The interpreter's own, with the standard library.
    libraries: [PathBuf; 2],
    hashed: HashMap<PathBuf, Hash>,
    compiler: State,
    /// Each file is tried once in a session.
    tried: HashSet<PathBuf>,
}

/// Starts the compiler of an interpreter.
type Start = fn(&Path) -> io::Result<Compiler>;

enum State {
    NotStarted(Start),
    Running(Compiler),
    Failed,
}

/// A file of Python, as it was when it was read.
struct Source {
    text: Vec<u8>,
    modified: i64,
}

impl Cache {
    /// None unless a confined server runs on a Python that it can't alter.
    pub(super) fn of(server: &Command, plan: &Plan, rights: &Rights, start: Start) -> Option<Self> {
        plan.reach.as_ref()?;
        let folder = plan.scratch.clone()?;
        let interpreter = server.get_program().real_path().ok()?;
        let name = interpreter.file_name()?.to_str()?;
        let programs = interpreter.parent()?;
        let installation = programs.parent()?;
        let libraries = ["lib", "lib64"].map(|name| installation.join(name));
        let is_alterable = rights.may_write_within(programs)
            || libraries.iter().any(|own| rights.may_write_within(own))
            || rights.allows(&installation.join("pyvenv.cfg"), WRITE);
        if !name.starts_with("python") || is_alterable {
            return None;
        }
        Some(Self {
            folder,
            interpreter,
            libraries,
            hashed: plan.python_files.clone(),
            compiler: State::NotStarted(start),
            tried: HashSet::new(),
        })
    }

    /// Whether `path` is plainly in the cache, where the server can have put no link.
    pub(super) fn holds(&self, path: &Path) -> bool {
        path.starts_with(&self.folder)
            && !path.components().any(|part| part == Component::ParentDir)
    }

    /// Makes the file that the server is about to read, unless it is there.
    pub(super) fn supply(&mut self, cached: &Path, rights: &Rights) {
        if !cached.exists() {
            self.fill(cached, rights);
        }
    }

    /// Python found a file out of date, and tries to save another by way of `NAME.pyc.NUMBER`.
    pub(super) fn renew(&mut self, staged: &Path, rights: &Rights) {
        self.fill(&staged.with_extension(""), rights);
    }

    fn fill(&mut self, cached: &Path, rights: &Rights) -> Option<()> {
        let path = self.source_of(cached)?;
        if self.tried.len() >= MAX_FILES || !self.tried.insert(cached.to_owned()) {
            return None;
        }
        let source = self.vouched_source(&path, rights)?;
        let compiled = self.compile(&path, cached.file_name()?, &source)?;
        // Without the file, the server compiles it for itself.
        save(cached, &source, &compiled).ok()
    }

    /// `CACHE/a/b.cpython-313.pyc` stands for `/a/b.py`.
    fn source_of(&self, cached: &Path) -> Option<PathBuf> {
        let name = cached.file_name()?.to_str()?.strip_suffix(".pyc")?;
        let (module, _) = name.rsplit_once(".cpython-")?;
        let below = cached.strip_prefix(&self.folder).ok()?;
        Some(Path::new("/").join(below.with_file_name(format!("{module}.py"))))
    }

    /// The text at `path`, if that is what the digest has there, or else is part of the interpreter.
    /// The server chooses `path`, so nothing else is even opened.
    fn vouched_source(&self, path: &Path, rights: &Rights) -> Option<Source> {
        let real = if self.hashed.contains_key(path) {
            path.to_owned()
        } else {
            settled_path(path, rights)?
        };
        let hash = self.hashed.get(&real);
        let is_known = hash.is_some() || self.libraries.iter().any(|own| real.starts_with(own));
        if !is_known || !real.is_file() {
            return None;
        }
        let source = Source::read(&real).ok()?;
        hash.is_none_or(|hash| *hash == Hash::of(&source.text))
            .then_some(source)
    }

    fn compile(&mut self, path: &Path, cache_name: &OsStr, source: &Source) -> Option<Compiled> {
        if let State::NotStarted(start) = self.compiler {
            self.compiler = start(&self.interpreter).map_or(State::Failed, State::Running);
        }
        let State::Running(compiler) = &mut self.compiler else {
            return None;
        };
        let compiled = compiler.compile(path, cache_name, &source.text);
        if compiled.is_err() {
            self.compiler = State::Failed;
        }
        compiled.ok()?
    }
}

impl Source {
    fn read(path: &Path) -> io::Result<Self> {
        // Opening a pipe would wait for a writer.
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
            .open(path)?;
        let found = file.metadata()?;
        if !found.is_file() || found.len() > MAX_SOURCE_BYTES {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let mut text = Vec::new();
        file.take(MAX_SOURCE_BYTES).read_to_end(&mut text)?;
        Ok(Self {
            text,
            modified: found.mtime(),
        })
    }
}

/// Where `path` leads, unless the server could make it lead elsewhere for a while.
fn settled_path(path: &Path, rights: &Rights) -> Option<PathBuf> {
    let is_settled = |place: &Path| {
        place
            .real_path()
            .is_ok_and(|real| !rights.allows(&real, WRITE) && !real.starts_with("/proc"))
    };
    if !path.ancestors().all(is_settled) {
        return None;
    }
    path.real_path().ok()
}

/// With the header of PEP 552: no flags, and then the low halves of the source's time and size.
fn save(cached: &Path, source: &Source, compiled: &Compiled) -> io::Result<()> {
    let folder = cached.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let fields = [0, source.modified as u32, source.text.len() as u32].map(u32::to_le_bytes);
    fs::create_dir_all(folder)?;
    let mut staged = NamedTempFile::new_in(folder)?;
    staged.write_all(&[&compiled.magic, fields.as_flattened(), &compiled.code].concat())?;
    staged.persist(cached)?;
    Ok(())
}
