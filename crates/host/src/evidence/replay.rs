//! Checks each receipt against its messages and its grant. Nothing is executed.

use std::collections::{BTreeMap, BTreeSet};

use mcp_receipt_core::{
    Form, GrantUse, Hash, Value,
    body::{Body, Call, CallResult, Close, Refusal, Session, Side},
};
use mcp_receipt_grant::{Decision, Denial, Error as GrantError, Policy, Situation, Term};
use mcp_receipt_recorder::{decide_again, describes, outcome_of};

use super::{Exhibit, Payload};
use crate::{Error, Row};

/// What a decision may depend on.
const EARLIER: &str = "earlier entries that are left out";
const UNDISCLOSED: &str = "a message that is not disclosed";

/// Decides the calls of one [`walk`](super::Evidence::walk) again, from the grants that it records.
#[derive(Debug, Default)]
pub struct Replay {
    used: GrantUse,
    /// The open sessions, by `seq`.
    sessions: BTreeMap<u64, Bounds>,
}

/// What bounds a session.
#[derive(Debug, Default)]
struct Bounds {
    grant: Option<Policy>,
    /// Why none of its calls can be confirmed.
    doubt: Option<String>,
    /// The principal of each open call whose answer is untrusted content, by `seq`.
    tainting_calls: BTreeMap<u64, Option<String>>,
    /// The tags of the tasks that tainting calls have started.
    tainting_tasks: BTreeSet<Hash>,
}

impl Bounds {
    fn of(session: Value<'_>) -> Self {
        let policy = |grant: Value<'_>| {
            grant
                .decode()
                .ok_or(GrantError::Malformed)
                .and_then(Policy::from_record)
        };
        match session.get("grant").map(policy).transpose() {
            Err(error) => Self {
                doubt: Some(error.to_string()),
                ..Self::default()
            },
            Ok(grant) => {
                let is_unreadable = session.decode::<Session>().is_none();
                Self {
                    grant,
                    doubt: is_unreadable.then(|| "its session's entry can't be read".to_owned()),
                    ..Self::default()
                }
            }
        }
    }
}

/// What replaying one entry showed.
#[derive(Debug)]
#[non_exhaustive]
pub struct Replayed {
    /// Each message that it commits to, by the name of its field.
    pub payloads: Vec<(&'static str, Payload)>,
    /// None if there was nothing to decide.
    pub check: Option<Check>,
}

/// Whether a receipt is borne out. The reasons quote no message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Check {
    /// The grant gives the decision that was recorded.
    Confirmed,
    /// That depends on something which is not at hand.
    Undecidable(String),
    /// The grant or the message says otherwise.
    Contradicted(String),
}

impl Replay {
    /// Takes the next entry.
    pub fn next(&mut self, exhibit: &Exhibit<'_>) -> Result<Replayed, Error> {
        let look_up = |(field, commitment)| Ok((field, exhibit.payload(&commitment)?));
        let payloads: Vec<_> = exhibit
            .entry
            .commitments()
            .map(look_up)
            .collect::<Result<_, Error>>()?;
        let row = &exhibit.row;
        let altered = payloads.iter().find(|(_, own)| *own == Payload::Altered);
        let check = match (altered, payloads.first()) {
            (Some((field, _)), _) => Some(Check::Contradicted(format!(
                "the kept {field} is not the one that was committed to"
            ))),
            (_, Some((_, Payload::Disclosed(own)))) => self.check(exhibit, Some(&own.message)),
            _ => self.check(exhibit, None),
        };
        self.used.add(&exhibit.entry);
        match (row.kind, row.session) {
            (Session::KIND, _) => _ = self.sessions.insert(row.seq, Bounds::of(row.body)),
            (Close::KIND, Some(session)) => _ = self.sessions.remove(&session),
            (Call::KIND, Some(session)) => self.note_call(session, row),
            (CallResult::KIND, Some(session)) => self.note_result(session, row),
            _ => {}
        }
        Ok(Replayed { payloads, check })
    }

    fn note_call(&mut self, session: u64, row: &Row<'_>) {
        let Some(Bounds {
            grant: Some(policy),
            tainting_calls,
            tainting_tasks,
            ..
        }) = self.sessions.get_mut(&session)
        else {
            return;
        };
        let call = readable_part(row);
        let taints = match (call.task, tool_of(&call)) {
            (Some(task), _) => tainting_tasks.contains(&task),
            (None, tool) => tool.is_some_and(|tool| policy.taints(tool)),
        };
        if taints && call.from == Side::Host {
            tainting_calls.insert(row.seq, call.principal);
        }
    }

