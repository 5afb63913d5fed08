//! Signed receipts for MCP calls: what hosts and proxies link. With the official SDK, use
//! `mcp-receipt-rmcp`, which does the following for you.
//!
//! # Recording
//!
//! Describe the server in a [`Config`], and start a [`Session`]. Show it each message before
//! passing that on, and do as its [`Action`] says.
//!
//! ```
//! use mcp_receipt_host::{Config, Forward, Home, Side, Verdict, grant::Term};
//!
//! # let folder = tempfile::tempdir()?;
//! # let folder = folder.path();
//! # let program = std::env::current_exe()?;
//! let home = Home::at(folder); // or `Home::from_env()?`, which is a config's default
//! let grant = home.issue(&[Term::Tool("search".into())])?;
//! let session = Config::command([program]).home(folder).token(grant.expose()).start()?;
//! let command = session.command()?; // start the server with this: it is the code that was hashed
//!
//! let search = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"search"}}"#;
//! assert_eq!(session.record(Side::Host, search).forward, Forward::Unchanged);
//! session.record(Side::Server, r#"{"jsonrpc":"2.0","id":1,"result":{"content":[]}}"#);
//!
//! let refused = session.record(Side::Host, &search.replace("search", "run_shell"));
//! assert!(refused.forward == Forward::Nothing && refused.reply.is_some()); // send that reply back
//! session.close("the example is over")?;
//!
//! let report = home.verify(home.default_log(), &Default::default(), |_| {})?;
//! assert_eq!((report.verdict(), report.count("call"), report.count("refusal")), (Verdict::Intact, 1, 1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A request waits until its receipt is on the disk, so in async code record on a blocking thread.
//! Any number of threads, sessions and processes may share a log.
//!
//! # Where to go from there
//!
//! | To | Use |
//! |---|---|
//! | Share a sync among messages, and check tools that were not listed | [`Session::relay`] |
//! | Name a principal and a trace in a receipt | [`Message`] |
//! | Learn a call's receipt, and why one was refused | [`Action::receipts`], [`Log::prove`], [`Action::refused`] |
//! | Record a server that you can't hash | [`Config::endpoint`], [`Config::asserted`] |
//! | Sign with a key service, or keep the log in a database | [`Home::open_with`], [`Home::recover_with`], `PostgresStore` with the feature `postgres`, and the `gateway` example |
//! | Approve drift | [`Log::approve`] |
//! | Keep an approved release running while a new one waits | [`Config::hold_drift`], [`Log::update`], [`Log::reject`], [`Log::rollback`] |
//! | Refuse some tools after untrusted content | [`grant::Term::Taints`], [`Log::clear_taint`] |
//! | Share approvals with a team | [`Lock`], [`Log::write_lock`], [`ApproveOptions::sign_with`], [`Approvers`] |
//! | Tell a host that what was hidden from it is approved | [`Session::announcements`] |
//! | Read entries and their messages, or decide calls again | [`Home::examine`], [`Replay`] |
//! | Hand over evidence | [`Home::bundle`], [`Home::prove`] |
//! | Close a long log, and go on in a new one | [`Home::archive`] |
//! | Keep copies in object storage, and read them | [`Home::push`], [`Archive`] |

#![forbid(unsafe_code)]

mod accepted;
mod approval;
mod approvers;
mod archive;
mod config;
mod error;
mod evidence;
mod grants;
mod holding;
mod home;
mod lock;
mod log;
mod reader;
mod reading;
mod rotation;
mod series;
mod session;
mod signer;
mod signing;
mod store;
mod witnesses;

pub use approval::{ApproveOptions, Approved};
pub use approvers::Approvers;
pub use archive::{Archive, Bucket, Pushed, Source};
pub use config::Config;
pub use error::Error;
pub use evidence::{
    Bundled, Check, Choice, Evidence, Exhibit, Payload, PendingErasure, Replay, Replayed,
};
pub use grants::{ProposedMarks, save_grant};
pub use holding::{Offer, RejectOptions, Rejected, UpdateOptions, Updated};
pub use home::Home;
pub use lock::{Disagreement, Lock, LockChange, LockDifference, LockOutcome};
pub use log::Log;
pub use mcp_receipt_core as format;
pub use mcp_receipt_core::{Report, Verdict, body::Side};
pub use mcp_receipt_grant as grant;
pub use mcp_receipt_identity::{
    Coverage, Error as IdentityError, Identity, Options as IdentityOptions, identify,
};
pub use mcp_receipt_ledger::{Archived, Recovered, SyncMode};
#[cfg(feature = "postgres")]
pub use mcp_receipt_postgres::PostgresStore;
pub use mcp_receipt_recorder::{Action, Forward, Receipt, Refused, Ticket};
pub use mcp_receipt_sandbox::init as init_sandbox;
pub use mcp_receipt_text::{Row, Rows};
pub use reader::Reader;
pub use reading::VerifyOptions;
pub use rotation::Rotated;
pub use session::{
    DriftListener, GrantSource, Message, Progress, Sandbox, Server, Session, SessionOptions,
};
pub use witnesses::{Post, Submission, Witness};
