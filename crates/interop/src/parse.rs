//! Helpers that the other files share.

use std::{path::PathBuf, thread};

use mcp_receipt_host::{Error, Home};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) fn home_at(folder: Option<PathBuf>) -> Result<Home, Error> {
    folder.map_or_else(Home::from_env, |folder| Ok(Home::at(folder)))
}

pub(crate) fn parse<T: DeserializeOwned>(json: &str) -> Result<T, Error> {
    // By way of a value, so that the error has no place in text that the caller never saw.
    let parsed = serde_json::from_str::<Value>(json).and_then(serde_json::from_value);
    parsed.map_err(|error| Error::Request(format!("an option is wrong: {error}")))
}

pub(crate) fn wrong(why: &str) -> Error {
    Error::Request(why.to_owned())
}

pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let started = thread::Builder::new().name(name.to_owned()).spawn(work);
    started
        .map(drop)
        .map_err(|error| Error::Request(format!("can't start a thread: {error}")))
}
