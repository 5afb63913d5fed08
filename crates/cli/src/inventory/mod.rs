//! Which packages ran where, by the reports of any number of logs.

mod component;
mod doubt;
mod exposure;
mod query;
mod run;

use std::{collections::BTreeMap, path::Path};

pub(crate) use component::{Basis, Component};
pub(crate) use doubt::{Doubt, DoubtKind};
pub(crate) use exposure::{Exposure, Finding};
use mcp_receipt_core::{Hash, Report};
pub(crate) use query::Query;
use run::Run;
use serde::Serialize;

/// Each component, with its uses in the order of the logs.
pub(crate) type Listing = BTreeMap<Component, Vec<Use>>;

#[derive(Default)]
pub(crate) struct Inventory {
    /// How many files were read.
    pub(crate) logs: u64,
    /// The earliest and the latest time that they have.
    pub(crate) times: Option<(u64, u64)>,
    pub(crate) ran: Listing,
    /// What a session kept from starting.
    pub(crate) blocked: Listing,
    pub(crate) doubts: Vec<Doubt>,
}

/// One component under one server's name, in one file. Programs rely on these fields.
#[derive(Serialize)]
pub(crate) struct Use {
    pub(crate) file: String,
    pub(crate) origin: Option<String>,
    /// None for calls that belong to no known session.
    pub(crate) server: Option<String>,
    pub(crate) first: u64,
    pub(crate) last: u64,
    pub(crate) calls: u64,
    /// The server digests that it was part of.
    pub(crate) digests: Vec<Hash>,
    #[serde(rename = "ecosystem")]
    pub(crate) basis: Basis,
}

impl Inventory {
    pub(crate) fn add(&mut self, log: &Path, report: &Report, is_wanted: impl Fn(&str) -> bool) {
        let file = log.to_string_lossy();
        self.logs += 1;
        self.times = run::union(self.times, report.times);
        self.doubts.extend(doubt::of_log(&file, report));

        let runs = run::all(report);
        for run in runs.iter().filter(|run| run.server.is_none_or(&is_wanted)) {
            if let Some(span) = run.ran {
                self.doubts.extend(doubt::of_code(&file, run));
                enter(&mut self.ran, &file, report, run, span);
            } else if let Some(span) = run.blocked {
                enter(&mut self.blocked, &file, report, run, span);
            }
        }
    }

    /// Keeps the components that one of `queries` admits, or all if there is none.
    pub(crate) fn narrow(&mut self, queries: &[Query]) {
        if queries.is_empty() {
            return;
        }
        for listing in [&mut self.ran, &mut self.blocked] {
            listing.retain(|component, _| queries.iter().any(|query| query.admits(component)));
        }
    }

    /// Whether something ran that `query` admits.
    pub(crate) fn has(&self, query: &Query) -> bool {
        self.ran.keys().any(|component| query.admits(component))
    }
}

/// Runs come by file and then by server, so a use that is there already is the last one.
fn enter(listing: &mut Listing, file: &str, report: &Report, run: &Run<'_>, span: (u64, u64)) {
    let (first, last) = span;
    for (component, basis) in component::of(run) {
        let uses = listing.entry(component).or_default();
        match uses.last_mut() {
            Some(earlier) if earlier.file == file && earlier.server.as_deref() == run.server => {
                earlier.first = earlier.first.min(first);
                earlier.last = earlier.last.max(last);
                earlier.calls += run.calls;
                earlier.digests.push(run.digest);
                earlier.basis = earlier.basis.max(basis);
            }
            _ => uses.push(Use {
                file: file.to_owned(),
                origin: report.origin.clone(),
                server: run.server.map(str::to_owned),
                first,
                last,
                calls: run.calls,
                digests: vec![run.digest],
                basis,
            }),
        }
    }
}
