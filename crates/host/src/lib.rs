//! Signed receipts for MCP calls: what hosts and proxies link.
//!
//! Show each message to a [`Session`] before passing it on, and do as its [`Action`] says.
//!
//! ```
//! use mcp_receipt_host::{Forward, Home, Side, SyncMode, Verdict, VerifyOptions, identify};
//!
//! # let folder = tempfile::tempdir()?;
//! # let program = std::env::current_exe()?;
//! let home = Home::at(folder.path()); // or `Home::from_env()?`
//! let server = identify(&[program.into()], &Default::default())?;
//! let session = home.open(&home.default_log(), SyncMode::Always)?.session(server, Default::default())?;
//! let command = session.command()?; // start the server with this
//!
//! let request = br#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"search"}}"#;
//! assert_eq!(session.record(Side::Host, request).forward, Forward::Unchanged);
//! session.record(Side::Server, br#"{"jsonrpc":"2.0","id":1,"result":{"content":[]}}"#);
//! session.close("the example is over")?;
//!
//! let report = home.verify(&home.default_log(), &VerifyOptions::default(), |_| {})?;
//! assert_eq!((report.verdict(), report.count("call")), (Verdict::Intact, 1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod error;
mod evidence;
mod grants;
mod home;
mod journal;
mod log;
mod reading;
mod report_json;
mod row;
pub mod saved;
mod session;
pub mod text;
mod watch;
mod witnesses;

pub use error::Error;
pub use evidence::{Check, Choice, Evidence, Exhibit, Payload, PendingErasure, Replay, Replayed};
pub use grants::save_grant;
pub use home::{Home, Rotated};
pub use log::{Approved, Log};
pub use mcp_receipt_core::{Report, Verdict, body::Side};
pub use mcp_receipt_grant as grant;
pub use mcp_receipt_identity::{
    Coverage, Error as IdentityError, Identity, Options as IdentityOptions, identify,
};
pub use mcp_receipt_ledger::{Recovered, SyncMode};
pub use mcp_receipt_recorder::{Action, Forward, fields};
pub use reading::{Reader, VerifyOptions};
pub use report_json::report_json;
pub use row::{Row, Rows};
pub use session::{DriftListener, GrantSource, Session, SessionOptions, refuse_all};
pub use witnesses::{Post, Submission, Witness};
