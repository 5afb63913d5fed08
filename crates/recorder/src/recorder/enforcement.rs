//! Holds a request or a page against the session's rules.

use std::collections::HashMap;

use mcp_receipt_core::{
    Hash,
    body::{Call, Side, item_called},
    drift::Standing,
};
use mcp_receipt_grant::Situation;
use mcp_receipt_json::Json;

use super::{OpenCall, Recorder};
use crate::{
    Objection, View,
    hidden::Listed,
    mcp, page,
    permission::{Judge, Params, Request, bounds_bite, declared_arguments},
    surface::List,
};

const CHANGED_ITEM: &str = "this tool or prompt is new or has changed, and nobody approved that";
const UNLISTED: &str =
    "this session has not got the server's list, so the tool or prompt may have changed";
const UNBOUNDED: &str = "the server's list of tools doesn't show that this tool takes the argument that the grant bounds, so the bound might check nothing";

/// For each tool, by hashed name, the bounded arguments that it was last listed with.
pub(super) type Declared = HashMap<Hash, Vec<String>>;

impl Recorder {
    /// Why the request with this receipt must not go on, if it mustn't.
    pub(super) fn objection(
        &self,
        call: &Call,
        params: Option<Json<'_>>,
        view: &View<'_>,
    ) -> Option<Objection> {
        if let Some(barred) = &self.rules.barred {
            return Some(barred.clone());
        }
        let name = call.name.as_deref();
        let request = Request {
            from: call.from,
            method: &call.method,
            name,
            task: call.task,
            params: Params::Known(params),
        };
        let principal = call.principal.as_deref();
        let decision = self.judge(view, |judge| {
            Judge {
                principal,
                ..*judge
            }
            .request(&request)
        });
        if let Some(denied) = decision.and_then(|own| Objection::of(own, &self.rules.log)) {
            return Some(denied);
        }
        if call.method == "tools/call" && name.is_some_and(|name| !self.is_bounded(name, params)) {
            return Some(Objection::by_grant(UNBOUNDED, "schema".to_owned()));
        }
        self.unapproved(call, view)
    }

    /// The first of the requests in a server's message that the grant denies, and why.
    pub(super) fn denied_ask<'a>(
        &self,
        asks: &'a [String],
        view: &View<'_>,
    ) -> Option<(&'a str, Objection)> {
        asks.iter().find_map(|method| {
            Some((
                method.as_str(),
                Objection::of(
                    self.judge(view, |judge| judge.ask(method))?,
                    &self.rules.log,
                )?,
            ))
        })
    }

    /// A page of the list that `call` asks for, without what must be hidden; none if it stays as it is.
    /// What an approval would bring back is added to `unapproved`.
    pub(super) fn hide(
        &self,
        call: &OpenCall,
        result: Json<'_>,
        view: &View<'_>,
        unapproved: &mut Vec<Listed>,
    ) -> Option<Vec<u8>> {
        let method = call.method.as_str();
        // All pages must have one scope, and another may lose an item.
        let is_paged = call.asked.is_some_and(|asked| asked.is_paged(result));
        let is_private = is_paged || (self.rules.grant.is_some() && method.ends_with("/list"));
        page::filter(result, mcp::list_key(method)?, is_private, |item| {
            if !self.is_granted(method, item, view) {
                return false;
            }
            let Some(listed) = self.awaiting_approval(method, item, view) else {
                return true;
            };
            unapproved.push(listed);
            false
        })
    }

    pub(super) fn is_granted(&self, method: &str, item: Json<'_>, view: &View<'_>) -> bool {
        let escapes_bounds = || {
            method == "tools/list"
                && tool_name(item).is_some_and(|name| !self.is_bounded(&name, None))
        };
        self.judge(view, |judge| judge.shows(method, item) && !escapes_bounds())
            .unwrap_or(true)
    }

    /// `item`, if the session blocks drift and the log doesn't accept it.
    fn awaiting_approval(&self, method: &str, item: Json<'_>, view: &View<'_>) -> Option<Listed> {
        self.rules.block.as_ref()?;
        let listed = Listed::on(List::of_method(method)?, item);
        let standing = view.drift.standing(self.session);
        let is_accepted = standing.is_some_and(|standing| listed.is_accepted(standing));
        (!is_accepted).then_some(listed)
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
            let key = Hash::of(name.as_bytes());
            let declared = declared_arguments(policy, &name, tool);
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

    fn judge<T>(&self, view: &View<'_>, ask: impl FnOnce(&Judge<'_>) -> T) -> Option<T> {
        let (policy, server) = self.rules.grant.as_ref()?;
        let now = Situation {
            server,
            digest: self.server,
            time: view.time,
            used: view.grants,
        };
        Some(ask(&Judge {
            policy,
            now,
            principal: None,
            tag: Some(view.tag),
        }))
    }

    fn unapproved(&self, call: &Call, view: &View<'_>) -> Option<Objection> {
        let advice = self.rules.block.as_ref()?;
        if call.from != Side::Host {
            return None;
        }
        let Some(standing) = view
            .drift
            .standing(self.session)
            .filter(Standing::accepts_code)
        else {
            return Some(Objection::unapproved_code(advice));
        };
        let item = item_called(&call.method, call.name.as_deref()?)?;
        if standing.has_changed(&item) {
            return Some(Objection::unapproved(CHANGED_ITEM, advice));
        }
        let is_seen = self.surfaces.read_whole.contains(List::of_item(&item)?);
        (!is_seen).then(|| Objection::unapproved(UNLISTED, "List first, or try again."))
    }
}

fn tool_name(tool: Json<'_>) -> Option<String> {
    tool.get("name")?.string()
}
