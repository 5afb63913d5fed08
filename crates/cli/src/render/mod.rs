//! Words and JSON for what the libraries found.

pub(crate) mod census;
pub(crate) mod config;
pub(crate) mod cyclonedx;
pub(crate) mod fleet;
pub(crate) mod grant;
pub(crate) mod holding;
pub(crate) mod inventory;
pub(crate) mod ocsf;
pub(crate) mod payload;
mod purl;
pub(crate) mod review;
pub(crate) mod spreadsheet;
pub(crate) mod timeline;

pub(crate) use mcp_receipt_render::{Texts, behaviour, diff, entry, html, story, taint};
