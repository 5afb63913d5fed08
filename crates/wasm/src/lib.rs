//! Runs a stdio MCP server that was compiled for WASI, as a preview 1 module or a 0.2 command
//! component. People use it through `mcp-receipt serve`.
//!
//! This crate is internal to the `mcp-receipt` program, and may change in any release.
//!
//! All that a guest can't compute, the clock, a random seed and the order of its input, goes on a
//! *tape*. With that and the host's messages, [`Guest::replay`] gives the same responses again.

#![forbid(unsafe_code)]

mod instance;
mod live;
mod network;
mod replay;
mod streams;
mod tape;

use std::{
    fmt::Display,
    io::BufRead,
    path::{self, Path},
    sync::Arc,
    time::Duration,
};

use instance::Code;
use mcp_receipt_grant::Reach;
pub use replay::{Claims, Mismatch, Recorded, Transcript};
use wasmtime::{Cache, CacheConfig, Config, Engine};

/// What runs guests. Another version may draw on the tape differently.
pub const RUNTIME: &str = "wasmtime 48";

/// Why a guest can't be run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file doesn't compile, or needs more than WASI.
    #[error(
        "it is no WASI command that can run here: {0}; build a program for wasm32-wasip1 or wasm32-wasip2"
    )]
    Unfit(String),
    /// The runtime, its cache or a thread failed.
    #[error("can't run WebAssembly: {0}")]
    System(String),
}

/// A compiled module or component.
pub struct Guest {
    engine: Engine,
    code: Code,
}

/// What a guest is given.
#[derive(Clone, Debug)]
pub struct Setup {
    /// Its arguments, after the program's name.
    pub arguments: Vec<String>,
    /// Its folders, under the same paths; its hosts; and the names of the variables that it gets from ours.
    pub reach: Reach,
    /// The most bytes of memory.
    pub memory: usize,
    /// The longest time for one call.
    pub time: Duration,
    /// The most bytes of output after one message.
    pub output: usize,
    /// Whether to make a tape.
    pub is_taped: bool,
}

/// Where a guest's output goes.
pub trait Port: Send + Sync + 'static {
    /// A line for the host, without its end.
    fn send(&self, message: &[u8]);
    /// The next part of the tape, which explains the next line.
    fn keep(&self, tape: &[u8]);
    /// A line of its stderr, or why it was stopped. It is untrusted.
    fn say(&self, text: &str);
}

impl Guest {
    /// `cache` is a private folder for compiled code, which is run as it is found.
    pub fn compile(bytes: &[u8], cache: &Path) -> Result<Self, Error> {
        let mut config = Config::new();
        let mut caching = CacheConfig::new();
        caching.with_directory(path::absolute(cache).map_err(system)?);
        config
            .cache(Some(Cache::new(caching).map_err(system)?))
            .epoch_interruption(true);
        // So that another machine computes the same bits.
        config
            .cranelift_nan_canonicalization(true)
            .relaxed_simd_deterministic(true);
        let engine = Engine::new(&config).map_err(system)?;
        let code = Code::compile(&engine, bytes)
            .map_err(|error| Error::Unfit(instance::explain(&error)))?;
        instance::start_ticking(&engine).map_err(system)?;
        Ok(Self { engine, code })
    }

    /// Serves the lines of `input` until it ends. A guest that traps or overruns a limit is started
    /// anew for the next message, and each call that it had taken gets an error.
    pub fn serve(
        &self,
        setup: &Setup,
        input: impl BufRead + Send + 'static,
        port: impl Port,
    ) -> Result<(), Error> {
        live::serve(self, setup, input, Arc::new(port)).map_err(system)
    }

    /// Runs a session again, and compares each response.
    pub fn replay(&self, transcript: &Transcript) -> Result<Claims, Mismatch> {
        replay::check(self, transcript)
    }
}

fn system(error: impl Display) -> Error {
    Error::System(format!("{error:#}"))
}
