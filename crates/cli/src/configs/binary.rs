//! The path by which a host's config names this program. It must still be there in a month.

use std::{
    env,
    fs::{self, Permissions},
    path::{Path, PathBuf},
};

use mcp_receipt_host::{Error, Home};
use mcp_receipt_ledger::save_private;
use mcp_receipt_platform::{RealPath, rename_over};

use super::server::PROGRAM;
use crate::output::Failure;

pub(super) enum Binary {
    /// A package manager keeps a link, and replaces the file behind it. So this is a link if there is one.
    Lasting(PathBuf),
    /// It came with a Python or npm package, as under `uvx` and `npx`. Their folders come and go.
    Passing { file: PathBuf, copy: PathBuf },
}

impl Binary {
    pub(super) fn find(home: &Home) -> Result<Self, Failure> {
        let file = env::current_exe()?;
        let real = file.real_path()?;
        let as_started = env::args_os()
            .next()
            .and_then(|word| which::which(word).ok());
        let mut paths = as_started
            .into_iter()
            .chain(which::which_all(PROGRAM).into_iter().flatten());
        let is_lasting_link = |path: &PathBuf| {
            *path != real && !is_in_package(path) && path.real_path().is_ok_and(|own| own == real)
        };
        if let Some(link) = paths.find(is_lasting_link) {
            return Ok(Self::Lasting(link));
        }
        if !is_in_package(&real) {
            return Ok(Self::Lasting(file));
        }
        let name = format!("{PROGRAM}{}", env::consts::EXE_SUFFIX);
        let copy = home.folder().join("bin").join(name);
        Ok(Self::Passing { file, copy })
    }

    pub(super) fn path(&self) -> &Path {
        match self {
            Self::Lasting(path) | Self::Passing { copy: path, .. } => path,
        }
    }

    /// Puts this program at its [`path`](Self::path). Returns whether it had to.
    pub(super) fn put_in_place(&self) -> Result<bool, Failure> {
        let Self::Passing { file, copy } = self else {
            return Ok(false);
        };
        let program = fs::read(file)?;
        if fs::read(copy).is_ok_and(|kept| kept == program) {
            return Ok(false);
        }
        replace(copy, &program, fs::metadata(file)?.permissions())?;
        Ok(true)
    }
}

fn is_in_package(program: &Path) -> bool {
    let environment = program.ancestors().nth(2);
    environment.is_some_and(|folder| folder.join("pyvenv.cfg").is_file())
        || program.iter().any(|part| part == "node_modules")
}

/// By renaming, since servers may be running from the `copy`, or start from it meanwhile.
fn replace(copy: &Path, program: &[u8], permissions: Permissions) -> Result<(), Failure> {
    let new = copy.with_extension("new");
    save_private(&new, program).map_err(Error::from)?;
    let put = fs::set_permissions(&new, permissions).and_then(|()| rename_over(&new, copy));
    put.map_err(|error| {
        Failure::Usage(format!(
            "no config was written, since {} can't be replaced: {error}; close your hosts, and try again",
            copy.display()
        ))
    })
}
