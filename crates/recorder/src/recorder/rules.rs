//! What a session enforces: a grant, and that unapproved changes don't run.

use std::collections::HashSet;

use mcp_receipt_core::{
    Hash,
    body::{Call, Definition, Side, item_called},
};
use mcp_receipt_grant::{Decision, Denial, Policy, Situation};

use super::Recorder;
use crate::{
    View,
    canonical::canonical,
    json::Json,
    mcp, page,
    permission::{Judge, Params, Request, escapes_bounds},
    reply::{DENIED, UNAPPROVED},
    surface::List,
};

const CHANGED_ITEM: &str = "this tool or prompt is new or has changed, and nobody approved that";
const UNBOUNDED: &str =
    "the grant bounds an argument that this tool doesn't have, so the bound would check nothing";
const GRANT_ADVICE: &str = "The user can see what is granted with `mcp-receipt grant inspect`, \
    and make another grant with `mcp-receipt grant issue`.";

/// What a session enforces. The default is nothing.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Rules {
    /// Hide and refuse changes that nobody approved. Refusals end in this advice.
    pub block: Option<String>,
    /// Hide and refuse what this grant doesn't allow the server of this name.
    pub grant: Option<(Policy, String)>,
    /// The server was not started, and every request is refused.
    pub barred: Option<Objection>,
}

/// Why a request must not go on.
#[derive(Clone, Debug)]
pub struct Objection {
    pub(super) code: i32,
    pub(super) reason: String,
    pub(super) advice: String,
    pub(super) denied: Option<String>,
}

/// The tools, by hashed name, that were last listed without an argument that the grant bounds.
pub(super) type Unbounded = HashSet<Hash>;

impl Objection {
    /// The server's code awaits approval.
    pub fn unapproved_code(advice: &str) -> Self {
        Self::unapproved("the server's code has changed, and nobody approved that", advice)
    }

    /// The grant can't be used at all. `reason` includes what to do about it.
    pub fn unusable_grant(reason: &str) -> Self {
        Self { code: DENIED, reason: reason.to_owned(), advice: String::new(), denied: None }
    }

    /// The cause, without advice.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    fn unapproved(reason: &str, advice: &str) -> Self {
        Self {
            code: UNAPPROVED,
            reason: reason.to_owned(),
            advice: advice.to_owned(),
            denied: None,
        }
    }

    fn of(decision: Decision) -> Option<Self> {
        let denial = match decision {
            Decision::Allowed => return None,
            Decision::Denied(denial) => denial,
            Decision::Undecidable => Denial::Unclear,
        };
        Some(Self { denied: Some(denial.code()), ..Self::by_grant(&denial.to_string()) })
    }

    fn by_grant(reason: &str) -> Self {
        Self { advice: GRANT_ADVICE.to_owned(), ..Self::unusable_grant(reason) }
    }
}

impl Rules {
    pub(super) fn filters(&self) -> bool {
        self.block.is_some() || self.grant.is_some()
    }
}

impl Recorder {
    /// Why the request with this receipt must not go on, if it mustn't.
    pub(super) fn objection(
        &self,
        call: &Call,
        params: Option<Json<'_>>,
        view: &dyn View,
    ) -> Option<Objection> {
        let (from, method, name) = (call.from, call.method.as_str(), call.name.as_deref());
        let request =
            Request { from, method, name, task: call.task, params: Params::Known(params) };
        let is_unbounded = || {
            method == "tools/call"
                && name.is_some_and(|name| self.unbounded.contains(&Hash::of(name.as_bytes())))
        };
        self.rules
            .barred
            .clone()
            .or_else(|| Objection::of(self.judge(view, |judge| judge.request(&request))?))
            .or_else(|| is_unbounded().then(|| Objection::by_grant(UNBOUNDED)))
            .or_else(|| self.unapproved(call, view))
    }

    /// The first of the requests in a server's message that the grant denies, and why.
    pub(super) fn denied_ask<'a>(
        &self,
        asks: &'a [String],
        view: &dyn View,
    ) -> Option<(&'a str, Objection)> {
        asks.iter().find_map(|method| {
            Some((method.as_str(), Objection::of(self.judge(view, |judge| judge.ask(method))?)?))
        })
    }

    /// A page of the list `method` without what must be hidden; none if it stays as it is.
    pub(super) fn hide(&self, method: &str, result: Json<'_>, view: &dyn View) -> Option<Vec<u8>> {
        let list = List::of_method(method).filter(|_| self.rules.block.is_some());
        let standing = view.drift().standing(self.session);
        let is_approved = |item: Json<'_>| {
            list.is_none_or(|list| {
                let digest = Definition::digest_of_json(&canonical(item));
                standing
                    .is_some_and(|standing| standing.accepts_definition(&list.item(item), digest))
            })
        };
        let is_granted = |item: Json<'_>| {
            let escapes = || {
                method == "tools/list"
                    && tool_key(item).is_some_and(|key| self.unbounded.contains(&key))
            };
            self.judge(view, |judge| judge.shows(method, item) && !escapes()).unwrap_or(true)
        };
        let is_private = self.rules.grant.is_some() && method.ends_with("/list");
        page::filter(result, mcp::list_key(method)?, is_private, |item| {
            is_granted(item) && is_approved(item)
        })
    }

    /// Notes which of the tools on a page the grant's bounds would miss.
    pub(super) fn check_bounds(&mut self, page: Json<'_>) {
        let Some((policy, _)) = &self.rules.grant else { return };
        for tool in page.all("tools").flat_map(Json::items) {
            let Some(name) = tool.get("name").and_then(Json::string) else { continue };
            let key = Hash::of(name.as_bytes());
            if escapes_bounds(policy, &name, tool) {
                self.unbounded.insert(key);
            } else {
                self.unbounded.remove(&key);
            }
        }
    }

    fn judge<T>(&self, view: &dyn View, ask: impl FnOnce(&Judge<'_>) -> T) -> Option<T> {
        let (policy, server) = self.rules.grant.as_ref()?;
        let now = Situation { server, digest: self.server, time: view.time(), used: view.grants() };
        Some(ask(&Judge { policy, now, tag: Some(&|task| view.tag(task)) }))
    }

    fn unapproved(&self, call: &Call, view: &dyn View) -> Option<Objection> {
        let advice = self.rules.block.as_ref().filter(|_| call.from == Side::Host)?;
        match view.drift().standing(self.session).filter(|standing| standing.accepts_code()) {
            None => Some(Objection::unapproved_code(advice)),
            Some(standing) => item_called(&call.method, call.name.as_deref()?)
                .filter(|item| standing.has_changed(item))
                .map(|_| Objection::unapproved(CHANGED_ITEM, advice)),
        }
    }
}

fn tool_key(tool: Json<'_>) -> Option<Hash> {
    mcp::hash_string(tool.get("name")?)
}
