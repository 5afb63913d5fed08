//! Verifies a log on all cores, against the key in a file, and exits as `mcp-receipt verify` would.
//!
//! `cargo run -p mcp-receipt-core --example verify -- log.cbor laptop.vkey`

use std::{env, error::Error, fs, process::ExitCode, thread};

use mcp_receipt_core::{ReadOptions, Trust, verify};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let log = fs::File::open(env::args_os().nth(1).ok_or("name a log")?)?;
    let key = fs::read_to_string(env::args_os().nth(2).ok_or("name a key")?)?;
    let trust = Trust::Only(vec![key.trim().parse()?]);
    let options = ReadOptions {
        threads: thread::available_parallelism()?.get(),
        ..ReadOptions::default()
    };

    let report = verify(log, &trust, &options, |_| {})?;
    println!("{:?}: {} entries", report.verdict(), report.entries);
    Ok(report.verdict().exit_code().into())
}
