//! A log in PostgreSQL, which only the `postgres` feature can read.

use std::path::Path;

use mcp_receipt_host::Source;

use crate::output::Failure;

/// The file with this name, or the log at this `postgres://` URL.
pub(crate) fn source(name: &Path) -> Result<Source, Failure> {
    match name.to_str().and_then(|name| name.split_once("://")) {
        Some(("postgres" | "postgresql", _)) => open(&name.to_string_lossy()),
        _ => Ok(name.into()),
    }
}

#[cfg(feature = "postgres")]
fn open(url: &str) -> Result<Source, Failure> {
    let store = mcp_receipt_host::PostgresStore::existing(url);
    let store = store.map_err(|error| Failure::Usage(error.to_string()))?;
    Ok(Source::in_store(store.name().to_owned(), Box::new(store)))
}

#[cfg(not(feature = "postgres"))]
fn open(_: &str) -> Result<Source, Failure> {
    let why =
        "this build can't reach PostgreSQL; install mcp-receipt again with `--features postgres`";
    Err(Failure::Usage(why.to_owned()))
}
