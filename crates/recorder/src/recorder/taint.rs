//! Says which of a server's messages are untrusted content, and enters a `taint` before they go on.
//!
//! That entry is written under the log's lock, where every call is decided. So no process can let a
//! clean-only call through once the host has the content.

use mcp_receipt_core::{
    Hash,
    body::{Call, Side, Taint},
};
use mcp_receipt_json::Json;

use super::{EndedCall, OpenCall, Recorder, step::Step};
use crate::{Entry, View, envelope::Invocation, mcp};

const TASK_LIST: &str = "tasks/list";

/// Where untrusted content comes from, and whom it is for.
#[derive(Clone, Debug, Default)]
pub(super) struct Source {
    /// None for a task that this session doesn't know.
    tool: Option<String>,
    principal: Option<String>,
}

impl Recorder {
    /// Whether the grant says of any tool that it taints.
    fn can_taint(&self) -> bool {
        let grant = self.rules.grant.as_ref();
        grant.is_some_and(|(policy, _)| policy.has_tainting_tools())
    }

    /// None if what answers the request is trusted. `task` is the one that it asks about.
    pub(super) fn source_of_request(&self, call: &Call, task: Option<Hash>) -> Option<Source> {
        let (policy, _) = self.rules.grant.as_ref()?;
        let tool = match (task, call.method.as_str(), &call.name) {
            _ if call.from != Side::Host => return None,
            (Some(task), ..) => self.source_of_task(&task)?.tool,
            (_, TASK_LIST, _) if self.can_taint() => None,
            (_, "tools/call", Some(tool)) if policy.taints(tool) => Some(tool.clone()),
            _ => return None,
        };
        Some(Source {
            tool,
            principal: call.principal.clone(),
        })
    }

    /// For the server's `result` or error in answer to `call`.
    pub(super) fn taint_by_response(
        &self,
        call: &OpenCall,
        result: Option<Json<'_>>,
        view: &View<'_>,
        step: &mut Step<'_>,
    ) {
        if call.method != TASK_LIST || self.lists_untrusted_task(result, view) {
            self.add_taint(call.source.as_ref(), call.seq, view, step);
        }
    }

    /// For the server's notification about `task`, which may hold its result.
    pub(super) fn taint_by_task_news(&self, task: &Hash, view: &View<'_>, step: &mut Step<'_>) {
        let call = self
            .tasks
            .get(&(Side::Host, *task))
            .and_then(|started| started.call);
        self.add_taint(self.source_of_task(task).as_ref(), call, view, step);
    }

    /// For the server's request of the model or the user, which may quote what its task or any open
    /// call has read. Later revisions put such a request in a result.
    pub(super) fn taint_by_request(
        &self,
        request: &Invocation<'_>,
        view: &View<'_>,
        step: &mut Step<'_>,
    ) {
        if !matches!(request.method.as_str(), mcp::SAMPLE | mcp::ELICIT) {
            return;
        }
        if let Some(task) = mcp::related_task(request.params) {
            return self.taint_by_task_news(&task, view, step);
        }
        for call in self.open.values().filter(|call| call.method != TASK_LIST) {
            self.add_taint(call.source.as_ref(), call.seq, view, step);
        }
    }

    /// Whether a client could take an error that answers no open call for untrusted content.
    pub(super) fn may_be_untrusted(&self, ended: Option<EndedCall>) -> bool {
        match ended {
            Some(ended) => ended.was_tainting,
            None => self.open.values().any(|call| call.source.is_some()),
        }
    }

    /// A task from before this session may be any tool's.
    fn source_of_task(&self, task: &Hash) -> Option<Source> {
        match self.tasks.get(&(Side::Host, *task)) {
            Some(started) => started.source,
            None => self.can_taint().then(Source::default),
        }
    }

    fn lists_untrusted_task(&self, result: Option<Json<'_>>, view: &View<'_>) -> bool {
        let lists = result.iter().flat_map(|result| result.all("tasks"));
        lists
            .flat_map(Json::items)
            .filter(|task| self.is_granted(TASK_LIST, *task, view))
            .filter_map(|task| mcp::hash_string(task.only("taskId")?))
            .any(|task| self.source_of_task(&task).is_some())
    }

    fn add_taint(
        &self,
        source: Option<&Source>,
        call: Option<u64>,
        view: &View<'_>,
        step: &mut Step<'_>,
    ) {
        let (Some(source), Some((_, server))) = (source, &self.rules.grant) else {
            return;
        };
        if view.grants.taints().cover(source.principal.as_deref()) {
            return;
        }
        let mut taint = Taint::default();
        taint.name.clone_from(server);
        taint.tool.clone_from(&source.tool);
        taint.call = call;
        taint.principal.clone_from(&source.principal);
        step.entries.push(Entry::Taint(taint));
        step.taints = true;
    }
}
