//! Observes and confines a server's whole process tree, on Linux and without root.
//! `docs/sandbox.md` says what it can't prove.
//!
//! This crate is internal: only what `mcp-receipt-host` exports of it is stable.
//!
//! A seccomp filter hands the system calls that matter to a thread of ours, which reports them.
//! What it reads of a path can change before the kernel does, so it enforces nothing by that:
//! Landlock confines files, and the thread makes each connection itself.

#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod decoy;
#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
#[path = "linux/mod.rs"]
mod system;
#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
#[path = "elsewhere.rs"]
mod system;
mod variables;

use std::{collections::HashMap, io, path::PathBuf, process::Command, sync::Arc};

pub use decoy::Decoy;
use mcp_receipt_core::{
    Hash,
    body::{Enclosure, Observation},
};
use mcp_receipt_grant::Reach;
pub use system::TemporaryFolder;
pub use variables::is_basic_variable;

/// Why a server can't be observed or confined.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// This system lacks something.
    #[error("can't {what} a server here: {reason}; run it without that, or in a container")]
    Unsupported {
        /// `observe` or `confine`.
        what: &'static str,
        /// What is missing.
        reason: String,
    },
    /// A file, a socket or a thread failed.
    #[error("can't set up the sandbox: {0}")]
    System(#[from] io::Error),
}

/// What is the server's own, and what it may reach beyond that.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The files and folders of its code, the main one first.
    pub code: Vec<PathBuf>,
    /// Its bytecode cache. Confined, it may only read that, or what it planted would run unhashed.
    pub scratch: Option<PathBuf>,
    /// The sources that may be compiled into that cache for it, with the hashes that its digest has.
    pub python_files: HashMap<PathBuf, Hash>,
    /// Whether it is taken to find its temporary folder by `TMPDIR`.
    pub follows_tmpdir: bool,
    /// Its held copy, which it may read although that lies in our home folder.
    pub copy: Option<PathBuf>,
    /// Our home folder and the log, with the files beside it: out of reach whatever is granted.
    pub protected: Vec<PathBuf>,
    /// None if it is only observed.
    pub reach: Option<Reach>,
    /// What stands in for the user's home folder and secrets.
    pub decoy: Option<Arc<Decoy>>,
}

/// Something that a server tries.
#[derive(Clone, Debug)]
pub struct Attempt {
    /// What the log says of it.
    pub seen: Observation,
    /// Whether a confined server does without it.
    pub is_optional: bool,
    /// What a grant would have to name.
    pub remedy: Remedy,
}

/// What a grant would have to name to allow an attempt.
#[derive(Clone, Debug)]
pub enum Remedy {
    /// Its target, if a grant can name that.
    Target,
    /// This path, since its target is a secret's name or would not be enough.
    Path(PathBuf),
    /// The user's whole folder, since it makes, renames or removes a file directly in that.
    UsersFolder,
    /// Nothing would do: it is protected.
    None,
}

/// A server that is ready to start in the sandbox.
#[derive(Debug)]
pub struct Enclosed {
    /// Runs it, once. It starts this program again: see [`init`].
    pub command: Command,
    /// Keep it until the server has ended.
    pub temporary: Option<TemporaryFolder>,
}

/// Is told of an attempt before it goes on. If it returns false, the attempt fails.
pub type Witness = Box<dyn Fn(Attempt) -> bool + Send + Sync>;

/// Call it first in `main`. In the copy of this program that becomes a server, it never returns.
pub fn init() {
    system::init();
}

/// What this kernel will enforce, or why it can't.
pub fn check(confines: bool) -> Result<Enclosure, Error> {
    let what = if confines { "confine" } else { "observe" };
    system::check(confines).map_err(|missing| Error::Unsupported {
        what,
        reason: missing.to_string(),
    })
}

/// Prepares the sandbox for `server`.
pub fn enclose(server: &Command, plan: &Plan, witness: Witness) -> Result<Enclosed, Error> {
    Ok(system::enclose(server, plan, witness)?)
}
