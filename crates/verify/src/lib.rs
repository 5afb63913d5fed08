//! Puts a verdict into words, for `mcp-receipt` and for the small verifier in this package.
//!
//! This library is internal, and may change in any release.

#![forbid(unsafe_code)]

pub mod doubts;
pub mod exceptions;
pub mod finding;
pub mod releases;
pub mod report_text;
pub mod served;
pub mod style;
pub mod time;
pub mod words;
