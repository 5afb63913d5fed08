//! Matches packages against [OSV records](https://ossf.github.io/osv-schema/), offline.
//!
//! This crate is internal, and may change in any release.
//!
//! All that it reads is untrusted. It never passes over what it can't read or order: such a file is
//! [`Unreadable`], and such a version is [`Undecided`].

#![forbid(unsafe_code)]

mod database;
mod ecosystem;
mod files;
mod range;
mod record;
mod scan;
mod version;
mod zipped;

pub use database::{Database, Error, Match, Package};
pub use ecosystem::Ecosystem;
pub use files::Problem;
pub use range::Undecided;
pub use record::Advisory;
pub use scan::Unreadable;
