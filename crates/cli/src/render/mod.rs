//! Words and JSON for what the libraries found.

pub(crate) mod behaviour;
pub(crate) mod census;
pub(crate) mod config;
pub(crate) mod cyclonedx;
mod diff;
pub(crate) mod entry;
pub(crate) mod grant;
pub(crate) mod holding;
pub(crate) mod html;
pub(crate) mod inventory;
pub(crate) mod ocsf;
pub(crate) mod payload;
mod purl;
pub(crate) mod review;
pub(crate) mod spreadsheet;
pub(crate) mod taint;
pub(crate) mod timeline;
