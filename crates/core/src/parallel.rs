//! Shares work among threads.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

/// Maps `pieces` in order. This thread joins in after `meanwhile`, and does all if no other starts.
pub(crate) fn share<P: Sync, R: Send + Sync, T>(
    pieces: &[P],
    threads: usize,
    map: impl Fn(&P) -> R + Sync,
    meanwhile: impl FnOnce() -> T,
) -> (Vec<R>, T) {
    let (results, next) = (
        Vec::from_iter(pieces.iter().map(|_| OnceLock::new())),
        AtomicUsize::new(0),
    );
    let work = || {
        let mut at = next.fetch_add(1, Ordering::Relaxed);
        while let Some(piece) = pieces.get(at) {
            results[at].get_or_init(|| map(piece));
            at = next.fetch_add(1, Ordering::Relaxed);
        }
    };
    let done = thread::scope(|scope| {
        for _ in 1..threads.min(pieces.len()) {
            drop(thread::Builder::new().spawn_scoped(scope, work));
        }
        let done = meanwhile();
        work();
        done
    });
    (
        results
            .into_iter()
            .filter_map(OnceLock::into_inner)
            .collect(),
        done,
    )
}