    fn note_result(&mut self, session: u64, row: &Row<'_>) {
        let (Some(bounds), Some(call)) = (self.sessions.get_mut(&session), row.call) else {
            return;
        };
        let was_tainting = bounds.tainting_calls.remove(&call).is_some();
        // Only a task of the server's names its session. A server may use an id again.
        let task = row.body.get("session").and(row.body.get("task"));
        match task.and_then(Value::hash) {
            Some(task) if was_tainting => _ = bounds.tainting_tasks.insert(task),
            Some(task) => _ = bounds.tainting_tasks.remove(&task),
            None => {}
        }
    }

    /// Whether a response was untrusted content, and the writer entered no `taint` before it.
    fn lacks_taint(&self, exhibit: &Exhibit<'_>) -> bool {
        let row = &exhibit.row;
        let bounds = row.session.and_then(|session| self.sessions.get(&session));
        let scope = bounds.and_then(|bounds| bounds.tainting_calls.get(&row.call?));
        scope.is_some_and(|principal| !self.used.taints().cover(principal.as_deref()))
            && (row.body.get("response").is_some()
                || !matches!(row.outcome, Some("lost" | "cancelled")))
            && shows_taint(exhibit)
    }

    fn check(&self, exhibit: &Exhibit<'_>, message: Option<&[u8]>) -> Option<Check> {
        let row = &exhibit.row;
        match row.kind {
            Call::KIND => self.check_request(exhibit, message),
            Refusal::KIND if row.body.get("denied").is_some() => {
                self.check_request(exhibit, message)
            }
            CallResult::KIND if is_misstated(row, message) => Some(Check::Contradicted(
                "its outcome is not that of its response".to_owned(),
            )),
            CallResult::KIND if self.lacks_taint(exhibit) => Some(Check::Contradicted(
                "its response is untrusted content, but the log shows no taint".to_owned(),
            )),
            CallResult::KIND => self.check_asks(row),
            _ => None,
        }
    }

    /// What can't be read is never confirmed, and doesn't save a receipt from being contradicted.
    fn check_request(&self, exhibit: &Exhibit<'_>, message: Option<&[u8]>) -> Option<Check> {
        let row = &exhibit.row;
        let (receipt, doubt) = match row.body.decode::<Call>() {
            Some(receipt) => (receipt, None),
            None => (
                readable_part(row),
                Some("its entry can't be read".to_owned()),
            ),
        };
        if row.kind == Call::KIND && message.is_some_and(|message| !describes(&receipt, message)) {
            return Some(Check::Contradicted(
                "the message is not the request that its receipt describes".to_owned(),
            ));
        }
        let Some(bounds) = self.sessions.get(&receipt.session) else {
            return Some(Check::Undecidable(
                "its session is not open here".to_owned(),
            ));
        };
        let doubt = doubt.or(bounds.doubt.clone());
        let check = bounds
            .grant
            .as_ref()
            .map(|policy| self.decide(exhibit, policy, &receipt, message));
        match (check, doubt) {
            (None | Some(Check::Confirmed), Some(doubt)) => Some(Check::Undecidable(doubt)),
            (check, _) => check,
        }
    }

    fn decide(
        &self,
        exhibit: &Exhibit<'_>,
        policy: &Policy,
        receipt: &Call,
        message: Option<&[u8]>,
    ) -> Check {
        let row = &exhibit.row;
        let has_all_calls = matches!(
            exhibit.evidence.report.form,
            Form::Log | Form::Range { first: 0, .. }
        );
        let undecidable = |what: &str| Check::Undecidable(format!("it depends on {what}"));
        let Some(now) = self.situation(row) else {
            return undecidable("a server's name that can't be read");
        };
        let decision = decide_again(policy, now, receipt, message);
        let is_taint_unknown = !shows_taint(exhibit)
            && tool_of(receipt).is_some_and(|tool| policy.is_clean_only(tool));
        match (decision, recorded_denial(row)) {
            (Decision::Undecidable, _) if message.is_some() => undecidable("the writer's secret"),
            (Decision::Undecidable, _) => undecidable(UNDISCLOSED),
            (Decision::Denied(Denial::Task), _) if !has_all_calls => undecidable(EARLIER),
            (Decision::Denied(Denial::Tainted(_)), _)
            | (Decision::Allowed, None | Some("taint"))
                if is_taint_unknown =>
            {
                undecidable(EARLIER)
            }
            (Decision::Denied(_), Some(_)) => Check::Confirmed,
            (Decision::Denied(denial), None) => {
                Check::Contradicted(format!("the call went on, but {denial}"))
            }
            (Decision::Allowed, None | Some("calls"))
                if !has_all_calls && is_counted(policy, receipt) =>
            {
                undecidable(EARLIER)
            }
            (Decision::Allowed, None) => Check::Confirmed,
            (Decision::Allowed, Some("unclear")) if message.is_none() => undecidable(UNDISCLOSED),
            (Decision::Allowed, Some("schema")) => {
                undecidable("how the server had listed the tool")
            }
            (Decision::Allowed, Some(_)) => {
                Check::Contradicted("it was refused, but the grant allows it".to_owned())
            }
        }
    }

