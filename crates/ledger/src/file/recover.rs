//! Makes a refused log writable again, destroying nothing.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use mcp_receipt_core::{Checkpoint, Memo, Signer, body::Recovery};

use super::{
    LogFile,
    store::{FileStore, describe},
};
use crate::{
    Error, Ledger, Recovered, Secret, SyncMode, disk,
    recovery::{Diagnosis, Loss, diagnose},
    writer::Locked,
};

impl LogFile {
    /// Verifies the whole log and does what it takes for writers to accept it again.
    pub fn recover(&self, signer: Arc<dyn Signer>, secret: Secret) -> Result<Recovered, Error> {
        if !self.real.exists() && self.recall(Memo::Checkpoint)?.is_none() {
            disk::open(&self.given)?;
        }
        let mut store = FileStore::open(self.clone())?;
        store.overrides_stop = true;
        let recovered = self.repair(&store, &*signer, &secret)?;
        Ledger::open(self.store()?, signer, secret, SyncMode::Always)?.checkpoint()?;
        Ok(recovered)
    }

    fn repair(
        &self,
        store: &FileStore,
        signer: &dyn Signer,
        secret: &Secret,
    ) -> Result<Recovered, Error> {
        let locked = Locked::take(store)?;
        let recovered = match diagnose(&locked, signer, secret)? {
            Diagnosis::Sound { unfinished } => self.mend(store, unfinished)?,
            Diagnosis::Lost(loss) => self.succeed(*loss, &locked, signer)?,
        };
        store.clear_stop()?;
        Ok(recovered)
    }

    /// Lets the same log go on. The next writer moves its last `moved` bytes aside.
    fn mend(&self, store: &FileStore, moved: u64) -> Result<Recovered, Error> {
        let rewritten = store.is_stopped()?;
        if rewritten {
            // After a failed sync the OS may show bytes that it will never write. A copy gets written.
            disk::replace(&self.real, disk::open(&self.real)?)?;
        }
        if moved == 0 && !rewritten {
            Ok(Recovered::Healthy)
        } else {
            Ok(Recovered::Mended { moved, rewritten })
        }
    }

    fn succeed(
        &self,
        loss: Loss,
        locked: &Locked<'_>,
        signer: &dyn Signer,
    ) -> Result<Recovered, Error> {
        let mut successor = loss.begin_successor(signer)?;
        let mut set_aside = None;
        if self.real.exists() {
            let side = self.unused_side_path();
            // A note in it is about to be published as `follows`.
            self.flush()?;
            successor.push(&self.recovery_entry(&side, &loss.reason)?)?;
            set_aside = Some(side);
        }
        loss.carry_over(&mut successor, locked)?;
        successor.checkpoint()?;

        if let Some(remembered) = &loss.remembered {
            self.keep_old_checkpoint(remembered, set_aside.as_deref())?;
        }
        if let Some(side) = &set_aside {
            disk::rename(&self.real, side)?;
        }
        let state = self.put_in_place(successor)?;
        Ok(Recovered::Succeeded {
            reason: loss.reason,
            set_aside,
            baselines: state.drift().servers().len(),
        })
    }

    fn flush(&self) -> io::Result<()> {
        disk::step("flush", &self.real, || {
            File::options().write(true).open(&self.real)?.sync_all()
        })
    }

    /// The entry that says that this log went to `side`, and why.
    fn recovery_entry(&self, side: &Path, reason: &str) -> io::Result<Recovery> {
        let file = side.file_name().unwrap_or_default().to_string_lossy();
        Ok(Recovery {
            file: file.into_owned(),
            reason: Some(reason.to_owned()),
            ..describe(&self.real)?
        })
    }

    /// The old log keeps its checkpoint: a cut in it still shows, and it stays trusted wherever it went.
    fn keep_old_checkpoint(
        &self,
        remembered: &Checkpoint,
        set_aside: Option<&Path>,
    ) -> io::Result<()> {
        let name = set_aside.unwrap_or(Path::new(remembered.origin()));
        disk::replace(
            &self.memo_path(name, Memo::Checkpoint),
            remembered.to_string().as_bytes(),
        )
    }

    fn unused_side_path(&self) -> PathBuf {
        let mut candidates =
            (1u64..).map(|number| disk::beside(&self.real, &format!(".aside-{number}")));
        candidates
            .find(|path| path.symlink_metadata().is_err())
            .unwrap_or_default()
    }
}
