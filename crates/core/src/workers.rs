//! Shares work among threads. Without the `threads` feature, or if the system refuses them, the
//! caller's thread does it all.

use std::sync::Mutex;

#[cfg(feature = "threads")]
use {
    rayon::{ThreadPool, ThreadPoolBuilder},
    std::cell::OnceCell,
};

pub(crate) struct Workers {
    threads: usize,
    /// Started at first need, since most reads are of a few entries.
    #[cfg(feature = "threads")]
    pool: OnceCell<Option<ThreadPool>>,
}

impl Workers {
    pub(crate) fn new(threads: usize) -> Self {
        Self {
            threads,
            #[cfg(feature = "threads")]
            pool: OnceCell::new(),
        }
    }

    pub(crate) fn are_several(&self) -> bool {
        cfg!(feature = "threads") && self.threads > 1
    }

    /// The results are in the order of `pieces`.
    pub(crate) fn map<P: Sync, R: Send>(
        &self,
        pieces: &[P],
        map: impl Fn(&P) -> R + Sync,
    ) -> Vec<R> {
        self.map_while(pieces, map, || ()).0
    }

    /// The same, but this thread does `meanwhile` before it joins in.
    pub(crate) fn map_while<P: Sync, R: Send, T>(
        &self,
        pieces: &[P],
        map: impl Fn(&P) -> R + Sync,
        meanwhile: impl FnOnce() -> T,
    ) -> (Vec<R>, T) {
        let mut results: Vec<Option<R>> = pieces.iter().map(|_| None).collect();
        // Not `par_iter`: this thread could not join in late, and one that waits within a file
        // would begin another, and so on without limit.
        let queue = Mutex::new(pieces.iter().zip(&mut results));
        let take = || queue.lock().ok()?.next();
        let work = || {
            while let Some((piece, result)) = take() {
                *result = Some(map(piece));
            }
        };
        let own_work = || {
            let done = meanwhile();
            work();
            done
        };
        let done = if pieces.len() > 1 {
            self.beside(work, own_work)
        } else {
            own_work()
        };
        (results.into_iter().flatten().collect(), done)
    }

    /// Each other thread does `work` while this one does `own_work`.
    #[cfg(feature = "threads")]
    fn beside<T>(&self, work: impl Fn() + Sync, own_work: impl FnOnce() -> T) -> T {
        let Some(pool) = self.pool() else {
            return own_work();
        };
        pool.in_place_scope(|scope| {
            scope.spawn_broadcast(|_, _| work());
            own_work()
        })
    }

    #[cfg(not(feature = "threads"))]
    fn beside<T>(&self, _work: impl Fn(), own_work: impl FnOnce() -> T) -> T {
        own_work()
    }

    #[cfg(feature = "threads")]
    fn pool(&self) -> Option<&ThreadPool> {
        if !self.are_several() {
            return None;
        }
        let others = self.threads - 1;
        let start = || ThreadPoolBuilder::new().num_threads(others).build().ok();
        self.pool.get_or_init(start).as_ref()
    }
}
