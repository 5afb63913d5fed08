//! Finds and hashes the code that a command runs. `spec/digest.md` defines the digest.

#![forbid(unsafe_code)]

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    process::Command,
};

use mcp_receipt_core::{Hash, Manifest, Part, PartKind};

/// Programs whose own bytes say nothing of the server.
const RUNNERS: [&str; 18] = [
    "bash", "bun", "cmd", "dash", "deno", "docker", "env", "java", "node", "npm", "npx", "podman",
    "python", "ruby", "sh", "uv", "uvx", "zsh",
];

/// Why a command's code could not be identified.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no such program.
    #[error("can't find the program `{0}`; give its full path, or add its folder to PATH")]
    NotFound(String),
    /// Part of the code can't be read.
    #[error("can't read {0}: {1}")]
    Read(PathBuf, io::Error),
}

/// The code behind a command, and how to start it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Identity {
    /// A name for the server.
    pub name: String,
    /// What is covered.
    pub manifest: Manifest,
    /// Why that may not be all the code. Empty if it is.
    pub partial: Vec<String>,
    /// Starts the code that was hashed.
    pub command: Command,
}

/// Identifies `command`, which is a program and its arguments.
pub fn identify(command: &[OsString]) -> Result<Identity, Error> {
    let (given, args) = command.split_first().ok_or(Error::NotFound(String::new()))?;
    let program =
        which::which(given).map_err(|_| Error::NotFound(given.to_string_lossy().into_owned()))?;
    let stem = file_name(&program);
    let runner = RUNNERS.contains(
        &stem.trim_end_matches(".exe").trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'),
    );
    let script = args.iter().map(Path::new).find(|arg| arg.is_file()).filter(|_| runner);
    let entry = script.unwrap_or(&program);
    let entry = fs::canonicalize(entry).map_err(|error| Error::Read(entry.to_owned(), error))?;
    let read = |error| Error::Read(entry.clone(), error);
    let mut magic = Vec::new();
    File::open(&entry).and_then(|file| file.take(2).read_to_end(&mut magic)).map_err(read)?;

    let (part, partial) = match (runner, script) {
        (true, None) => (None, Some(format!("`{stem}` starts code that was not identified"))),
        (false, _) if magic != b"#!" => (Some(lone_file(&entry).map_err(read)?), None),
        _ => (
            Some(script_part(&entry).map_err(read)?),
            Some("the script's dependencies are not covered".to_owned()),
        ),
    };
    let mut command = Command::new(&program);
    command.args(args);
    Ok(Identity {
        name: part.as_ref().map_or(stem, |part| part.name.clone()),
        manifest: Manifest {
            main: part.as_ref().map(Part::item).unwrap_or_default(),
            entry: String::new(),
            parts: part.into_iter().collect(),
        },
        partial: partial.into_iter().collect(),
        command,
    })
}

fn lone_file(path: &Path) -> io::Result<Part> {
    Ok(Part {
        name: file_name(path),
        version: String::new(),
        digest: Hash::of_stream(File::open(path)?)?,
        kind: PartKind::File,
    })
}

fn script_part(script: &Path) -> io::Result<Part> {
    let installed = script.ancestors().any(|folder| folder.ends_with("node_modules"));
    let Some(root) =
        script.ancestors().find(|folder| installed && folder.join("package.json").is_file())
    else {
        return lone_file(script);
    };
    let package: serde_json::Value = serde_json::from_slice(&fs::read(root.join("package.json"))?)?;
    let mut listing = Vec::new();
    for file in walkdir::WalkDir::new(root).sort_by_file_name() {
        let file = file?;
        if file.file_type().is_file() {
            listing.extend(
                file.path().strip_prefix(root).unwrap_or(root).as_os_str().as_encoded_bytes(),
            );
            listing.push(0);
            listing.extend(Hash::of_stream(File::open(file.path())?)?.0);
        }
    }
    let text = |key: &str| package[key].as_str().unwrap_or_default().to_owned();
    Ok(Part {
        name: text("name"),
        version: text("version"),
        digest: Hash::of(&listing),
        kind: PartKind::Package,
    })
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
