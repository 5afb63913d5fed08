//! The home's part in grants: issuing, trusting and revoking them.

mod marks;
mod suggest;
mod taint;

use std::{
    io,
    path::{Path, PathBuf},
};

pub use marks::ProposedMarks;
use mcp_receipt_core::{Hash, body::Revocation};
use mcp_receipt_grant::{Grant, Policy, Term};
use mcp_receipt_ledger::save_private;
use mcp_receipt_text::{saved, shell_word};

use crate::{Error, Home, Log, SyncMode};

/// Folders of empty files, each named after the ID of a block.
const ISSUED: &str = "issued";
const REVOKED: &str = "revoked";

impl Home {
    /// A grant of what `terms` name, signed with the home's key. It outlasts that key.
    pub fn issue(&self, terms: &[Term]) -> Result<Grant, Error> {
        // A key file's trouble is no fault of the grant's.
        self.key()?;
        let grant = Grant::issue_with(&self.keys(), terms)?;
        save_private(&self.mark(ISSUED, &grant.policy().id()), io::empty())?;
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
        save_private(&self.mark(REVOKED, &grant), io::empty())?;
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

    fn mark(&self, shelf: &str, block: &Hash) -> PathBuf {
        self.folder().join(shelf).join(block.to_string())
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
