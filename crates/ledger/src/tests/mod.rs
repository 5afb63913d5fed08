mod archives;
mod durability;
pub(crate) mod faults;
mod keys;
mod recovery;
mod sharing;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use mcp_receipt_core::{
    Hash, Report, Status, Trust, VerifiedEntry,
    body::{Notice, Session},
    verify,
};
use mcp_receipt_platform::RealPath;
use parking_lot::Mutex;

use crate::{Error, KeyRing, Ledger, LogFile, Recovered, Secret, SyncMode, writer::read_options};

/// A home folder and a log, with their file operations watched.
struct Bench {
    folder: tempfile::TempDir,
    plan: Arc<Mutex<faults::Plan>>,
}

impl Bench {
    fn new() -> Self {
        let folder = tempfile::tempdir_in(std::env::temp_dir().real_path().unwrap()).unwrap();
        Self {
            plan: faults::watch(folder.path()),
            folder,
        }
    }

    fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    fn log(&self) -> PathBuf {
        self.folder.path().join("log.cbor")
    }

    fn file(&self) -> Result<LogFile, Error> {
        LogFile::locate(&self.log(), &self.home().join("logs"))
    }

    fn open_in(&self, mode: SyncMode) -> Result<Ledger, Error> {
        Ledger::open(
            self.file()?.store()?,
            Arc::new(KeyRing::at(&self.home())),
            Secret::at(&self.home())?,
            mode,
        )
    }

    fn open(&self) -> Result<Ledger, Error> {
        self.open_in(SyncMode::Always)
    }

    fn recover(&self) -> Result<Recovered, Error> {
        self.file()?.recover(
            Arc::new(KeyRing::at(&self.home())),
            Secret::at(&self.home())?,
        )
    }

    fn verify_with(&self, visit: impl FnMut(&VerifiedEntry<'_>)) -> Report {
        let snapshot = self.file().unwrap().snapshot().unwrap();
        let trust = Trust::Only(vec![KeyRing::at(&self.home()).current().unwrap()]);
        verify(
            snapshot.read_from(0).unwrap(),
            &trust,
            &read_options(snapshot.remembered()),
            visit,
        )
        .unwrap()
    }

    #[track_caller]
    fn intact(&self) -> Report {
        let report = self.verify_with(|_| {});
        assert_eq!(report.status, Status::Intact, "{:?}", report.problem);
        report
    }

    /// The labels of all notices, in order.
    fn labels(&self) -> Vec<String> {
        let mut labels = Vec::new();
        self.verify_with(|entry| {
            labels.extend(
                entry
                    .body()
                    .get("method")
                    .and_then(|v| v.text())
                    .map(String::from),
            )
        });
        labels
    }

    fn edit(&self, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.log()).unwrap();
        change(&mut bytes);
        fs::write(self.log(), bytes).unwrap();
    }

    /// The files in `folder` whose names contain `part`.
    fn files(folder: &Path, part: &str) -> Vec<PathBuf> {
        let paths = fs::read_dir(folder)
            .unwrap()
            .map(|entry| entry.unwrap().path());
        paths
            .filter(|path| path.file_name().unwrap().to_str().unwrap().contains(part))
            .collect()
    }
}

fn add(ledger: &Ledger, label: &str) -> Result<u64, Error> {
    ledger.write(|page| {
        page.push(&Notice {
            method: Some(label.into()),
            ..Notice::default()
        })
    })
}

fn start(ledger: &Ledger, code: &str) -> Result<u64, Error> {
    let session = Session {
        name: "files".into(),
        server: Hash::of(code.as_bytes()),
        ..Session::default()
    };
    ledger.write(|page| page.push(&session))
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Error>, why: &str) {
    match result {
        Err(Error::NeedsRecovery(reason)) => assert!(reason.contains(why), "{reason}"),
        other => panic!("expected a refusal, got {:?}", other.err()),
    }
}
