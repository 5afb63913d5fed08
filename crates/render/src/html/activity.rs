//! What a page shows of the receipts, in memory that doesn't grow with their number.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::RangeInclusive,
    sync::Arc,
};

use mcp_receipt_core::{Form, Hash, Period, Report, Value, body::GrantRecord};
use mcp_receipt_text::Row;
use mcp_receipt_verify::words::clip;

use crate::{behaviour::Attempts, entry};

pub(super) const BUCKETS: usize = 96;
pub(super) const MAX_CALLS: usize = 10_000;
pub(super) const MAX_REFUSALS: usize = 500;
pub(super) const MAX_TAINT_STEPS: usize = 500;
pub(super) const MAX_GRANTS: usize = 200;
/// A server may make up names without end. Those past this share a row.
const MAX_TOOLS: usize = 100;

pub(super) struct Activity {
    period: Period,
    seqs: RangeInclusive<u64>,
    /// The times at the ends of every timeline.
    pub(super) span: (u64, u64),
    pub(super) servers: BTreeMap<Option<Arc<str>>, Server>,
    /// The latest, oldest first.
    pub(super) calls: VecDeque<Receipt>,
    pub(super) refusals: VecDeque<Receipt>,
    /// The latest `taint` and `taint-clear` entries, in the words of `show`.
    pub(super) taint_steps: VecDeque<Receipt>,
    pub(super) taint_step_count: usize,
    pub(super) attempts: Attempts,
    pub(super) grants: Vec<GrantInForce>,
    /// For each open session, its place among those.
    sessions: BTreeMap<u64, usize>,
    pub(super) call_count: u64,
    pub(super) refusal_count: u64,
}

/// One server under one grant, or under none.
pub(super) struct GrantInForce {
    pub(super) server: Arc<str>,
    pub(super) grant: Option<GrantRecord>,
    /// The first and the last entry of the period that it bounded.
    pub(super) entries: Option<(u64, u64)>,
}

pub(super) struct Server {
    pub(super) buckets: [Tally; BUCKETS],
    /// By tool, or else by method; none for all that found no room.
    pub(super) tools: BTreeMap<Option<Arc<str>>, Tally>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub(super) calls: u64,
    pub(super) failed: u64,
    pub(super) refused: u64,
}

pub(super) struct Receipt {
    pub(super) seq: u64,
    pub(super) time: u64,
    /// The server, the method and the tool, clipped.
    pub(super) names: [String; 3],
    pub(super) digest: Option<Hash>,
    /// A call's outcome, a refusal's reason, or a step of taint.
    pub(super) outcome: Option<String>,
    pub(super) took: Option<u64>,
}

impl Activity {
    pub(super) fn new(report: &Report) -> Self {
        let (first, last) = report.times.unwrap_or_default();
        let period = report.period;
        let span = (
            period.since.unwrap_or(0).clamp(first, last),
            period.until.unwrap_or(last).clamp(first, last),
        );
        Self {
            period,
            seqs: match report.form {
                Form::Range { first, last, .. } => first..=last,
                _ => 0..=u64::MAX,
            },
            span,
            servers: BTreeMap::new(),
            calls: VecDeque::new(),
            refusals: VecDeque::new(),
            taint_steps: VecDeque::new(),
            taint_step_count: 0,
            attempts: Attempts::default(),
            grants: Vec::new(),
            sessions: BTreeMap::new(),
            call_count: 0,
            refusal_count: 0,
        }
    }

    /// Where `time` lies on a timeline, from 0 to 1.
    pub(super) fn place(&self, time: u64) -> f64 {
        let (first, last) = self.span;
        (time.saturating_sub(first) as f64 / last.saturating_sub(first).max(1) as f64).min(1.0)
    }

