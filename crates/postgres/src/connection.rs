//! The SQL. Each append is a row, whose key is the offset at which it starts. So even two writers who
//! both took the lock for theirs could not fork the log.

use std::{io, ops::Range};

use mcp_receipt_core::{Hash, Memo, body::Recovery};
use postgres::{Client, Error, Statement, error::SqlState};
use sha2::{Digest, Sha256};

use crate::address::Address;

const WINDOW_BYTES: u64 = 1 << 20;
/// No entry starts with it, so a missing row reads as damage, and not as the log's end.
const MISSING: u8 = 0xff;

/// The lock keeps replicas that start together from making them at once.
const CREATE_TABLES: &str = "
    SELECT pg_advisory_xact_lock(hashtextextended('mcp-receipt', 0));
    CREATE TABLE IF NOT EXISTS mcp_receipt_entries (
        log text, start bigint CHECK (start >= 0), bytes bytea NOT NULL, PRIMARY KEY (log, start));
    CREATE TABLE IF NOT EXISTS mcp_receipt_memos (
        log text, name text, bytes bytea NOT NULL, PRIMARY KEY (log, name))";

/// A commit must be durable, and a replica whose machine has vanished must lose the lock.
const SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SET default_transaction_isolation = 'read committed';
    SET lock_timeout = '8s';
    SET tcp_user_timeout = '10s';
    SET tcp_keepalives_idle = 5;
    SET tcp_keepalives_interval = 1;
    SET tcp_keepalives_count = 5";

const LOCK: &str = "SELECT pg_advisory_lock(hashtextextended('mcp-receipt/' || $1, 0))";
const UNLOCK: &str = "SELECT pg_advisory_unlock_all()";
const HEAD: &str = "SELECT
    (SELECT start + length(bytes) FROM mcp_receipt_entries WHERE log = $1 ORDER BY start DESC LIMIT 1),
    (SELECT bytes FROM mcp_receipt_memos WHERE log = $1 AND name = 'checkpoint')";
const READ: &str = "SELECT start, bytes FROM mcp_receipt_entries WHERE log = $1 AND start < $3 AND start >= coalesce(
    (SELECT start FROM mcp_receipt_entries WHERE log = $1 AND start <= $2 ORDER BY start DESC LIMIT 1), 0)
    ORDER BY start";
const APPEND: &str = "INSERT INTO mcp_receipt_entries VALUES ($1, $2, $3)";
const RECALL: &str = "SELECT bytes FROM mcp_receipt_memos WHERE log = $1 AND name = $2";
const REMEMBER: &str = "INSERT INTO mcp_receipt_memos VALUES ($1, $2, $3)
    ON CONFLICT (log, name) DO UPDATE SET bytes = excluded.bytes";
/// From the log `$1` at `$2`, to the log `$3` at `$4`. A row that reaches over the cut is split.
const MOVE: &str = "WITH copied AS (
        INSERT INTO mcp_receipt_entries
        SELECT $3, greatest(start - $2, 0) + $4, substr(bytes, greatest($2 - start, 0)::int + 1)
        FROM mcp_receipt_entries WHERE log = $1 AND start + length(bytes) > $2
    ), split AS (
        UPDATE mcp_receipt_entries SET bytes = substr(bytes, 1, ($2 - start)::int)
        WHERE log = $1 AND start < $2 AND start + length(bytes) > $2
    ) DELETE FROM mcp_receipt_entries WHERE log = $1 AND start >= $2";

pub(crate) struct Connection {
    client: Client,
    log: String,
    statements: Statements,
    /// What was read under the lock, which spares each append several round trips.
    seen: Seen,
}

/// Those that every append needs.
struct Statements {
    lock: Statement,
    head: Statement,
    read: Statement,
    append: Statement,
}

#[derive(Default)]
struct Seen {
    length: u64,
    checkpoint: Option<Vec<u8>>,
    window_start: u64,
    window: Vec<u8>,
}

/// A role that may not make tables can still use those that are there.
pub(crate) fn create_tables(address: &Address) -> io::Result<()> {
    let create = || {
        let mut client = address.connect()?;
        match client.prepare(HEAD) {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => {
                client.batch_execute(CREATE_TABLES)
            }
            other => other.map(drop),
        }
    };
    create().map_err(|error| address.explain(&error))
}

pub(crate) fn is_lock_timeout(error: &Error) -> bool {
    error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE)
}

