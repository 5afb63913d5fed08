//! The servers of which the home folder keeps copies.

use std::path::{Path, PathBuf};

use mcp_receipt_host::Home;
use mcp_receipt_platform::RealPath;
use mcp_receipt_releases::{Holding, Store};
use mcp_receipt_text::server_command;
use mcp_receipt_verify::words::clip;

use crate::output::Failure;

pub(crate) struct Held {
    pub(crate) holding: Holding,
    pub(crate) log: PathBuf,
}

impl Held {
    /// Its log, unless commands find that without being told.
    pub(crate) fn named_log(&self) -> Option<&Path> {
        (!self.holding.owner.is_empty()).then_some(&self.log)
    }

    /// The packages in the command of its last start.
    pub(crate) fn asked(&self) -> String {
        clip(&self.holding.order.spec.packages.join(" ")).into_owned()
    }

    pub(crate) fn note_on_other_version(&self) -> Option<String> {
        self.holding.asks_for_another().then(|| {
            let update = server_command("update", &self.holding.name, self.named_log());
            format!(
                "its config asks for {}, which waits: {update}",
                self.asked()
            )
        })
    }

    pub(crate) fn note_on_displaced(&self, home: &Home) -> Option<String> {
        let place = store(home).place(&self.holding.owner, &self.holding.name);
        let folder = place.displaced();
        folder.exists().then(|| {
            format!(
                "files that had no place in a new copy are in {}; remove that once you have looked",
                folder.display()
            )
        })
    }
}

pub(crate) fn store(home: &Home) -> Store {
    Store::within(home.folder())
}

/// Those of the log `only`, or of every log that is a file.
pub(crate) fn all(home: &Home, only: Option<&Path>) -> Result<Vec<Held>, Failure> {
    let held = |holding: Holding| {
        let log = log_of(home, &holding.owner, only)?;
        Some(Held { holding, log })
    };
    Ok(store(home)
        .holdings()?
        .into_iter()
        .filter_map(held)
        .collect())
}

pub(crate) fn named(home: &Home, log: Option<&Path>, name: &str) -> Result<Option<Held>, Failure> {
    Ok(all(home, log)?
        .into_iter()
        .find(|held| held.holding.name == name))
}

/// The names of the servers of `log` that were to be held, and are only blocked.
pub(crate) fn only_blocked(home: &Home, log: &Path) -> Result<Vec<String>, Failure> {
    let mut unheld = store(home).unheld()?;
    unheld.retain(|(owner, _)| log_of(home, owner, Some(log)).is_some());
    unheld.sort();
    Ok(unheld.into_iter().map(|(_, name)| name).collect())
}

/// An owner is a log's absolute path, or empty for the default log.
fn log_of(home: &Home, owner: &str, only: Option<&Path>) -> Option<PathBuf> {
    let log = match Path::new(owner) {
        _ if owner.is_empty() => home.default_log(),
        path if path.is_absolute() => path.to_owned(),
        _ => return None,
    };
    let real = |path: &Path| path.real_path().unwrap_or(path.to_owned());
    only.is_none_or(|only| real(only) == real(&log))
        .then_some(log)
}
