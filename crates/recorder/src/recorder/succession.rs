//! Goes on in the successor of a log, where every `seq` of the old one means another entry.

use std::collections::BTreeMap;

use mcp_receipt_core::body::{Awaited, Surface};

use super::Recorder;

impl Recorder {
    /// What the server has shown this session, for the successor's `session` entry at `session`.
    pub fn pages_shown(&self, session: u64) -> Vec<Surface> {
        self.surfaces.restate(session)
    }

    /// The entries that stand there for the open calls, which are in the log with the origin `log`.
    pub fn awaited(&self, session: u64, log: &str) -> Vec<Awaited> {
        let mut all = Vec::new();
        for call in self.open.values() {
            let Some(entry) = call.seq else { continue };
            let mut awaited = Awaited::default();
            awaited.session = session;
            awaited.log = log.to_owned();
            awaited.entry = entry;
            awaited.server = call.server;
            awaited.method.clone_from(&call.method);
            awaited.name.clone_from(&call.name);
            all.push(awaited);
        }
        all.sort_by_key(|awaited| awaited.entry);
        all
    }

    /// Those entries are written. `calls` has each open call's new `seq`, by its old one.
    pub fn moved(&mut self, session: u64, calls: &BTreeMap<u64, u64>) {
        self.session = session;
        self.approvals_read_to = 0;
        for call in self.open.values_mut() {
            call.seq = call.seq.and_then(|seq| calls.get(&seq).copied());
        }
        self.ended.values_mut().for_each(|ended| ended.call = None);
        self.tasks.values_mut().for_each(|task| task.call = None);
        self.rounds = Default::default();
    }
}
