//! Works out a grant from what a log saw a server do.

use std::{collections::BTreeSet, path::Path};

use mcp_receipt_core::{
    Value, VerifiedEntry,
    body::{Body, Call, CallResult, Notice, Observation, Session, Side},
};
use mcp_receipt_grant::Term;
use mcp_receipt_recorder::term_for;

use crate::{
    Error, Home,
    session::{is_implied, term_to_allow},
};

/// What one server has done, as far as the log has been read.
#[derive(Default)]
struct Usage {
    sessions: BTreeSet<u64>,
    open_calls: BTreeSet<u64>,
    has_run: bool,
    /// The variables that its observed sessions were given.
    variables: BTreeSet<String>,
    /// The terms that would allow it.
    terms: BTreeSet<Term>,
}

impl Home {
    /// The fewest terms that allow all that `log` saw the server `name` do, and try unless that
    /// was on a secret, with the variables that are its settings. Folders and programs may start with `~`.
    pub fn suggest(&self, log: &Path, name: &str) -> Result<Vec<Term>, Error> {
        let mut usage = Usage::default();
        let mut reader = self.read_series(log)?;
        reader.poll(|entry| usage.add(name, entry))?;
        if !usage.has_run {
            return Err(Error::unknown_server(name, reader.drift()));
        }
        usage.add_implied_variables();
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
            "genesis" => {
                self.sessions.clear();
                self.open_calls.clear();
            }
            Session::KIND if text("name") == Some(server) => {
                self.has_run = true;
                self.sessions.insert(entry.seq());
                self.add_variables(entry);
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
            // A missing path to write is made as a folder, so a new file needs the one that it is in.
            Observation::KIND if is_own() && field("in_home").is_some() => {
                self.terms.insert(Term::Write("~".to_owned()));
            }
            Observation::KIND if is_own() && field("optional").is_none() => {
                let seen = entry.body().decode();
                self.terms.extend(seen.as_ref().and_then(term_to_allow));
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

    /// Only those of an observed session, since a grant with variables needs a sandbox.
    fn add_variables(&mut self, entry: &VerifiedEntry<'_>) {
        let Some(session) = entry.body().decode::<Session>() else {
            return;
        };
        if session
            .sandbox
            .is_some_and(|sandbox| sandbox.observed && !sandbox.audit)
        {
            let settings: Option<Vec<String>> =
                entry.body().get("settings").and_then(Value::decode);
            self.terms
                .extend(settings.into_iter().flatten().map(Term::Variable));
            self.variables.extend(session.started.variables);
        }
    }

    /// Those that the programs which it started would read, or that lead it to its hosts.
    fn add_implied_variables(&mut self) {
        let has_hosts = self.terms.iter().any(|term| matches!(term, Term::Host(_)));
        let programs = Vec::from_iter(self.terms.iter().filter_map(|term| match term {
            Term::Program(name) => Some(name.clone()),
            _ => None,
        }));
        let implied = self
            .variables
            .iter()
            .filter(|name| is_implied(name, &programs, has_hosts));
        self.terms.extend(implied.cloned().map(Term::Variable));
    }

    /// Whether no other term covers `term`.
    fn needs(&self, term: &Term) -> bool {
        !self
            .terms
            .iter()
            .any(|other| other != term && covers(other, term))
    }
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
