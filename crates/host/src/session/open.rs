//! A session that has not ended. All here runs under the session's one lock.

use std::{collections::HashSet, sync::Arc};

use mcp_receipt_core::{
    Manifest,
    body::{Side, Update},
    drift::Finding,
};
use mcp_receipt_grant::Policy;
use mcp_receipt_ledger::{Error as LedgerError, Payloads};
use mcp_receipt_recorder::{Entry, Inquiry, Packet, Recorder, Turn};
use mcp_receipt_sandbox::TemporaryFolder;

use super::{
    attempts::Attempts,
    commit::{self, Commit},
    endpoint::Endpoint,
    options::SessionOptions,
    settings::Settings,
    watch::Watch,
};
use crate::{Error, Log, log::define_code};

/// What stays the same throughout a session.
pub(super) struct Setup {
    pub(super) log: Log,
    /// The `seq` of its `session` entry.
    pub(super) seq: u64,
    pub(super) name: String,
    pub(super) grant: Option<Policy>,
    pub(super) payloads: Option<Payloads>,
    pub(super) options: SessionOptions,
    /// For a server in the native sandbox: what it needs of its environment.
    pub(super) settings: Settings,
}

pub(super) struct Open {
    pub(super) setup: Arc<Setup>,
    pub(super) recorder: Recorder,
    /// For a local server: its files.
    pub(super) watch: Option<Watch>,
    /// For a remote server: its URL, and where redirects have led.
    pub(super) endpoint: Option<Endpoint>,
    /// For a server in the native sandbox: what is recorded of its attempts.
    pub(super) attempts: Option<Attempts>,
    /// Those of a confined server, which are removed when the session ends.
    pub(super) temporary_folders: Vec<TemporaryFolder>,
    /// The log may show drift that the listener has not heard of.
    pub(super) has_news: bool,
    /// The findings that it has heard of, by their first and last entry.
    pub(super) announced: HashSet<(u64, u64)>,
}