    /// The requests inside a response are decided a moment before its entry, so a lapse proves nothing.
    fn check_asks(&self, row: &Row<'_>) -> Option<Check> {
        let Some(asks) = row.body.get("asks")?.decode::<Vec<String>>() else {
            return Some(Check::Undecidable("its entry can't be read".to_owned()));
        };
        let policy = self.sessions.get(&row.session?)?.grant.as_ref()?;
        let now = self.situation(row)?;
        let asked = asks.into_iter().map(|method| Call {
            method,
            from: Side::Server,
            ..Call::default()
        });
        match Decision::all(asked.map(|ask| decide_again(policy, now, &ask, None))) {
            Decision::Allowed => Some(Check::Confirmed),
            Decision::Denied(denial @ Denial::Ungranted(_)) => Some(Check::Contradicted(format!(
                "the server's request went on, but {denial}"
            ))),
            _ => None,
        }
    }

    fn situation<'a>(&'a self, row: &'a Row<'_>) -> Option<Situation<'a>> {
        Some(Situation {
            server: row.server.as_deref()?,
            digest: row.digest?,
            time: row.time,
            used: &self.used,
        })
    }
}

/// Whether the evidence has every `taint` and `taint-clear` before this entry.
fn shows_taint(exhibit: &Exhibit<'_>) -> bool {
    match exhibit.evidence.report.form {
        Form::Log => true,
        Form::Range {
            last,
            whole_context,
            ..
        } => whole_context && exhibit.row.seq <= last,
        _ => false,
    }
}

fn tool_of(receipt: &Call) -> Option<&str> {
    match receipt.method.as_str() {
        "tools/call" => receipt.name.as_deref(),
        _ => None,
    }
}

/// The word for why the grant denied it; none for a call that went on.
fn recorded_denial<'a>(row: &Row<'a>) -> Option<&'a str> {
    if row.kind != Refusal::KIND {
        return None;
    }
    let denied = row.body.get("denied").and_then(Value::text);
    Some(denied.unwrap_or_default())
}

/// Whether the call counts towards a limit of the grant.
fn is_counted(policy: &Policy, receipt: &Call) -> bool {
    let mut terms = policy.blocks().flat_map(|(_, terms)| terms);
    receipt.method == "tools/call" && terms.any(|term| matches!(term, Term::Calls(_)))
}

/// A receipt without its ill-typed fields. Verification has checked the fixed ones.
fn readable_part(row: &Row<'_>) -> Call {
    Call {
        session: row.session.unwrap_or_default(),
        server: row.digest.unwrap_or_default(),
        method: row.method.as_deref().unwrap_or_default().to_owned(),
        name: row.name.as_deref().map(str::to_owned),
        from: row
            .body
            .get("from")
            .and_then(Value::decode)
            .unwrap_or_default(),
        task: row.body.get("task").and_then(Value::hash),
        principal: row.body.get("principal").and_then(Value::decode),
        ..Call::default()
    }
}

fn is_misstated(result: &Row<'_>, response: Option<&[u8]>) -> bool {
    // Later releases may know more outcomes.
    let Some(stated @ ("ok" | "tool-error" | "error")) = result.outcome else {
        return false;
    };
    let given = response
        .zip(result.method.as_deref())
        .map(|(response, method)| outcome_of(method, response));
    given.is_some_and(|given| serde_json::json!(given) != stated)
}
