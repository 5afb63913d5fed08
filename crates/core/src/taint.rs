//! Which scopes of a log have been given untrusted content. "Taint" in `spec/grant.md` is the normative text.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{
    body::{Taint, TaintClear},
    entry::Place,
};

const MAX_QUOTED_CHARS: usize = 128;

/// A scope that is tainted, and by what. It displays as its cause. Its texts are untrusted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tainted {
    /// The `seq` of the `taint` entry.
    pub seq: u64,
    /// That entry's time.
    pub time: u64,
    /// The server's name.
    pub server: String,
    /// As in [`Taint`].
    pub tool: Option<String>,
    /// As in [`Taint`].
    pub call: Option<u64>,
    /// None for the whole log.
    pub principal: Option<String>,
}

/// The first taint of each scope since it was last cleared.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Taints {
    whole_log: Option<Tainted>,
    principals: BTreeMap<String, Tainted>,
}

impl Taints {
    /// Each tainted scope, the whole log first.
    pub fn iter(&self) -> impl Iterator<Item = &Tainted> {
        self.whole_log.iter().chain(self.principals.values())
    }

    /// What taints a call for `principal`. A call that names none may be anybody's, so any taint does.
    pub fn of_call(&self, principal: Option<&str>) -> Option<&Tainted> {
        match principal {
            Some(principal) => self.whole_log.as_ref().or(self.principals.get(principal)),
            None => self.iter().next(),
        }
    }

    /// Whether untrusted content for `principal` would change nothing, and so needs no entry.
    pub fn cover(&self, principal: Option<&str>) -> bool {
        self.whole_log.is_some() || principal.is_some_and(|own| self.principals.contains_key(own))
    }

    pub(crate) fn add(&mut self, place: Place, taint: &Taint) {
        let tainted = Tainted {
            seq: place.seq,
            time: place.time,
            server: taint.name.clone(),
            tool: taint.tool.clone(),
            call: taint.call,
            principal: taint.principal.clone(),
        };
        match &taint.principal {
            Some(principal) => self.principals.entry(principal.clone()).or_insert(tainted),
            None => self.whole_log.get_or_insert(tainted),
        };
    }

    pub(crate) fn clear(&mut self, clear: &TaintClear) {
        match &clear.principal {
            Some(principal) => _ = self.principals.remove(principal),
            None => *self = Self::default(),
        }
    }

    /// The entries by which a successor log is tainted as this one is.
    pub(crate) fn legacy(&self) -> impl Iterator<Item = Taint> {
        self.iter().map(|tainted| Taint {
            name: tainted.server.clone(),
            tool: tainted.tool.clone(),
            call: None,
            principal: tainted.principal.clone(),
        })
    }
}

impl fmt::Display for Tainted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.tool {
            Some(tool) => write!(f, "`{tool:.MAX_QUOTED_CHARS$}`")?,
            None => f.write_str("a task")?,
        }
        let server = &self.server;
        write!(f, " of `{server:.MAX_QUOTED_CHARS$}`")?;
        match self.call {
            Some(call) => write!(f, " (entry {call})"),
            None => write!(f, " (an earlier call, noted at entry {})", self.seq),
        }
    }
}
