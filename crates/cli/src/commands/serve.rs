use std::{path::PathBuf, time::Duration};

use clap::Args;
use mcp_receipt_verify::time;

use super::recording::Common;
use crate::running::{
    HostTransport, stand_between,
    webassembly::{self, GuestServer},
};

/// Run a WebAssembly server in a sandbox, and record a receipt for every call
#[derive(Args)]
#[command(mut_arg("keep_detached", |flag| flag.hide(true)))]
#[command(mut_arg("observe", |flag| flag.hide(true)), mut_arg("confine", |flag| flag.hide(true)), after_help = "\
Examples:
  mcp-receipt serve --grant notes.grant notes.wasm
  mcp-receipt serve --keep-payloads --timeout 5s dice.wasm -- --sides 20

The guest gets only the folders, variables and hosts that its grant names.")]
pub(crate) struct Arguments {
    /// The module or component
    #[arg(value_name = "MODULE.wasm")]
    module: PathBuf,
    /// The guest's own arguments
    #[arg(last = true)]
    arguments: Vec<String>,
    #[command(flatten)]
    common: Common,
    /// The most memory for the guest
    #[arg(long, value_name = "MIB", default_value = "256", value_parser = clap::value_parser!(u16).range(1..4096))]
    memory: u16,
    /// The longest time for one call
    #[arg(long, value_name = "SPAN", default_value = "30s", value_parser = time::parse_duration)]
    timeout: Duration,
    /// The most output for one call, stderr included
    #[arg(long, value_name = "MIB", default_value = "32", value_parser = clap::value_parser!(u16).range(1..=100))]
    output: u16,
}

pub(crate) fn run(arguments: &Arguments) -> u8 {
    let settings = arguments.common.settings();
    let server = GuestServer {
        module: arguments.module.clone(),
        arguments: arguments.arguments.clone(),
        memory_bytes: usize::from(arguments.memory) << 20,
        timeout: arguments.timeout,
        output_bytes: usize::from(arguments.output) << 20,
    };
    stand_between(&settings, HostTransport::Stdio, |notifier| {
        webassembly::serve(&server, &settings, notifier)
    })
}
