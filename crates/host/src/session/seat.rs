//! A session's place in the log. When a successor takes that log's place, the session takes a seat
//! there before its next entry.

use std::collections::BTreeMap;

use mcp_receipt_core::{
    Hash,
    body::{self, Body, Update},
};
use mcp_receipt_ledger::{Error as LedgerError, Page, Payloads};
use mcp_receipt_recorder::Recorder;
use serde::Serialize;

use super::commit::{self, Commit};
use crate::{Error, Log};

/// A `session` entry, with the fields that [`body::Session`] lacks.
#[derive(Clone, Serialize)]
pub(super) struct Start {
    #[serde(flatten)]
    pub(super) session: body::Session,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) lock: Option<Hash>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) settings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) resumes: Option<Place>,
}

impl Body for Start {
    const KIND: &'static str = body::Session::KIND;
}

/// Where a `session` entry is.
#[derive(Clone, Serialize)]
pub(super) struct Place {
    /// The log's origin.
    log: String,
    entry: u64,
}

pub(super) struct Seat {
    log: Log,
    start: Start,
    place: Place,
    /// The code that it has come to run since, each once, the current last.
    updates: Vec<Update>,
    payloads: Option<Payloads>,
}

impl Seat {
    /// Writes the entry.
    pub(super) fn take(
        log: &Log,
        start: Start,
        page: &mut Page<'_, '_>,
    ) -> Result<Self, LedgerError> {
        let place = Place {
            log: page.origin().to_owned(),
            entry: page.push(&start)?,
        };
        let store = || Payloads::at(log.home().folder(), page.origin());
        Ok(Self {
            log: log.clone(),
            payloads: start.session.kept.then(store),
            start,
            place,
            updates: Vec::new(),
        })
    }

    pub(super) fn session(&self) -> &body::Session {
        &self.start.session
    }

    pub(super) fn seq(&self) -> u64 {
        self.place.entry
    }

    pub(super) fn is_in(&self, page: &Page<'_, '_>) -> bool {
        page.origin() == self.place.log
    }

    /// Locks the log, and appends all that `fill` adds, or nothing.
    pub(super) fn write<T>(
        &mut self,
        recorder: &mut Recorder,
        fill: impl FnOnce(&mut Commit<'_, '_, '_>, &mut Recorder) -> Result<T, LedgerError>,
    ) -> Result<T, Error> {
        let mut fill = Some(fill);
        loop {
            let written = commit::write(&self.log, self.seq(), self.payloads.as_ref(), |commit| {
                let fill = fill.take_if(|_| self.is_in(commit.page));
                fill.map(|fill| fill(commit, recorder)).transpose()
            })?;
            match written {
                Some(filled) => return Ok(filled),
                None => self.follow(recorder)?,
            }
        }
    }

    /// The `update` entry is written.
    pub(super) fn note_update(&mut self, update: Update) {
        self.updates.retain(|own| own.server != update.server);
        self.updates.push(update);
    }

    /// Enters in the successor all that its later entries are judged by.
    fn follow(&mut self, recorder: &mut Recorder) -> Result<(), Error> {
        let start = Start {
            resumes: Some(self.place.clone()),
            ..self.start.clone()
        };
        let mut calls = BTreeMap::new();
        let seat = self.log.write(|page| {
            let mut seat = Self::take(&self.log, start, page)?;
            let session = seat.seq();
            for update in &self.updates {
                page.push(&Update {
                    session,
                    ..update.clone()
                })?;
            }
            seat.updates.clone_from(&self.updates);
            for shown in recorder.pages_shown(session) {
                page.push(&shown)?;
            }
            for awaited in recorder.awaited(session, &self.place.log) {
                calls.insert(awaited.entry, page.push(&awaited)?);
            }
            Ok(seat)
        })?;
        *self = seat;
        recorder.moved(self.seq(), &calls);
        Ok(())
    }
}
