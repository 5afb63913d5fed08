//! Records the start of a session, and settles what it enforces.

use std::{collections::HashSet, sync::Arc};

use mcp_receipt_core::{
    Hash, Manifest, PartKind,
    body::{self, Circumstances, Enclosure},
    drift::Standing,
};
use mcp_receipt_grant::{Decision, Denial, Grant, Policy, Situation, Use};
use mcp_receipt_identity::Identity;
use mcp_receipt_ledger::{Error as LedgerError, Page};
use mcp_receipt_recorder::{LogPlace, Objection, Recorder, Rules};
use mcp_receipt_text::saved;

use super::{
    attempts::Attempts,
    barring::unaccepted_code,
    endpoint::Endpoint,
    open::{Open, Setup},
    options::{GrantSource, Sandbox, Server, SessionOptions},
    reach,
    refusals::Refusals,
    seat::{Seat, Start},
    settings::{MAX_VARIABLES, Settings},
    watch::Watch,
};
use crate::{
    Error, Lock, Log, SyncMode,
    holding::{note_unheld, withheld},
    log::define_code,
};

const MAX_NAME_BYTES: usize = 1024;

/// Writes the `session` entry. Also returns why the server must not start, if it mustn't.
pub(super) fn begin(
    log: &Log,
    server: Server,
    mut options: SessionOptions,
) -> Result<(Open, Option<String>), Error> {
    options.block |= options.holds();
    let (manifest, partial) = server.code().unzip();
    let mut entry = body::Session {
        server: server.digest(),
        partial: partial.unwrap_or_default(),
        asserted: manifest.is_none(),
        reencoded: options.reencoded,
        unsynced: log.mode() == SyncMode::Never,
        blocking: options.block,
        kept: options.keep_payloads,
        ..body::Session::default()
    };
    let identity = match server {
        Server::Identified(identity) => Some(*identity),
        _ => None,
    };
    name(log, &options, identity.as_ref(), &mut entry)?;
    if let Some(sandbox) = &options.sandbox {
        entry.sandbox = Some(enclosure(sandbox, identity.as_ref())?);
    }
    let grant = grant(log, &options, &mut entry)?;
    if let Some(lock) = &options.lock {
        let locked = lock.server(&entry.name)?;
        let named = locked.digests.get(&entry.server).copied();
        log.adopt(&entry.name, locked, named)?;
    }
    let settings = match (&options.sandbox, &identity) {
        (Some(Sandbox::Observe | Sandbox::Confine), Some(identity)) => Settings::of(identity),
        _ => Settings::default(),
    };
    let start = Start {
        session: entry,
        lock: options.lock.as_ref().map(Lock::digest),
        settings: settings.recorded(),
        resumes: None,
    };
    let seat = record(
        log,
        start,
        manifest.as_ref(),
        identity.as_ref(),
        grant.as_ref(),
    )?;
    let entry = seat.session();

    let setup = Setup {
        log: log.clone(),
        name: entry.name.clone(),
        grant,
        options,
        settings,
    };
    let is_copy = identity
        .as_ref()
        .is_some_and(|identity| identity.tree().is_some());
    note_unheld(log, &setup.name, setup.options.holds() && !is_copy);
    let mut rules = rules(&setup, &seat)?;
    if setup.options.block && rules.barred.is_none() {
        rules.barred = unaccepted_code(&setup, entry.server, is_copy)?;
    }
    let obstacle = rules
        .barred
        .as_ref()
        .map(|objection| objection.reason().to_owned());
    if obstacle.is_none()
        && let Some(refusals) = Refusals::of(&setup.name, &setup.options)
    {
        refusals.tell_of_variables(&setup.settings, setup.grant.as_ref());
    }
    let is_observed = !matches!(setup.options.sandbox, None | Some(Sandbox::Own(_)));
    let open = Open {
        setup: Arc::new(setup),
        recorder: Recorder::new(seat.seq(), entry.server, rules),
        seat,
        watch: if obstacle.is_none() {
            identity.map(Watch::new)
        } else {
            None
        },
        endpoint: manifest.filter(Manifest::is_remote).map(Endpoint::new),
        attempts: is_observed.then(Attempts::default),
        temporary_folders: Vec::new(),
        // Otherwise the server first gets its chance to say what version it is.
        has_news: obstacle.is_some(),
        announced: HashSet::new(),
    };
    Ok((open, obstacle))
}

