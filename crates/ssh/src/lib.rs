//! Makes and checks the SSH signatures of approvals, as git does those of commits, and asks ssh-agent
//! for those of a log.
//!
//! This crate is internal: only what `mcp-receipt-host` exports of it is stable.

#![forbid(unsafe_code)]

mod agent;
mod allowed;
mod line;
mod sign;

pub use agent::{AgentClient, AgentError, AgentKeyError, agent_key};
pub use allowed::{AllowedSigners, ListError};
pub use line::LineError;
pub use sign::{SignError, sign};

/// No signature that was made for another purpose, such as a commit's, passes for an approval.
const NAMESPACE: &str = "mcp-receipt-approval";
