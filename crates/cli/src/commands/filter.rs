//! The flags that pick entries.

use std::collections::BTreeSet;

use clap::Args;
use mcp_receipt_core::{Period, Report, Value};
use mcp_receipt_host::Row;
use mcp_receipt_verify::{time, words::known_servers};

use crate::output::{Failure, warn};

const TRACE_ID_DIGITS: usize = 32;
const OUTCOMES: [&str; 7] = [
    "ok",
    "tool-error",
    "error",
    "pending",
    "cancelled",
    "lost",
    "refused",
];

#[derive(Args)]
pub(super) struct When {
    /// From this date, time (UTC unless it has an offset) or age, such as 2h
    #[arg(long, value_name = "TIME", value_parser = time::parse_start)]
    since: Option<u64>,
    /// Up to this time; a date takes in that whole day
    #[arg(long, value_name = "TIME", value_parser = time::parse_end)]
    until: Option<u64>,
}

#[derive(Args)]
#[group(skip)]
pub(super) struct Filter {
    /// Only the entry with this number; may be repeated
    #[arg(long = "entry", value_name = "SEQ")]
    pub(super) entries: Vec<u64>,
    /// Only entries of the server with this name
    #[arg(long = "server", value_name = "NAME")]
    pub(super) servers: Vec<String>,
    /// Only receipts for this tool or prompt
    #[arg(long = "tool", value_name = "NAME")]
    tools: Vec<String>,
    /// Only results with this outcome, or refusals
    #[arg(long = "outcome", value_name = "OUTCOME", value_parser = OUTCOMES)]
    outcomes: Vec<String>,
    /// Only requests with this trace, or with a `traceparent` that has this trace ID
    #[arg(long = "trace", value_name = "ID")]
    traces: Vec<String>,
    #[command(flatten)]
    pub(super) when: When,
}

impl When {
    pub(super) fn period(&self) -> Period {
        Period {
            since: self.since,
            until: self.until,
        }
    }

    pub(super) fn check(&self) -> Result<(), Failure> {
        time::check_order(self.period()).map_err(|why| Failure::Usage(why.to_owned()))
    }
}

impl Filter {
    pub(super) fn admits(&self, row: &Row<'_>) -> bool {
        let among = |wanted: &[String], value: Option<&str>| {
            wanted.is_empty() || wanted.iter().any(|wanted| Some(wanted.as_str()) == value)
        };
        self.when.period().contains(row.time)
            && (self.entries.is_empty() || self.entries.contains(&row.seq))
            && among(&self.servers, row.server.as_deref())
            && among(&self.tools, row.name.as_deref())
            && among(&self.outcomes, row.outcome)
            && (self.traces.is_empty() || self.is_in_trace(row))
    }

    fn is_in_trace(&self, row: &Row<'_>) -> bool {
        let Some(trace) = row.body.get("trace").and_then(Value::text) else {
            return false;
        };
        let id = trace
            .split('-')
            .nth(1)
            .filter(|id| id.len() == TRACE_ID_DIGITS);
        self.traces
            .iter()
            .any(|own| own == trace || Some(own.as_str()) == id)
    }

    /// An error if a `--server` is none of `known`, which are all that were seen.
    pub(super) fn check_servers(&self, known: &BTreeSet<String>) -> Result<(), Failure> {
        let Some(name) = self.servers.iter().find(|name| !known.contains(*name)) else {
            return Ok(());
        };
        let known = known_servers(known.iter().map(String::as_str));
        Err(Failure::Usage(format!(
            "the log has seen no server named `{name}`; {known}"
        )))
    }

    /// For a command whose exit code is a verdict.
    pub(super) fn warn_of_misspelling(&self, report: &Report) {
        if let Err(failure) =
            self.check_servers(&report.servers.servers().keys().cloned().collect())
        {
            warn(&failure);
        }
    }

    /// Whether it picks by more than time.
    pub(super) fn is_selective(&self) -> bool {
        !self.entries.is_empty()
            || [&self.servers, &self.tools, &self.outcomes, &self.traces]
                .iter()
                .any(|wanted| !wanted.is_empty())
    }
}
