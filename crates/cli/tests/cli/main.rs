//! The binary, run as its users run it.
#![allow(clippy::unwrap_used, clippy::panic)]

mod alarms;
mod announcements;
mod archives;
mod blocking;
mod commands;
#[cfg(target_os = "linux")]
mod detached;
#[cfg(target_os = "linux")]
mod doctor;
mod drift;
mod excerpts;
mod export;
mod failures;
mod fleets;
mod grant_commands;
mod grants;
#[cfg(target_os = "linux")]
mod install;
mod inventory;
#[cfg(target_os = "linux")]
mod lifetime;
mod long_life;
mod messages;
mod payloads;
mod periods;
mod promise;
mod quarters;
mod released;
mod replay;
mod scribe;
#[cfg(target_os = "linux")]
mod setups;
mod stories;
mod strict;
mod support;
mod taint;
mod verdicts;
