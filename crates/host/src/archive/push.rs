//! Uploads what is new of a log. A segment is named by where it starts, so of two who push at
//! once only one makes it, and the other goes on from its end.

use std::path::{Path, PathBuf};

use mcp_receipt_core::VerifiedEntry;
use serde::Serialize;

use mcp_receipt_core::segments::folder_of;

use super::{Archive, Segment, contiguous};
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
    whole: usize,
    /// The first segment, by which we learn whether the archive refuses to overwrite.
    probe: Option<Vec<u8>>,
    start: Vec<u8>,
}

enum Stop {
    Outrun,
    Failed(Error),
}

impl Home {
    /// Uploads what `archive` lacks of `log`, up to its last checkpoint, which is synced first.
    /// It never overwrites, and fails with [`Error::Diverged`] if the archive has another history.
    pub fn push(&self, log: &Path, archive: &Archive) -> Result<Pushed, Error> {
        let report = self.verify(log, &Default::default(), |_| {})?;
        if let Some(problem) = report.problem {
            return Err(Error::Damaged {
                log: log.to_owned(),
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
        log: &Path,
        archive: &Archive,
        folder: &str,
        pushed: &mut Pushed,
    ) -> Result<(), Stop> {
        let listed = archive
            .bucket
            .list(folder)
            .map_err(|error| archive.failed(error))?;
        let own = listed.iter().filter_map(|(key, length)| {
            Segment::at(key, *length).filter(|(place, _)| *place == folder)
        });
        let mut segments: Vec<Segment> = own.map(|(_, segment)| segment).collect();
        segments.sort();
        if contiguous(&segments).len() < segments.len()
            || segments
                .iter()
                .any(|own| own.length > MAX_SEGMENT_BYTES as u64)
        {
            return Err(diverged(
                pushed,
                "a segment there is missing or has another length",
            ));
        }
        let last = segments
            .last()
            .map(|last| archive.bucket.read(&last.key, 0..last.length))
            .transpose();
        let last = last
            .map_err(|error| archive.failed(error))?
            .unwrap_or_default();
        let end = segments.last().map_or(0, |last| last.offset + last.length);
        let mut upload = Upload {
            archive,
            folder,
            pushed,
            unmatched: &last,
            end,
            pending: Vec::new(),
            whole: 0,
            probe: None,
            start: Vec::new(),
        };
        // Opened after the listing, so that it has all that another push of it had.
        let mut outcome = Ok(());
        upload.pushed.waiting = 0;
        self.read(log)?.poll(|entry| {
            outcome = std::mem::replace(&mut outcome, Ok(())).and_then(|()| upload.take(entry))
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

impl Upload<'_> {
    fn take(&mut self, entry: &VerifiedEntry<'_>) -> Result<(), Stop> {
        let (bytes, is_checkpoint) = (entry.bytes(), entry.kind() == "checkpoint");
        let is_first_segment = entry.offset() == self.start.len() as u64 && self.probe.is_none();
        self.pushed.waiting = if is_checkpoint {
            0
        } else {
            self.pushed.waiting + 1
        };
        self.pushed.entries = entry.seq() + 1 - self.pushed.waiting;
        if entry.offset() >= self.end {
            self.pending.extend(bytes);
        } else if entry.offset() + bytes.len() as u64 > self.end - self.unmatched.len() as u64 {
            let rest = self
                .unmatched
                .strip_prefix(bytes)
                .filter(|rest| is_checkpoint || !rest.is_empty());
            self.unmatched = rest.ok_or_else(|| {
                diverged(
                    self.pushed,
                    &format!("its entry {} is another", entry.seq()),
                )
            })?;
        }
        if self.pending.len() > MAX_SEGMENT_BYTES {
            return Err(self
                .archive
                .failed("the log has over 1 GiB between two checkpoints")
                .into());
        }
        if is_first_segment {
            self.start.extend(bytes);
        }
        if is_checkpoint {
            self.whole = self.pending.len();
            if is_first_segment || self.whole >= SEGMENT_BYTES {
                self.send()?;
            }
            self.probe = self
                .probe
                .take()
                .or_else(|| is_first_segment.then(|| self.start.clone()));
        }
        Ok(())
    }

    fn send(&mut self) -> Result<(), Stop> {
        let create = |offset, bytes: &[u8]| {
            self.archive
                .bucket
                .create(&Segment::key(self.folder, offset), bytes)
                .map_err(|error| self.archive.failed(error))
        };
        if self.whole == 0 {
            return Ok(());
        } else if self
            .probe
            .take()
            .map(|first| create(0, &first))
            .transpose()?
            == Some(true)
        {
            return Err(self.archive.failed("it ignores If-None-Match, so a push could overwrite evidence; upgrade the store").into());
        } else if !create(self.end, &self.pending[..self.whole])? {
            return Err(Stop::Outrun);
        }
        let sent = self.pending.drain(..std::mem::take(&mut self.whole)).len() as u64;
        (self.end, self.pushed.bytes, self.pushed.segments) = (
            self.end + sent,
            self.pushed.bytes + sent,
            self.pushed.segments + 1,
        );
        Ok(())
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
