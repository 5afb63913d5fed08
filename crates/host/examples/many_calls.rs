//! Records this many made-up calls in the home's log, for trying a verifier on a large one.
//!
//! `MCP_RECEIPT_HOME=scratch cargo run --release -p mcp-receipt-host --example many_calls -- 500000`

use std::{env, error::Error};

use mcp_receipt_host::{Config, Side, SyncMode};

fn main() -> Result<(), Box<dyn Error>> {
    let calls: u64 = env::args().nth(1).ok_or("say how many calls")?.parse()?;
    // Never the user's real home.
    let home = env::var_os("MCP_RECEIPT_HOME").ok_or("set MCP_RECEIPT_HOME to a scratch folder")?;
    let session = Config::command([env::current_exe()?])
        .home(home)
        .sync(SyncMode::Never)
        .start()?;
    for id in 0..calls {
        let request = format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"read_file"}}}}"#
        );
        let response = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"content":[]}}}}"#);
        for (side, message) in [(Side::Host, request), (Side::Server, response)] {
            if let Some(complaint) = session.record(side, message.as_bytes()).complaint {
                return Err(complaint.into());
            }
        }
    }
    Ok(session.close("all calls were made")?)
}
