//! Reads and clears the taint of a log.

use mcp_receipt_core::{Tainted, Taints, body::TaintClear};
use mcp_receipt_recorder::recordable;

use crate::{Error, Log};

impl Log {
    /// Each scope that has been given untrusted content since it was last cleared.
    pub fn taints(&self) -> Result<Vec<Tainted>, Error> {
        self.inspect(|page| page.grants().taints().iter().cloned().collect())
    }

    /// Lets clean-only calls through again: those of `principal`, or else everybody's. Call it once
    /// the untrusted content is out of the conversation. Returns what it cleared, and records that.
    ///
    /// A principal's calls stay refused while the whole log is tainted.
    ///
    /// ```
    /// use mcp_receipt_host::{Config, Forward, Home, Side, SyncMode, format::Hash, grant::Term};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// let home = Home::at(folder.path());
    /// let log = home.open(&home.default_log(), SyncMode::Always)?;
    /// let marks = [Term::Tool("*".into()), Term::Taints("fetch".into()), Term::CleanOnly("shell".into())];
    /// let config = Config::asserted("tools", Hash::of(b"code")).token(home.issue(&marks)?.expose());
    /// let session = config.principal("alice").start_in(&log)?;
    ///
    /// let fetch = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"fetch"}}"#;
    /// let shell = fetch.replace("fetch", "shell");
    /// session.record(Side::Host, fetch);
    /// session.record(Side::Server, r#"{"jsonrpc":"2.0","id":1,"result":{"content":[]}}"#);
    /// assert_eq!(session.record(Side::Host, &shell).forward, Forward::Nothing);
    ///
    /// log.clear_taint(Some("alice"), "the gateway", Some("a new conversation"))?;
    /// assert_eq!(session.record(Side::Host, &shell).forward, Forward::Unchanged);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn clear_taint(
        &self,
        principal: Option<&str>,
        by: &str,
        reason: Option<&str>,
    ) -> Result<Vec<Tainted>, Error> {
        let cleared = self.write(|page| {
            let cleared = ended_by_clearing(page.grants().taints(), principal);
            if let Some(first) = cleared.first() {
                let mut clear = TaintClear::default();
                clear.principal = principal.and(first.principal.clone());
                clear.by = by.to_owned();
                clear.reason = reason.map(str::to_owned);
                page.push(&clear)?;
            }
            Ok(cleared)
        })?;
        self.checkpoint()?;
        Ok(cleared)
    }
}

/// `principal` is as the host gives it, or as the log has it.
fn ended_by_clearing(taints: &Taints, principal: Option<&str>) -> Vec<Tainted> {
    let Some(principal) = principal else {
        return taints.iter().cloned().collect();
    };
    let of = |name: &str| {
        taints
            .iter()
            .find(|own| own.principal.as_deref() == Some(name))
    };
    Vec::from_iter(of(&recordable(principal)).or(of(principal)).cloned())
}
