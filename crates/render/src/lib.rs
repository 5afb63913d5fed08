//! Puts entries into words, and a verified file into a working paper, for `mcp-receipt` and for the
//! verifier in a web page. It touches no file.
//!
//! This library is internal, and may change in any release.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only our own programs use it")]

pub mod behaviour;
pub mod diff;
pub mod entry;
pub mod html;
pub mod story;
pub mod taint;
mod texts;

pub use texts::Texts;
