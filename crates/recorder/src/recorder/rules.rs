//! What a session enforces: a grant, and that unapproved changes don't run.

use std::collections::HashMap;

use mcp_receipt_core::{
    Hash,
    body::{Call, Definition, Side, item_called},
    drift::Standing,
};
use mcp_receipt_grant::{Decision, Denial, Policy, Situation};
use mcp_receipt_json::{Json, canonical};

use super::Recorder;
use crate::{
    View, mcp, page,
    permission::{Judge, Params, Request, bounds_bite, declared_arguments},
    reply::{DENIED, UNAPPROVED},
    surface::List,
};

const CHANGED_ITEM: &str = "this tool or prompt is new or has changed, and nobody approved that";
const UNLISTED: &str =
    "this session has not got the server's list, so the tool or prompt may have changed";
const UNBOUNDED: &str = "the server's list of tools doesn't show that this tool takes the argument that the grant bounds, so the bound might check nothing";
const GRANT_ADVICE: &str = "The user can see what is granted with `mcp-receipt grant inspect FILE`, \
    and make another grant with `mcp-receipt grant issue`.";

/// What a session enforces. The default is nothing.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Rules {
    /// Hide and refuse changes that nobody approved. Refusals end in this advice.
    pub block: Option<String>,
    /// Read these lists to their end before the host's first request, so that all on them is baseline.
    pub(super) first_sight: Vec<&'static List>,
    /// The server has said that it has none of these.
    pub(super) lacking: Vec<&'static List>,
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

/// For each tool, by hashed name, the bounded arguments that it was last listed with.
pub(super) type Declared = HashMap<Hash, Vec<String>>;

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
        }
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
        Some(Self::by_grant(&denial.to_string(), denial.code()))
    }

    fn by_grant(reason: &str, denied: String) -> Self {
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
        let request = Request {
            from,
            method,
            name,
            task: call.task,
            params: Params::Known(params),
        };
        let is_unbounded =
            || method == "tools/call" && name.is_some_and(|name| !self.is_bounded(name, params));
        self.rules
            .barred
            .clone()
            .or_else(|| Objection::of(self.judge(view, |judge| judge.request(&request))?))
            .or_else(|| is_unbounded().then(|| Objection::by_grant(UNBOUNDED, "schema".to_owned())))
            .or_else(|| self.unapproved(call, view))
    }

    /// The first of the requests in a server's message that the grant denies, and why.
    pub(super) fn denied_ask<'a>(
        &self,
        asks: &'a [String],
        view: &dyn View,
    ) -> Option<(&'a str, Objection)> {
        asks.iter().find_map(|method| {
            Some((
                method.as_str(),
                Objection::of(self.judge(view, |judge| judge.ask(method))?)?,
            ))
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
                    && tool_name(item).is_some_and(|name| !self.is_bounded(&name, None))
            };
            self.judge(view, |judge| judge.shows(method, item) && !escapes())
                .unwrap_or(true)
        };
        let is_private = self.rules.grant.is_some() && method.ends_with("/list");
        page::filter(result, mcp::list_key(method)?, is_private, |item| {
            is_granted(item) && is_approved(item)
        })
    }

    /// Notes which of the bounded arguments the tools on a page declare.
    pub(super) fn check_bounds(&mut self, page: Json<'_>) {
        let Some((policy, _)) = &self.rules.grant else {
            return;
        };
        for tool in page.all("tools").flat_map(Json::items) {
            let Some(name) = tool_name(tool) else {
                continue;
            };
            let (key, declared) = (
                Hash::of(name.as_bytes()),
                declared_arguments(policy, &name, tool),
            );
            if declared.is_empty() {
                self.declared.remove(&key);
            } else {
                self.declared.insert(key, declared);
            }
        }
    }

    fn is_bounded(&self, tool: &str, params: Option<Json<'_>>) -> bool {
        self.rules.grant.as_ref().is_none_or(|(policy, _)| {
            let declared = self.declared.get(&Hash::of(tool.as_bytes()));
            bounds_bite(policy, tool, declared.map_or(&[], Vec::as_slice), params)
        })
    }

    fn judge<T>(&self, view: &dyn View, ask: impl FnOnce(&Judge<'_>) -> T) -> Option<T> {
        let (policy, server) = self.rules.grant.as_ref()?;
        let now = Situation {
            server,
            digest: self.server,
            time: view.time(),
            used: view.grants(),
        };
        Some(ask(&Judge {
            policy,
            now,
            tag: Some(&|task| view.tag(task)),
        }))
    }

    fn unapproved(&self, call: &Call, view: &dyn View) -> Option<Objection> {
        let advice = self
            .rules
            .block
            .as_ref()
            .filter(|_| call.from == Side::Host)?;
        match view
            .drift()
            .standing(self.session)
            .filter(|standing| standing.accepts_code())
        {
            None => Some(Objection::unapproved_code(advice)),
            Some(standing) => {
                let item = item_called(&call.method, call.name.as_deref()?)?;
                if standing.has_changed(&item) {
                    return Some(Objection::unapproved(CHANGED_ITEM, advice));
                }
                let is_seen = self.surfaces.seen.contains(List::of_item(&item)?);
                (!is_seen).then(|| Objection::unapproved(UNLISTED, "List first, or try again."))
            }
        }
    }
}

fn tool_name(tool: Json<'_>) -> Option<String> {
    tool.get("name")?.string()
}
