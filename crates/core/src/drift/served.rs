//! Which code served calls in a period, and on whose word.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Declined, Drift, Finding};
use crate::{Hash, Period, entry::Place, receipt::Purpose};

/// The calls that one digest served under one name, with one standing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Served {
    /// The server's name; none if the calls belong to no known session.
    pub server: Option<String>,
    /// The server digest.
    pub digest: Hash,
    /// Whether anyone accepted that code.
    pub standing: Acceptance,
    /// How many calls it served.
    pub calls: u64,
    /// How many of them called a tool.
    pub tool_calls: u64,
    /// The earliest time that one of them claims.
    pub first: u64,
    /// The latest.
    pub last: u64,
    /// Whether the digest may not cover all the code.
    pub partial: bool,
    /// Whether a host stated the digest, and hashed nothing.
    pub asserted: bool,
    /// Whether digests were expected, and this is none of them.
    pub unexpected: bool,
}

/// On whose word code served a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Acceptance {
    /// An approval came before the call.
    ApprovedBeforehand,
    /// An approval came after it.
    ApprovedAfterwards,
    /// It was the first code under its name, and nobody approved it.
    Baseline,
    /// It replaced other code, and nobody approved that.
    Unapproved,
    /// The log doesn't say what files the digest stands for.
    UnknownCode,
    /// Only some entries are at hand, so there is no telling.
    NotEvaluated,
    /// Someone rejected it, before the call or after.
    Rejected,
}

/// The entries that are asked about.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Scope {
    pub(crate) period: Period,
    pub(crate) seqs: Option<(u64, u64)>,
    /// Whether they are wanted. A writer has no use for them.
    pub(crate) has_exceptions: bool,
}

impl Scope {
    pub(crate) fn contains(&self, Place { seq, time }: Place) -> bool {
        self.period.contains(time)
            && self
                .seqs
                .is_none_or(|(first, last)| (first..=last).contains(&seq))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Calls {
    count: u64,
    tool_calls: u64,
    first: u64,
    last: u64,
}

pub(super) type Strays = BTreeMap<Hash, Calls>;

impl Calls {
    pub(super) fn add(&mut self, time: u64, purpose: Purpose) {
        self.first = if self.count == 0 {
            time
        } else {
            self.first.min(time)
        };
        self.last = self.last.max(time);
        self.count += 1;
        self.tool_calls += u64::from(purpose == Purpose::Tool);
    }

    fn of(self, digest: Hash, standing: Acceptance) -> Served {
        let Self {
            count: calls,
            tool_calls,
            first,
            last,
        } = self;
        Served {
            server: None,
            digest,
            standing,
            calls,
            tool_calls,
            first,
            last,
            partial: false,
            asserted: false,
            unexpected: false,
        }
    }
}

impl Drift {
    /// By server, and then by time.
    pub(crate) fn served(&self) -> Vec<Served> {
        let strays = self
            .strays
            .iter()
            .map(|(digest, calls)| calls.of(*digest, Acceptance::UnknownCode));
        let mut served: Vec<Served> = strays.collect();
        for (name, server) in &self.servers {
            for (digest, code) in &server.codes {
                let rows = code.served.iter().zip([false, true]);
                for (calls, was_approved) in rows.filter(|(calls, _)| calls.count > 0) {
                    served.push(Served {
                        server: Some(name.clone()),
                        partial: !code.partial.is_empty(),
                        asserted: code.asserted,
                        ..calls.of(*digest, self.acceptance(name, digest, was_approved))
                    });
                }
            }
        }
        served.sort_by(|a, b| (&a.server, a.first).cmp(&(&b.server, b.first)));
        served
    }

    /// Of a call, by what is known now and by whether its code `was_approved` when it was made.
    pub(super) fn acceptance(&self, name: &str, digest: &Hash, was_approved: bool) -> Acceptance {
        let server = self.servers.get(name);
        let code = server.and_then(|server| server.codes.get(digest));
        let is_of_files = self.definitions.manifests.is_of_files(digest);
        let known = code.filter(|code| code.asserted || is_of_files);
        let (Some(server), Some(code)) = (server, known) else {
            return Acceptance::UnknownCode;
        };
        match server.declined(code) {
            Some(Declined::Rejected) => Acceptance::Rejected,
            Some(Declined::PassedOver) => Acceptance::Unapproved,
            None if was_approved => Acceptance::ApprovedBeforehand,
            None if server.has_approved(code) => Acceptance::ApprovedAfterwards,
            None if code.replaced.is_none() => Acceptance::Baseline,
            None => Acceptance::Unapproved,
        }
    }

    /// Whether `finding` was found in `period`, or may have shaped a call that was `served` in it.
    /// It must not lie past the period's last entry. Code that was turned down counts only if it served.
    pub(crate) fn bears_on(&self, finding: &Finding, period: Period, served: &[Served]) -> bool {
        if period.contains(finding.time) && finding.declined.is_none() {
            return true;
        }
        let mut rows = served
            .iter()
            .filter(|row| row.server.as_ref() == Some(&finding.server));
        if !finding.is_about_code() {
            return rows.next().is_some();
        }
        let server = self.servers.get(&finding.server);
        let code = server.and_then(|server| server.codes.get(&finding.to));
        rows.any(|row| row.digest == finding.to)
            || code.is_some_and(|code| code.may_have_served && !finding.approved)
    }
}
