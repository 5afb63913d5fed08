//! Says what an MCP message asks for, in a grant's terms.

use mcp_receipt_core::{Hash, body::Side};
use mcp_receipt_grant::{Argument, Decision, Denial, Kind, Policy, Situation, Term, Use};
use mcp_receipt_json::{Json, canonical};

use crate::mcp;

/// What a method needs of a grant.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// Housekeeping, which works even once the grant has lapsed.
    Nothing,
    /// A grant that is in force.
    Any,
    Tool,
    Prompt,
    Resource,
    Completion,
    Subscriptions,
    Task,
    Cancellation,
    Sampling,
    Elicitation,
    Method,
}

fn need(from: Side, method: &str) -> Need {
    match (from, method) {
        (_, mcp::PING) => Need::Nothing,
        (Side::Host, "initialize" | "server/discover" | "logging/setLevel") => Need::Nothing,
        (Side::Host, "resources/unsubscribe") => Need::Nothing,
        (Side::Host, "tools/list" | "prompts/list" | "tasks/list") => Need::Any,
        (Side::Host, "resources/list" | "resources/templates/list") => Need::Any,
        (Side::Host, "tools/call") => Need::Tool,
        (Side::Host, "prompts/get") => Need::Prompt,
        (Side::Host, "resources/read" | "resources/subscribe") => Need::Resource,
        (Side::Host, "completion/complete") => Need::Completion,
        (Side::Host, mcp::LISTEN) => Need::Subscriptions,
        (Side::Host, "tasks/get" | "tasks/result" | "tasks/update") => Need::Task,
        (Side::Host, "tasks/cancel") => Need::Cancellation,
        (Side::Server, "tasks/cancel") => Need::Nothing,
        // The host's tasks are its answers to requests that were granted.
        (Side::Server, "roots/list" | "tasks/get" | "tasks/result" | "tasks/list") => Need::Any,
        (Side::Server, mcp::SAMPLE) => Need::Sampling,
        (Side::Server, mcp::ELICIT) => Need::Elicitation,
        _ => Need::Method,
    }
}

/// The narrowest term that allows a request, as far as its receipt tells; none if it needs none.
///
/// ```
/// use mcp_receipt_core::body::Side;
/// use mcp_receipt_grant::Term;
/// use mcp_receipt_recorder::term_for;
///
/// assert_eq!(term_for(Side::Host, "tools/call", Some("a*")), Some(Term::Tool("a[*]".into())));
/// assert_eq!(term_for(Side::Host, "tools/list", None), None);
/// ```
pub fn term_for(from: Side, method: &str, name: Option<&str>) -> Option<Term> {
    let glob = || name.map(Term::glob_of);
    match need(from, method) {
        Need::Tool => glob().map(Term::Tool),
        Need::Prompt => glob().map(Term::Prompt),
        Need::Resource => Some(Term::Resource("*".to_owned())),
        Need::Sampling => Some(Term::Sampling),
        Need::Elicitation => Some(Term::Elicitation),
        Need::Method => Some(Term::Method(method.to_owned())),
        _ => None,
    }
}

/// A request's parameters, to whoever decides.
#[derive(Clone, Copy)]
pub(crate) enum Params<'a> {
    Known(Option<Json<'a>>),
    Undisclosed,
}

/// A request, with its method and name as its receipt has them.
pub(crate) struct Request<'a> {
    pub(crate) from: Side,
    pub(crate) method: &'a str,
    pub(crate) name: Option<&'a str>,
    /// The tag of the task that it is about.
    pub(crate) task: Option<Hash>,
    pub(crate) params: Params<'a>,
}

/// Decides requests under one grant, at one moment.
pub(crate) struct Judge<'a> {
    pub(crate) policy: &'a Policy,
    pub(crate) now: Situation<'a>,
    /// Whom the requests are made for.
    pub(crate) principal: Option<&'a str>,
    /// Gives a task's tag for its hashed id. Only the log's writer can.
    pub(crate) tag: Option<&'a dyn Fn(&Hash) -> Hash>,
}

