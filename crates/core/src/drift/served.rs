//! Which code served calls in a period, and on whose word.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Declined, Drift, Finding};
use crate::{Hash, Period, entry::Place};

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
    first: u64,
    last: u64,
}

pub(super) type Strays = BTreeMap<Hash, Calls>;

impl Calls {
    pub(super) fn add(&mut self, time: u64) {
        self.first = if self.count == 0 {
            time
        } else {
            self.first.min(time)
        };
        self.last = self.last.max(time);
        self.count += 1;
    }

    fn of(self, digest: Hash, standing: Acceptance) -> Served {
        let Self {
            count: calls,
            first,
            last,
        } = self;
        Served {
            server: None,
            digest,
            standing,
            calls,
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
                let is_known = code.asserted || self.definitions.manifests.is_of_files(digest);
                let otherwise = match (server.has_approved(code), code.replaced) {
                    (true, _) => Acceptance::ApprovedAfterwards,
                    (false, None) => Acceptance::Baseline,
                    (false, Some(_)) => Acceptance::Unapproved,
                };
                let standings = match server.declined(code) {
                    Some(Declined::Rejected) => [Acceptance::Rejected; 2],
                    Some(Declined::PassedOver) => [Acceptance::Unapproved; 2],
                    None => [otherwise, Acceptance::ApprovedBeforehand],
                };
                let rows = code.served.iter().zip(standings);
                served.extend(rows.filter(|(calls, _)| calls.count > 0).map(
                    |(calls, standing)| Served {
                        server: Some(name.clone()),
                        partial: !code.partial.is_empty(),
                        asserted: code.asserted,
                        ..calls.of(
                            *digest,
                            if is_known {
                                standing
                            } else {
                                Acceptance::UnknownCode
                            },
                        )
                    },
                ));
            }
        }
        served.sort_by(|a, b| (&a.server, a.first).cmp(&(&b.server, b.first)));
        served
    }
}

impl Drift {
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
