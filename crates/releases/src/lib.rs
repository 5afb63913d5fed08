//! Fetches, keeps and compares releases of a server. It knows npm, uv and container engines, and
//! nothing of MCP or the log.
//!
//! This crate is internal: only what `mcp-receipt-host` exports of it is stable.
//!
//! An [`Order`] says what a launcher was asked for. [`resolve`] finds the release that answers it,
//! and [`Resolved::fetch`] makes a [`Copy`](struct@Copy) of that. Nothing of the release has run by
//! then. [`install`] runs its scripts and builds, in a second copy. A [`Store`] keeps copies, and a
//! [`Holding`] says which of them runs, which waits, and which to roll back to.

#![forbid(unsafe_code)]

pub mod compare;
mod copy;
mod data;
mod error;
mod fetch;
mod files;
mod frozen;
mod image;
mod npm;
mod order;
mod process;
mod store;
mod trial;
mod uv;

pub use copy::{Copy, Listing, Package};
pub use error::Error;
pub use fetch::{
    Resolved, adopt_from_npx, bring_data_from_launcher, freeze, install, is_installed_elsewhere,
    npx_has, resolve,
};
pub use frozen::{Choice, Frozen};
use mcp_receipt_identity::pattern;
pub use order::{Aim, Order, Target};
pub use process::run;
pub use store::{Holding, Place, Store};
pub use trial::{InstallStep, install_on_trial};
