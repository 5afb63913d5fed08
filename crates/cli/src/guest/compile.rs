//! Compiles a module, with the home folder's cache.

use std::path::Path;

use mcp_receipt_host::{Error, Home};
use mcp_receipt_ledger::private_folder;
use mcp_receipt_wasm::Guest;

use super::unusable;
use crate::output::Failure;

pub(crate) fn compile(module: &Path, bytes: &[u8], home: &Home) -> Result<Guest, Failure> {
    let cache = private_folder(home.folder(), "compiled").map_err(Error::from)?;
    Guest::compile(bytes, &cache).map_err(|error| unusable(module, error))
}
