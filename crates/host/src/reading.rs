//! Reads logs, live ones too, with the home's trust and memory.

use std::{io::Read, num::NonZero, path::Path, thread};

use mcp_receipt_core::{
    Checkpoint, Files, Hash, Held, MAX_ENTRY_BYTES, Peers, Period, ReadError, ReadOptions, Report,
    SetReport, State, Status, Trust, Verdict, VerifiedEntry, Verifier, VerifierKey, WitnessKey,
    verify_set,
};
use mcp_receipt_ledger::{LogFile, Snapshot};

use crate::{Approvers, Error, Home, Source, archive::Stored, store::SharedStore};

/// How often a log is read again when it seemed faulty but changed meanwhile.
const REREADS: usize = 2;

/// What to verify a log against, beyond what the home knows.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// If there are any, one of them must have signed, and the home's keys count for nothing.
    pub signers: Vec<VerifierKey>,
    /// Checkpoints that the log must agree with.
    pub checkpoints: Vec<Checkpoint>,
    /// Check every entry's signature, not only those that vouch for the rest.
    pub every_signature: bool,
    /// Report on the calls and the drift of this period alone.
    pub period: Period,
    /// If there are any, no other server digest may have served a call.
    pub expected: Vec<Hash>,
    /// Each of these must have cosigned.
    pub witnesses: Vec<WitnessKey>,
    /// If there are any, no approval counts but those that they have signed.
    pub approvers: Option<Approvers>,
    /// Ask for the [strict verdict](Verifier::strict).
    pub strict: bool,
}

impl VerifyOptions {
    pub(crate) fn verifier<'a>(
        &self,
        trust: &'a Trust,
        reading: &ReadOptions,
        peers: &'a Peers,
    ) -> Verifier<'a> {
        let mut verifier = Verifier::new(trust, reading).among(peers);
        if self.strict {
            verifier = verifier.strict();
        }
        match &self.approvers {
            Some(approvers) => verifier.approved_by(approvers.0.clone()),
            None => verifier,
        }
    }
}

impl Home {
    /// Verifies a log, a bundle or a proof. It writes nothing, and reads no cache.
    ///
    /// `watch` is told how many bytes of a log are verified so far.
    pub fn verify(
        &self,
        log: impl Into<Source>,
        options: &VerifyOptions,
        watch: impl FnMut(u64),
    ) -> Result<Report, Error> {
        self.verify_among(&log.into(), options, &Peers::default(), watch)
    }

    /// Verifies logs, bundles and proofs, and holds them against each other as `mcp-receipt verify` does.
    ///
    /// With `is_fleet` they are all that an [`Archive`](crate::Archive) has, so that a checkpoint
    /// which fits none is of a log that is missing. `watch` is as for [`verify`](Self::verify).
    pub fn verify_set(
        &self,
        logs: &[Source],
        is_fleet: bool,
        options: &VerifyOptions,
        watch: impl Fn(u64) + Sync,
    ) -> SetReport<Error> {
        let mut options = options.clone();
        let checkpoints = std::mem::take(&mut options.checkpoints);
        verify_set(
            &SourceSet {
                home: self,
                logs,
                is_fleet,
                options,
                watch: &watch,
            },
            &checkpoints,
        )
    }

    fn verify_among(
        &self,
        log: &Source,
        options: &VerifyOptions,
        peers: &Peers,
        mut watch: impl FnMut(u64),
    ) -> Result<Report, Error> {
        match self.verify_excerpt(log, options, peers, None)? {
            Some(report) => Ok(report),
            None => self.verify_log(log, options, peers, |entry| watch(entry.offset())),
        }
    }

    pub(crate) fn trust_of(&self, options: &VerifyOptions) -> Result<Trust, Error> {
        Ok(match options.signers.as_slice() {
            [] => Trust::Known(self.log_keys()?),
            signers => Trust::Only(signers.to_vec()),
        })
    }

