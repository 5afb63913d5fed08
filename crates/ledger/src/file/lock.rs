//! The lock that writers share. Its holder may be suspended, so nobody waits for it without end.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::{Condvar, Mutex};
use same_file::Handle;

use super::system::length_at;
use crate::disk;

/// For how long a holder may show no sign of work.
const PATIENCE: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 8 });
const LOOK_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct WriteLock {
    path: PathBuf,
    log: PathBuf,
    handle: Arc<Handle>,
    /// Started when the lock is first found taken.
    queue: Option<Arc<Queue>>,
    /// While the lock is awaited: its holder's last sign of work, and when that was seen.
    last_sign: Option<(Sign, Instant)>,
}

/// When the lock's file was last touched, and how long the log is.
type Sign = (Option<SystemTime>, Option<u64>);

/// Where a thread waits for the lock in a writer's place, since the system call has no time limit.
#[derive(Default)]
struct Queue {
    turn: Mutex<Turn>,
    changed: Condvar,
}

#[derive(Default)]
enum Turn {
    #[default]
    Idle,
    Asked(Arc<Handle>),
    /// The thread is in the system call.
    Waiting {
        is_wanted: bool,
    },
    Answered(io::Result<()>),
    Closed,
}

impl WriteLock {
    pub(super) fn open(path: PathBuf, log: PathBuf) -> io::Result<Self> {
        Ok(Self {
            handle: Arc::new(Handle::from_file(disk::open_lock(&path)?)?),
            path,
            log,
            queue: None,
            last_sign: None,
        })
    }

    pub(super) fn file(&self) -> &File {
        self.handle.as_file()
    }

    /// Returns the length of the lock's file.
    pub(super) fn take(&mut self) -> io::Result<u64> {
        let path = self.path.clone();
        loop {
            disk::step("lock", &path, || self.acquire()).inspect_err(|error| {
                // On Windows, a lock that we held after all would block our own next try.
                // After a timeout we hold none, and unlocking would wait behind the queue's thread.
                if error.kind() != io::ErrorKind::TimedOut {
                    self.release();
                }
            })?;
            // If the lock file was deleted, newcomers lock another one.
            let length = length_at(&self.handle, &path);
            if let Ok(Some(length)) = length {
                return Ok(length);
            }
            self.release();
            length?;
            self.handle = Arc::new(Handle::from_file(disk::open_lock(&path)?)?);
        }
    }

    pub(super) fn release(&self) {
        // It fails only for a file that isn't open, which then holds no lock.
        let _ = self.file().unlock();
    }

    /// Tells those who wait that the holder is at work.
    pub(super) fn show_work(&self) {
        // If it fails, they give up sooner.
        let _ = self.file().set_modified(SystemTime::now());
    }

    fn acquire(&mut self) -> io::Result<()> {
        // The thread has the same open file, so it would release a lock that was taken beside it.
        let is_queued = self.queue.as_ref().is_some_and(|queue| queue.want_again());
        if !is_queued {
            self.last_sign = None;
            match self.file().try_lock() {
                Err(TryLockError::WouldBlock) => {}
                taken => return Ok(taken?),
            }
        }
        let queue = self.queue()?;
        if !is_queued {
            queue.set(Turn::Asked(Arc::clone(&self.handle)));
        }
        self.wait_in(&queue)
    }

    fn wait_in(&mut self, queue: &Queue) -> io::Result<()> {
        let mut turn = queue.turn.lock();
        loop {
            if !matches!(*turn, Turn::Answered(_)) {
                queue.changed.wait_for(&mut turn, LOOK_PAUSE);
            }
            match std::mem::take(&mut *turn) {
                Turn::Answered(taken) => return taken,
                Turn::Waiting { .. } if self.is_stuck() => {
                    *turn = Turn::Waiting { is_wanted: false };
                    return Err(stuck(&self.path));
                }
                other => *turn = other,
            }
        }
    }

    fn is_stuck(&mut self) -> bool {
        let sign = sign_of_work(&self.path, &self.log);
        self.last_sign.take_if(|(last, _)| *last != sign);
        let (_, since) = self.last_sign.get_or_insert((sign, Instant::now()));
        since.elapsed() >= PATIENCE
    }

