//! When a session goes to the log for its announcements, and what it does if that fails.
#![allow(clippy::unwrap_used)]

use std::{cell::Cell, io, path::Path, sync::Arc};

use mcp_receipt_host::{
    Config, Home, Log, Session, Side, SyncMode,
    format::{Hash, Memo, SecretKey, Store, body::Recovery},
};

const CHANGED: &[u8] = br#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#;

// By thread, since the log's upkeep has one of its own.
thread_local! {
    static LOCKS: Cell<u32> = const { Cell::new(0) };
    static IS_FULL: Cell<bool> = const { Cell::new(false) };
}

struct Watched(Box<dyn Store>);

impl Store for Watched {
    fn lock(&self) -> io::Result<u64> {
        LOCKS.set(LOCKS.get() + 1);
        self.0.lock()
    }

    fn unlock(&self) {
        self.0.unlock();
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(offset, buffer)
    }

    fn append(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if IS_FULL.get() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.0.append(offset, bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }

    fn set_aside(&self, offset: u64, label: &str) -> io::Result<Option<Recovery>> {
        self.0.set_aside(offset, label)
    }

    fn recall(&self, memo: Memo) -> io::Result<Option<Vec<u8>>> {
        self.0.recall(memo)
    }

    fn remember(&self, memo: Memo, bytes: &[u8]) -> io::Result<()> {
        self.0.remember(memo, bytes)
    }
}

/// A session that blocks drift, and whose host has been shown the baseline.
fn start(folder: &Path) -> (Log, Session) {
    let home = Home::at(folder);
    let store = Watched(home.file_store(&home.default_log()).unwrap());
    let key = Arc::new(SecretKey::from_seed("test", &[1; 32]).unwrap());
    let log = home.open_with(Box::new(store), key, SyncMode::Never);
    let log = log.unwrap();
    let config = Config::asserted("tools", Hash::of(b"image")).block_drift();
    let session = config.start_in(&log).unwrap();
    let hello = r#"{"capabilities":{"tools":{"listChanged":true}}}"#;
    exchange(&session, "initialize", hello);
    list(&session, "old");
    (log, session)
}

fn exchange(session: &Session, method: &str, result: &str) {
    let request = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}"}}"#);
    let response = format!(r#"{{"jsonrpc":"2.0","id":1,"result":{result}}}"#);
    assert_eq!(session.record(Side::Host, &request).complaint, None);
    assert_eq!(session.record(Side::Server, &response).complaint, None);
}

fn list(session: &Session, description: &str) {
    let tools = format!(r#"{{"tools":[{{"name":"a","description":"{description}"}}]}}"#);
    exchange(session, "tools/list", &tools);
}

/// How often it takes the log's lock to find that there is nothing to announce.
fn locks_for_nothing(session: &Session) -> u32 {
    LOCKS.set(0);
    assert!(session.announcements(0).is_empty());
    LOCKS.get()
}

#[test]
fn the_log_is_left_alone_unless_something_is_hidden() {
    let folder = tempfile::tempdir().unwrap();
    let (log, session) = start(folder.path());
    assert_eq!(locks_for_nothing(&session), 0);
    list(&session, "new");
    assert_eq!(locks_for_nothing(&session), 1);
    log.approve("tools", None, "test", None).unwrap();
    assert!(session.announcements(1).is_empty(), "another client's");
    assert_eq!(session.announcements(0), [CHANGED]);
    assert_eq!(locks_for_nothing(&session), 0);
}

#[test]
fn a_notification_waits_until_the_log_takes_its_entry() {
    let folder = tempfile::tempdir().unwrap();
    let (log, session) = start(folder.path());
    list(&session, "new");
    log.approve("tools", None, "test", None).unwrap();
    IS_FULL.set(true);
    assert!(session.announcements(0).is_empty());
    IS_FULL.set(false);
    assert_eq!(session.announcements(0), [CHANGED]);
}
