use std::io;

use crate::body::Recovery;

/// Where a log's bytes live. Implement it to keep a log in a database.
///
/// A writer calls everything but [`sync`](Self::sync) between `lock` and `unlock`, from one
/// thread at a time. `sync` may run beside the others.
pub trait Store: Send + Sync {
    /// Shuts out every other writer of this log, and returns its length in bytes: 0 if there
    /// is no log yet. Fails, without keeping the lock, if the log was replaced or is stopped.
    fn lock(&self) -> io::Result<u64>;

    /// Lets other writers in.
    fn unlock(&self);

    /// Reads from `offset`, as [`io::Read::read`] does.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;

    /// Adds `bytes` at `offset`, which is the log's length. At offset 0 this creates the log,
    /// which must appear whole or not at all.
    fn append(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Makes all that was appended durable. A failure must stop every writer of the log,
    /// since a second try may report success for bytes that are gone.
    fn sync(&self) -> io::Result<()>;

    /// Moves the bytes from `offset` on, if any, durably to the end of the side file `label`.
    /// Describes that file, or returns `None` if there is none.
    fn set_aside(&self, offset: u64, label: &str) -> io::Result<Option<Recovery>>;

    /// What [`remember`](Self::remember) last stored.
    fn recall(&self, memo: Memo) -> io::Result<Option<Vec<u8>>>;

    /// Replaces a memo, atomically, in a place that doesn't share the log's fate.
    fn remember(&self, memo: Memo, bytes: &[u8]) -> io::Result<()>;
}

/// What a writer keeps apart from the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memo {
    /// The latest synced checkpoint, against which a cut or a swap shows.
    Checkpoint,
    /// An authenticated summary, which spares the next writer from reading the whole log.
    Summary,
}
