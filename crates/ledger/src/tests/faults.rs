//! Makes the n-th file operation under a folder fail.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Failure {
    /// The operation isn't done.
    Refused,
    /// It is done, yet reports an error.
    Persisted,
    /// An append is done but for its last bytes. That and all later operations fail, as if killed.
    Killed,
}

#[derive(Default)]
pub(crate) struct Plan {
    /// Which operation fails, counting only those with this verb, if there is one.
    pub(crate) strike: Option<(usize, Option<&'static str>, Failure)>,
    pub(crate) operations: Vec<(&'static str, PathBuf)>,
    pub(crate) struck: bool,
    /// The log's length when its last successful sync began.
    pub(crate) durable: u64,
}

static PLANS: Mutex<Vec<(PathBuf, Arc<Mutex<Plan>>)>> = Mutex::new(Vec::new());

pub(crate) fn watch(folder: &Path) -> Arc<Mutex<Plan>> {
    let plan = Arc::new(Mutex::new(Plan::default()));
    PLANS.lock().push((folder.to_owned(), Arc::clone(&plan)));
    plan
}

pub(crate) fn intercept<T>(
    verb: &'static str,
    path: &Path,
    run: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    let plan = PLANS
        .lock()
        .iter()
        .rfind(|(folder, _)| path.starts_with(folder))
        .map(|(_, plan)| Arc::clone(plan));
    let Some(plan) = plan else { return run() };
    let length = || fs::metadata(path).map_or(0, |metadata| metadata.len());
    let failure = plan.lock().decide(verb, path);
    match failure {
        None => {
            let before = length();
            return run().inspect(|_| {
                if verb == "sync" {
                    plan.lock().durable = before;
                }
            });
        }
        Some((Failure::Persisted, _)) => drop(run()),
        Some((Failure::Killed, true)) if verb == "append to" => {
            run()?;
            fs::File::options()
                .write(true)
                .open(path)?
                .set_len(length() - 20)?;
        }
        Some(_) => {}
    }
    Err(io::Error::other("injected"))
}

impl Plan {
    /// The failure, and whether this is the operation that was aimed at.
    fn decide(&mut self, verb: &'static str, path: &Path) -> Option<(Failure, bool)> {
        self.operations.push((verb, path.to_owned()));
        let (skip, only, failure) = self.strike.as_mut()?;
        if self.struck {
            return (*failure == Failure::Killed).then_some((*failure, false));
        }
        if only.is_none_or(|only| only == verb) {
            self.struck = *skip == 0;
            *skip = skip.saturating_sub(1);
        }
        self.struck.then_some((*failure, true))
    }
}
