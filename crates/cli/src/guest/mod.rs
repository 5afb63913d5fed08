//! All that runs WebAssembly, which only the `wasm` feature builds.

#[cfg(feature = "wasm")]
mod rerun;
#[cfg(feature = "wasm")]
mod serving;

use std::{fs::File, io::Read, path::Path};

#[cfg(not(feature = "wasm"))]
pub(crate) use absent::*;
#[cfg(feature = "wasm")]
pub(crate) use {rerun::rerun, serving::serve};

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
    let mut bytes = Vec::new();
    match File::open(module)
        .and_then(|file| file.take(MAX_MODULE_BYTES + 1).read_to_end(&mut bytes))
    {
        Ok(length) if length as u64 <= MAX_MODULE_BYTES => Ok(bytes),
        Ok(_) => Err(unusable(module, "it is over 100 MiB")),
        Err(error) => Err(unusable(module, error)),
    }
}

fn unusable(module: &Path, why: impl std::fmt::Display) -> Failure {
    Failure::Usage(format!("can't use {}: {why}", module.display()))
}

#[cfg(not(feature = "wasm"))]
mod absent {
    use std::{path::Path, sync::Arc};

    use mcp_receipt_host::Evidence;

    use crate::{commands::serve::Arguments, notify::Notifier, output::Failure};

    const WHY: &str =
        "this build can't run WebAssembly; install mcp-receipt again with `--features wasm`";

    pub(crate) fn serve(_: &Arguments, _: Arc<Notifier>) -> Result<Result<(), Failure>, Failure> {
        Err(Failure::Usage(WHY.to_owned()))
    }

    pub(crate) fn rerun(_: &Evidence, _: &Path) -> Result<Vec<super::Rerun>, Failure> {
        Err(Failure::Usage(WHY.to_owned()))
    }
}
