//! Words and JSON for what the libraries found.

pub(crate) mod behaviour;
pub(crate) mod census;
pub(crate) mod config;
mod diff;
pub(crate) mod entry;
pub(crate) mod grant;
pub(crate) mod holding;
pub(crate) mod html;
pub(crate) mod ocsf;
pub(crate) mod payload;
pub(crate) mod review;
pub(crate) mod spreadsheet;
pub(crate) mod timeline;
