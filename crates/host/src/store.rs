//! A host's own [`Store`], which a writer and its readers share.

use std::{
    io::{self, BufReader, Read},
    sync::Arc,
};

use mcp_receipt_core::{Checkpoint, Memo, Store, body::Recovery};
use parking_lot::{Condvar, Mutex};

/// Writers wait while so much is read.
const READ_BYTES: usize = 1 << 20;

/// A store's lock need not shut out the threads of its own writer. This one does.
#[derive(Clone)]
pub(crate) struct SharedStore(Arc<Shared>);

struct Shared {
    store: Box<dyn Store>,
    is_locked: Mutex<bool>,
    unlocked: Condvar,
}

impl SharedStore {
    pub(crate) fn new(store: Box<dyn Store>) -> Self {
        Self(Arc::new(Shared {
            store,
            is_locked: Mutex::new(false),
            unlocked: Condvar::new(),
        }))
    }

    /// The log as far as it reaches when it is first read. It is synced then, since it holds notes.
    pub(crate) fn bytes(&self) -> impl Read + '_ {
        let bytes = Bytes {
            store: self,
            offset: 0,
            end: None,
        };
        BufReader::with_capacity(READ_BYTES, bytes)
    }

    pub(crate) fn remembered(&self) -> io::Result<Option<Checkpoint>> {
        let memo = self.while_locked(|_| self.recall(Memo::Checkpoint))?;
        let parse = |text: Vec<u8>| String::from_utf8_lossy(&text).parse();
        memo.map(parse).transpose().map_err(io::Error::other)
    }

    /// `work` is given the log's length.
    fn while_locked<T>(&self, work: impl FnOnce(u64) -> io::Result<T>) -> io::Result<T> {
        let done = work(self.lock()?);
        self.unlock();
        done
    }

    fn let_threads_in(&self) {
        *self.0.is_locked.lock() = false;
        self.0.unlocked.notify_one();
    }
}

impl Store for SharedStore {
    fn lock(&self) -> io::Result<u64> {
        let mut is_locked = self.0.is_locked.lock();
        self.0.unlocked.wait_while(&mut is_locked, |is| *is);
        *is_locked = true;
        drop(is_locked);
        self.0.store.lock().inspect_err(|_| self.let_threads_in())
    }

    fn unlock(&self) {
        self.0.store.unlock();
        self.let_threads_in();
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.store.read_at(offset, buffer)
    }

    fn append(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.store.append(offset, bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.store.sync()
    }

    fn set_aside(&self, offset: u64, label: &str) -> io::Result<Option<Recovery>> {
        self.0.store.set_aside(offset, label)
    }

    fn recall(&self, memo: Memo) -> io::Result<Option<Vec<u8>>> {
        self.0.store.recall(memo)
    }

    fn remember(&self, memo: Memo, bytes: &[u8]) -> io::Result<()> {
        self.0.store.remember(memo, bytes)
    }
}

struct Bytes<'a> {
    store: &'a SharedStore,
    offset: u64,
    /// Without one, a reader might never catch up with busy writers.
    end: Option<u64>,
}

impl Read for Bytes<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.store.while_locked(|length| {
            if self.end.is_none() && length > 0 {
                self.store.sync()?;
            }
            let left = *self.end.get_or_insert(length) - self.offset;
            match left.min(buffer.len() as u64) as usize {
                0 => Ok(0),
                wanted => self.store.read_at(self.offset, &mut buffer[..wanted]),
            }
        })?;
        self.offset += read as u64;
        Ok(read)
    }
}