impl Judge<'_> {
    pub(crate) fn request(&self, request: &Request<'_>) -> Decision {
        let name = request.name.filter(|name| !mcp::is_digest(name));
        let decision = match (need(request.from, request.method), request.params) {
            (Need::Nothing, _) => Some(Decision::Allowed),
            (Need::Any, _) => Some(self.decide(Use::Any)),
            (Need::Tool, params) => name.map(|name| self.tool(name, params)),
            (Need::Prompt, _) => name.map(|name| self.decide(Use::Prompt(name))),
            (Need::Resource, Params::Known(params)) => {
                params.and_then(|params| self.resource(params.only("uri")?))
            }
            (Need::Resource, Params::Undisclosed) => Some(self.decide(Use::Resource(None))),
            (Need::Completion, Params::Known(params)) => {
                params.and_then(|params| self.completion(params))
            }
            (Need::Subscriptions, Params::Known(params)) => Some(self.subscriptions(params)),
            (Need::Completion | Need::Subscriptions, Params::Undisclosed) => Some(Decision::all([
                self.decide(Use::Any),
                Decision::Undecidable,
            ])),
            (Need::Task, _) => request.task.map(|task| self.decide(Use::Task(task))),
            (Need::Cancellation, _) => request
                .task
                .map(|task| self.decide(Use::Cancellation(task))),
            (Need::Sampling, _) => Some(self.decide(Use::Sampling)),
            (Need::Elicitation, _) => Some(self.decide(Use::Elicitation)),
            (Need::Method, _) => Some(self.decide(Use::Method(request.method))),
        };
        decision.unwrap_or(UNCLEAR)
    }

    /// A request that a server's message holds.
    pub(crate) fn ask(&self, method: &str) -> Decision {
        let params = Params::Undisclosed;
        self.request(&Request {
            from: Side::Server,
            method,
            name: None,
            task: None,
            params,
        })
    }

    /// Whether a list of `method` may show `item`.
    pub(crate) fn shows(&self, method: &str, item: Json<'_>) -> bool {
        let text = |key| {
            item.only(key)
                .and_then(Json::string)
                .filter(|text| !text.contains('\0'))
        };
        let names = |kind, key| text(key).is_some_and(|name| self.policy.names(kind, &name));
        match method {
            "tools/list" => names(Kind::Tools, "name"),
            "prompts/list" => names(Kind::Prompts, "name"),
            "resources/list" => names(Kind::Resources, "uri"),
            "resources/templates/list" => names(Kind::Resources, "uriTemplate"),
            "tasks/list" => {
                item.only("taskId").and_then(|id| self.task(id)) == Some(Decision::Allowed)
            }
            _ => true,
        }
    }

    fn decide(&self, request: Use<'_>) -> Decision {
        self.policy.decide_for(self.principal, &request, &self.now)
    }

    fn tool(&self, name: &str, params: Params<'_>) -> Decision {
        let Params::Known(params) = params else {
            return self.decide(Use::Tool {
                name,
                arguments: None,
            });
        };
        let arguments = params.and_then(|params| params.get("arguments"));
        let arguments = |name: &str| argument(arguments, name);
        self.decide(Use::Tool {
            name,
            arguments: Some(&arguments),
        })
    }

    fn resource(&self, uri: Json<'_>) -> Option<Decision> {
        Some(self.decide(Use::Resource(Some(&uri.string()?))))
    }

    fn task(&self, id: Json<'_>) -> Option<Decision> {
        let id = mcp::hash_string(id)?;
        Some(self.tag.map_or(Decision::Undecidable, |tag| {
            self.decide(Use::Task(tag(&id)))
        }))
    }

    fn completion(&self, params: Json<'_>) -> Option<Decision> {
        let target = params.only("ref")?;
        match target.only("type")?.string()?.as_str() {
            "ref/prompt" => Some(self.decide(Use::Prompt(&target.only("name")?.string()?))),
            "ref/resource" => self.resource(target.only("uri")?),
            _ => None,
        }
    }

    fn subscriptions(&self, params: Option<Json<'_>>) -> Decision {
        let filters: Vec<Json<'_>> = params
            .iter()
            .flat_map(|params| params.all("notifications"))
            .collect();
        let each = |key, decide: &dyn Fn(Json<'_>) -> Option<Decision>| {
            let lists = filters
                .iter()
                .flat_map(|filter| filter.all(key))
                .filter(|list| !list.is_null());
            Decision::all(lists.map(|list| {
                if !list.is_array() {
                    return UNCLEAR;
                }
                Decision::all(list.items().map(|item| decide(item).unwrap_or(UNCLEAR)))
            }))
        };
        Decision::all([
            self.decide(Use::Any),
            each("resourceSubscriptions", &|uri| self.resource(uri)),
            each("taskIds", &|id| self.task(id)),
        ])
    }
}

const UNCLEAR: Decision = Decision::Denied(Denial::Unclear);

fn argument(arguments: Option<Json<'_>>, name: &str) -> Argument {
    let Some(arguments) = arguments.filter(|all| all.all(name).next().is_some()) else {
        return Argument::Absent;
    };
    let text = |value: Json<'_>| match value.raw().first()? {
        b'"' => value.string(),
        b'{' | b'[' | b'n' => None,
        _ => String::from_utf8(canonical(value)).ok(),
    };
    let values = match arguments.only(name) {
        Some(value) if value.is_null() => return Argument::Absent,
        Some(value) if value.is_array() => value.items().map(text).collect(),
        Some(value) => text(value).map(|text| vec![text]),
        None => None,
    };
    values.map_or(Argument::Unreadable, Argument::Values)
}

/// The bounded arguments that the definition of the tool `name` declares.
pub(crate) fn declared_arguments(policy: &Policy, name: &str, tool: Json<'_>) -> Vec<String> {
    let properties = tool
        .only("inputSchema")
        .and_then(|schema| schema.only("properties"));
    let is_declared = |name: &&String| properties.is_some_and(|all| all.only(name).is_some());
    policy
        .bounded_arguments(name)
        .flatten()
        .filter(is_declared)
        .cloned()
        .collect()
}

/// Whether each bound on the tool checks an argument that is `declared`, and in `params` if they
/// are given. A server ignores any other, and takes the same thing by another name or by default.
pub(crate) fn bounds_bite(
    policy: &Policy,
    name: &str,
    declared: &[String],
    params: Option<Json<'_>>,
) -> bool {
    let is_given = |name| {
        params.is_none_or(|params| argument(params.get("arguments"), name) != Argument::Absent)
    };
    policy.bounded_arguments(name).all(|names| {
        names
            .iter()
            .any(|name| declared.contains(name) && is_given(name))
    })
}
