//! Uploads what is new of a log. A segment is named by where it starts, so of two who push at
//! once only one makes it, and the other goes on from its end.

use std::path::{Path, PathBuf};

use mcp_receipt_core::{Value, VerifiedEntry, segments::folder_of};
use serde::Serialize;

use super::{Archive, Segment, Source, contiguous};
use crate::{Error, Home};

/// A segment ends at the first checkpoint past this.
const SEGMENT_BYTES: usize = 8 << 20;
const MAX_SEGMENT_BYTES: usize = 1 << 30;
/// Each that is lost means that another push got further.
const MAX_RACES: usize = 1000;

/// What a push did. It serializes as `mcp-receipt push --json` prints it.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Pushed {
    /// Where the log is in the archive.
    pub location: PathBuf,
    /// How many segments it made.
    pub segments: u64,
    /// How many bytes those have.
    pub bytes: u64,
    /// How many entries the archive has now.
    pub entries: u64,
    /// How many later ones await a checkpoint.
    pub waiting: u64,
}

/// One pass over the log, against what the archive had at its start.
struct Upload<'a> {
    archive: &'a Archive,
    folder: &'a str,
    pushed: &'a mut Pushed,
    /// What is left to compare of the archive's last segment, which by its hashes stands for all.
    unmatched: &'a [u8],
    /// Where the archive ends, and so `pending` starts.
    end: u64,
    pending: Vec<u8>,
    /// How much of that ends in a checkpoint.
    sendable: usize,
    /// The first segment, by which we learn whether the archive refuses to overwrite.
    probe: Option<Vec<u8>>,
    /// As much of the first segment as has been read.
    first_segment: Vec<u8>,
}

enum Stop {
    Outrun,
    Failed(Error),
}

impl Home {
    /// Uploads what `archive` lacks of `log`, up to its last checkpoint, which is synced first.
    /// It never overwrites, and fails with [`Error::Diverged`] if the archive has another history.
    pub fn push(&self, log: &Path, archive: &Archive) -> Result<Pushed, Error> {
        self.push_from(&log.into(), archive)
    }

    /// The same for a log that may be [in a store](Source::in_store).
    pub fn push_from(&self, log: &Source, archive: &Archive) -> Result<Pushed, Error> {
        let report = self.verify(log, &Default::default(), |_| {})?;
        if let Some(problem) = report.problem {
            return Err(Error::Damaged {
                log: log.to_path_buf(),
                problem,
            });
        }
        let folder = folder_of(&report.origin.unwrap_or_default());
        let mut pushed = Pushed {
            location: archive.name.join(&folder),
            ..Pushed::default()
        };
        for _ in 0..MAX_RACES {
            match self.push_once(log, archive, &folder, &mut pushed) {
                Ok(()) => return Ok(pushed),
                Err(Stop::Failed(error)) => return Err(error),
                Err(Stop::Outrun) => {}
            }
        }
        Err(archive.failed("it has segments that it doesn't list; try again"))
    }

    fn push_once(
        &self,
        log: &Source,
        archive: &Archive,
        folder: &str,
        pushed: &mut Pushed,
    ) -> Result<(), Stop> {
        let segments = archive.segments_in(folder)?;
        let is_too_long = |segment: &Segment| segment.length > MAX_SEGMENT_BYTES as u64;
        if contiguous(&segments).len() < segments.len() || segments.iter().any(is_too_long) {
            return Err(diverged(
                pushed,
                "a segment there is missing or has another length",
            ));
        }
        let last = match segments.last() {
            Some(last) => archive
                .bucket
                .read(&last.key, 0..last.length)
                .map_err(|error| archive.failed(error))?,
            None => Vec::new(),
        };
        let end = segments.last().map_or(0, |last| last.offset + last.length);
        pushed.waiting = 0;
        let mut upload = Upload {
            archive,
            folder,
            pushed,
            unmatched: &last,
            end,
            pending: Vec::new(),
            sendable: 0,
            probe: None,
            first_segment: Vec::new(),
        };
        let mut outcome = Ok(());
        // Opened after the listing, so that it has all that another push of it had.
        self.read_to_end(log, |entry| {
            let origin = entry.body().get("origin").and_then(Value::text);
            if entry.seq() == 0 && origin.map(folder_of).as_deref() != Some(folder) {
                outcome = Err(Error::file(log, "it was archived meanwhile; push again").into());
            }
            if outcome.is_ok() {
                outcome = upload.take(entry);
            }
        })?;
        outcome?;
        if !upload.unmatched.is_empty() {
            return Err(diverged(
                upload.pushed,
                "it has more entries, so this log was cut or restored from a backup",
            ));
        }
        upload.send()
    }
}

