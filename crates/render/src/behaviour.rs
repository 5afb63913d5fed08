//! What a server tried, in words. The results still hold untrusted text.

use std::{collections::BTreeMap, sync::Arc};

use mcp_receipt_core::body::{Act, Body, Call, CallResult, Observation};
use mcp_receipt_text::Row;
use mcp_receipt_verify::words::clip;
use serde::Serialize;

const MAX_ATTEMPTS: usize = 10_000;
const MAX_OPEN_CALLS: usize = 100_000;

/// Gathers a log's observations, each with the names of its calls.
#[derive(Default)]
pub struct Attempts {
    pub list: Vec<Attempt>,
    pub count: usize,
    open: BTreeMap<u64, Arc<str>>,
}

/// Programs rely on these fields.
#[derive(Serialize)]
pub struct Attempt {
    pub seq: u64,
    pub server: Option<Arc<str>>,
    #[serde(flatten)]
    pub seen: Observation,
    /// The tools, or else the methods, of the calls in flight.
    pub during: Vec<Arc<str>>,
}

impl Attempts {
    pub fn add(&mut self, row: &Row<'_>) {
        match row.kind {
            Call::KIND => self.open_call(row),
            CallResult::KIND => {
                if let Some(call) = row.call {
                    self.open.remove(&call);
                }
            }
            Observation::KIND => self.observe(row),
            _ => {}
        }
    }

    fn open_call(&mut self, row: &Row<'_>) {
        if let Some(name) = row.name.as_ref().or(row.method.as_ref()) {
            self.open.insert(row.seq, clip(name).into());
        }
        if self.open.len() > MAX_OPEN_CALLS {
            self.open.pop_first();
        }
    }

    fn observe(&mut self, row: &Row<'_>) {
        let Some(seen) = row.body.decode::<Observation>() else {
            return;
        };
        if seen.act == Act::Called {
            return;
        }
        self.count += 1;
        // Past the limit, secrets still have room.
        if self.list.len() < MAX_ATTEMPTS * (1 + usize::from(seen.secret)) {
            let during = seen
                .calls
                .iter()
                .filter_map(|call| self.open.get(call).cloned())
                .collect();
            self.list.push(Attempt {
                seq: row.seq,
                server: row.server.clone(),
                seen,
                during,
            });
        }
    }
}

impl Attempt {
    pub fn words(&self) -> String {
        format!("{}, {}", attempt(&self.seen), self.when())
    }

    pub fn when(&self) -> String {
        match &self.during[..] {
            [] => "outside any call".to_owned(),
            names => format!("during {}", clip(&names.join(", "))),
        }
    }
}

/// Such as "read the SECRET .ssh (refused)".
pub fn attempt(seen: &Observation) -> String {
    let verb = match seen.act {
        Act::Called => return "got its first tool call".to_owned(),
        Act::Leak => "send back",
        Act::Start => "start",
        Act::Contact => "contact",
        Act::Lookup => "look up",
        Act::Listen => "listen on",
        Act::Write => "write in",
        Act::Rename => "rename in",
        Act::Remove => "remove from",
        Act::Read | Act::Variable => "read",
        _ => "use",
    };
    let sort = match (seen.secret, seen.act) {
        (true, _) => "the SECRET ",
        (_, Act::Variable) => "the variable ",
        _ => "",
    };
    let address = seen
        .address
        .as_ref()
        .map(|address| format!(" at {}", clip(address)))
        .unwrap_or_default();
    format!(
        "{verb} {sort}{}{address}{}",
        clip(&seen.target),
        if seen.refused { " (refused)" } else { "" }
    )
}
