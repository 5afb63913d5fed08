//! A host with a signer and a store of its own: receipts, refusals by their cause, proofs, bundles and recovery.

#![allow(clippy::unwrap_used)]

use std::{
    collections::BTreeMap,
    fs, io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use mcp_receipt_host::{
    Action, Archive, Choice, Config, Home, Log, Message, Receipt, Recovered, Refused, Session,
    Side, Source, SyncMode, Verdict, VerifyOptions,
    format::{
        Hash, Memo, Period, SecretKey, SignError, Signer, Store, VerifierKey, body::Recovery,
    },
    grant::Term,
};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tempfile::TempDir;

const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";

/// Stands for a service that holds the key, and is sometimes down.
struct KeyService {
    key: SecretKey,
    is_down: AtomicBool,
}

impl Signer for KeyService {
    fn key(&self) -> Result<VerifierKey, SignError> {
        Ok(self.key.public().clone())
    }

    fn sign(&self, key: &VerifierKey, message: &[u8]) -> Result<[u8; 64], SignError> {
        if self.is_down.load(Ordering::Relaxed) {
            return Err(SignError::Failed("the key service timed out".into()));
        }
        self.key.sign(key, message)
    }
}

/// It holds its users to the trait's rules, and its lock shuts no thread out.
#[derive(Clone, Default)]
struct Memory(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    is_locked: bool,
    log: Vec<u8>,
    sides: BTreeMap<String, Vec<u8>>,
    memos: [Option<Vec<u8>>; 2],
    refuses_a_new_log: bool,
}

impl Memory {
    fn locked(&self) -> MutexGuard<'_, Contents> {
        let contents = self.0.lock();
        assert!(contents.is_locked);
        contents
    }
}

impl Store for Memory {
    fn lock(&self) -> io::Result<u64> {
        let mut contents = self.0.lock();
        assert!(!std::mem::replace(&mut contents.is_locked, true));
        Ok(contents.log.len() as u64)
    }

    fn unlock(&self) {
        self.locked().is_locked = false;
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        io::Read::read(&mut &self.locked().log[offset as usize..], buffer)
    }

    fn append(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut contents = self.locked();
        assert_eq!(offset, contents.log.len() as u64);
        if offset == 0 && std::mem::take(&mut contents.refuses_a_new_log) {
            return Err(io::Error::other("the store went away"));
        }
        contents.log.extend(bytes);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn set_aside(&self, offset: u64, label: &str) -> io::Result<Option<Recovery>> {
        let mut contents = self.locked();
        let moved = contents.log.split_off(offset as usize);
        let side = contents.sides.entry(label.to_owned()).or_default();
        side.extend(moved);
        Ok((!side.is_empty()).then(|| Recovery {
            file: label.to_owned(),
            length: side.len() as u64,
            digest: Hash::of(side),
            reason: None,
        }))
    }

    fn recall(&self, memo: Memo) -> io::Result<Option<Vec<u8>>> {
        Ok(self.locked().memos[memo as usize].clone())
    }

    fn remember(&self, memo: Memo, bytes: &[u8]) -> io::Result<()> {
        self.locked().memos[memo as usize] = Some(bytes.to_vec());
        Ok(())
    }
}

struct Host {
    folder: TempDir,
    home: Home,
    store: Memory,
    service: Arc<KeyService>,
}

impl Host {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let service = KeyService {
            key: SecretKey::from_seed("example.com/gateway", &[7; 32]).unwrap(),
            is_down: false.into(),
        };
        Self {
            home: Home::at(folder.path()),
            folder,
            store: Memory::default(),
            service: Arc::new(service),
        }
    }

    fn store(&self) -> Box<dyn Store> {
        Box::new(self.store.clone())
    }

    fn open(&self) -> Log {
        let signer = self.service.clone();
        self.home
            .open_with(self.store(), signer, SyncMode::Always)
            .unwrap()
    }

