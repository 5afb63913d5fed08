//! The bodies of `taint` and `taint-clear` entries.

use serde::{Deserialize, Serialize};

/// Untrusted content is about to go to the host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Taint {
    /// The name of the server that sent it.
    pub name: String,
    /// The tool that it comes from, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The `seq` of the call that brought it, if that is known and in this log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<u64>,
    /// Whom it goes to; none for the whole log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<String>,
}

/// Someone's word that the untrusted content is out of the conversation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaintClear {
    /// Whose taint ends; none for every scope.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<String>,
    /// Who cleared it, by their own account.
    pub by: String,
    /// Why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}
