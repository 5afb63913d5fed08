//! Files that are given together must agree: copies of one log, and a log and its successor.

use crate::{Checkpoint, Fault, Form, Held, Peers, Predecessor, Report, Verdict, workers::Workers};

/// More than there are cores, since most of the time goes to waiting for a store.
const FILES_AT_A_TIME: usize = 8;

/// The exit code for a file that can't be read.
const UNREADABLE: u8 = 2;

/// Logs, bundles and proofs to verify together, numbered from 0.
pub trait Files: Sync {
    /// Why a file gets no report.
    type Error: Send + Sync;

    /// How many there are.
    fn count(&self) -> usize;

    /// Whether they are all that a folder or a bucket has. A held checkpoint that fits none of them
    /// is then of a log that is missing. Among files that were named, it shows that one was swapped.
    fn are_a_fleet(&self) -> bool;

    /// The origin of a file, if it has a sound one.
    fn origin(&self, file: usize) -> Option<String>;

    /// An error if the file, being a pipe or the like, would be empty when it is read again.
    fn check_rereadable(&self, _file: usize) -> Result<(), Self::Error> {
        Ok(())
    }

    /// Verifies a file [`among`](crate::Verifier::among) these peers. It may be asked more than once.
    fn verify(&self, file: usize, peers: &Peers) -> Result<Report, Self::Error>;
}

/// What [`verify_set`] found.
#[derive(Debug)]
#[non_exhaustive]
pub struct SetReport<E> {
    /// One for each file, with all that the others say of it.
    pub reports: Vec<Result<Report, E>>,
    /// The held checkpoints of logs that are missing from a fleet.
    pub missing: Vec<Checkpoint>,
}

impl<E> SetReport<E> {
    /// The exit code of `mcp-receipt verify`.
    pub fn exit_code(&self) -> u8 {
        if self.reports.iter().any(Result::is_err) {
            return UNREADABLE;
        }
        let verdicts = self.reports.iter().flatten().map(Report::verdict);
        let missing = self.missing.iter().map(|_| Verdict::Damaged);
        verdicts
            .chain(missing)
            .max()
            .unwrap_or(Verdict::Intact)
            .exit_code()
    }
}

/// Verifies each file, and holds them against each other and against `checkpoints`.
pub fn verify_set<F: Files>(files: &F, checkpoints: &[Checkpoint]) -> SetReport<F::Error> {
    let (mut peers, missing) = deal_out(files, checkpoints);
    for own in &mut peers {
        own.may_go_on = files.count() > 1;
    }
    let numbers = Vec::from_iter(0..files.count());
    let verify = |&file: &usize| files.verify(file, &peers[file]);
    let reports = Workers::new(FILES_AT_A_TIME).map(&numbers, verify);

    let mut set = Set {
        files,
        peers,
        reports,
    };
    set.compare_copies();
    set.compare_successors();
    set.explain_rotations();
    set.join_coverage();
    SetReport {
        reports: set.reports,
        missing,
    }
}

/// Gives each checkpoint to the files of its log. Returns also those whose log is missing.
fn deal_out(files: &impl Files, checkpoints: &[Checkpoint]) -> (Vec<Peers>, Vec<Checkpoint>) {
    let mut peers = vec![Peers::default(); files.count()];
    let is_needed = peers.len() > 1 && !checkpoints.is_empty();
    let origin = |file| if is_needed { files.origin(file) } else { None };
    let origins = Vec::from_iter((0..peers.len()).map(origin));

    let mut strays = Vec::new();
    for checkpoint in checkpoints {
        let fits = |origin: &Option<String>| origin.as_deref() == Some(checkpoint.origin());
        for (file, _) in peers
            .iter_mut()
            .zip(&origins)
            .filter(|(_, origin)| fits(origin))
        {
            file.held.push(checkpoint.clone());
        }
        if !origins.iter().any(fits) {
            strays.push(checkpoint.clone());
        }
    }
    if files.are_a_fleet() {
        return (peers, strays);
    }
    // A file with no checkpoint of its own is the likeliest to stand in for another.
    let all_have_one = peers.iter().all(|file| !file.held.is_empty());
    for file in peers
        .iter_mut()
        .filter(|file| all_have_one || file.held.is_empty())
    {
        file.held.extend(strays.iter().cloned());
    }
    (peers, Vec::new())
}

pub(super) struct Set<'a, F: Files> {
    files: &'a F,
    pub(super) peers: Vec<Peers>,
    pub(super) reports: Vec<Result<Report, F::Error>>,
}

