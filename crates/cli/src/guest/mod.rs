//! Reads and compiles WebAssembly modules, and runs their sessions again. All but the reading needs
//! the `wasm` feature.

#[cfg(feature = "wasm")]
mod compile;
#[cfg(feature = "wasm")]
mod rerun;

use std::{fmt::Display, fs::File, io::Read, path::Path};

#[cfg(not(feature = "wasm"))]
pub(crate) use absent::*;
#[cfg(feature = "wasm")]
pub(crate) use {compile::compile, rerun::rerun};

use crate::output::Failure;

const MAX_MODULE_BYTES: u64 = 100 << 20;

/// What came of running one session again. Programs rely on these fields.
#[derive(Default, serde::Serialize)]
pub(crate) struct Rerun {
    pub(crate) session: u64,
    /// `reproduced`, `contradicted` or `not-reproducible`.
    pub(crate) status: &'static str,
    /// How many responses came out the same.
    pub(crate) responses: u64,
    /// How many results are errors for a stopped guest, have no response, or reached the host filtered.
    pub(crate) unconfirmed: u64,
    pub(crate) restarts: u64,
    pub(crate) arguments: Vec<String>,
    pub(crate) why: Option<String>,
}

pub(crate) fn read(module: &Path) -> Result<Vec<u8>, Failure> {
    let file = File::open(module).map_err(|error| unusable(module, error))?;
    let mut bytes = Vec::new();
    file.take(MAX_MODULE_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| unusable(module, error))?;
    if bytes.len() as u64 > MAX_MODULE_BYTES {
        return Err(unusable(module, "it is over 100 MiB"));
    }
    Ok(bytes)
}

fn unusable(module: &Path, why: impl Display) -> Failure {
    Failure::Usage(format!("can't use {}: {why}", module.display()))
}

#[cfg(not(feature = "wasm"))]
mod absent {
    use std::path::Path;

    use mcp_receipt_host::Evidence;

    use super::Rerun;
    use crate::output::Failure;

    const WHY: &str =
        "this build can't run WebAssembly; install mcp-receipt again with `--features wasm`";

    pub(crate) fn not_built() -> Failure {
        Failure::Usage(WHY.to_owned())
    }

    pub(crate) fn rerun(_: &Evidence, _: &Path) -> Result<Vec<Rerun>, Failure> {
        Err(not_built())
    }
}
