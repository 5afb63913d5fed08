//! Where there is no sandbox.

use std::{io, process::Command};

use mcp_receipt_core::body::Enclosure;

use crate::{Plan, Witness};

const WHY: &str = "that needs Linux on x86-64 or Arm64";

pub(crate) fn init() {}

pub(crate) fn check(_: bool) -> Result<Enclosure, String> {
    Err(WHY.to_owned())
}

pub(crate) fn enclose(_: &Command, _: &Plan, _: Witness) -> io::Result<Command> {
    Err(io::Error::other(WHY))
}