/// Enters the name that was given, or else the one that the command first had.
fn name(
    log: &Log,
    options: &SessionOptions,
    identity: Option<&Identity>,
    entry: &mut body::Session,
) -> Result<(), Error> {
    match (&options.name, identity) {
        (Some(name), _) => entry.name.clone_from(name),
        (None, Some(identity)) => log.write(|page| {
            let command = page.tag(&identity.circumstances().command);
            let earlier = page.drift().derived_name(&command);
            entry.name = earlier.map_or_else(|| identity.name(), str::to_owned);
            entry.command = Some(command);
            Ok(())
        })?,
        (None, None) => {
            return Err(Error::Request(
                "a server that is no local command needs a name".to_owned(),
            ));
        }
    }
    if !(1..=MAX_NAME_BYTES).contains(&entry.name.len()) {
        return Err(Error::Request(format!(
            "a server's name has 1 to {MAX_NAME_BYTES} bytes"
        )));
    }
    Ok(())
}

fn enclosure(sandbox: &Sandbox, identity: Option<&Identity>) -> Result<Enclosure, Error> {
    if let Sandbox::Own(enclosure) = sandbox {
        return Ok(enclosure.clone());
    }
    let is_local = |server: &Identity| {
        server
            .manifest()
            .parts
            .iter()
            .all(|part| part.kind != PartKind::Image)
    };
    if !identity.is_some_and(is_local) {
        let why = "only a server that runs as a local process can be observed or confined; \
            a container has its own flags for that";
        return Err(Error::Request(why.to_owned()));
    }
    let enclosure = mcp_receipt_sandbox::check(!matches!(sandbox, Sandbox::Observe))?;
    Ok(Enclosure {
        audit: matches!(sandbox, Sandbox::Audit(..)),
        ..enclosure
    })
}

/// Enters the grant, or else why it can't be used.
fn grant(
    log: &Log,
    options: &SessionOptions,
    entry: &mut body::Session,
) -> Result<Option<Policy>, Error> {
    let Some(source) = &options.grant else {
        return Ok(None);
    };
    let admitted = admit(log, source, entry.sandbox.as_ref()).and_then(|policy| {
        if let Some(Sandbox::Own(_)) = options.sandbox {
            reach::check_for_own_sandbox(log, &policy)?;
        }
        Ok(policy)
    });
    match admitted {
        Ok(policy) => {
            log.note_revocation(&policy)?;
            entry.grant = Some(policy.record().clone());
            Ok(Some(policy))
        }
        Err(error) => {
            entry.barred = Some(error.to_string());
            Ok(None)
        }
    }
}

/// Completes the entry under the log's lock, and writes it.
fn record(
    log: &Log,
    mut start: Start,
    manifest: Option<&Manifest>,
    identity: Option<&Identity>,
    grant: Option<&Policy>,
) -> Result<Seat, Error> {
    log.write(|page| {
        let entry = &mut start.session;
        if let Some(grant) = grant {
            entry.barred = lapse(grant, &entry.name, entry.server, page);
        }
        if let Some(identity) = identity {
            entry.started = started(identity, page);
        }
        if let Some(manifest) = manifest {
            define_code(page, manifest, identity)?;
        }
        deny_baseline_if_withheld(page, entry)?;
        Seat::take(log, start, page)
    })
}

