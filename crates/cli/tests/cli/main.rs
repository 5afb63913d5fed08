//! The binary, run as its users run it.
#![allow(clippy::unwrap_used, clippy::panic)]

mod blocking;
mod commands;
mod drift;
#[cfg(unix)]
mod failures;
mod grant_commands;
mod grants;
#[cfg(target_os = "linux")]
mod lifetime;
mod messages;
mod support;
mod verdicts;
