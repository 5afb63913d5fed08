//! What a grant allows. `spec/grant.md` is the normative text.
//!
//! A [`Grant`] is a Biscuit token whose blocks each hold [`Term`]s. Its [`Policy`] is all of it
//! but the secret, and decides. Deciding reads no clock and has no time limit, so a loaded machine
//! and an auditor years later get the same answer.
//!
//! ```
//! use mcp_receipt_core::{GrantUse, SecretKey};
//! use mcp_receipt_grant::{Decision, Grant, Situation, Term, Use};
//!
//! let key = SecretKey::from_seed("example.com/issuer", &[7; 32])?;
//! let wide = Grant::issue(&key, &[Term::Tool("read_*".into())])?;
//! let narrow = wide.narrow(&[Term::Tool("read_file".into())])?; // needs no key
//!
//! let now = Situation { server: "files", digest: Default::default(), time: 0, used: &GrantUse::default() };
//! let decide = |grant: &Grant, name| grant.policy().decide(&Use::Tool { name, arguments: None }, &now);
//! assert_eq!(decide(&wide, "read_mail"), Decision::Allowed);
//! assert!(matches!(decide(&narrow, "read_mail"), Decision::Denied(_)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod argument;
mod decision;
mod place;
mod policy;
mod reach;
mod term;
#[cfg(feature = "token")]
mod token;

pub use argument::{Argument, Bound, Test};
pub use decision::{Decision, Denial, Situation, Use};
pub use policy::Policy;
pub use reach::Reach;
pub use term::{Kind, Term};
#[cfg(feature = "token")]
pub use token::Grant;

/// Why there is no grant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text doesn't decode.
    #[error("the grant was altered or cut short, or is no grant at all; copy it again")]
    Malformed,
    /// A signature fails.
    #[error("the grant was altered: its signatures don't match; get it again from its issuer")]
    Altered,
    /// It holds something that could be a bound, and that this release can't check.
    #[error("the grant holds {0}, which this release can't enforce; upgrade, or issue it again")]
    Unknown(String),
    /// A term is unusable.
    #[error("`{value}` can't be in a grant: {reason}")]
    Term {
        /// What was given.
        value: String,
        /// What is wrong with it.
        reason: String,
    },
    /// It is past a limit.
    #[error("a grant has at most 256 KiB and 32 blocks; use globs, or issue a fresh one")]
    TooLarge,
    /// Its holder has sealed it.
    #[error("the grant is sealed, so it can't be narrowed; ask its issuer for another")]
    Sealed,
    /// The issuer's signer failed.
    #[error("can't sign the grant: {0}")]
    Unsigned(String),
}

impl Error {
    fn term(value: &str, reason: impl ToString) -> Self {
        Self::Term {
            value: value.chars().take(200).collect(),
            reason: reason.to_string(),
        }
    }
}