impl Setup {
    pub(super) fn write<T>(
        &self,
        fill: impl FnOnce(&mut Commit<'_, '_, '_>) -> Result<T, LedgerError>,
    ) -> Result<T, Error> {
        commit::write(&self.log, self.payloads.as_ref(), fill)
    }
}

impl Open {
    /// Records packets that arrived together. Their calls must be synced before they go on.
    pub(super) fn record<'a>(&mut self, from: Side, packets: &'a [Packet<'a>]) -> Vec<Turn<'a>> {
        let failure = self
            .bring_log_up_to_date(from)
            .err()
            .map(|error| error.to_string());
        let turns = packets
            .iter()
            .map(|packet| self.record_packet(packet, failure.as_deref()));
        let turns = Vec::from_iter(turns);
        if let Some(attempts) = &mut self.attempts {
            attempts.note_tool_call(&self.recorder);
        }
        turns
    }

    /// A call must not be judged by a log that misses a change of the code, or a revocation.
    fn bring_log_up_to_date(&mut self, from: Side) -> Result<(), Error> {
        if from == Side::Host {
            if self.watch.as_ref().is_some_and(Watch::is_due) {
                self.look_at_files();
            }
            self.record_changed_files()?;
        }
        match &self.setup.grant {
            Some(grant) => self.setup.log.note_revocation(grant),
            None => Ok(()),
        }
    }

    /// For each message: take the log's lock, have the recorder decide, and write its entries.
    fn record_packet<'a>(&mut self, packet: &'a Packet<'a>, failure: Option<&str>) -> Turn<'a> {
        let recorder = &mut self.recorder;
        let mut turn = recorder.begin(packet);
        while let Some(message) = recorder.next(&mut turn) {
            if let Some(reason) = failure {
                recorder.failed(&mut turn, &message, reason);
                continue;
            }
            let written = self.setup.write(|commit| {
                let mut step = commit.look(|view| recorder.step(&message, view));
                let seq = commit.add(std::mem::take(&mut step.entries), &step.payloads)?;
                Ok((step, seq))
            });
            match written {
                Ok((step, seq)) => recorder.committed(&mut turn, step, seq),
                Err(error) => recorder.failed(&mut turn, &message, &error.to_string()),
            }
        }
        turn
    }

    /// What to ask the server before the host's `next` packet. A request is recorded, but not synced.
    pub(super) fn inquire(&mut self, next: Option<&Packet<'_>>) -> Inquiry {
        self.expire_remote_lists();
        if !self.recorder.would_inquire(next) {
            return Inquiry::Done;
        }
        let recorder = &mut self.recorder;
        let inquiry = self
            .setup
            .write(|commit| Ok(commit.look(|view| recorder.inquire(next, view))));
        // If the log fails, so does the packet.
        let Ok(Inquiry::Send(request)) = inquiry else {
            return inquiry.unwrap_or(Inquiry::Done);
        };
        let own = Packet::own(&request, next.map_or(0, |packet| packet.scope));
        if self.record_packet(&own, None).has_opened_a_call() {
            return Inquiry::Send(request);
        }
        self.recorder.abandon_inquiry();
        Inquiry::Done
    }

    pub(super) fn time_out_inquiry(&mut self) {
        let recorder = &mut self.recorder;
        let written = self.setup.write(|commit| {
            let entries = commit.look(|view| recorder.time_out_inquiry(view));
            commit.add(entries, &[])
        });
        if written.is_err() {
            self.recorder.abandon_inquiry();
        }
    }

    /// Writes the results of calls that end without a response, whether or not the log takes them.
    pub(super) fn end_calls(&mut self, results: Vec<Entry>) {
        if !results.is_empty() && self.setup.write(|commit| commit.add(results, &[])).is_err() {
            self.recorder.count_unrecorded();
        }
    }

    /// Returns whether anything was touched since the last look.
    pub(super) fn look_at_files(&mut self) -> bool {
        self.watch.as_mut().is_some_and(Watch::look)
    }

    /// If the log fails, it is tried again before the next call.
    pub(super) fn record_changed_files(&mut self) -> Result<(), Error> {
        let Some((manifest, partial)) = self.watch.as_ref().and_then(Watch::unrecorded) else {
            return Ok(());
        };
        self.update(manifest, partial)?;
        if let Some(watch) = &mut self.watch {
            watch.note_recorded();
        }
        Ok(())
    }

    /// Later receipts name this code.
    pub(super) fn update(&mut self, manifest: Manifest, partial: Vec<String>) -> Result<(), Error> {
        let server = manifest.digest();
        let session = self.setup.seq;
        let identity = self.watch.as_ref().map(|watch| &watch.identity);
        self.setup.log.write(|page| {
            define_code(page, &manifest, identity)?;
            page.push(&Update {
                session,
                server,
                partial,
            })
        })?;
        self.recorder.set_server(server);
        self.has_news = true;
        Ok(())
    }

    /// The unapproved findings that the listener has not heard of. If the log fails, the peers hear
    /// of that instead.
    pub(super) fn take_news(&mut self) -> Vec<Finding> {
        let has_news = self.recorder.take_news() | std::mem::take(&mut self.has_news);
        if !has_news || self.setup.options.on_drift.is_none() {
            return Vec::new();
        }
        let Setup { log, seq, .. } = &*self.setup;
        let pending = log.inspect(|page| {
            page.drift()
                .standing(*seq)
                .map(|standing| standing.pending())
        });
        let mut news = pending.ok().flatten().unwrap_or_default();
        news.retain(|finding| self.announced.insert((finding.seq, finding.through)));
        news
    }

    /// Gives each open call a `lost` result, and ends with a synced checkpoint.
    pub(super) fn close(self, reason: &str) -> Result<(), Error> {
        let entries = self.recorder.close(reason);
        self.setup.write(|commit| commit.add(entries, &[]))?;
        self.setup.log.checkpoint()
    }
}