/// A new name's first code would be its baseline. If that was rejected, or a blocking session finds it
/// waiting, the name gets the baseline of no code at all.
fn deny_baseline_if_withheld(
    page: &mut Page<'_, '_>,
    entry: &body::Session,
) -> Result<(), LedgerError> {
    let drift = page.drift();
    if drift.servers().contains_key(&entry.name) {
        return Ok(());
    }
    let waits = entry.blocking && withheld(drift).any(|release| release.server == entry.server);
    if waits || drift.rejects(&entry.server) {
        page.push(&body::Baseline::of_no_code(&entry.name))?;
    }
    Ok(())
}

/// Why a sound grant is not in force for this server, if it isn't.
fn lapse(grant: &Policy, server: &str, digest: Hash, page: &Page<'_, '_>) -> Option<String> {
    let now = Situation {
        server,
        digest,
        time: page.time(),
        used: page.grants(),
    };
    let Decision::Denied(lapse) = grant.decide(&Use::Any, &now) else {
        return None;
    };
    let or = if matches!(lapse, Denial::Server(_)) {
        "give it that --name, or "
    } else {
        ""
    };
    Some(format!(
        "{lapse}; {or}make another with `mcp-receipt grant issue`"
    ))
}

fn rules(setup: &Setup, seat: &Seat) -> Result<Rules, Error> {
    let barred = seat.session().barred.as_deref();
    let mut rules = Rules::default();
    rules.barred = barred.map(Objection::unusable_grant);
    rules.log = match (setup.log.path(), setup.log.unless_default()) {
        (None, _) => LogPlace::Store,
        (_, None) => LogPlace::Default,
        (_, Some(path)) => LogPlace::File(path.to_owned()),
    };
    rules.grant = setup
        .grant
        .clone()
        .map(|policy| (policy, setup.name.clone()));
    if setup.options.block {
        rules.block = Some(setup.log.advice(&setup.name));
        setup.log.inspect(|page| {
            let standing = page
                .drift()
                .standing(seat.seq())
                .filter(|_| seat.is_in(page));
            if let Some(standing) = standing.filter(Standing::accepts_code) {
                rules.read_first_sight(standing);
            }
        })?;
    }
    Ok(rules)
}

/// The policy of a grant, if it is sound and trusted, and all of it can be enforced.
fn admit(log: &Log, source: &GrantSource, sandbox: Option<&Enclosure>) -> Result<Policy, Error> {
    let grant: Grant = match source {
        GrantSource::Text(token) => token.parse()?,
        GrantSource::File(path) => match saved::grant(path) {
            // Without the path, since this goes into the log.
            Err(saved::Error::File { reason, .. }) => {
                return Err(Error::Request(format!(
                    "the grant's file can't be read: {reason}; give its full path"
                )));
            }
            other => other?.parse()?,
        },
    };
    log.home().check_issuer(&grant)?;
    let mut sandboxed: Vec<String> = grant
        .policy()
        .sandboxed()
        .iter()
        .map(ToString::to_string)
        .collect();
    sandboxed.retain(|kind| !sandbox.is_some_and(|sandbox| sandbox.enforced.contains(kind)));
    if !sandboxed.is_empty() {
        return Err(Error::Request(format!(
            "the grant bounds the server's {}, which only a sandbox can enforce, and this session has none; \
             add --confine, or issue a grant without --read, --write, --host, --run and --env",
            sandboxed.join(" and ")
        )));
    }
    Ok(grant.policy().clone())
}

/// How `server` is started, with what may be secret replaced by tags.
fn started(server: &Identity, page: &Page<'_, '_>) -> Circumstances {
    let circumstances = server.circumstances();
    let adjusted = server.options();
    Circumstances {
        runtime: circumstances.runtime.clone(),
        interpreter: circumstances
            .interpreter
            .map(|interpreter| page.tag(&interpreter)),
        arguments: Some(page.tag(&circumstances.arguments)),
        variables: circumstances
            .variables
            .iter()
            .take(MAX_VARIABLES)
            .cloned()
            .collect(),
        code: adjusted
            .code
            .iter()
            .map(|path| {
                path.file_name()
                    .unwrap_or(".".as_ref())
                    .display()
                    .to_string()
            })
            .collect(),
        exclude: adjusted.exclude.clone(),
    }
}
