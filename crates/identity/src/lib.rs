//! Finds and hashes the code that a command runs. `spec/digest.md` defines the digest.
//!
//! This crate is internal: only what `mcp-receipt-host` exports of it is stable.
//!
//! Hashing `npx`, or a command line, identifies nothing. So launchers are asked where they
//! installed, the code there is hashed, and [`Identity::command`] starts that very code.
//!
//! ```
//! use mcp_receipt_identity::{Options, identify};
//!
//! let server = identify(&[std::env::current_exe()?.into()], &Options::default())?;
//! assert!(server.partial().is_empty());
//! println!("{} runs {}", server.name(), server.manifest().digest());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod batch;
mod bytecode;
mod launch;
mod name;
mod resolve;
mod survey;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::File,
    io,
    path::{Path, PathBuf},
    process::Command,
};

pub use batch::command_for;
use mcp_receipt_core::{Hash, Manifest};
use mcp_receipt_platform::RealPath;
use resolve::Plan;
pub use resolve::{PackageCommand, Registry, Spec, Tree, is_launcher};
pub use survey::{Coverage, has_code_extension};
use survey::{Exclusions, Findings, Root};

/// Why a command's code could not be identified.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no such program.
    #[error("can't find the program `{0}`; give its full path, or add its folder to PATH")]
    NotFound(String),
    /// The file is there, but is no program.
    #[error("`{0}` is not executable; run `chmod +x` on it, or put its interpreter first")]
    NotExecutable(String),
    /// A launcher or interpreter didn't say where the code is.
    #[error("can't find the code behind `{program}`: {reason}")]
    Unresolved {
        /// The launcher.
        program: String,
        /// What it said, or what was missing.
        reason: String,
    },
    /// Part of the code can't be read.
    #[error("can't read {}: {}", .0.display(), .1)]
    Read(PathBuf, io::Error),
    /// A folder holds too much to be one server's code.
    #[error("{} holds over {} files; leave some out with --exclude", .0.display(), survey::MAX_FILES)]
    TooManyFiles(PathBuf),
    /// An exclusion is malformed.
    #[error("can't use --exclude: {0}")]
    Glob(String),
}

/// Adjustments to what is covered.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Files and folders to cover as well.
    pub code: Vec<PathBuf>,
    /// Globs of files and folders to leave out.
    pub exclude: Vec<String>,
    /// The folder that the command runs in, if not this process's.
    pub folder: Option<PathBuf>,
    /// Its whole environment, if not this process's.
    pub environment: Option<BTreeMap<OsString, OsString>>,
}

/// The code behind a command, and how to start it.
///
/// Keep it while the server runs: some launchers remove what they installed when it is dropped.
#[derive(Debug)]
pub struct Identity {
    plan: Plan,
    options: Options,
    exclusions: Exclusions,
    found: Findings,
    bytecode: Option<PathBuf>,
    lock: Option<File>,
}

/// How a server is started, apart from its code. A change in it is a note, not drift.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Circumstances {
    /// The interpreter and its version, such as `node v22.1.0`.
    pub runtime: Option<String>,
    /// A fingerprint of the interpreter's file.
    pub interpreter: Option<Hash>,
    /// The digest of the server's own arguments. They may be secret: never publish it unsalted.
    pub arguments: Hash,
    /// The digest of the command as it was given, and its folder. The same holds.
    pub command: Hash,
    /// The names of the environment variables that it is given.
    pub variables: Vec<String>,
}

/// Identifies `command`, a program and its arguments, as it would run.
/// A launcher in it installs what it needs, as it would have anyway.
pub fn identify(command: &[OsString], options: &Options) -> Result<Identity, Error> {
    let exclusions = Exclusions::new(&options.exclude)?;
    Identity::survey(resolve::resolve(command, options)?, options, exclusions)
}

/// Reads `command` as one that fetches from a registry, if it is one. It starts nothing.
pub fn package_command(command: &[OsString], options: &Options) -> Option<PackageCommand> {
    resolve::package_command(command, options)
}

/// Identifies `tree` as `command` would run it, or by itself. Nothing of the tree runs, and no launcher.
pub fn identify_tree(
    tree: Tree<'_>,
    command: Option<&PackageCommand>,
    options: &Options,
) -> Result<Identity, Error> {
    let exclusions = Exclusions::new(&options.exclude)?;
    let plan = resolve::resolve_tree(tree, command, options)?;
    Identity::survey(plan, options, exclusions)
}

