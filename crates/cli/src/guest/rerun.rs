//! `replay --module`: runs each of a module's sessions again, and compares the responses.

use std::{collections::BTreeMap, path::Path};

use mcp_receipt_core::{Form, Value, body::Enclosure};
use mcp_receipt_host::{Evidence, Exhibit, Home, Payload, Server};
use mcp_receipt_wasm::{Guest, Mismatch, RUNTIME, Recorded, Transcript};

use super::{Rerun, serving};
use crate::{output::Failure, render::payload};

/// What the log has of one session.
#[derive(Default)]
struct Gathered {
    runtime: String,
    transcript: Transcript,
    /// The place of each of the host's open calls among its messages, by `seq`.
    calls: BTreeMap<u64, usize>,
    /// Results without a response, or whose host got another.
    unconfirmed: u64,
    gap: Option<String>,
}

pub(crate) fn rerun(evidence: &Evidence, module: &Path) -> Result<Vec<Rerun>, Failure> {
    let bytes = super::read(module)?;
    let (guest, digest) = (
        serving::compile(module, &bytes, &Home::from_env()?)?,
        Server::Module(mcp_receipt_core::Hash::of(&bytes)).digest(),
    );
    let (mut open, mut reruns) = (BTreeMap::<u64, Gathered>::new(), Vec::new());
    evidence.walk(|exhibit| {
        let (row, Some(session)) = (&exhibit.row, exhibit.row.session) else {
            return Ok(());
        };
        match row.kind {
            "session" if row.digest == Some(digest) => {
                let runtime = row
                    .body
                    .get("sandbox")
                    .and_then(Value::decode::<Enclosure>)
                    .unwrap_or_default()
                    .by;
                let is_whole = match evidence.report().form {
                    Form::Range { first, .. } => session >= first,
                    form => form == Form::Log,
                };
                let gap = (!is_whole).then(|| "this file has only part of it".to_owned());
                open.insert(
                    session,
                    Gathered {
                        runtime,
                        gap,
                        ..Gathered::default()
                    },
                );
            }
            "close" => reruns.extend(
                open.remove(&session)
                    .map(|gathered| gathered.check(session, &guest)),
            ),
            _ => open
                .get_mut(&session)
                .map_or(Ok(()), |gathered| gathered.add(exhibit))?,
        }
        Ok::<(), Failure>(())
    })?;
    reruns.extend(
        open.into_iter()
            .map(|(session, gathered)| gathered.check(session, &guest)),
    );
    reruns.sort_by_key(|rerun| rerun.session);
    Ok(reruns)
}

impl Gathered {
    fn add(&mut self, exhibit: &Exhibit<'_>) -> Result<(), Failure> {
        let (row, is_from_host) = (&exhibit.row, exhibit.row.body.get("from").is_none());
        self.unconfirmed += u64::from(
            row.kind == "result"
                && (row.body.get("response").is_none() || row.body.get("forwarded").is_some()),
        );
        let field = match row.kind {
            "call" if is_from_host => "request",
            "notice" if is_from_host => "message",
            "refusal" if !is_from_host => "response",
            "result" => "response",
            "tape" => "message",
            _ => return Ok(()),
        };
        let Some(commitment) = row
            .body
            .get(field)
            .and_then(Value::hash)
            .filter(|_| self.gap.is_none())
        else {
            return Ok(());
        };
        let message = match exhibit.payload(&commitment)? {
            Payload::Disclosed(disclosure) => disclosure.message,
            other => {
                self.gap = Some(format!(
                    "the message of entry {} is {}",
                    row.seq,
                    payload::state(&other)
                ));
                return Ok(());
            }
        };
        match (row.kind, row.call.and_then(|call| self.calls.remove(&call))) {
            ("tape", _) => self.transcript.tape.push(message),
            ("result", Some(at)) => {
                let after = self.transcript.sent.len();
                self.transcript.responses.push(Recorded {
                    seq: row.seq,
                    request: at,
                    after,
                    message,
                });
            }
            (kind, _) => {
                self.calls
                    .extend((kind == "call").then_some((row.seq, self.transcript.sent.len())));
                self.transcript.sent.push(message);
            }
        }
        Ok(())
    }

    fn check(self, session: u64, guest: &Guest) -> Rerun {
        let mut rerun = Rerun {
            session,
            status: "reproduced",
            ..Rerun::default()
        };
        let compared = self.gap.map_or_else(
            || guest.replay(&self.transcript),
            |gap| Err(Mismatch::Unrepeatable(gap)),
        );
        (rerun.status, rerun.why) = match compared {
            Ok(claims) => {
                rerun.responses = (self.transcript.responses.len() - claims.stopped) as u64;
                rerun.unconfirmed = self.unconfirmed + claims.stopped as u64;
                return Rerun {
                    restarts: claims.restarts as u64,
                    arguments: claims.arguments,
                    ..rerun
                };
            }
            Err(Mismatch::Diverged(why)) if self.runtime == RUNTIME => ("contradicted", Some(why)),
            Err(Mismatch::Diverged(why)) => (
                "not-reproducible",
                Some(format!(
                    "it ran on {}, and on {RUNTIME} {why}",
                    self.runtime
                )),
            ),
            Err(Mismatch::Unrepeatable(why)) => ("not-reproducible", Some(why)),
        };
        rerun
    }
}
