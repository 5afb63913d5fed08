//! Works out a grant from what a log saw a server do.

use std::{collections::BTreeSet, path::Path};

use mcp_receipt_core::{
    Value, VerifiedEntry,
    body::{Act, Body, Call, CallResult, Notice, Observation, Session, Side},
};
use mcp_receipt_grant::Term;
use mcp_receipt_recorder::term_for;

use crate::{Error, Home};

/// What one server has done, as far as the log has been read.
#[derive(Default)]
struct Usage {
    sessions: BTreeSet<u64>,
    open_calls: BTreeSet<u64>,
    /// The terms that would allow it.
    terms: BTreeSet<Term>,
}

impl Home {
    /// The fewest terms that allow all that `log` saw the server `name` do, and try unless that
    /// was on a secret. Folders and programs may start with `~`.
    pub fn suggest(&self, log: &Path, name: &str) -> Result<Vec<Term>, Error> {
        let mut usage = Usage::default();
        let mut reader = self.read(log)?;
        reader.poll(|entry| usage.add(name, entry))?;
        if usage.sessions.is_empty() {
            return Err(Error::unknown_server(name, reader.drift()));
        }
        let mut terms = vec![Term::Server(name.to_owned())];
        terms.extend(usage.terms.iter().filter(|term| usage.needs(term)).cloned());
        Ok(terms)
    }
}

impl Usage {
    fn add(&mut self, server: &str, entry: &VerifiedEntry<'_>) {
        let field = |key: &str| entry.body().get(key);
        let text = |key: &str| field(key).and_then(Value::text);
        let refers_to = |key: &str| field(key).and_then(Value::uint).unwrap_or_default();
        let is_own = || self.sessions.contains(&refers_to("session"));
        match entry.kind() {
            Session::KIND if text("name") == Some(server) => {
                self.sessions.insert(entry.seq());
            }
            Call::KIND if is_own() => {
                let from = field("from").and_then(Value::decode).unwrap_or_default();
                let method = text("method").unwrap_or_default();
                self.terms.extend(term_for(from, method, text("name")));
                self.open_calls.insert(entry.seq());
            }
            Notice::KIND if is_own() => {
                if let Some(method) = text("method")
                    && !method.starts_with("notifications/")
                {
                    self.terms.insert(Term::Method(method.to_owned()));
                }
            }
            Observation::KIND if is_own() => {
                self.terms
                    .extend(entry.body().decode().and_then(term_to_allow));
            }
            CallResult::KIND if self.open_calls.remove(&refers_to("call")) => {
                let asks: Vec<String> = field("asks").and_then(Value::decode).unwrap_or_default();
                for method in &asks {
                    self.terms.extend(term_for(Side::Server, method, None));
                }
            }
            _ => {}
        }
    }

    /// Whether no other term covers `term`.
    fn needs(&self, term: &Term) -> bool {
        !self
            .terms
            .iter()
            .any(|other| other != term && covers(other, term))
    }
}

fn term_to_allow(seen: Observation) -> Option<Term> {
    let target = seen.target;
    if seen.secret || target.starts_with(['(', '*']) || target.starts_with("unix:") {
        return None;
    }
    Some(match seen.act {
        Act::Read => Term::Read(target),
        Act::Write | Act::Rename | Act::Remove => Term::Write(target),
        Act::Start => Term::Program(target),
        Act::Contact | Act::Lookup => Term::Host(target),
        Act::Variable => Term::Variable(target),
        _ => return None,
    })
}

/// Whether `other` is needless beside `term`.
fn covers(term: &Term, other: &Term) -> bool {
    match (term, other) {
        (Term::Write(outer), Term::Read(inner) | Term::Write(inner))
        | (Term::Read(outer), Term::Read(inner)) => Path::new(inner).starts_with(outer),
        // A host at one port can be looked up too.
        (Term::Host(with_port), Term::Host(name)) => with_port
            .rsplit_once(':')
            .is_some_and(|(own, _)| own == name),
        _ => false,
    }
}
