//! Keeps a log in PostgreSQL, where any number of processes may write it. `docs/gateways.md` is the guide.

#![forbid(unsafe_code)]

mod address;
mod connection;

use std::io;

use address::Address;
use connection::Connection;
use mcp_receipt_core::{Memo, Store, body::Recovery};
use parking_lot::Mutex;

/// One log in a database. Each append is a committed transaction, and so needs no sync.
///
/// It blocks, so in async code use it on a blocking thread. While the database is away every write
/// fails, and afterwards it connects again.
///
/// ```no_run
/// let store = mcp_receipt_postgres::PostgresStore::open("postgres://gateway@db.example.com/receipts#tools")?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct PostgresStore {
    address: Address,
    /// The lock belongs to the connection, so only [`lock`](Store::lock) may make a new one.
    connection: Mutex<Option<Connection>>,
}

impl PostgresStore {
    /// Connects, and makes the two tables if they are missing. The fragment of `url` names the log, by
    /// default `log`. The password may be in `PGPASSWORD` instead.
    pub fn open(url: &str) -> io::Result<Self> {
        let address = Address::parse(url)?;
        connection::create_tables(&address)?;
        Ok(Self::at(address))
    }

    /// The same for a reader, who needs no right but `SELECT`. It fails if there never was such a log.
    pub fn existing(url: &str) -> io::Result<Self> {
        let store = Self::at(Address::parse(url)?);
        let length = store.lock()?;
        let remembered = store.recall(Memo::Checkpoint);
        store.unlock();
        if length == 0 && remembered?.is_none() {
            let why = format!(
                "there is no log at {}; name one after the `#`",
                store.name()
            );
            return Err(io::Error::new(io::ErrorKind::NotFound, why));
        }
        Ok(store)
    }

    /// Its URL, without credentials or options.
    pub fn name(&self) -> &str {
        &self.address.name
    }

    fn at(address: Address) -> Self {
        Self {
            address,
            connection: Mutex::new(None),
        }
    }

    /// A connection that has failed is closed, and its lock goes with it.
    fn with<T>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, postgres::Error>,
    ) -> io::Result<T> {
        let mut connection = self.connection.lock();
        let lost = || io::Error::other(format!("the connection to {} was lost", self.name()));
        let done = work(connection.as_mut().ok_or_else(lost)?);
        done.map_err(|error| {
            *connection = None;
            self.address.explain(&error)
        })
    }
}

impl Store for PostgresStore {
    fn lock(&self) -> io::Result<u64> {
        if let Some(connection) = &mut *self.connection.lock() {
            match connection.lock() {
                Ok(length) => return Ok(length),
                Err(error) if connection::is_lock_timeout(&error) => {
                    return Err(self.address.explain(&error));
                }
                // The database may have been restarted while we were idle.
                Err(_) => {}
            }
        }
        *self.connection.lock() = None;
        *self.connection.lock() = Some(Connection::open(&self.address)?);
        self.with(Connection::lock)
    }

    fn unlock(&self) {
        let _closed_on_failure = self.with(Connection::unlock);
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.with(|connection| connection.read_at(offset, buffer))
    }

    fn append(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.with(|connection| connection.append(offset, bytes))
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn set_aside(&self, offset: u64, label: &str) -> io::Result<Option<Recovery>> {
        self.with(|connection| connection.set_aside(offset, label))
    }

    fn recall(&self, memo: Memo) -> io::Result<Option<Vec<u8>>> {
        self.with(|connection| connection.recall(memo))
    }

    fn remember(&self, memo: Memo, bytes: &[u8]) -> io::Result<()> {
        self.with(|connection| connection.remember(memo, bytes))
    }
}