    fn queue(&mut self) -> io::Result<Arc<Queue>> {
        if let Some(queue) = &self.queue {
            return Ok(Arc::clone(queue));
        }
        let queue = Arc::new(Queue::default());
        let served = Arc::clone(&queue);
        let thread = thread::Builder::new().name("receipt-lock".into());
        thread.spawn(move || served.serve())?;
        Ok(Arc::clone(self.queue.insert(queue)))
    }
}

impl Drop for WriteLock {
    fn drop(&mut self) {
        if let Some(queue) = &self.queue {
            queue.set(Turn::Closed);
        }
    }
}

impl Queue {
    fn set(&self, turn: Turn) {
        *self.turn.lock() = turn;
        self.changed.notify_one();
    }

    /// Returns whether the thread still waits for an earlier request.
    fn want_again(&self) -> bool {
        let Turn::Waiting { is_wanted } = &mut *self.turn.lock() else {
            return false;
        };
        *is_wanted = true;
        true
    }

    fn serve(&self) {
        while let Some(handle) = self.next_request() {
            let taken = handle.as_file().lock();
            let mut turn = self.turn.lock();
            match *turn {
                Turn::Waiting { is_wanted: true } => {
                    *turn = Turn::Answered(taken);
                    self.changed.notify_one();
                    continue;
                }
                Turn::Closed => {}
                _ => *turn = Turn::Idle,
            }
            let _ = handle.as_file().unlock();
        }
    }

    fn next_request(&self) -> Option<Arc<Handle>> {
        let mut turn = self.turn.lock();
        loop {
            match &*turn {
                Turn::Closed => return None,
                Turn::Asked(handle) => {
                    let handle = Arc::clone(handle);
                    *turn = Turn::Waiting { is_wanted: true };
                    return Some(handle);
                }
                _ => self.changed.wait(&mut turn),
            }
        }
    }
}

/// For a reader, who waits only so long and needs no place in the queue.
pub(super) enum Shared {
    /// Until this is dropped. None if the log has no lock, and so no writers.
    Held(#[expect(dead_code, reason = "it is only dropped")] Option<File>),
    /// Writers have kept it.
    Busy,
    /// One has, with no sign of work.
    Stuck,
}

impl Shared {
    pub(super) fn take(path: &Path, log: &Path) -> Self {
        const TRIES: u32 = 2000;
        const PAUSE: Duration = Duration::from_millis(1);
        let Ok(lock) = File::open(path) else {
            return Self::Held(None);
        };
        let sign = sign_of_work(path, log);
        for _ in 0..TRIES {
            match lock.try_lock_shared() {
                Err(TryLockError::WouldBlock) => thread::sleep(PAUSE),
                _ => return Self::Held(Some(lock)),
            }
        }
        if sign == sign_of_work(path, log) {
            Self::Stuck
        } else {
            Self::Busy
        }
    }
}

fn sign_of_work(lock: &Path, log: &Path) -> Sign {
    let touched = fs::metadata(lock).and_then(|lock| lock.modified());
    (touched.ok(), fs::metadata(log).ok().map(|log| log.len()))
}

pub(super) fn stuck(lock: &Path) -> io::Error {
    let holder = match holder(lock) {
        Some(pid) => format!("process {pid}"),
        None => "another process".to_owned(),
    };
    let why =
        format!("the log stays locked by {holder}, which may be suspended; resume it or end it");
    io::Error::new(io::ErrorKind::TimedOut, why)
}

/// From a line such as `1: FLOCK ADVISORY WRITE 4242 fd:01:5678 0 EOF`. That of a waiter has one word more.
#[cfg(target_os = "linux")]
fn holder(lock: &Path) -> Option<u32> {
    let inode = std::os::unix::fs::MetadataExt::ino(&fs::metadata(lock).ok()?);
    let locks = fs::read_to_string("/proc/locks").ok()?;
    locks
        .lines()
        .find_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
            [_, "FLOCK", _, _, pid, file, ..] if file.ends_with(&format!(":{inode}")) => {
                pid.parse().ok()
            }
            _ => None,
        })
}

#[cfg(not(target_os = "linux"))]
fn holder(_: &Path) -> Option<u32> {
    None
}
