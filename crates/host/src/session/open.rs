//! A session that has not ended. All here runs under the session's one lock.

use std::{collections::HashSet, sync::Arc};

use mcp_receipt_core::{
    Manifest,
    body::{Side, Update},
    drift::{Class, Finding},
};
use mcp_receipt_grant::Policy;
use mcp_receipt_ledger::Error as LedgerError;
use mcp_receipt_recorder::{Entry, Inquiry, Packet, Recorder, Turn};
use mcp_receipt_sandbox::TemporaryFolder;

use super::{
    attempts::Attempts, commit::Commit, endpoint::Endpoint, options::SessionOptions, seat::Seat,
    settings::Settings, watch::Watch,
};
use crate::{Error, Log, log::define_code};

/// What stays the same throughout a session.
pub(super) struct Setup {
    pub(super) log: Log,
    pub(super) name: String,
    pub(super) grant: Option<Policy>,
    pub(super) options: SessionOptions,
    /// For a server in the native sandbox: what it needs of its environment.
    pub(super) settings: Settings,
}

pub(super) struct Open {
    pub(super) setup: Arc<Setup>,
    pub(super) seat: Seat,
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
    /// The findings that it has heard of, by their time, their class and their number of items.
    pub(super) announced: HashSet<(u64, Class, usize)>,
}

impl Open {
    /// Locks the log, and appends all that `fill` adds, or nothing.
    pub(super) fn write<T>(
        &mut self,
        fill: impl FnOnce(&mut Commit<'_, '_, '_>, &mut Recorder) -> Result<T, LedgerError>,
    ) -> Result<T, Error> {
        self.seat.write(&mut self.recorder, fill)
    }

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
            attempts.note_tool_call(&mut self.seat, &mut self.recorder);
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
            let written = self.seat.write(recorder, |commit, recorder| {
                let mut step = commit.look(|view| recorder.step(&message, view));
                let seq = commit.add(std::mem::take(&mut step.entries), &step.payloads)?;
                Ok((step, seq, commit.receipt.take()))
            });
            match written {
                Ok((step, seq, receipt)) => {
                    if let Some(receipt) = receipt {
                        turn.note_receipt(receipt);
                    }
                    recorder.committed(&mut turn, step, seq);
                }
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
        let inquiry =
            self.write(|commit, recorder| Ok(commit.look(|view| recorder.inquire(next, view))));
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
        let written = self.write(|commit, recorder| {
            let entries = commit.look(|view| recorder.time_out_inquiry(view));
            commit.add(entries, &[])
        });
        if written.is_err() {
            self.recorder.abandon_inquiry();
        }
    }

    /// Has the recorder `end` calls that get no response, whether or not the log takes their results.
    pub(super) fn end_calls<T>(&mut self, end: impl Fn(&mut Recorder) -> (Vec<Entry>, T)) -> T {
        let mut ended = None;
        let written = self.write(|commit, recorder| {
            let (results, outcome) = end(recorder);
            ended = Some(outcome);
            commit.add(results, &[])
        });
        if written.is_err() {
            self.recorder.count_unrecorded();
        }
        ended.unwrap_or_else(|| end(&mut self.recorder).1)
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
        let identity = self.watch.as_ref().map(|watch| &watch.identity);
        let update = self.seat.write(&mut self.recorder, |commit, _| {
            let update = Update {
                session: commit.session,
                server,
                partial,
            };
            define_code(commit.page, &manifest, identity)?;
            commit.page.push(&update).map(|_| update)
        })?;
        self.seat.note_update(update);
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
        let pending = self.write(|commit, _| Ok(commit.standing().map(|own| own.pending())));
        let mut news = pending.ok().flatten().unwrap_or_default();
        news.retain(|finding| {
            let items = finding.definitions.len() + finding.added.len();
            self.announced.insert((finding.time, finding.class, items))
        });
        news
    }

    /// Gives each open call a `lost` result, and ends with a synced checkpoint.
    pub(super) fn close(mut self, reason: &str) -> Result<(), Error> {
        self.write(|commit, recorder| commit.add(recorder.close(reason), &[]))?;
        self.setup.log.checkpoint()
    }
}
