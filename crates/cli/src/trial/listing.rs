//! Lists what a staged release advertises, by starting it with no network, secrets or writes.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::OsString,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use mcp_receipt_core::{
    Hash, Value,
    body::{Act, Body, Definition, Observation, Surface},
};
use mcp_receipt_host::{Error, Home, Sandbox, SessionOptions, SyncMode, grant::Reach};
use mcp_receipt_identity::{Registry, package_command};
use mcp_receipt_releases::{Copy, Listing, Order};
use mcp_receipt_sandbox::Decoy;
use mcp_receipt_verify::words::clip;

use super::{
    client::{Manner, Visit},
    visit::{attempts_of_last_session, visit},
};
use crate::output::Failure;

/// A server that doesn't speak the modern revision may never answer in it.
const LEAST_TIMEOUT: Duration = Duration::from_secs(5);

/// What a release showed, and what it tried meanwhile.
pub(crate) struct Started {
    pub(crate) listing: Listing,
    pub(crate) attempts: Vec<Observation>,
}

/// What one kind of host was shown.
struct Shown {
    visit: Visit,
    definitions: BTreeSet<(String, String)>,
    attempts: Vec<Observation>,
}

impl Started {
    pub(crate) fn not(why: impl ToString) -> Self {
        Self {
            listing: Listing::Failed(why.to_string()),
            attempts: Vec::new(),
        }
    }
}

/// Starts `copy` once for each kind of host. A failure is part of the answer.
pub(crate) fn of(copy: &Copy, order: &Order, timeout: Duration) -> Started {
    if copy.is_source() {
        return Started::not("it must be built first");
    }
    let start = Instant::now();
    let first = match show(copy, order, Manner::Plain, timeout) {
        Ok(shown) => shown,
        Err(failure) => return Started::not(failure),
    };
    let mut attempts = first.attempts;
    if let Some(why) = reason_for_failure(&first.visit) {
        return Started {
            listing: Listing::Failed(why),
            attempts,
        };
    }

    let timeout = timeout.min(LEAST_TIMEOUT + 3 * start.elapsed());
    let others = thread::scope(|scope| {
        [Manner::Capable, Manner::Modern]
            .map(|manner| scope.spawn(move || show(copy, order, manner, timeout).ok()))
            .map(|visiting| visiting.join().ok().flatten())
    });
    let mut definitions = first.definitions;
    for shown in others.into_iter().flatten() {
        definitions.extend(shown.definitions);
        attempts.extend(shown.attempts);
    }
    Started {
        listing: Listing::Shown(definitions),
        attempts,
    }
}

/// The session has a home of its own, which is thrown away: the user's log must not show the release as run.
fn show(copy: &Copy, order: &Order, manner: Manner, timeout: Duration) -> Result<Shown, Failure> {
    let launcher = match copy.spec().registry {
        Registry::Npm => "npx",
        Registry::Python => "uvx",
        Registry::Image => {
            return Err(Failure::Usage(
                "an image is not started for a review".to_owned(),
            ));
        }
    };
    let words = [launcher, "server"]
        .into_iter()
        .chain(order.arguments.iter().map(String::as_str));
    let command = package_command(&Vec::from_iter(words.map(OsString::from)), &order.options())
        .ok_or_else(|| Failure::Usage("its arguments can't be passed on".to_owned()))?;
    let identity = copy.identify_for(&command, &order.options())?;

    let canaries = Vec::from_iter(order.secrets.iter().map(|name| (name.clone(), None)));
    let decoy = Arc::new(Decoy::new(&canaries).map_err(Error::from)?);
    let mut options = SessionOptions::default();
    options.sandbox = Some(Sandbox::Audit(Arc::clone(&decoy), Reach::default()));
    let folder = tempfile::tempdir()?;
    let home = Home::at(folder.path());
    let log = home.default_log();
    let session = home
        .open(&log, SyncMode::Never)?
        .session(identity, options)?;
    let visit = visit(session, manner, Vec::new(), timeout)?;
    decoy.discard();

    let attempts = attempts_of_last_session(&home, &log)?.list.into_iter();
    let attempts = attempts.map(|attempt| attempt.seen);
    Ok(Shown {
        visit,
        definitions: definitions(&home)?,
        attempts: attempts
            .filter(|seen| seen.secret || seen.act != Act::Variable)
            .collect(),
    })
}

/// Each item in the log of `home`, with its text as the recorder wrote it.
fn definitions(home: &Home) -> Result<BTreeSet<(String, String)>, Failure> {
    let mut texts: HashMap<Hash, String> = HashMap::new();
    let mut definitions = BTreeSet::new();
    home.examine(home.default_log(), &Default::default())?
        .walk(|exhibit| {
            let row = &exhibit.row;
            if row.kind == Definition::KIND
                && let Some(json) = row.body.get("json").and_then(Value::text)
            {
                texts.insert(Definition::digest_of_json(json.as_bytes()), json.to_owned());
            } else if row.kind == Surface::KIND
                && let Some(page) = row.body.decode::<Surface>()
            {
                let known = page.items.into_iter();
                definitions.extend(
                    known.filter_map(|(item, digest)| Some((item, texts.get(&digest)?.clone()))),
                );
            }
            Ok::<(), Failure>(())
        })?;
    Ok(definitions)
}

fn reason_for_failure(visit: &Visit) -> Option<String> {
    let mut why = visit.problem.clone().or(visit.unlisted.clone())?;
    let lines = || {
        visit
            .errors
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
    };
    let said = lines()
        .rfind(|line| line.contains("Error"))
        .or(lines().next_back());
    if let Some(said) = said {
        why += &format!("; it said: {}", clip(said));
    }
    Some(why)
}
