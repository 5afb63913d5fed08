//! The logs that a command's arguments stand for, and going through several at a time.

use std::{
    collections::BTreeSet,
    mem,
    path::{Path, PathBuf},
};

use mcp_receipt_host::{Archive, Home, Source};
use mcp_receipt_platform::RealPath;
use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

use crate::{
    database,
    output::{Failure, TROUBLE},
    s3,
};

/// More than there are cores, since most of the time goes to waiting for a store.
const AT_A_TIME: usize = 8;
/// Exit codes, the gravest first.
const GRAVITY: [u8; 5] = [TROUBLE, 1, 5, 3, 4];

pub(super) struct Sources {
    pub(super) logs: Vec<Source>,
    /// Whether a folder or a prefix was named.
    pub(super) are_found: bool,
    /// Those of `logs` that were named themselves.
    named: BTreeSet<PathBuf>,
    /// The places in `logs` of the archives that were not named, but lie beside the next log that was.
    archives: BTreeSet<usize>,
    /// The gravest exit code so far.
    pub(super) code: u8,
}

impl Sources {
    /// Those that were [`named`](Self::named), each after its archives.
    pub(super) fn of<'a>(
        home: &Home,
        named: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<Self, Failure> {
        Ok(Self::named(home, named)?.with_archives(home))
    }

    /// Those that were named, or else the home's own. A place that can't be listed doesn't hide the others.
    pub(super) fn named<'a>(
        home: &Home,
        named: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<Self, Failure> {
        let named = Vec::from_iter(named);
        let mut sources = Self {
            logs: Vec::new(),
            are_found: false,
            named: BTreeSet::new(),
            archives: BTreeSet::new(),
            code: 0,
        };
        for place in &named {
            if !is_s3(place) && !place.is_dir() {
                sources.add(database::source(place)?);
                continue;
            }
            sources.are_found = true;
            match archive(place).and_then(|archive| Ok(archive.logs()?)) {
                Ok(logs) => sources.logs.extend(logs),
                Err(failure) if named.len() == 1 => return Err(failure),
                Err(failure) => sources.code = failure.report(),
            }
        }
        if named.is_empty() {
            sources.add(home.default_log().into());
        }
        Ok(sources)
    }

    fn add(&mut self, log: Source) {
        if !log.is_stored() {
            self.named.insert(log.to_path_buf());
        }
        self.logs.push(log);
    }

    pub(super) fn with_archives(mut self, home: &Home) -> Self {
        let real = |log: &Source| log.real_path().ok();
        let mut known = BTreeSet::from_iter(self.logs.iter().filter_map(real));
        for log in mem::take(&mut self.logs) {
            // A folder's own listing has them.
            let is_named = self.named.contains(&*log);
            for archive in is_named.then(|| home.archives(&log)).into_iter().flatten() {
                if known.insert(archive.clone()) {
                    self.archives.insert(self.logs.len());
                    self.logs.push(archive.into());
                }
            }
            self.logs.push(log);
        }
        self
    }

    /// Whether the log at this place is there only as an archive of a later one.
    pub(super) fn is_archive(&self, index: usize) -> bool {
        self.archives.contains(&index)
    }

    /// Whether they are one file and its archives.
    pub(super) fn is_one_history(&self) -> bool {
        self.logs.len() == self.archives.len() + 1
    }

    /// Whether they are the several logs of a folder or a bucket.
    pub(super) fn is_fleet(&self) -> bool {
        self.are_found && self.logs.len() > 1
    }

    /// `read`s several at a time, and hands each result to `take` in order, which gives an exit code.
    /// A log that fails is reported, and the others go on. Returns the gravest code.
    pub(super) fn each<T: Send>(
        &self,
        read: impl Fn(&Source) -> T + Sync,
        mut take: impl FnMut(&Source, T) -> Result<u8, Failure>,
    ) -> Result<u8, Failure> {
        let pool = self.pool();
        let mut code = self.code;
        for logs in self.logs.chunks(AT_A_TIME) {
            let results: Vec<T> = match &pool {
                // One log a task, so that none waits behind a slow one.
                Some(pool) => pool.install(|| logs.par_iter().with_max_len(1).map(&read).collect()),
                None => logs.iter().map(&read).collect(),
            };
            for (log, result) in logs.iter().zip(results) {
                code = graver(code, go_on(take(log, result))?);
            }
        }
        Ok(code)
    }

    /// None for a single log, and where no threads can be started.
    fn pool(&self) -> Option<ThreadPool> {
        if self.logs.len() < 2 {
            return None;
        }
        let threads = self.logs.len().min(AT_A_TIME);
        ThreadPoolBuilder::new().num_threads(threads).build().ok()
    }
}

/// Reports what failed with one log, and gives its exit code. Only a failed output ends the command.
pub(super) fn go_on(outcome: Result<u8, Failure>) -> Result<u8, Failure> {
    match outcome {
        Err(failure @ Failure::Output(_)) => Err(failure),
        other => Ok(other.unwrap_or_else(|failure| failure.report())),
    }
}

pub(super) fn graver(one: u8, other: u8) -> u8 {
    GRAVITY
        .into_iter()
        .find(|code| [one, other].contains(code))
        .unwrap_or(0)
}

pub(super) fn archive(place: &Path) -> Result<Archive, Failure> {
    match place.to_string_lossy() {
        url if is_s3(place) => s3::open(&url),
        other if other.contains("://") => Err(Failure::Usage(format!(
            "can't use {other}; write s3://BUCKET/PREFIX, or name a folder"
        ))),
        _ => Ok(Archive::folder(place)),
    }
}

/// With too few slashes as well, or a push would go to a local folder.
fn is_s3(place: &Path) -> bool {
    place
        .to_string_lossy()
        .starts_with(s3::SCHEME.trim_end_matches('/'))
}