impl Connection {
    pub(crate) fn open(address: &Address) -> io::Result<Self> {
        let open = || {
            let mut client = address.connect()?;
            client.batch_execute(SETTINGS)?;
            let statements = Statements {
                lock: client.prepare(LOCK)?,
                head: client.prepare(HEAD)?,
                read: client.prepare(READ)?,
                append: client.prepare(APPEND)?,
            };
            Ok(Self {
                client,
                log: address.log.clone(),
                statements,
                seen: Seen::default(),
            })
        };
        open().map_err(|error| address.explain(&error))
    }

    /// Returns the log's length.
    pub(crate) fn lock(&mut self) -> Result<u64, Error> {
        self.client.execute(&self.statements.lock, &[&self.log])?;
        // A statement of its own, since each sees only what was committed when it began.
        self.seen = self.head_of(&self.log.clone())?;
        Ok(self.seen.length)
    }

    pub(crate) fn unlock(&mut self) -> Result<(), Error> {
        self.client.batch_execute(UNLOCK)
    }

    pub(crate) fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<usize, Error> {
        if offset >= self.seen.length {
            return Ok(0);
        }
        let start = self.seen.window_start;
        if !(start..start + self.seen.window.len() as u64).contains(&offset) {
            let range = offset..self.seen.length.min(offset + WINDOW_BYTES);
            self.seen.window = self.read(&self.log.clone(), range)?;
            self.seen.window_start = offset;
        }
        let bytes = &self.seen.window[(offset - self.seen.window_start) as usize..];
        let count = bytes.len().min(buffer.len());
        buffer[..count].copy_from_slice(&bytes[..count]);
        Ok(count)
    }

    pub(crate) fn append(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        let start = offset.cast_signed();
        self.client
            .execute(&self.statements.append, &[&self.log, &start, &bytes])?;
        self.seen.length = offset + bytes.len() as u64;
        Ok(())
    }

    /// A side file is another log in the same table, so it can be verified like any.
    pub(crate) fn set_aside(
        &mut self,
        offset: u64,
        label: &str,
    ) -> Result<Option<Recovery>, Error> {
        let side = format!("{}.{label}", self.log);
        let mut length = self.head_of(&side)?.length;
        if self.seen.length > offset {
            let [from, to] = [offset, length].map(u64::cast_signed);
            self.client.execute(MOVE, &[&self.log, &from, &side, &to])?;
            length += self.seen.length - offset;
            self.seen = self.head_of(&self.log.clone())?;
        }
        let mut digest = Sha256::new();
        for start in (0..length).step_by(WINDOW_BYTES as usize) {
            digest.update(self.read(&side, start..length.min(start + WINDOW_BYTES))?);
        }
        Ok((length > 0).then(|| Recovery {
            file: side,
            length,
            digest: Hash(digest.finalize().into()),
            reason: None,
        }))
    }

    pub(crate) fn recall(&mut self, memo: Memo) -> Result<Option<Vec<u8>>, Error> {
        if memo == Memo::Checkpoint {
            return Ok(self.seen.checkpoint.clone());
        }
        let row = self
            .client
            .query_opt(RECALL, &[&self.log, &name_of(memo)])?;
        row.map(|row| row.try_get(0)).transpose()
    }

    pub(crate) fn remember(&mut self, memo: Memo, bytes: &[u8]) -> Result<(), Error> {
        self.client
            .execute(REMEMBER, &[&self.log, &name_of(memo), &bytes])?;
        if memo == Memo::Checkpoint {
            self.seen.checkpoint = Some(bytes.to_vec());
        }
        Ok(())
    }

    fn head_of(&mut self, log: &str) -> Result<Seen, Error> {
        let row = self.client.query_one(&self.statements.head, &[&log])?;
        let length: Option<i64> = row.try_get(0)?;
        Ok(Seen {
            length: length.map_or(0, i64::unsigned_abs),
            checkpoint: row.try_get(1)?,
            ..Seen::default()
        })
    }

    fn read(&mut self, log: &str, range: Range<u64>) -> Result<Vec<u8>, Error> {
        let [from, to] = [range.start, range.end].map(u64::cast_signed);
        let mut window = vec![MISSING; (range.end - range.start) as usize];
        for row in self
            .client
            .query(&self.statements.read, &[&log, &from, &to])?
        {
            let start = row.try_get::<_, i64>(0)?.unsigned_abs();
            let bytes: &[u8] = row.try_get(1)?;
            let wanted = bytes
                .iter()
                .skip(range.start.saturating_sub(start) as usize);
            let places = window
                .iter_mut()
                .skip(start.saturating_sub(range.start) as usize);
            for (place, byte) in places.zip(wanted) {
                *place = *byte;
            }
        }
        Ok(window)
    }
}

fn name_of(memo: Memo) -> &'static str {
    match memo {
        Memo::Checkpoint => "checkpoint",
        Memo::Summary => "summary",
    }
}