impl Archive {
    /// In order, and without those of the folders beneath.
    fn segments_in(&self, folder: &str) -> Result<Vec<Segment>, Error> {
        let listed = self
            .bucket
            .list(folder)
            .map_err(|error| self.failed(error))?;
        let mut segments = Vec::new();
        for (key, length) in listed {
            if let Some((place, segment)) = Segment::at(&key, length)
                && place == folder
            {
                segments.push(segment);
            }
        }
        segments.sort();
        Ok(segments)
    }
}

impl Upload<'_> {
    fn take(&mut self, entry: &VerifiedEntry<'_>) -> Result<(), Stop> {
        let bytes = entry.bytes();
        let is_checkpoint = entry.kind() == "checkpoint";
        let is_first_segment =
            entry.offset() == self.first_segment.len() as u64 && self.probe.is_none();
        self.pushed.waiting = if is_checkpoint {
            0
        } else {
            self.pushed.waiting + 1
        };
        self.pushed.entries = entry.seq() + 1 - self.pushed.waiting;
        if entry.offset() >= self.end {
            self.pending.extend(bytes);
        } else if entry.offset() + bytes.len() as u64 > self.end - self.unmatched.len() as u64 {
            self.compare(entry, is_checkpoint)?;
        }
        if self.pending.len() > MAX_SEGMENT_BYTES {
            return Err(self
                .archive
                .failed("the log has over 1 GiB between two checkpoints")
                .into());
        }
        if is_first_segment {
            self.first_segment.extend(bytes);
        }
        if is_checkpoint {
            self.sendable = self.pending.len();
            if is_first_segment || self.sendable >= SEGMENT_BYTES {
                self.send()?;
            }
            if is_first_segment {
                self.probe = Some(self.first_segment.clone());
            }
        }
        Ok(())
    }

    /// The archive's last segment must go on with `entry`, and may end only at a checkpoint.
    fn compare(&mut self, entry: &VerifiedEntry<'_>, is_checkpoint: bool) -> Result<(), Stop> {
        match self.unmatched.strip_prefix(entry.bytes()) {
            Some(rest) if is_checkpoint || !rest.is_empty() => {
                self.unmatched = rest;
                Ok(())
            }
            _ => {
                let reason = format!("its entry {} is another", entry.seq());
                Err(diverged(self.pushed, &reason))
            }
        }
    }

    fn send(&mut self) -> Result<(), Stop> {
        if self.sendable == 0 {
            return Ok(());
        }
        if let Some(first) = self.probe.take()
            && self.create(0, &first)?
        {
            let why =
                "it ignores If-None-Match, so a push could overwrite evidence; upgrade the store";
            return Err(self.archive.failed(why).into());
        }
        if !self.create(self.end, &self.pending[..self.sendable])? {
            return Err(Stop::Outrun);
        }
        self.pending.drain(..self.sendable);
        self.end += self.sendable as u64;
        self.pushed.bytes += self.sendable as u64;
        self.pushed.segments += 1;
        self.sendable = 0;
        Ok(())
    }

    /// False if there is a segment at `offset` already.
    fn create(&self, offset: u64, bytes: &[u8]) -> Result<bool, Error> {
        self.archive
            .bucket
            .create(&Segment::key(self.folder, offset), bytes)
            .map_err(|error| self.archive.failed(error))
    }
}

fn diverged(pushed: &Pushed, reason: &str) -> Stop {
    Error::Diverged {
        location: pushed.location.clone(),
        reason: reason.to_owned(),
    }
    .into()
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}