    pub(super) fn add(&mut self, row: &Row<'_>) {
        self.follow_session(row);
        let called = row.time - row.took.unwrap_or(0);
        if !self.period.contains(called) || !self.seqs.contains(&row.call.unwrap_or(row.seq)) {
            return;
        }
        self.attempts.add(row);
        if let Some(at) = row.session.and_then(|session| self.sessions.get(&session)) {
            self.grants[*at].entries.get_or_insert((row.seq, row.seq)).1 = row.seq;
        }
        let mut tally = Tally::default();
        match (row.kind, row.outcome) {
            ("call", _) => {
                self.add_call(row);
                tally.calls = 1;
            }
            ("refusal", _) => {
                self.add_refusal(row);
                tally.refused = 1;
            }
            ("result", Some(outcome)) => {
                self.add_result(row, outcome);
                tally.failed = u64::from(!matches!(outcome, "ok" | "pending"));
            }
            ("taint" | "taint-clear", _) => return self.add_taint_step(row),
            _ => return,
        }
        self.add_to_totals(row, called, tally);
    }

    /// A session from before the period may have calls in it.
    fn follow_session(&mut self, row: &Row<'_>) {
        match (row.kind, &row.server, row.session) {
            ("session", Some(server), _) => {
                let grant = row.body.get("grant").and_then(Value::decode);
                let place = self.place_of_grant(server, grant);
                self.sessions.extend(place.map(|at| (row.seq, at)));
            }
            ("close", _, Some(session)) => _ = self.sessions.remove(&session),
            _ => {}
        }
    }

    fn place_of_grant(&mut self, server: &Arc<str>, grant: Option<GrantRecord>) -> Option<usize> {
        let known = self
            .grants
            .iter()
            .position(|own| own.server == *server && own.grant == grant);
        if known.is_some() || self.grants.len() == MAX_GRANTS {
            return known;
        }
        self.grants.push(GrantInForce {
            server: Arc::clone(server),
            grant,
            entries: None,
        });
        Some(self.grants.len() - 1)
    }

    fn add_call(&mut self, row: &Row<'_>) {
        self.call_count += 1;
        keep(&mut self.calls, MAX_CALLS, Receipt::of(row));
    }

    fn add_refusal(&mut self, row: &Row<'_>) {
        self.refusal_count += 1;
        let reason = row
            .body
            .get("reason")
            .and_then(Value::text)
            .map(|reason| reason.chars().take(400).collect());
        let receipt = Receipt {
            outcome: reason,
            ..Receipt::of(row)
        };
        keep(&mut self.refusals, MAX_REFUSALS, receipt);
    }

    fn add_taint_step(&mut self, row: &Row<'_>) {
        self.taint_step_count += 1;
        let step = Receipt {
            outcome: Some(format!("{} {}", row.kind, entry::detail(row))),
            ..Receipt::of(row)
        };
        keep(&mut self.taint_steps, MAX_TAINT_STEPS, step);
    }

    fn add_result(&mut self, row: &Row<'_>, outcome: &str) {
        if let Ok(at) = self
            .calls
            .binary_search_by_key(&row.call, |call| Some(call.seq))
        {
            self.calls[at].outcome = Some(clip(outcome).into());
            self.calls[at].took = row.took;
        }
    }

    /// Adds `tally` to the server's timeline at the time `called`, and to its tool.
    fn add_to_totals(&mut self, row: &Row<'_>, called: u64, tally: Tally) {
        let bucket = ((self.place(called) * BUCKETS as f64) as usize).min(BUCKETS - 1);
        let server = self.servers.entry(row.server.clone());
        let server = server.or_insert_with(|| Server {
            buckets: [Tally::default(); BUCKETS],
            tools: BTreeMap::new(),
        });
        let tool = row.name.clone().or(row.method.clone());
        let has_room = server.tools.len() < MAX_TOOLS || server.tools.contains_key(&tool);
        let tool = if has_room { tool } else { None };
        for total in [
            &mut server.buckets[bucket],
            server.tools.entry(tool).or_default(),
        ] {
            total.calls += tally.calls;
            total.failed += tally.failed;
            total.refused += tally.refused;
        }
    }
}

impl Receipt {
    fn of(row: &Row<'_>) -> Self {
        let names = [&row.server, &row.method, &row.name]
            .map(|name| clip(name.as_deref().unwrap_or_default()).into());
        Self {
            seq: row.seq,
            time: row.time,
            names,
            digest: row.digest,
            outcome: None,
            took: None,
        }
    }
}

fn keep(latest: &mut VecDeque<Receipt>, most: usize, receipt: Receipt) {
    if latest.len() == most {
        latest.pop_front();
    }
    latest.push_back(receipt);
}
