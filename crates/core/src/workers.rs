//! Shares work among threads. Without the `threads` feature, or if the system refuses them, the
//! caller's thread does it all.

#[cfg(feature = "threads")]
use {
    rayon::{ThreadPool, ThreadPoolBuilder, prelude::*},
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

    /// The same, while this thread does `meanwhile`.
    pub(crate) fn map_while<P: Sync, R: Send, T>(
        &self,
        pieces: &[P],
        map: impl Fn(&P) -> R + Sync,
        meanwhile: impl FnOnce() -> T,
    ) -> (Vec<R>, T) {
        #[cfg(feature = "threads")]
        if pieces.len() > 1
            && let Some(pool) = self.pool()
        {
            let mut results = Vec::new();
            let done = pool.in_place_scope(|scope| {
                scope.spawn(|_| results = map_one_at_a_time(pieces, &map));
                meanwhile()
            });
            return (results, done);
        }
        let done = meanwhile();
        (pieces.iter().map(map).collect(), done)
    }

    #[cfg(feature = "threads")]
    fn pool(&self) -> Option<&ThreadPool> {
        if !self.are_several() {
            return None;
        }
        let start = || {
            ThreadPoolBuilder::new()
                .num_threads(self.threads)
                .build()
                .ok()
        };
        self.pool.get_or_init(start).as_ref()
    }
}

/// Under `par_iter`, a thread that waits within one file would begin another, and so on without limit.
#[cfg(feature = "threads")]
fn map_one_at_a_time<P: Sync, R: Send>(pieces: &[P], map: &(impl Fn(&P) -> R + Sync)) -> Vec<R> {
    let numbered = pieces.iter().enumerate().par_bridge();
    let mut results: Vec<(usize, R)> = numbered.map(|(at, piece)| (at, map(piece))).collect();
    results.sort_unstable_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}
