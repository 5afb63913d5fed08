//! Opens the log, and makes the options that sessions start with.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use mcp_receipt_core::drift::{Class, Finding};
use mcp_receipt_host::{Error, GrantSource, Home, Log, Sandbox, SessionOptions, SyncMode};
use mcp_receipt_text::{approve_command, review_command};
use mcp_receipt_verify::finding;

use super::{notify::Notifier, submitter::Submitter};
use crate::output::warn;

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
    let log = home.open(&path, settings.sync)?;
    let submitter = Submitter::start(home.clone(), path_of(&log).to_owned());
    let options = session_options(settings, log.clone(), notifier);
    Ok(Opened {
        home,
        log,
        options,
        _submitter: submitter,
    })
}

fn session_options(
    settings: &SessionSettings,
    log: Log,
    notifier: Arc<Notifier>,
) -> SessionOptions {
    let block = settings.block;
    let mut options = SessionOptions::default();
    options.name = settings.name.clone();
    options.block = block;
    options.hold = settings.hold;
    options.keep_payloads = settings.keep_payloads;
    options.grant = settings.grant.clone().map(GrantSource::File);
    options.sandbox = settings.sandbox.clone();
    options.on_drift = Some(Arc::new(move |drift: &Finding| {
        let is_blocked = block && drift.class != Class::Behaviour;
        announce_drift(drift, is_blocked, &log, &notifier);
    }));
    options
}

fn announce_drift(drift: &Finding, is_blocked: bool, log: &Log, notifier: &Notifier) {
    let summary = format!(
        "{}: {}{}",
        finding::change(drift),
        finding::gist(drift),
        if is_blocked { "; blocked" } else { "" }
    );
    if drift.declined.is_some() {
        warn(&format!("{summary}. That code was rejected"));
    } else {
        let review = review_command(log.unless_default());
        let approve = approve_command(&drift.server, log.unless_default(), Some(drift.through));
        warn(&format!(
            "{summary}. Review it with `{review}`, and accept it with `{approve}`"
        ));
    }
    notifier.send(drift, &summary, path_of(log), is_blocked);
}

fn path_of(log: &Log) -> &Path {
    log.path().unwrap_or(Path::new(""))
}
