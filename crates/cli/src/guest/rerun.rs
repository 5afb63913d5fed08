//! `replay --module`: runs each of a module's sessions again, and compares the responses.

use std::{collections::BTreeMap, path::Path};

use mcp_receipt_core::{Form, Hash, Value, body::Enclosure};
use mcp_receipt_host::{Evidence, Exhibit, Home, Payload, Server};
use mcp_receipt_wasm::{Guest, Mismatch, RUNTIME, Recorded, Transcript};

use super::{Rerun, compile::compile, read};
use crate::{output::Failure, render::payload};

/// What the log has of one session.
#[derive(Default)]
struct LoggedSession {
    runtime: String,
    transcript: Transcript,
    /// The place of each of the host's open calls among its messages, by `seq`.
    calls: BTreeMap<u64, usize>,
    /// Results without a response, or whose host got another.
    unconfirmed: u64,
    /// Why the session can't be run again from this file.
    gap: Option<String>,
}

pub(crate) fn rerun(evidence: &Evidence, module: &Path) -> Result<Vec<Rerun>, Failure> {
    let bytes = read(module)?;
    let guest = compile(module, &bytes, &Home::from_env()?)?;
    let digest = Server::Module(Hash::of(&bytes)).digest();
    let mut open = BTreeMap::new();
    let mut reruns = Vec::new();
    evidence.walk(|exhibit| {
        let row = &exhibit.row;
        let Some(session) = row.session else {
            return Ok(());
        };
        if row.kind == "session" && row.digest == Some(digest) {
            open.insert(session, LoggedSession::begin(session, exhibit, evidence));
        } else if row.kind == "close" {
            if let Some(logged) = open.remove(&session) {
                reruns.push(logged.check(session, &guest));
            }
        } else if let Some(logged) = open.get_mut(&session) {
            logged.add(exhibit)?;
        }
        Ok::<(), Failure>(())
    })?;
    for (session, logged) in open {
        reruns.push(logged.check(session, &guest));
    }
    reruns.sort_by_key(|rerun| rerun.session);
    Ok(reruns)
}

/// The commitment to the entry's message, if a replay needs that message.
fn commitment_of(exhibit: &Exhibit<'_>) -> Option<Hash> {
    let row = &exhibit.row;
    let is_from_host = row.body.get("from").is_none();
    let field = match row.kind {
        "call" if is_from_host => "request",
        "notice" if is_from_host => "message",
        "refusal" if !is_from_host => "response",
        "result" => "response",
        "tape" => "message",
        _ => return None,
    };
    row.body.get(field).and_then(Value::hash)
}

impl LoggedSession {
    /// `exhibit` is its `session` entry.
    fn begin(session: u64, exhibit: &Exhibit<'_>, evidence: &Evidence) -> Self {
        let sandbox = exhibit.row.body.get("sandbox");
        let enclosure = sandbox.and_then(Value::decode::<Enclosure>);
        let is_whole = match evidence.report().form {
            Form::Range { first, .. } => session >= first,
            form => form == Form::Log,
        };
        let mut logged = Self {
            runtime: enclosure.unwrap_or_default().by,
            ..Self::default()
        };
        if !is_whole || exhibit.row.body.get("resumes").is_some() {
            logged.gap = Some("this file has only part of it".to_owned());
        }
        logged
    }

    fn add(&mut self, exhibit: &Exhibit<'_>) -> Result<(), Failure> {
        let row = &exhibit.row;
        if row.kind == "result"
            && (row.body.get("response").is_none() || row.body.get("forwarded").is_some())
        {
            self.unconfirmed += 1;
        }
        if self.gap.is_some() {
            return Ok(());
        }
        let Some(commitment) = commitment_of(exhibit) else {
            return Ok(());
        };
        match exhibit.payload(&commitment)? {
            Payload::Disclosed(disclosure) => self.transcribe(exhibit, disclosure.message),
            other => {
                let state = payload::state(&other);
                self.gap = Some(format!("the message of entry {} is {state}", row.seq));
            }
        }
        Ok(())
    }

    fn transcribe(&mut self, exhibit: &Exhibit<'_>, message: Vec<u8>) {
        let row = &exhibit.row;
        let request = row.call.and_then(|call| self.calls.remove(&call));
        let sent_before = self.transcript.sent.len();
        match (row.kind, request) {
            ("tape", _) => self.transcript.tape.push(message),
            ("result", Some(request)) => self.transcript.responses.push(Recorded {
                seq: row.seq,
                request,
                after: sent_before,
                message,
            }),
            ("call", _) => {
                self.calls.insert(row.seq, sent_before);
                self.transcript.sent.push(message);
            }
            _ => self.transcript.sent.push(message),
        }
    }

    fn check(self, session: u64, guest: &Guest) -> Rerun {
        let compared = match self.gap {
            Some(gap) => Err(Mismatch::Unrepeatable(gap)),
            None => guest.replay(&self.transcript),
        };
        let failed = |status, why| Rerun {
            session,
            status,
            why: Some(why),
            ..Rerun::default()
        };
        match compared {
            Ok(claims) => Rerun {
                session,
                status: "reproduced",
                responses: (self.transcript.responses.len() - claims.stopped) as u64,
                unconfirmed: self.unconfirmed + claims.stopped as u64,
                restarts: claims.restarts as u64,
                arguments: claims.arguments,
                why: None,
            },
            Err(Mismatch::Diverged(why)) if self.runtime == RUNTIME => failed("contradicted", why),
            Err(Mismatch::Diverged(why)) => {
                let why = format!("it ran on {}, and on {RUNTIME} {why}", self.runtime);
                failed("not-reproducible", why)
            }
            Err(Mismatch::Unrepeatable(why)) => failed("not-reproducible", why),
        }
    }
}
