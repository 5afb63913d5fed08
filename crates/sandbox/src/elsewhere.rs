//! Where there is no sandbox.

use std::{io, process::Command};

use mcp_receipt_core::body::Enclosure;

use crate::{Enclosed, Plan, Witness};

/// There is none here.
#[derive(Debug)]
pub enum TemporaryFolder {}

/// What this system lacks.
#[derive(Debug, thiserror::Error)]
#[error("that needs Linux on x86-64 or Arm64")]
pub(crate) struct Missing;

pub(crate) fn init() {}

pub(crate) fn check(_: bool) -> Result<Enclosure, Missing> {
    Err(Missing)
}

pub(crate) fn enclose(_: &Command, _: &Plan, _: Witness) -> io::Result<Enclosed> {
    Err(io::Error::other(Missing))
}