    /// `visit` may see the log more than once.
    pub(crate) fn verify_log(
        &self,
        log: &Source,
        options: &VerifyOptions,
        peers: &Peers,
        visit: impl FnMut(&VerifiedEntry<'_>),
    ) -> Result<Report, Error> {
        let Some(stored) = &log.stored else {
            return self.verify_file(log, options, peers, visit);
        };
        let trust = self.trust_of(options)?;
        let verifier = |reading: &ReadOptions| options.verifier(&trust, reading, peers);
        let reading = read_options(options);
        let report = match &**stored {
            Stored::Objects(objects) => objects.verify(&verifier(&reading), visit),
            Stored::Live(store) => verify_store(store, reading, verifier, visit),
        };
        report.map_err(|error| Error::file(log, error))
    }

    fn verify_file(
        &self,
        log: &Source,
        options: &VerifyOptions,
        peers: &Peers,
        mut visit: impl FnMut(&VerifiedEntry<'_>),
    ) -> Result<Report, Error> {
        let file = self.locate_for_reading(log)?;
        let mut rereads = 0..REREADS;
        let mut moved_here = None;
        loop {
            let snapshot = file.snapshot().map_err(Error::in_log(log))?;
            // After the snapshot, so that a key which was rotated in meanwhile is known.
            let trust = self.trust_of(options)?;
            let mut read_options = against_memory(&snapshot, options);
            read_options
                .held
                .extend(moved_here.clone().map(Held::Remembered));
            let mut verifier = options.verifier(&trust, &read_options, peers);
            if file.is_in_use() {
                verifier = verifier.current();
            }
            let source = snapshot
                .read_from(0)
                .map_err(|error| Error::file(log, error))?;
            let report = verifier
                .log(source, &mut visit)
                .map_err(|error| Error::file(log, error))?;

            // A log that was moved or archived is still ours, though its key was retired since.
            if report.verdict() == Verdict::Untrusted
                && moved_here.is_none()
                && snapshot.length().is_some()
                && let Some(last) = &report.checkpoint
                && file.is_remembered_anywhere(last)?
            {
                moved_here = Some(last.clone());
                continue;
            }
            // A writer may have been mending the tail under our eyes.
            if report.status == Status::Intact || !snapshot.is_stale() || rereads.next().is_none() {
                return Ok(report);
            }
        }
    }

    /// The origin of the log, bundle or proof in a regular file or an archive, if that is sound.
    pub fn origin(&self, log: impl Into<Source>) -> Option<String> {
        let log = &log.into();
        if let Some(excerpt) = self
            .verify_excerpt(log, &VerifyOptions::default(), &Peers::default(), None)
            .ok()?
        {
            return excerpt.origin;
        }
        genesis_of(log).map(|genesis| genesis.origin)
    }

    pub(crate) fn locate_for_reading(&self, log: &Path) -> Result<LogFile, Error> {
        let file = self.locate(log)?;
        if log == self.default_log()
            && !log.exists()
            && file
                .remembered()
                .is_ok_and(|remembered| remembered.is_none())
        {
            return Err(Error::file(
                log,
                "nothing has been recorded yet; run a server through `mcp-receipt wrap`, or name a log",
            ));
        }
        Ok(file)
    }
}

/// What a log's first entry says.
pub(crate) struct Genesis {
    origin: String,
    pub(crate) time: u64,
}

/// None if that entry is not sound, or the log is no regular file.
pub(crate) fn genesis_of(log: &Source) -> Option<Genesis> {
    let start: Box<dyn Read> = match &log.stored {
        Some(stored) => stored.bytes(),
        None if log.is_file() => Box::new(std::fs::File::open(&**log).ok()?),
        None => return None,
    };
    let mut state = State::default();
    let mut time = None;
    let note = |entry: &VerifiedEntry<'_>| _ = time.get_or_insert(entry.time());
    let start = start.take(MAX_ENTRY_BYTES as u64);
    state.read(start, &ReadOptions::default(), note).ok()?;
    Some(Genesis {
        origin: state.origin().to_owned(),
        time: time?,
    })
}

/// What a store remembers can show a cut. It vouches for nothing, since it comes by the same route as the log.
fn verify_store<'a>(
    store: &SharedStore,
    mut reading: ReadOptions,
    verifier: impl Fn(&ReadOptions) -> Verifier<'a>,
    visit: impl FnMut(&VerifiedEntry<'_>),
) -> Result<Report, ReadError> {
    let remembered = store.remembered()?;
    let report = verifier(&reading).log(store.bytes(), visit)?;
    let is_lacking = |note: &Checkpoint| {
        Some(note.origin()) != report.origin.as_deref() || note.size() >= report.size
    };
    let Some(note) = remembered.filter(is_lacking) else {
        return Ok(report);
    };
    reading.held.push(Held::Remembered(note));
    let held = verifier(&reading).log(store.bytes(), |_| {})?;
    Ok(if held.problem.is_some() { held } else { report })
}

struct SourceSet<'a> {
    home: &'a Home,
    logs: &'a [Source],
    is_fleet: bool,
    options: VerifyOptions,
    watch: &'a (dyn Fn(u64) + Sync),
}

impl Files for SourceSet<'_> {
    type Error = Error;

    fn count(&self) -> usize {
        self.logs.len()
    }

    fn are_a_fleet(&self) -> bool {
        self.is_fleet
    }

    fn origin(&self, file: usize) -> Option<String> {
        self.home.origin(&self.logs[file])
    }

    fn check_rereadable(&self, file: usize) -> Result<(), Error> {
        let log = &self.logs[file];
        if log.stored.is_some() || log.is_file() {
            Ok(())
        } else {
            Err(Error::file(log, ReadError::Pipe))
        }
    }

    fn verify(&self, file: usize, peers: &Peers) -> Result<Report, Error> {
        self.home
            .verify_among(&self.logs[file], &self.options, peers, self.watch)
    }
}

pub(crate) fn against_memory(snapshot: &Snapshot, options: &VerifyOptions) -> ReadOptions {
    let mut options = read_options(options);
    options
        .held
        .splice(..0, snapshot.remembered().cloned().map(Held::Remembered));
    options
}

pub(crate) fn read_options(options: &VerifyOptions) -> ReadOptions {
    let VerifyOptions {
        checkpoints,
        every_signature,
        period,
        expected,
        witnesses,
        ..
    } = options.clone();
    let held = checkpoints.into_iter().map(Held::Given).collect();
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    ReadOptions {
        held,
        every_signature,
        threads,
        period,
        expected,
        witnesses,
    }
}
