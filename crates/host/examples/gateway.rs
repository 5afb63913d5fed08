//! A gateway that signs through a key service, keeps its log in its own store, asserts its
//! upstream's digest, and says whom each call was for.
//!
//! `cargo run -p mcp-receipt-host --example gateway`

use std::{
    error::Error,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use mcp_receipt_host::{
    Config, Forward, Home, Message, Side, SyncMode,
    format::{
        self, Hash, Memo, SecretKey, SignError, Signer, Store, Trust, VerifierKey, body::Recovery,
    },
};
use parking_lot::{Condvar, Mutex};

/// Stands for a service that holds the key, takes its time, and is sometimes down.
struct KeyService {
    key: SecretKey,
    is_down: AtomicBool,
}

impl Signer for KeyService {
    fn key(&self) -> Result<VerifierKey, SignError> {
        Ok(self.key.public().clone())
    }

    /// The log is locked meanwhile, so a real one needs a time limit.
    fn sign(&self, key: &VerifierKey, message: &[u8]) -> Result<[u8; 64], SignError> {
        thread::sleep(Duration::from_millis(5));
        if self.is_down.load(Ordering::Relaxed) {
            return Err(SignError::Failed("the key service timed out".into()));
        }
        self.key.sign(key, message)
    }
}

/// Stands for a database. This one lasts only as long as the process.
#[derive(Default)]
struct Database {
    is_locked: Mutex<bool>,
    unlocked: Condvar,
    log: Arc<Mutex<Vec<u8>>>,
    memos: Mutex<[Option<Vec<u8>>; 2]>,
}

impl Store for Database {
    fn lock(&self) -> io::Result<u64> {
        let mut is_locked = self.is_locked.lock();
        self.unlocked
            .wait_while(&mut is_locked, |is_locked| *is_locked);
        *is_locked = true;
        Ok(self.log.lock().len() as u64)
    }

    fn unlock(&self) {
        *self.is_locked.lock() = false;
        self.unlocked.notify_one();
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        io::Read::read(
            &mut self.log.lock().get(offset as usize..).unwrap_or_default(),
            buffer,
        )
    }

    fn append(&self, _offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.log.lock().extend(bytes);
        Ok(())
    }

    /// An append is a whole transaction, so nothing is left to sync.
    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    /// For the same reason there is never half an entry to move.
    fn set_aside(&self, offset: u64, _label: &str) -> io::Result<Option<Recovery>> {
        let is_whole = offset == self.log.lock().len() as u64;
        is_whole
            .then_some(None)
            .ok_or_else(|| io::Error::other("the log's end is corrupt"))
    }

    fn recall(&self, memo: Memo) -> io::Result<Option<Vec<u8>>> {
        Ok(self.memos.lock()[memo as usize].clone())
    }

    fn remember(&self, memo: Memo, bytes: &[u8]) -> io::Result<()> {
        self.memos.lock()[memo as usize] = Some(bytes.to_vec());
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let key = SecretKey::from_seed("example.com/gateway", &[7; 32])?;
    let service = Arc::new(KeyService {
        key,
        is_down: false.into(),
    });
    let (database, folder) = (Database::default(), tempfile::tempdir()?);
    let stored = Arc::clone(&database.log);
    let log =
        Home::at(folder.path()).open_with(Box::new(database), service.clone(), SyncMode::Always)?;
    let session = Config::asserted("search", Hash::of(b"the upstream's image")).start_in(&log)?;

    for (id, is_down) in [false, true, false].into_iter().enumerate() {
        service.is_down.store(is_down, Ordering::Relaxed);
        let request = format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"search"}}}}"#
        );
        let trace = format!("trace-{id}");
        let action = session.record(
            Side::Host,
            Message::from(&request).principal("tenant-7").trace(&*trace),
        );
        // No receipt, no run: while the service is down, the client gets an error instead.
        assert_eq!(
            (action.forward == Forward::Nothing, action.reply.is_some()),
            (is_down, is_down)
        );
        if action.forward == Forward::Unchanged {
            session.record(
                Side::Server,
                &format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{}}}}"#),
            );
        }
    }
    session.close("the example is over")?;

    let (trust, mut calls) = (Trust::Only(vec![service.key()?]), Vec::new());
    let report = format::verify(
        stored.lock().as_slice(),
        &trust,
        &Default::default(),
        |entry| {
            let text = |key| entry.body().get(key)?.text();
            calls.extend(
                text("trace")
                    .zip(text("principal"))
                    .map(|(trace, who)| format!("{trace} for {who}")),
            );
        },
    )?;
    println!("{:?}: {}", report.verdict(), calls.join(", "));
    assert_eq!(calls, ["trace-0 for tenant-7", "trace-2 for tenant-7"]);
    assert!(report.problem.is_none() && report.served[0].asserted);
    Ok(())
}

#[test]
fn it_runs() -> Result<(), Box<dyn Error>> {
    main()
}
