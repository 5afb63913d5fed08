//! What can be odd about a well-signed entry, and what follows from it.
//! "Entries that can't be used" in `spec/entries.md` is the normative text.

use serde::Serialize;

/// A report lists this many warnings, and counts the rest.
const MAX_WARNINGS: usize = 20;

/// Something in an entry that this release couldn't use. It is not damage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Warning {
    /// The entry.
    pub seq: u64,
    /// What is the matter with it.
    pub reason: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    Unreadable,
    /// Unreadable, and of a kind that says nothing of what ran or was shown.
    UnreadableAside,
    NoSession,
    UnknownServer,
    LateBaseline,
    TooManyVariances,
    AnsweredAgain,
    WrongContext,
    RefutedTime,
    ClockStep,
}

impl Flaw {
    /// Whether the entry may hide code or a definition that nobody accepted.
    pub(crate) fn is_unaccounted(self) -> bool {
        matches!(self, Self::Unreadable | Self::NoSession)
    }

    fn reason(self) -> &'static str {
        match self {
            Self::Unreadable | Self::UnreadableAside => "this release can't read its body",
            Self::NoSession => "its session is not open, so drift can't account for it",
            Self::UnknownServer => {
                "it is about a server that the log has not seen, so it is ignored"
            }
            Self::LateBaseline => "it follows its server's first session, so it is ignored",
            Self::TooManyVariances => "the log has over 256 sets of pointers, so it is ignored",
            Self::AnsweredAgain => {
                "a call was answered again, so its result may not be the response that was used"
            }
            Self::WrongContext => {
                "its `context` or `news` is wrong, so bundles of this log can mislead"
            }
            Self::ClockStep => {
                "it is dated over five minutes before an earlier entry, so a clock was wrong at one of them"
            }
            Self::RefutedTime => "a witness's cosignature refutes the time that it claims",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Warnings {
    pub(crate) first: Vec<Warning>,
    pub(crate) count: u64,
}

impl Warnings {
    pub(crate) fn add(&mut self, seq: u64, flaw: Flaw) {
        self.count += 1;
        if self.first.len() < MAX_WARNINGS {
            self.first.push(Warning {
                seq,
                reason: flaw.reason(),
            });
        }
    }
}