impl Identity {
    fn survey(mut plan: Plan, options: &Options, exclusions: Exclusions) -> Result<Self, Error> {
        for path in &options.code {
            plan.roots.push(Root::Added(canonical(path)?));
        }
        let found = survey::survey(&plan.roots, &exclusions, None)?;
        Ok(Self {
            plan,
            options: options.clone(),
            exclusions,
            found,
            bytecode: None,
            lock: None,
        })
    }

    /// A name for the server that stays the same across its versions.
    pub fn name(&self) -> String {
        name::default_name(
            self.found.coverage.first(),
            &self.manifest().entry,
            &self.plan.launch.program,
        )
    }

    /// What is covered. Its digest is the server digest.
    pub fn manifest(&self) -> &Manifest {
        &self.found.manifest
    }

    /// Why that may not be all the code that runs. Empty if it is.
    pub fn partial(&self) -> Vec<String> {
        self.plan
            .partial
            .union(&self.found.partial)
            .cloned()
            .collect()
    }

    /// Each part's place and files, the one with the entry point first.
    pub fn coverage(&self) -> &[Coverage] {
        &self.found.coverage
    }

    /// The adjustments that it was made with.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// How the server is started, apart from its code.
    pub fn circumstances(&self) -> &Circumstances {
        &self.plan.circumstances
    }

    /// The names of the variables that it is started with, those that a launcher added included.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        let names = self.plan.launch.environment.keys();
        names.filter_map(|name| name.to_str())
    }

    /// The root of the [`Tree`] that it runs from, if it runs from one.
    pub fn tree(&self) -> Option<&Path> {
        self.plan.tree()
    }

    /// Keeps `lock` for as long as the server runs.
    pub fn keep(&mut self, lock: File) {
        self.lock = Some(lock);
    }

    /// Takes on the circumstances of `command`, for a tree that was identified by itself.
    pub fn stand_for(&mut self, command: &PackageCommand) {
        self.plan.stand_for(command);
    }

    /// The program that [`command`](Self::command) starts.
    pub fn program(&self) -> &Path {
        &self.plan.launch.program
    }

    /// Starts the code that was hashed, with the arguments, folder and environment that the
    /// original command would have given it.
    ///
    /// Python gets a bytecode cache of its own under `cache`, which must be private: a planted
    /// `.pyc` file would otherwise run in place of the source that was hashed.
    pub fn command(&mut self, cache: &Path) -> Result<Command, Error> {
        let mut launch = self.plan.launch.clone();
        if self
            .plan
            .roots
            .iter()
            .any(|root| matches!(root, Root::Python(_)))
        {
            let folder = bytecode::claim(cache, &self.manifest().digest());
            bytecode::redirect(
                &mut launch,
                self.bytecode
                    .insert(folder.map_err(|error| Error::Read(cache.to_owned(), error))?),
            );
        }
        Ok(launch.command())
    }

    /// The bytecode cache that the last [`command`](Self::command) was given.
    pub fn bytecode(&self) -> Option<&Path> {
        self.bytecode.as_deref()
    }

    /// Whether a covered file or folder was touched since it was hashed. It reads no contents.
    pub fn is_stale(&self) -> bool {
        self.found.is_stale()
    }

    /// Hashes what is on disk now, without asking any launcher.
    pub fn refresh(&mut self) -> Result<(), Error> {
        let found = survey::survey(&self.plan.roots, &self.exclusions, Some(&self.found))?;
        if found.files_were_touched
            && let Some(folder) = &self.bytecode
        {
            bytecode::discard(folder);
        }
        self.found = found;
        Ok(())
    }
}

fn canonical(path: &Path) -> Result<PathBuf, Error> {
    path.real_path()
        .map_err(|error| Error::Read(path.to_owned(), error))
}

fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// A pattern that is compiled once. It matches bytes, and its classes are ASCII.
#[macro_export]
macro_rules! pattern {
    ($text:expr) => {{
        static PATTERN: std::sync::LazyLock<regex::bytes::Regex> = std::sync::LazyLock::new(|| {
            regex::bytes::RegexBuilder::new($text)
                .unicode(false)
                .build()
                .expect("a valid pattern")
        });
        &*PATTERN
    }};
}