impl<F: Files> Set<'_, F> {
    /// Holds each file against the checkpoints of the other files of its log, which exposes a fork.
    fn compare_copies(&mut self) {
        let notes = Vec::from_iter((0..self.reports.len()).map(|file| self.notes_of_copies(file)));
        for (file, notes) in notes
            .into_iter()
            .enumerate()
            .filter(|(_, notes)| !notes.is_empty())
        {
            self.peers[file].copies = notes;
            self.verify_again(file);
        }
    }

    fn notes_of_copies(&self, file: usize) -> Vec<Checkpoint> {
        let Some(report) = self.sound(file) else {
            return Vec::new();
        };
        let mut notes = Vec::new();
        for copy in self
            .reports
            .iter()
            .flatten()
            .filter(|copy| is_copy(copy, report))
        {
            let Some(note) = &copy.checkpoint else {
                continue;
            };
            let is_new = report.checkpoint.as_ref() != Some(note) && !notes.contains(note);
            if is_new && can_compare(report, note) {
                notes.push(note.clone());
            }
        }
        notes
    }

    fn compare_successors(&mut self) {
        let count = self.reports.len();
        for file in 0..count {
            self.hold_predecessor_to_its_end(file);
        }
        let mut standing = vec![None; count];
        let mut confirmed = Vec::new();
        for file in 0..count {
            self.inherit(file, &mut standing, &mut confirmed);
        }
        self.look_back(&confirmed);
        for (report, standing) in self.reports.iter_mut().zip(standing) {
            if let Ok(report) = report {
                report.predecessor = standing.unwrap_or_default();
            }
        }
    }

    /// The checkpoint that a successor names shows whether its predecessor was cut or rewritten.
    fn hold_predecessor_to_its_end(&mut self, successor: usize) {
        let Some((note, is_trusted)) = self.follows(successor) else {
            return;
        };
        let own = self.reports[successor].as_ref().ok();
        let key = own.and_then(|own| own.keys.first().cloned());
        for file in self.files_of(note.origin()) {
            let Ok(report) = &self.reports[file] else {
                continue;
            };
            if !is_trusted && !is_signed_for(&note, report) {
                continue;
            }
            // An archive ends in that very note, which was checked as its entry was read.
            let ends_there = report.problem.is_none() && report.checkpoint.as_ref() == Some(&note);
            let is_anchored =
                ends_there && report.anchor.as_ref().map(Held::checkpoint) == Some(&note);
            // Part of a log proves no cut.
            if report.form == Form::Log || shows_state_at(report, &note) {
                self.peers[file].held.push(note.clone());
            } else if can_compare(report, &note) {
                self.peers[file].copies.push(note.clone());
            } else {
                continue;
            }
            let has_handed_over = report.successor.is_some() && report.keys.last() == key.as_ref();
            let gains_trust = is_trusted && !report.trusted && has_handed_over;
            if gains_trust && self.peers[file].vouched_size.replace(note.size()).is_none() {
                self.verify_again(file);
                self.hold_predecessor_to_its_end(file);
            } else if !is_anchored {
                self.verify_again(file);
            }
        }
    }

    /// Judges a successor by what its predecessor had really accepted, whatever it says that was.
    /// Adds it to `confirmed`, after that predecessor.
    fn inherit(
        &mut self,
        successor: usize,
        standing: &mut [Option<Predecessor>],
        confirmed: &mut Vec<usize>,
    ) {
        if standing[successor].is_some() {
            return;
        }
        standing[successor] = Some(Predecessor::Missing);
        let Some((note, _)) = self.follows(successor) else {
            return;
        };
        let candidates = self.files_of(note.origin());
        if !candidates.is_empty() {
            standing[successor] = Some(Predecessor::Unconfirmed);
        }
        let confirms = |file: &usize| {
            self.peers[*file].held.contains(&note)
                && self
                    .sound(*file)
                    .is_some_and(|report| shows_state_at(report, &note))
        };
        let size = |file: &usize| self.sound(*file).map(|report| report.size);
        let Some(predecessor) = candidates.into_iter().filter(confirms).max_by_key(size) else {
            return;
        };
        // It may be a successor itself.
        self.inherit(predecessor, standing, confirmed);
        if let Ok(report) = &self.reports[predecessor] {
            let peers = &mut self.peers[successor];
            peers.inherited = Some(report.servers.for_successor());
            // It would accept, in hindsight, what the successor ran without approval.
            peers.late_approval = report
                .servers
                .last_approval
                .filter(|seq| *seq >= note.size());
        }
        self.verify_again(successor);
        standing[successor] = Some(Predecessor::Confirmed);
        confirmed.push(successor);
    }

    /// A decision holds for the calls before it too, whichever log of a series has it. The latest go first.
    fn look_back(&mut self, confirmed: &[usize]) {
        for &successor in confirmed.iter().rev() {
            let Some(later) = self.sound(successor).filter(|own| self.has_last_word(own)) else {
                continue;
            };
            let follows = later.follows.as_ref().map(Checkpoint::origin);
            let mut earlier = self.files_of(follows.unwrap_or_default());
            // In a fleet, one machine's key must not approve what another has run.
            earlier.retain(|file| {
                let own = self.sound(*file);
                own.is_some_and(|own| own.keys.last() == later.keys.first())
            });
            let decided = later.servers.clone();
            for file in earlier {
                if let Ok(report) = &mut self.reports[file] {
                    report.servers.learn_from(&decided);
                    report.weigh_drift();
                }
            }
        }
    }

    /// Whether it is trusted, and no other file of its log reaches further.
    pub(super) fn has_last_word(&self, report: &Report) -> bool {
        let reach = |own: &Report| extent(own).map(|(_, last)| last);
        let mut copies = self.all_sound().filter(|other| is_copy(other, report));
        report.trusted
            && reach(report).is_some()
            && copies.all(|other| reach(other) <= reach(report))
    }

    /// A file that was made before a rotation doesn't know of it, but a later one does.
    fn explain_rotations(&mut self) {
        for file in 0..self.reports.len() {
            let Some(report) = self.reports[file].as_ref().ok().filter(|own| !own.trusted) else {
                continue;
            };
            let had_its_key = |later: &&Report| {
                let has_key = report
                    .keys
                    .last()
                    .is_some_and(|key| later.keys.contains(key));
                later.trusted && later.origin == report.origin && has_key
            };
            let later = self.all_sound().find(had_its_key);
            let key = later.and_then(|later| later.keys.last().cloned());
            if let Ok(report) = &mut self.reports[file] {
                report.rotated_to = key;
            }
        }
    }

    pub(super) fn verify_again(&mut self, file: usize) {
        let rereadable = self.files.check_rereadable(file);
        let mut verified = rereadable.and_then(|()| self.files.verify(file, &self.peers[file]));
        // A bundle has a place for every checkpoint of its own history, so this one is of another.
        if let Ok(Report {
            problem: Some(problem),
            ..
        }) = &mut verified
            && let Fault::Unmet { size } = problem.fault
            && self.sound(file).is_some()
        {
            problem.fault = Fault::Fork { size };
        }
        self.reports[file] = verified;
    }

    /// The checkpoint that a file says its log follows, and whether the file is trusted.
    fn follows(&self, file: usize) -> Option<(Checkpoint, bool)> {
        let report = self.reports[file].as_ref().ok()?;
        Some((report.follows.clone()?, report.trusted))
    }

    fn files_of(&self, origin: &str) -> Vec<usize> {
        let is_of = |report: &Report| report.origin.as_deref() == Some(origin);
        (0..self.reports.len())
            .filter(|&file| self.reports[file].as_ref().is_ok_and(is_of))
            .collect()
    }

    pub(super) fn sound(&self, file: usize) -> Option<&Report> {
        self.reports[file]
            .as_ref()
            .ok()
            .filter(|report| report.problem.is_none())
    }

    pub(super) fn all_sound(&self) -> impl Iterator<Item = &Report> {
        (0..self.reports.len()).filter_map(|file| self.sound(file))
    }
}

/// A stranger who takes a log's origin must not be able to make that log look cut or forked.
pub(super) fn is_copy(other: &Report, of: &Report) -> bool {
    let shares_a_key = || other.keys.iter().any(|key| of.keys.contains(key));
    other.origin == of.origin && (other.trusted || shares_a_key())
}

fn is_signed_for(note: &Checkpoint, report: &Report) -> bool {
    report.keys.iter().any(|key| note.is_signed_by(key))
}

/// Whether the file knows its tree's root at the size of `note`.
fn can_compare(report: &Report, note: &Checkpoint) -> bool {
    match report.form {
        Form::Proof => note.size() == report.size,
        _ => note.size() <= report.size,
    }
}

/// Whether the file has all that its log had accepted by `note`.
fn shows_state_at(report: &Report, note: &Checkpoint) -> bool {
    extent(report).is_some_and(|(_, last)| last + 1 >= note.size())
}

/// The first and the last of the entries that a file has without a gap.
pub(super) fn extent(report: &Report) -> Option<(u64, u64)> {
    match report.form {
        Form::Log => Some((0, report.size.checked_sub(1)?)),
        Form::Range { first, last, .. } => Some((first, last)),
        Form::Selection | Form::Proof => None,
    }
}
