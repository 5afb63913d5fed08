//! What a session enforces: a grant, and that unapproved changes don't run.

use std::path::PathBuf;

use mcp_receipt_core::{Tainted, drift::Standing};
use mcp_receipt_grant::{Decision, Denial, Policy};
use mcp_receipt_text::clear_taint_command;

use crate::{
    reply::{DENIED, UNAPPROVED},
    surface::List,
};

const GRANT_ADVICE: &str = "The user can see what is granted with `mcp-receipt grant inspect FILE`, \
    and make another grant with `mcp-receipt grant issue`.";

/// What a session enforces. The default is nothing.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Rules {
    /// Hide and refuse changes that nobody approved. Refusals end in this advice.
    pub block: Option<String>,
    /// Read these lists to their end before the host's first request, so that all on them is baseline.
    pub(crate) first_sight: Vec<&'static List>,
    /// The server has said that it has none of these.
    pub(crate) lacking: Vec<&'static List>,
    /// Hide and refuse what this grant doesn't allow the server of this name.
    pub grant: Option<(Policy, String)>,
    /// The server was not started, and every request is refused.
    pub barred: Option<Objection>,
    /// Where the log is, for the advice on clearing taint.
    pub log: LogPlace,
}

/// How a command reaches the log.
#[derive(Debug, Default)]
pub enum LogPlace {
    /// Without being told.
    #[default]
    Default,
    /// By this path.
    File(PathBuf),
    /// It doesn't: the log is in a store of the host's own.
    Store,
}

impl LogPlace {
    fn advice_on(&self, taint: &Tainted) -> String {
        let log = match self {
            Self::Default => None,
            Self::File(path) => Some(path.as_path()),
            Self::Store => return "The operator can clear that for a new conversation.".to_owned(),
        };
        let command = clear_taint_command(taint.principal.as_deref(), log);
        format!(
            "Don't work around this. The user can start a new conversation, and then run `{command}`."
        )
    }
}

/// Why a request must not go on.
#[derive(Clone, Debug)]
pub struct Objection {
    pub(crate) code: i32,
    pub(crate) reason: String,
    pub(crate) advice: String,
    pub(crate) denied: Option<String>,
    /// The operator is told the advice too, since no earlier message has.
    pub(crate) advises_operator: bool,
}

impl Objection {
    /// The server's code awaits approval.
    pub fn unapproved_code(advice: &str) -> Self {
        Self::unapproved(
            "the server's endpoint or code has changed, and nobody approved that",
            advice,
        )
    }

    /// The grant can't be used at all. `reason` includes what to do about it.
    pub fn unusable_grant(reason: &str) -> Self {
        Self {
            code: DENIED,
            reason: reason.to_owned(),
            advice: String::new(),
            denied: None,
            advises_operator: false,
        }
    }

    /// The cause, without advice.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// Something of the server's may not run, for a `reason` that an approval can mend.
    pub fn unapproved(reason: &str, advice: &str) -> Self {
        Self {
            code: UNAPPROVED,
            reason: reason.to_owned(),
            advice: advice.to_owned(),
            denied: None,
            advises_operator: false,
        }
    }

    pub(crate) fn of(decision: Decision, log: &LogPlace) -> Option<Self> {
        let denial = match decision {
            Decision::Allowed => return None,
            Decision::Denied(denial) => denial,
            Decision::Undecidable => Denial::Unclear,
        };
        let mut objection = Self::by_grant(&denial.to_string(), denial.code());
        if let Denial::Tainted(taint) = denial {
            objection.advice = log.advice_on(&taint);
            objection.advises_operator = true;
        }
        Some(objection)
    }

    pub(crate) fn by_grant(reason: &str, denied: String) -> Self {
        Self {
            advice: GRANT_ADVICE.to_owned(),
            denied: Some(denied),
            ..Self::unusable_grant(reason)
        }
    }
}

impl Rules {
    /// Has the recorder read each list of which the session with this standing has first sight.
    pub fn read_first_sight(&mut self, standing: Standing<'_>) {
        self.first_sight = List::to_read()
            .filter(|list| standing.has_first_sight(list.method))
            .collect();
        self.lacking = List::to_read()
            .filter(|list| standing.lacks(list.method))
            .collect();
    }

    pub(crate) fn filters(&self) -> bool {
        self.block.is_some() || self.grant.is_some()
    }
}
