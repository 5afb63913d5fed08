//! The home's part in grants: issuing, trusting and revoking them.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use mcp_receipt_core::{
    Hash, Value,
    body::{Act, Body, Call, CallResult, Notice, Observation, Revocation, Session, Side},
};
use mcp_receipt_grant::{Grant, Policy, Term};
use mcp_receipt_ledger::save_private;
use mcp_receipt_recorder::term_for;
use mcp_receipt_text::{saved, shell_word};

use crate::{Error, Home, Log, SyncMode};

/// Folders of empty files, each named after the ID of a block.
const ISSUED: &str = "issued";
const REVOKED: &str = "revoked";

impl Home {
    /// A grant of what `terms` name, signed with the home's key. It outlasts that key.
    pub fn issue(&self, terms: &[Term]) -> Result<Grant, Error> {
        let grant = Grant::issue(&self.keys().secret()?, terms)?;
        save_private(&self.mark(ISSUED, &grant.policy().id()), std::io::empty())?;
        Ok(grant)
    }

    /// Fails unless this home issued `grant`, or trusts the key that did.
    pub fn check_issuer(&self, grant: &Grant) -> Result<(), Error> {
        let issuer = grant.issuer();
        // Of a retired key only the grants that we remember count, so stealing it buys nothing.
        let is_remembered = grant
            .policy()
            .blocks()
            .next()
            .is_some_and(|(id, _)| self.mark(ISSUED, &id).exists());
        if is_remembered || self.trusted()?.contains(issuer) {
            return Ok(());
        }
        let key = issuer.to_string();
        Err(Error::Request(if self.has_retired(issuer) {
            "the grant's issuer is not trusted: this home has retired that key, and didn't issue the grant; issue it again".to_owned()
        } else {
            format!(
                "the grant is foreign: its issuer is not trusted. If that key is confirmed by another route, \
                 run `mcp-receipt key trust -- {}`",
                shell_word(&key)
            )
        }))
    }

    /// Ends the grant with this [ID](Policy::id) and all that were narrowed from it, and records
    /// that in `log`. Each session of this home, on any log, obeys from its next call.
    pub fn revoke(
        &self,
        grant: Hash,
        log: &Path,
        by: &str,
        reason: Option<&str>,
    ) -> Result<(), Error> {
        // First, so that a log in trouble can't keep a grant alive.
        save_private(&self.mark(REVOKED, &grant), std::io::empty())?;
        let revocation = Revocation {
            grant,
            by: Some(by.to_owned()),
            reason: reason.map(str::to_owned),
        };
        let recorded = self.open(log, SyncMode::Always).and_then(|log| {
            log.write(|page| page.push(&revocation))?;
            log.checkpoint()
        });
        recorded.map_err(|error| {
            Error::Request(format!(
                "the grant is revoked, but that couldn't be recorded: {error}"
            ))
        })
    }

    /// The first of the grant's blocks that this home has revoked.
    pub fn revoked(&self, grant: &Policy) -> Result<Option<Hash>, Error> {
        for (id, _) in grant.blocks() {
            let mark = self.mark(REVOKED, &id);
            if mark
                .try_exists()
                .map_err(|error| Error::file(&mark, error))?
            {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// The fewest terms that allow all that `log` saw the server `name` do, and try unless that
    /// was on a secret. Folders and programs may start with `~`.
    pub fn suggest(&self, log: &Path, name: &str) -> Result<Vec<Term>, Error> {
        let (mut sessions, mut terms) = (BTreeSet::new(), BTreeSet::new());
        let mut open = BTreeSet::new();
        let mut reader = self.read(log)?;
        reader.poll(|entry| {
            let field = |key: &str| entry.body().get(key);
            let text = |key: &str| field(key).and_then(Value::text);
            let refers_to = |key: &str| field(key).and_then(Value::uint).unwrap_or_default();
            match entry.kind() {
                Session::KIND if text("name") == Some(name) => _ = sessions.insert(entry.seq()),
                Call::KIND if sessions.contains(&refers_to("session")) => {
                    let from = field("from").and_then(Value::decode).unwrap_or_default();
                    terms.extend(term_for(
                        from,
                        text("method").unwrap_or_default(),
                        text("name"),
                    ));
                    open.insert(entry.seq());
                }
                Notice::KIND if sessions.contains(&refers_to("session")) => {
                    let custom =
                        text("method").filter(|method| !method.starts_with("notifications/"));
                    terms.extend(custom.map(|method| Term::Method(method.to_owned())));
                }
                Observation::KIND if sessions.contains(&refers_to("session")) => {
                    terms.extend(entry.body().decode().and_then(term_to_allow));
                }
                CallResult::KIND if open.remove(&refers_to("call")) => {
                    let asks: Vec<String> =
                        field("asks").and_then(Value::decode).unwrap_or_default();
                    terms.extend(
                        asks.iter()
                            .filter_map(|method| term_for(Side::Server, method, None)),
                    );
                }
                _ => {}
            }
        })?;
        if sessions.is_empty() {
            return Err(Error::unknown_server(name, reader.drift()));
        }
        let needed = terms.iter().filter(|term| {
            !terms
                .iter()
                .any(|other| other != *term && covers(other, term))
        });
        Ok([Term::Server(name.to_owned())]
            .into_iter()
            .chain(needed.cloned())
            .collect())
    }

    fn mark(&self, shelf: &str, block: &Hash) -> PathBuf {
        self.folder().join(shelf).join(block.to_string())
    }
}

fn term_to_allow(seen: Observation) -> Option<Term> {
    let target = Some(seen.target).filter(|target| {
        !seen.secret && !target.starts_with(['(', '*']) && !target.starts_with("unix:")
    })?;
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

impl Log {
    /// Enters a revocation that the home knows of, so that the log alone explains each refusal.
    pub(crate) fn note_revocation(&self, grant: &Policy) -> Result<(), Error> {
        let Some(grant) = self.home().revoked(grant)? else {
            return Ok(());
        };
        self.write(|page| {
            if !page.grants().is_revoked(&grant) {
                page.push(&Revocation {
                    grant,
                    by: None,
                    reason: None,
                })?;
            }
            Ok(())
        })
    }
}

/// Writes `grant` to a file that only its owner can read. It replaces no file but another grant.
pub fn save_grant(grant: &Grant, path: &Path) -> Result<(), Error> {
    let is_grant =
        || saved::grant(path).is_ok_and(|text| text.is_empty() || text.starts_with("biscuit:"));
    if path.exists() && !(path.is_file() && is_grant()) {
        return Err(Error::file(
            path,
            "it exists and is no grant; name another file",
        ));
    }
    Ok(save_private(
        path,
        format!("{}\n", grant.expose()).as_bytes(),
    )?)
}
