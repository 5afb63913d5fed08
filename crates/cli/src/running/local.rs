//! A server that is a program on this machine.

use std::{ffi::OsString, sync::Arc};

use mcp_receipt_host::{Error, Identity, IdentityOptions, identify};

use super::{
    ending::{Ended, refuse_if_blocked},
    notify::Notifier,
    opening::{Opened, SessionSettings, open},
};
use crate::{
    held,
    output::{Failure, warn},
};

pub(crate) struct LocalServer {
    pub(crate) command: Vec<OsString>,
    /// Adjustments to what its digest covers.
    pub(crate) coverage: IdentityOptions,
}

impl LocalServer {
    pub(crate) fn identify(&self) -> Result<Identity, Error> {
        Ok(identify(&self.command, &self.coverage)?)
    }
}

pub(crate) fn serve(
    server: &LocalServer,
    settings: &SessionSettings,
    notifier: Arc<Notifier>,
) -> Result<Ended, Failure> {
    // Already now, since a launcher may install the server first.
    #[cfg(windows)]
    mcp_receipt_platform::end_descendants_at_exit(settings.keep_detached)
        .map_err(mcp_receipt_proxy::Error::from)?;
    // Unless the log has a say in which code runs, a wrong command leaves no new log behind.
    let identity = (!settings.block).then(|| server.identify()).transpose()?;
    let opened = open(settings, notifier)?;
    let identity = match identity {
        Some(identity) => identity,
        None => opened
            .log
            .identify(&server.command, &server.coverage, &opened.options)?,
    };
    if settings.block {
        warn_of_uncovered_code(&identity);
        warn_of_other_version(&opened);
    }
    let session = opened.log.session(identity, opened.options.clone())?;
    if let Err(failure) = refuse_if_blocked(&session) {
        return Ok(Ended::Failed(failure));
    }
    let ended = if settings.keep_detached {
        mcp_receipt_proxy::run_keeping_detached(session)
    } else {
        mcp_receipt_proxy::run(session)
    };
    Ok(match ended {
        Ok(status) => Ended::Exited(status),
        Err(error) => Ended::Failed(error.into()),
    })
}

fn warn_of_other_version(
    Opened {
        home, log, options, ..
    }: &Opened,
) {
    if let Some(name) = &options.name
        && let Ok(Some(server)) = held::named(home, log.path(), name)
        && let Some(note) = server.note_on_other_version()
    {
        warn(&format!("{name} runs its held copy; {note}"));
    }
}

fn warn_of_uncovered_code(identity: &Identity) {
    if let Some(reason) = identity.partial().first() {
        let extent = if identity.coverage().is_empty() {
            "none"
        } else {
            "only part"
        };
        warn(&format!(
            "{extent} of the server's code is covered, so changes to the rest can't be blocked: {reason}; see --code"
        ));
    }
}
