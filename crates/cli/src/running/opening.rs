//! Opens the log, and makes the options that sessions start with.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use mcp_receipt_core::drift::{Class, Finding};
use mcp_receipt_host::{
    Approvers, Error, GrantSource, Home, Lock, Log, Sandbox, SessionOptions, SyncMode,
};
use mcp_receipt_text::{approve_command, review_command, server_command};
use mcp_receipt_verify::finding;

use super::{notify::Notifier, submitter::Submitter};
use crate::{held, output::warn};

/// How to record, whatever the kind of server. A `None` stands for the default.
pub(crate) struct SessionSettings {
    pub(crate) name: Option<String>,
    pub(crate) home: Option<PathBuf>,
    pub(crate) log: Option<PathBuf>,
    pub(crate) grant: Option<PathBuf>,
    /// Whether to block a change that nobody approved.
    pub(crate) block: bool,
    /// Whether to run the accepted copy meanwhile.
    pub(crate) hold: bool,
    pub(crate) lock: Option<PathBuf>,
    /// The files that name the people whose approvals alone count.
    pub(crate) approvers: Vec<PathBuf>,
    /// The shell command to run for each such change.
    pub(crate) notify: Option<String>,
    pub(crate) keep_payloads: bool,
    /// Whether a local server's detached processes outlive the session.
    pub(crate) keep_detached: bool,
    pub(crate) sandbox: Option<Sandbox>,
    pub(crate) sync: SyncMode,
}

/// All that sessions are started from.
pub(super) struct Opened {
    pub(super) home: Home,
    pub(super) log: Log,
    pub(super) options: SessionOptions,
    _submitter: Submitter,
}

pub(super) fn open(settings: &SessionSettings, notifier: Arc<Notifier>) -> Result<Opened, Error> {
    let home = match &settings.home {
        Some(folder) => Home::at(folder),
        None => Home::from_env()?,
    };
    let path = settings.log.clone().unwrap_or_else(|| home.default_log());
    let lock = settings.lock.as_deref().map(in_project);
    let lock = lock.as_deref().map(Lock::read).transpose()?;
    let log = if settings.approvers.is_empty() {
        home.open(&path, settings.sync)?
    } else {
        let files = Vec::from_iter(settings.approvers.iter().map(|file| in_project(file)));
        home.open_under(&Approvers::read(&files)?, &path, settings.sync)?
    };
    let submitter = Submitter::start(home.clone(), path_of(&log).to_owned());
    let mut options = session_options(settings, home.clone(), log.clone(), notifier);
    options.lock = lock;
    Ok(Opened {
        home,
        log,
        options,
        _submitter: submitter,
    })
}

/// A committed config names files from its own folder, and a host may start below that.
fn in_project(path: &Path) -> PathBuf {
    let here = std::env::current_dir().unwrap_or_default();
    let root = here.ancestors().find(|folder| folder.join(".git").exists());
    let mut folders = here
        .ancestors()
        .take_while(|folder| root.is_some_and(|root| folder.starts_with(root)));
    match folders.find(|folder| folder.join(path).exists()) {
        Some(folder) if folder != here => folder.join(path),
        _ => path.to_owned(),
    }
}

fn session_options(
    settings: &SessionSettings,
    home: Home,
    log: Log,
    notifier: Arc<Notifier>,
) -> SessionOptions {
    let block = settings.block;
    let has_approvers = !settings.approvers.is_empty();
    let mut options = SessionOptions::default();
    options.name = settings.name.clone();
    options.block = block;
    options.hold = settings.hold;
    options.keep_payloads = settings.keep_payloads;
    options.grant = settings
        .grant
        .as_deref()
        .map(in_project)
        .map(GrantSource::File);
    options.sandbox = settings.sandbox.clone();
    options.on_refusal = Some(Arc::new(|sentence: &str| warn(&sentence)));
    options.on_drift = Some(Arc::new(move |drift: &Finding| {
        let is_blocked = block && drift.class != Class::Behaviour;
        let advice = advice(drift, has_approvers, &home, &log);
        announce_drift(drift, is_blocked, &advice, &log, &notifier);
    }));
    options
}

fn announce_drift(drift: &Finding, is_blocked: bool, advice: &str, log: &Log, notifier: &Notifier) {
    let summary = format!(
        "{}: {}{}",
        finding::change(drift),
        finding::gist(drift),
        if is_blocked { "; blocked" } else { "" }
    );
    warn(&format!("{summary}. {advice}"));
    notifier.send(drift, &summary, path_of(log), is_blocked);
}

fn advice(drift: &Finding, has_approvers: bool, home: &Home, log: &Log) -> String {
    if drift.declined.is_some() {
        return "That code was rejected".to_owned();
    }
    if is_staged(drift, home, log) {
        let review = server_command("review", &drift.server, log.unless_default());
        return format!("Read it with `{review}`");
    }
    let review = review_command(log.unless_default());
    let approve = approve_command(&drift.server, log.unless_default(), Some(drift.through));
    let signed = if has_approvers {
        " --sign-with KEY"
    } else {
        ""
    };
    format!("Review it with `{review}`, and accept it with `{approve}{signed}`")
}

fn is_staged(drift: &Finding, home: &Home, log: &Log) -> bool {
    let held = held::named(home, log.path(), &drift.server).ok().flatten();
    let staged = held.and_then(|held| held::store(home).open(&held.holding.staged).ok()?);
    drift.is_about_code() && staged.is_some_and(|copy| copy.fetched() == drift.to)
}

fn path_of(log: &Log) -> &Path {
    log.path().unwrap_or(Path::new(""))
}
