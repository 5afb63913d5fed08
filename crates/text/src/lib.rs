//! Text that comes from people and servers, and text that goes to them.
//!
//! This crate is internal, and may change in any release, but for the rows that `mcp-receipt-host` exports.

#![forbid(unsafe_code)]
#![recursion_limit = "256"]

mod key;
mod report_json;
mod row;
pub mod saved;
mod shell;
mod visible;

pub use key::looks_like_key;
pub use report_json::report_json;
pub use row::{Row, Rows};
pub use shell::{
    approve_command, clear_taint_command, command_about, review_command, server_command, shell_word,
};
pub use visible::{visible, visible_json};
