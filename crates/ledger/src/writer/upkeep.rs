//! The timetable of what a writer does between calls.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Chore {
    Sync,
    Remember,
    Checkpoint,
}

const CHORES: [Chore; 3] = [Chore::Sync, Chore::Remember, Chore::Checkpoint];

impl Chore {
    /// Half of what the format allows, which leaves time for the chore itself.
    fn delay(self) -> Duration {
        match self {
            Self::Sync => Duration::from_millis(50),
            Self::Remember => Duration::ZERO,
            Self::Checkpoint => Duration::from_secs(30),
        }
    }
}

#[derive(Default)]
pub(super) struct Upkeep {
    timetable: Mutex<Timetable>,
    changed: Condvar,
}

#[derive(Default)]
struct Timetable {
    due: [Option<Instant>; CHORES.len()],
    finishing: bool,
}

impl Upkeep {
    /// A chore that is scheduled already keeps its earlier time.
    pub(super) fn schedule(&self, chore: Chore) {
        let mut timetable = self.timetable.lock();
        if timetable.due[chore as usize].is_none() && !timetable.finishing {
            timetable.due[chore as usize] = Some(Instant::now() + chore.delay());
            self.changed.notify_one();
        }
    }

    pub(super) fn cancel(&self, chore: Chore) {
        self.timetable.lock().due[chore as usize] = None;
    }

    /// Makes all that is scheduled due at once, and takes nothing more.
    pub(super) fn finish(&self) {
        self.timetable.lock().finishing = true;
        self.changed.notify_one();
    }

    /// Waits for the next chore; `None` when finished.
    pub(super) fn next(&self) -> Option<Chore> {
        let mut timetable = self.timetable.lock();
        loop {
            let scheduled = CHORES
                .into_iter()
                .filter_map(|chore| Some((timetable.due[chore as usize]?, chore)));
            match scheduled.min_by_key(|(due, _)| *due) {
                Some((due, chore)) if timetable.finishing || due <= Instant::now() => {
                    timetable.due[chore as usize] = None;
                    return Some(chore);
                }
                Some((due, _)) => drop(self.changed.wait_until(&mut timetable, due)),
                None if timetable.finishing => return None,
                None => self.changed.wait(&mut timetable),
            }
        }
    }
}