    fn verdict(&self, log: impl Into<Source>) -> Verdict {
        let mut options = VerifyOptions::default();
        options.signers = vec![self.service.key().unwrap()];
        self.home.verify(log, &options, |_| {}).unwrap().verdict()
    }

    fn verdict_on(&self, bytes: impl AsRef<[u8]>) -> Verdict {
        let file = self.folder.path().join("handed-over");
        fs::write(&file, bytes).unwrap();
        self.verdict(file)
    }

    fn entry(&self, log: &Log, receipt: &Receipt) -> Value {
        let mut found = Value::Null;
        let evidence = self
            .home
            .examine(log.source(), &Default::default())
            .unwrap();
        let look = |exhibit: &mcp_receipt_host::Exhibit<'_>| {
            if exhibit.entry.seq() == receipt.seq {
                found = json!(exhibit.row);
            }
            Ok::<(), mcp_receipt_host::Error>(())
        };
        evidence.walk(look).unwrap();
        found
    }
}

fn remote(path: &str) -> Config {
    Config::endpoint("search", format!("https://example.com/{path}"))
}

fn request(id: u64, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})
}

fn call(session: &Session, id: u64, tool: &str) -> Action {
    session.record(Side::Host, &request(id, json!({"name": tool})).to_string())
}

#[test]
fn an_action_names_its_receipt_and_the_cause_of_a_refusal() {
    let host = Host::new();
    let log = host.open();
    let grant = host.home.issue(&[Term::Tool("search".into())]).unwrap();
    let session = remote("a").token(grant.expose()).start_in(&log).unwrap();
    let blocked = remote("b").block_drift().start_in(&log).unwrap();
    let facts = |action: Action| {
        let kind = |receipt| host.entry(&log, receipt)["kind"].clone();
        (
            action.refused,
            Value::from_iter(action.receipts.iter().map(kind)),
        )
    };
    let refusal = |cause| (Some(cause), json!(["refusal"]));

    assert_eq!(facts(call(&session, 1, "search")), (None, json!(["call"])));
    let answer = session.record(Side::Server, r#"{"jsonrpc":"2.0","id":1,"result":{}}"#);
    assert_eq!(facts(answer), (None, json!(["result"])));
    assert_eq!(facts(call(&session, 2, "shell")), refusal(Refused::Denied));
    assert_eq!(
        facts(call(&blocked, 2, "search")),
        refusal(Refused::Unapproved)
    );
    assert_eq!(
        facts(session.record(Side::Host, "{")),
        refusal(Refused::Invalid)
    );
    let batch =
        json!([(3, "shell"), (4, "search")].map(|(id, name)| request(id, json!({"name": name}))));
    assert_eq!(
        facts(session.record(Side::Host, &batch.to_string())),
        (Some(Refused::Denied), json!(["refusal", "call"]))
    );

    host.service.is_down.store(true, Ordering::Relaxed);
    for tool in ["search", "shell"] {
        assert_eq!(
            facts(call(&session, 5, tool)),
            (Some(Refused::Unrecorded), json!([]))
        );
    }
    host.service.is_down.store(false, Ordering::Relaxed);
    assert_eq!(facts(call(&session, 5, "search")), (None, json!(["call"])));
}

#[test]
fn a_traceparent_goes_into_the_receipt_and_no_other_text_does() {
    let host = Host::new();
    let log = host.open();
    let session = remote("a").start_in(&log).unwrap();
    let mut ids = 1..;
    let mut trace = |sent: &str, label: Option<&str>| {
        let params = json!({"name": "a", "_meta": {"traceparent": sent}});
        let text = request(ids.next().unwrap(), params).to_string();
        let action = session.record(Side::Host, Message::from(&text).trace(label));
        host.entry(&log, &action.receipts[0])["body"]["trace"].clone()
    };
    assert_eq!(trace(TRACEPARENT, None), TRACEPARENT);
    assert_eq!(trace(TRACEPARENT, Some("the host's own")), "the host's own");
    for other in [
        "",
        "a secret",
        &TRACEPARENT.to_uppercase(),
        &format!("{TRACEPARENT}-00"),
    ] {
        assert_eq!(trace(other, None), Value::Null);
    }
}

#[test]
fn an_endpoint_that_may_hold_a_secret_is_refused_and_not_quoted() {
    let log = Host::new().open();
    for url in [
        "https://me:hush@a.example/",
        "https://a.example/?hush",
        "hush",
        "https:///hush",
    ] {
        let error = Config::endpoint("a", url)
            .start_in(&log)
            .err()
            .unwrap()
            .to_string();
        assert!(
            error.contains("leave out") && !error.contains("hush"),
            "{error}"
        );
    }
}

#[test]
fn a_log_in_any_store_gives_proofs_bundles_and_copies_while_it_is_written() {
    let host = Host::new();
    let log = host.open();
    let session = remote("a").start_in(&log).unwrap();
    let receipt = call(&session, 0, "search").receipts.remove(0);
    std::thread::scope(|scope| {
        scope.spawn(|| (1..300).for_each(|id| assert_eq!(call(&session, id, "a").refused, None)));
        let proof = log.prove(&receipt).unwrap();
        assert_eq!(
            (proof.index, host.verdict_on(proof.to_string())),
            (receipt.seq, Verdict::Intact)
        );
        let mut bundle = Vec::new();
        log.bundle(Choice::Period(Period::default()), false, &mut bundle)
            .unwrap();
        assert_eq!(host.verdict_on(bundle), Verdict::Intact);
        let copies = Archive::folder(&host.folder.path().join("copies"));
        host.home.push_from(&log.source(), &copies).unwrap();
        assert_eq!(host.verdict(&copies.logs().unwrap()[0]), Verdict::Intact);
    });
    assert!(
        log.prove(&Receipt::new("another/log", receipt.seq))
            .is_err()
    );
}

#[test]
fn a_receipt_can_be_proved_after_its_log_was_archived() {
    let host = Host::new();
    let path = host.home.default_log();
    let log = host.home.open(&path, SyncMode::Always).unwrap();
    let session = remote("a").start_in(&log).unwrap();
    let early = call(&session, 1, "early").receipts.remove(0);
    host.home.archive(&path).unwrap();
    let late = call(&session, 2, "late").receipts.remove(0);
    for (receipt, tool) in [(early, "early"), (late, "late")] {
        let entry = log.prove(&receipt).unwrap().entry;
        assert!(String::from_utf8_lossy(&entry).contains(tool));
    }
}

#[test]
fn recovery_in_any_store_keeps_the_old_bytes_and_the_standings_even_if_it_breaks_off() {
    let spoilers: [fn(&mut Contents); 3] = [
        // No signature ends so. A bad one that ends in a zero would be an unfinished write.
        |contents| *contents.log.last_mut().unwrap() = 0xff,
        |contents| contents.log.truncate(contents.log.len() / 2),
        |contents| (contents.log[300], contents.refuses_a_new_log) = (!contents.log[300], true),
    ];
    for spoil in spoilers {
        let host = Host::new();
        drop(remote("a").start_in(&host.open()).unwrap());
        let recover = || host.home.recover_with(host.store(), host.service.clone());
        assert_eq!(recover().unwrap(), Recovered::Healthy);

        spoil(&mut host.store.0.lock());
        let spoiled = host.store.0.lock().log.clone();
        assert_eq!(
            host.verdict(Source::in_store("store", host.store())),
            Verdict::Damaged
        );
        let recovered = recover().or_else(|_| recover()).unwrap();
        assert!(
            matches!(recovered, Recovered::Succeeded { baselines: 1, .. }),
            "{recovered:?}"
        );
        assert!(
            host.store
                .0
                .lock()
                .sides
                .values()
                .any(|side| *side == spoiled)
        );

        let log = host.open();
        assert_eq!(host.verdict(log.source()), Verdict::Intact);
        assert!(
            remote("b")
                .block_drift()
                .start_in(&log)
                .unwrap()
                .obstacle()
                .is_some()
        );
    }
}
